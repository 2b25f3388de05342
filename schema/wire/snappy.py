"""A decoder of Snappy's raw format.

The data starts with its unpacked size, as a varint. Each element after that is either literal bytes, or a copy of
earlier output. The low two bits of an element's first byte, its tag, say which.
"""

from flatlite.base.deadline import check_time
from flatlite.base.errors import ModelError
from flatlite.schema.wire.protobuf import read_varint

_LITERAL, _NEAR_COPY, _COPY, _FAR_COPY = range(4)
_DISTANCE_BYTES = {_NEAR_COPY: 1, _COPY: 2, _FAR_COPY: 4}
_LONGEST_SHORT_LITERAL = 60  # past this, the tag only says how many bytes hold the length


def unpacked_size(data: bytes) -> int:
    """The size that `data` claims to unpack to. `unpack` holds it to that."""
    return read_varint(data, 0)[0]


def unpack(data: bytes) -> bytes:
    """The bytes that were compressed."""
    size, position = read_varint(data, 0)
    output = bytearray()
    while position < len(data) and len(output) < size:
        check_time()
        tag = data[position]
        if tag & 3 == _LITERAL:
            piece, position = _literal(tag, data, position + 1)
        else:
            piece, position = _copy(tag, data, position + 1, output)
        output += piece
    if position != len(data) or len(output) != size:
        raise ModelError("compressed data does not unpack to its stated size")
    return bytes(output)


def _literal(tag: int, data: bytes, position: int) -> tuple[bytes, int]:
    """The bytes of a literal whose tag lies before `position`, and where the element ends."""
    length = (tag >> 2) + 1
    if length > _LONGEST_SHORT_LITERAL:
        start = position + length - _LONGEST_SHORT_LITERAL
        length = int.from_bytes(data[position:start], "little") + 1
        position = start
    return data[position : position + length], position + length


def _copy(tag: int, data: bytes, position: int, output: bytearray) -> tuple[bytes, int]:
    """The bytes of a copy whose tag lies before `position`, and where the element ends."""
    end = position + _DISTANCE_BYTES[tag & 3]
    distance = int.from_bytes(data[position:end], "little")
    length = (tag >> 2) + 1
    if tag & 3 == _NEAR_COPY:
        distance |= (tag >> 5) << 8
        length = (tag >> 2 & 7) + 4
    if not 0 < distance <= len(output):
        raise ModelError("compressed data refers to bytes before its start")
    start = len(output) - distance
    pattern = bytes(output[start : start + length])
    repeats = length // len(pattern) + 1  # a copy may overlap its own output
    return (pattern * repeats)[:length], end
