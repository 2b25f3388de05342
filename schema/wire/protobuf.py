"""A reader of Protocol Buffers' wire format, which needs no schema.

A message is a run of fields. Each is a key, `field number << 3 | wire type`, and then a value whose length the wire
type gives. Keys and integers are varints: seven bits to a byte, lowest first, with the top bit set on all but the last.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.schema.wire.decoder import text

# Wire types.
VARINT = 0
FIXED64 = 1
DELIMITED = 2  # a length and that many bytes: a string, a message or packed numbers
FIXED32 = 5

_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}
MAX_VARINT_BYTES = 10
_BYTES_AT_A_TIME = 2**18


class Protobuf(NamedTuple):
    """The bytes of a message or of one field's value, which are parsed each time that they are asked about.

    Where a method takes a field's number, a field of another wire type than it expects counts as absent.
    """

    content: bytes = b""

    def fields(self) -> Iterator[tuple[int, bytes]]:
        """Each field's number and the bytes of its value, in the stored order and whatever its wire type."""
        for number, _, value in _parse(self.content):
            yield number, value

    def messages(self, field: int) -> list["Protobuf"]:
        """The values of a repeated field of messages."""
        return [
            Protobuf(value)
            for number, wire_type, value in _parse(self.content)
            if number == field and wire_type == DELIMITED
        ]

    def message(self, field: int) -> "Protobuf":
        """The value of a single field, or an empty message. Repeats of the field merge."""
        return Protobuf(b"".join(part.content for part in self.messages(field)))

    def strings(self, field: int) -> list[str]:
        """The values of a repeated field of strings."""
        return [text(part.content) for part in self.messages(field)]

    def string(self, field: int) -> str:
        """The value of a single field, or an empty string. Of repeats, the last counts."""
        strings = self.strings(field)
        return strings[-1] if strings else ""

    def numbers(self, field: int) -> tuple[int, ...]:
        """The values of a repeated field of integers, packed or not."""
        found: list[int] = []
        for number, wire_type, value in _parse(self.content):
            if number == field and wire_type in (VARINT, DELIMITED):
                found.extend(Protobuf(value).integers())
        return tuple(found)

    def integers(self) -> Iterator[int]:
        """These bytes as the value of an integer field: one signed 64-bit number, or several where they are packed."""
        content = self.content
        position = 0
        while position < len(content):
            unsigned, position = read_varint(content, position)
            yield (unsigned + 2**63) % 2**64 - 2**63

    def integer_arrays(self) -> Iterator[Array]:
        """What `integers` gives, as a series of int64 vectors. This is far quicker for a large tensor's values."""
        rest = np.frombuffer(self.content, np.uint8)
        while len(rest):
            ends = np.flatnonzero(rest[:_BYTES_AT_A_TIME] < 0x80) + 1
            lengths = np.diff(ends, prepend=0)
            if not len(ends) or lengths.max() > MAX_VARINT_BYTES:
                raise ModelError("a protobuf is damaged: a number does not end")
            starts = ends - lengths
            digits = (rest[: ends[-1]] & 0x7F).astype(np.int64)
            places = np.arange(len(digits)) - np.repeat(starts, lengths)
            yield np.bitwise_or.reduceat(digits << (7 * places), starts)
            rest = rest[ends[-1] :]


def _parse(message: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each field's number, its wire type and the bytes of its value."""
    position = 0
    while position < len(message):
        key, position = read_varint(message, position)
        wire_type = key & 7
        if wire_type == DELIMITED:
            size, position = read_varint(message, position)
        elif wire_type == VARINT:
            _, end = read_varint(message, position)
            size = end - position
        else:
            size = _FIXED_BYTES.get(wire_type, len(message))  # an unknown type thus fails the check below
        if position + size > len(message):
            raise ModelError("a protobuf is damaged: a field runs past the end")
        yield key >> 3, wire_type, message[position : position + size]
        position += size


def read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The unsigned number at `start`, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, start + index + 1
    raise ModelError("a protobuf is damaged: a number does not end")
