"""A writer of Protocol Buffers' wire format, which `protobuf.py` describes. A message is its fields, joined."""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.schema.wire.protobuf import DELIMITED, MAX_VARINT_BYTES, VARINT

_NUMBERS_AT_A_TIME = 2**16


def varint(number: int) -> bytes:
    """A number from 0 up, as a varint."""
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def packed_varints(numbers: Array) -> bytes:
    """A vector of integers as the value of a packed field. A negative one takes all 64 bits."""
    shifts = np.arange(MAX_VARINT_BYTES, dtype=np.uint64) * np.uint64(7)
    pieces = []
    for start in range(0, len(numbers), _NUMBERS_AT_A_TIME):
        check_time()
        unsigned = numbers[start : start + _NUMBERS_AT_A_TIME].astype(np.int64).view(np.uint64)
        remaining = unsigned[:, np.newaxis] >> shifts  # a row for each number, and a column for each of its bytes
        digits = remaining.astype(np.uint8) & 0x7F
        digits[remaining >= 0x80] |= 0x80
        is_needed = remaining != 0
        is_needed[:, 0] = True
        pieces.append(digits[is_needed].tobytes())
    return b"".join(pieces)


def number_field(field: int, number: int) -> bytes:
    """A field that holds a number from 0 up. Zero is the default, and so is left out."""
    return varint(field << 3 | VARINT) + varint(number) if number else b""


def bytes_field(field: int, content: bytes) -> bytes:
    """A field that holds a string, a message or packed numbers."""
    return varint(field << 3 | DELIMITED) + varint(len(content)) + content
