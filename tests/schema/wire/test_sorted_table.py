"""The checksum, the compression and the tables under a checkpoint. `test_checkpoints.py` has TensorFlow's own files."""

import random
import struct

import numpy as np
import pytest

from flatlite import LimitError, Limits, ModelError
from flatlite.schema.wire import snappy
from flatlite.schema.wire.crc32c import crc32c
from flatlite.schema.wire.protobuf import Protobuf
from flatlite.schema.wire.protobuf_writer import packed_varints, varint
from flatlite.schema.wire.sorted_table import read_table
from tests.support.sorted_tables import block_of, table_of


def crc_bit_by_bit(data):
    register = 0xFFFFFFFF
    for byte in data:
        register ^= byte
        for _ in range(8):
            register = register >> 1 ^ (0x82F63B78 if register & 1 else 0)
    return register ^ 0xFFFFFFFF


def test_the_checksum_gives_the_standard_check_value():
    assert crc32c(b"123456789") == 0xE3069283


@pytest.mark.parametrize("size", [0, 1, 8191, 8192, 8193, 20_003])
def test_the_checksum_in_lanes_follows_the_definition(size):
    data = random.Random(size).randbytes(size + 1)
    assert crc32c(memoryview(data)[1:]) == crc_bit_by_bit(data[1:])


def test_arrays_of_varints_agree_with_single_ones():
    shifts = np.arange(100_000) % 64
    numbers = np.random.default_rng(0).integers(-(2**63), 2**63, len(shifts), np.int64) >> shifts
    packed = packed_varints(numbers)
    assert packed == b"".join(varint(number % 2**64) for number in numbers.tolist())
    np.testing.assert_array_equal(np.concatenate(list(Protobuf(packed).integer_arrays())), numbers)


@pytest.mark.parametrize("packed", [b"\x01\x80", b"\x80" * 10 + b"\x01"])
def test_a_varint_must_end(packed):
    with pytest.raises(ModelError, match="does not end"):
        list(Protobuf(packed).integer_arrays())


@pytest.mark.parametrize(
    ("packed", "problem"),
    [
        (b"\x05\x00a", "stated size"),
        (b"\x01\x04ab", "stated size"),
        (b"\x01\x04a", "stated size"),
        (b"\x05\x00a\x01\x02", "before its start"),
        (b"\x05\x00a\x01\x00", "before its start"),
    ],
)
def test_damaged_compression_is_refused(packed, problem):
    with pytest.raises(ModelError, match=problem):
        snappy.unpack(packed)


def test_compression_is_limited_before_it_is_unpacked():
    with pytest.raises(LimitError, match="checkpoint_bytes"):
        read_table(table_of([varint(2**40)], compression=1), Limits())


def test_one_block_cannot_be_read_many_times():
    empty = block_of([])
    index = block_of([(b"", varint(0) + varint(len(empty)))] * 2)
    with pytest.raises(ModelError, match="overlap"):
        read_table(table_of([empty], change_index=lambda _: index), Limits())


def test_shared_keys_cannot_multiply_a_block():
    length = 10_000
    entries = [varint(0) + varint(length) + varint(0) + bytes(length)]
    entries += [varint(length + number) + b"\x01\x00a" for number in range(1000)]
    with pytest.raises(ModelError, match="far longer than the block"):
        read_table(table_of([b"".join(entries) + struct.pack("<II", 0, 1)]), Limits())
