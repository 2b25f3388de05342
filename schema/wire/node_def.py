"""The attributes of a TensorFlow op in a .tflite file.

A Flex op's custom options are a FlexBuffers pair: TensorFlow's op name and a NodeDef protobuf.
Those of an op that was written as a custom op are a FlexBuffers map.
"""

import struct
from typing import Any

from flatlite.schema.wire.decoder import text
from flatlite.schema.wire.flexbuffer import read_flexbuffer
from flatlite.schema.wire.layout import MODEL
from flatlite.schema.wire.protobuf import Protobuf
from flatlite.schema.wire.protobuf_writer import bytes_field

# TensorFlow's DataType numbers, with the names that the .tflite schema gives those types.
DATA_TYPES = {
    1: "FLOAT32", 2: "FLOAT64", 3: "INT32", 4: "UINT8", 5: "INT16", 6: "INT8", 7: "STRING", 8: "COMPLEX64", 9: "INT64",
    10: "BOOL", 14: "BFLOAT16", 17: "UINT16", 18: "COMPLEX128", 19: "FLOAT16", 20: "RESOURCE", 21: "VARIANT",
    22: "UINT32", 23: "UINT64",
}  # fmt: skip

# The attributes that hold a type, of those that an op reads. In a map, nothing tells them from integers.
_TYPE_ATTRIBUTES = "key_dtype", "value_dtype", "Targmax"

# Field numbers in TensorFlow's messages.
_NODE_NAME, _NODE_OP, _NODE_INPUT = 1, 2, 3  # of NodeDef
_NODE_ATTRIBUTES = 5  # of NodeDef: a map from names to AttrValues
_KEY, _VALUE = 1, 2  # of a map's entry
_LIST, _STRING, _INT, _FLOAT, _BOOL, _TYPE, _SHAPE = range(1, 8)  # of AttrValue and of its list
_DIMENSIONS, _UNKNOWN_RANK = 2, 3  # of TensorShapeProto
_SIZE = 1  # of a dimension


def read_attributes(custom_options: bytes) -> dict[str, Any]:
    """The attributes in a Flex op's custom options, by name. There are none if the options have another form.

    Types come as the schema's names, lists and shapes as tuples, and tensors, functions and non-UTF-8 as bytes.
    """
    match read_flexbuffer(custom_options, raw_strings=True):
        case [_, bytes(node_def)]:
            entries = []
            for field, entry in Protobuf(node_def).fields():
                if field == _NODE_ATTRIBUTES:
                    entries.append(dict(Protobuf(entry).fields()))
            return {text(entry.get(_KEY, b"")): _attribute(entry.get(_VALUE, b"")) for entry in entries}
        case _:
            return {}


def read_custom_attributes(custom_options: bytes) -> dict[str, Any]:
    """The attributes of a TensorFlow op that was written as a custom op, in the form that `read_attributes` gives.

    The converter stores a type as its number in the .tflite schema. It leaves out shapes, tensors and empty lists.
    """
    stored = read_flexbuffer(custom_options, raw_strings=True)
    if not isinstance(stored, dict):
        return {}
    attributes = {name: _custom_attribute(value) for name, value in stored.items()}
    type_names = dict(enumerate(MODEL.members("TensorType")))
    for name in _TYPE_ATTRIBUTES:
        if isinstance(number := attributes.get(name), int):
            attributes[name] = type_names.get(number, f"type {number}")
    return attributes


def _custom_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_custom_attribute, value))
    return _string(value) if isinstance(value, bytes) else value


def _string(content: bytes) -> str | bytes:
    """A string attribute, which stays bytes if it is not UTF-8."""
    string = text(content)
    return string if string.encode() == content else content


def assign_variable_options(type: str) -> bytes:
    """The custom options of a FlexAssignVariableOp whose value has this type of the schema."""
    from flatbuffers import flexbuffers  # slow to import, and running a model does not need it

    op = b"AssignVariableOp"
    numbers = {name: number for number, name in DATA_TYPES.items()}
    dtype = bytes_field(_KEY, b"dtype") + bytes_field(_VALUE, bytes([_TYPE << 3, numbers.get(type, 0)]))
    inputs = 2 * bytes_field(_NODE_INPUT, b"")
    node_def = bytes_field(_NODE_NAME, op) + bytes_field(_NODE_OP, op) + inputs + bytes_field(_NODE_ATTRIBUTES, dtype)
    # Every number and length in it is below 128, so the whole NodeDef is ASCII.
    return bytes(flexbuffers.Dumps([op.decode(), node_def.decode()]))


def _attribute(attr_value: bytes) -> Any:
    """An AttrValue as a Python value, or None if it is empty. It is a union, so only its first field is read."""
    for field, content in Protobuf(attr_value).fields():
        if field == _LIST:
            items = []
            for item_field, item_content in Protobuf(content).fields():
                items += _values(item_field, item_content)
            return tuple(items)
        values = _values(field, content)
        return values[0] if values else None
    return None


def _values(field: int, content: bytes) -> list[Any]:
    """What one field of an AttrValue or of its list holds: one value, or several where numbers are packed."""
    if field == _STRING:
        return [_string(content)]
    if field == _FLOAT:
        return list(struct.unpack_from(f"<{len(content) // 4}f", content))
    if field == _SHAPE:
        return [_shape(content)]
    if field == _INT:
        return list(Protobuf(content).integers())
    if field == _BOOL:
        return [bool(number) for number in Protobuf(content).integers()]
    if field == _TYPE:
        return [DATA_TYPES.get(number, f"DT_{number}") for number in Protobuf(content).integers()]
    return [content]


def _shape(shape_proto: bytes) -> tuple[int, ...] | None:
    """The sizes in a TensorShapeProto, or None if its rank is unknown."""
    fields = list(Protobuf(shape_proto).fields())
    sizes = []
    for field, dimension in fields:
        if field == _DIMENSIONS:
            size = dict(Protobuf(dimension).fields()).get(_SIZE, b"")
            sizes.append(next(Protobuf(size).integers(), 0))
    if (_UNKNOWN_RANK, b"\1") in fields:
        return None
    return tuple(sizes)
