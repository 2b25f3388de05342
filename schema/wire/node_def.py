"""A Flex op's attributes. Its custom options are a FlexBuffers pair: TensorFlow's op name and a NodeDef protobuf."""

import struct
from typing import Any

from flatlite.schema.wire.decoder import text
from flatlite.schema.wire.flexbuffer import read_flexbuffer
from flatlite.schema.wire.protobuf import fields, integers

_DATA_TYPES = {
    1: "FLOAT32", 2: "FLOAT64", 3: "INT32", 4: "UINT8", 5: "INT16", 6: "INT8", 7: "STRING", 8: "COMPLEX64", 9: "INT64",
    10: "BOOL", 14: "BFLOAT16", 17: "UINT16", 18: "COMPLEX128", 19: "FLOAT16", 20: "RESOURCE", 21: "VARIANT",
    22: "UINT32", 23: "UINT64",
}  # fmt: skip

_NODE_ATTRIBUTES = 5
_LIST, _STRING, _INT, _FLOAT, _BOOL, _TYPE, _SHAPE = range(1, 8)  # fields of AttrValue and of its list


def read_attributes(custom_options: bytes) -> dict[str, Any]:
    """Types come as the schema's names, lists and shapes as tuples, and tensors, functions and non-UTF-8 as bytes."""
    match read_flexbuffer(custom_options, raw_strings=True):
        case [_, bytes(node_def)]:
            entries = [dict(fields(entry)) for field, entry in fields(node_def) if field == _NODE_ATTRIBUTES]
            return {text(entry.get(1, b"")): _attribute(entry.get(2, b"")) for entry in entries}
        case _:
            return {}


def _attribute(message: bytes) -> Any:
    for field, content in fields(message):
        if field == _LIST:
            return tuple(value for kind, items in fields(content) for value in _values(kind, items))
        return next(iter(_values(field, content)), None)
    return None


def _values(field: int, content: bytes) -> list[Any]:
    """One value, or several where numbers are packed."""
    if field == _STRING:
        return [string if (string := text(content)).encode() == content else content]
    if field == _FLOAT:
        return list(struct.unpack_from(f"<{len(content) // 4}f", content))
    if field == _SHAPE:
        parts = list(fields(content))
        sizes = tuple(next(integers(dict(fields(dim)).get(1, b"")), 0) for part, dim in parts if part == 2)
        return [None if (3, b"\1") in parts else sizes]  # field 3 is `unknown_rank`
    if field not in (_INT, _BOOL, _TYPE):
        return [content]
    numbers = integers(content)
    return [bool(n) if field == _BOOL else _DATA_TYPES.get(n, f"DT_{n}") if field == _TYPE else n for n in numbers]
