"""A Flex op's attributes. Its custom options are a FlexBuffers pair: TensorFlow's op name and a NodeDef protobuf."""

import struct
from collections.abc import Iterator
from typing import Any

from flatlite.schema.errors import ModelError
from flatlite.schema.wire.decoder import text
from flatlite.schema.wire.flexbuffer import read_flexbuffer

_DATA_TYPES = {
    1: "FLOAT32", 2: "FLOAT64", 3: "INT32", 4: "UINT8", 5: "INT16", 6: "INT8", 7: "STRING", 8: "COMPLEX64", 9: "INT64",
    10: "BOOL", 14: "BFLOAT16", 17: "UINT16", 18: "COMPLEX128", 19: "FLOAT16", 20: "RESOURCE", 21: "VARIANT",
    22: "UINT32", 23: "UINT64",
}  # fmt: skip

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5  # wire types
_NODE_ATTRIBUTES = 5
_LIST, _STRING, _INT, _FLOAT, _BOOL, _TYPE, _SHAPE = range(1, 8)  # fields of AttrValue and of its list


def read_attributes(custom_options: bytes) -> dict[str, Any]:
    """Types come as the schema's names, lists and shapes as tuples, and tensors and functions as serialised bytes."""
    match read_flexbuffer(custom_options, raw_strings=True):
        case [_, bytes(node_def)]:
            entries = [dict(_fields(entry)) for field, entry in _fields(node_def) if field == _NODE_ATTRIBUTES]
            return {text(entry.get(1, b"")): _attribute(entry.get(2, b"")) for entry in entries}
        case _:
            return {}


def _attribute(message: bytes) -> Any:
    for field, content in _fields(message):
        if field == _LIST:
            return tuple(value for kind, items in _fields(content) for value in _values(kind, items))
        return next(iter(_values(field, content)), None)
    return None


def _values(field: int, content: bytes) -> list[Any]:
    """One value, or several where numbers are packed."""
    if field == _STRING:
        return [text(content)]
    if field == _FLOAT:
        return list(struct.unpack_from(f"<{len(content) // 4}f", content))
    if field == _SHAPE:
        parts = list(_fields(content))
        sizes = tuple(_signed(_varint(dict(_fields(dim)).get(1, b"\0"), 0)[0]) for part, dim in parts if part == 2)
        return [None if (3, b"\1") in parts else sizes]  # field 3 is `unknown_rank`
    if field not in (_INT, _BOOL, _TYPE):
        return [content]
    numbers, at = [], 0
    while at < len(content):
        number, at = _varint(content, at)
        numbers.append(_signed(number))
    return [bool(n) if field == _BOOL else _DATA_TYPES.get(n, f"DT_{n}") if field == _TYPE else n for n in numbers]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and the bytes of its value."""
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
            raise ModelError("its TensorFlow NodeDef is damaged: a field runs past the end")
        yield key >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    number = 0
    for i, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return number, at + i + 1
    raise ModelError("its TensorFlow NodeDef is damaged: a number does not end")


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63
