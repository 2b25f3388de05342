"""Protocol Buffers' wire format, read without a schema."""

from collections.abc import Iterator
from typing import NamedTuple

from flatlite.base.errors import ModelError
from flatlite.schema.wire.decoder import text

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5  # wire types


class Protobuf(NamedTuple):
    """A message whose fields are asked for by number. One of another wire type counts as absent."""

    content: bytes = b""

    def messages(self, field: int) -> list["Protobuf"]:
        return [Protobuf(value) for key, value in _entries(self.content) if key == field << 3 | _DELIMITED]

    def message(self, field: int) -> "Protobuf":
        """Repeats of a single field merge."""
        return Protobuf(b"".join(part.content for part in self.messages(field)))

    def strings(self, field: int) -> list[str]:
        return [text(part.content) for part in self.messages(field)]

    def string(self, field: int) -> str:
        return ["", *self.strings(field)][-1]

    def numbers(self, field: int) -> tuple[int, ...]:
        keys = field << 3 | _VARINT, field << 3 | _DELIMITED
        return tuple(number for key, value in _entries(self.content) if key in keys for number in integers(value))


def fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and the bytes of its value."""
    return ((key >> 3, value) for key, value in _entries(message))


def integers(content: bytes) -> Iterator[int]:
    """A field's signed number, or several where they are packed."""
    at = 0
    while at < len(content):
        number, at = _varint(content, at)
        yield (number + 2**63) % 2**64 - 2**63


def _entries(message: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == _DELIMITED:
            size, at = _varint(message, at)
        elif key & 7 == _VARINT:
            size = _varint(message, at)[1] - at
        else:
            size = {_FIXED64: 8, _FIXED32: 4}.get(key & 7, len(message))
        if at + size > len(message):
            raise ModelError("a protobuf is damaged: a field runs past the end")
        yield key, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    number = 0
    for i, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return number, at + i + 1
    raise ModelError("a protobuf is damaged: a number does not end")
