"""The parts of a SentencePiece model's file that its library does not show: the pieces' types and a few settings.

The file is the protobuf message `ModelProto`.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from flatlite.base.errors import ModelError
from flatlite.schema.wire.protobuf import DELIMITED, VARINT, Protobuf, read_varint

# Fields of the model, of a piece, and of the normaliser.
_PIECES, _NORMALIZER, _SELF_TEST = 1, 3, 4
_NAME, _TYPE = 1, 3
_ESCAPE_WHITESPACES = 5

# Types of piece.
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4


class Layout(NamedTuple):
    """Which tokens are control pieces and user-defined ones, and whether a blank is written as U+2581."""

    controls: list[int]
    user_defined: list[int]
    escapes_blanks: bool


def read_layout(file: bytes) -> Layout:
    tokens_of_type: dict[int, list[int]] = {_CONTROL: [], _USER_DEFINED: []}
    normalizer = b""
    token = 0
    type_key = _TYPE << 3 | VARINT
    normal_type = bytes([type_key, _NORMAL])
    for field, value in _messages(file):
        if field == _PIECES:
            if type_key in value and not value.endswith(normal_type):  # which spares most pieces the parsing
                for piece_type in Protobuf(value).numbers(_TYPE)[-1:]:
                    tokens_of_type.setdefault(piece_type, []).append(token)
            token += 1
        elif field == _NORMALIZER:
            normalizer += value
    escapes_blanks = Protobuf(normalizer).numbers(_ESCAPE_WHITESPACES)[-1:] != (0,)
    return Layout(tokens_of_type[_CONTROL], tokens_of_type[_USER_DEFINED], escapes_blanks)


def names_with_null(file: bytes) -> dict[int, str]:
    """The pieces that have a null character, by their tokens."""
    pieces = (value for field, value in _messages(file) if field == _PIECES)
    names = {}
    for token, piece in enumerate(pieces):
        name_size, name_start = read_varint(piece, 1)  # the name is the first field
        name = piece[name_start : name_start + name_size]
        if 0 in name:
            names[token] = name.decode()
    return names


def renamed(file: bytes, names: Mapping[int, str]) -> bytes:
    """The model with new names for these tokens, and without the samples by which the library would test it."""
    fields = []
    token = 0
    for field, value in _messages(file):
        if field == _PIECES:
            if token in names:
                value += _delimited(_NAME, names[token].encode())  # of a field's repeats, the last counts
            token += 1
        if field != _SELF_TEST:
            fields.append(_delimited(field, value))
    return b"".join(fields)


def _messages(file: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and value of each field. `Protobuf.fields` is too slow for 250,000 pieces at each start."""
    piece_key = _PIECES << 3 | DELIMITED
    position = 0
    while position + 1 < len(file):
        key, size = file[position], file[position + 1]
        if key == piece_key and size < 0x80:
            position += 2
        else:
            key, position = read_varint(file, position)
            if key & 7 != DELIMITED:
                raise ModelError(f"its field {key >> 3} is not a message")
            size, position = read_varint(file, position)
        yield key >> 3, file[position : position + size]
        position += size


def _delimited(field: int, value: bytes) -> bytes:
    return _varint(field << 3 | DELIMITED) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
