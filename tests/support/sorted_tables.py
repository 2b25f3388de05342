"""Sorted tables that are put together from blocks, for the forms that flatlite's writer never gives."""

import struct

from flatlite.schema.wire.protobuf_writer import varint
from flatlite.schema.wire.sorted_table import MAGIC, block_checksum


def block_of(entries):
    """A block in which no key shares its start with another."""
    body = b"".join(varint(0) + varint(len(key)) + varint(len(value)) + key + value for key, value in entries)
    return body + struct.pack("<II", 0, 1)


def table_of(blocks, compression=0, change_index=bytes):
    """A file of these data blocks, with right checksums. Its index sends a search for any key to the first block."""
    content = bytearray()

    def append(block, compression=0):
        handle = varint(len(content)) + varint(len(block))
        stored = block + bytes([compression])
        content.extend(stored + block_checksum(stored))
        return handle

    index = block_of([(b"\xff", append(block, compression)) for block in blocks])
    handles = append(block_of([])) + append(change_index(index))
    return bytes(content) + handles.ljust(40, b"\0") + MAGIC


def snappy_packed(data):
    """The data in Snappy's format, by a greedy search. Copies take each of the format's three forms in turn."""
    packed = bytearray(varint(len(data)))
    literal = bytearray()
    copy_count = 0

    def end_literal():
        if len(literal) > 60:
            packed.extend(struct.pack("<BH", 61 << 2, len(literal) - 1) + literal)
        elif literal:
            packed.extend(bytes([len(literal) - 1 << 2]) + literal)
        literal.clear()

    position = 0
    while position < len(data):
        length = 4 + position % 8
        wanted = data[position : position + length]
        source = data.rfind(wanted, max(position - 2047, 0), position + length - 1)
        if source < 0 or source == position or len(wanted) < length:
            literal.append(data[position])
            position += 1
            continue
        end_literal()
        distance = position - source
        forms = [
            bytes([distance >> 8 << 5 | length - 4 << 2 | 1, distance & 255]),
            struct.pack("<BH", length - 1 << 2 | 2, distance),
            struct.pack("<BI", length - 1 << 2 | 3, distance),
        ]
        packed.extend(forms[copy_count % 3])
        copy_count += 1
        position += length
    end_literal()
    return bytes(packed)
