"""A FlatBuffers encoder, from records to bytes, which is driven by the same layout as the decoder.

The `flatbuffers` builder writes back to front, so whatever a table refers to must be written before the table.
"""

from typing import Any

import flatbuffers
import numpy as np

from flatlite.base.errors import ModelError
from flatlite.schema.wire.layout import MODEL, Field, Record

# The builder's names for the format characters of scalars.
SCALAR_NAMES = {
    "?": "Bool", "b": "Int8", "B": "Uint8", "H": "Uint16", "i": "Int32", "I": "Uint32", "q": "Int64", "Q": "Uint64",
    "f": "Float32",
}  # fmt: skip


def encode_model(record: Record) -> bytearray:
    """The flatbuffer of a whole model's record."""
    # Start with room for the weights, since the builder copies everything each time that it grows.
    buffer_bytes = sum(len(buffer.get("data", b"")) + 64 for buffer in record["buffers"])
    builder = flatbuffers.Builder(buffer_bytes + 1024)
    builder.Finish(write_table(builder, "Model", record), file_identifier=b"TFL3")
    return bytearray(memoryview(builder.Bytes)[builder.Head() :])


def write_table(builder: Any, table: str, record: Record) -> Any:
    """Write a record as a table of the model's schema, with all that it refers to, and return the table's offset."""
    fields = MODEL.fields(table)
    for field in fields:
        if field.kind != "union":
            continue
        tag = record.get(f"{field.name}_type", 0)
        if tag >= len(MODEL.members(field.type)):
            raise ModelError(f"cannot rewrite the model: its {field.type} number {tag} is newer than flatlite's schema")

    values = {}
    for slot, field in enumerate(fields):
        if record.get(field.name) is not None:
            values[slot] = _value(builder, field, record)

    builder.StartObject(len(fields))
    for slot, value in values.items():  # defaults too: a record holds exactly the fields to write
        field = fields[slot]
        kind = SCALAR_NAMES[field.format] if field.kind == "scalar" else "UOffsetTRelative"
        getattr(builder, f"Prepend{kind}")(value)
        builder.Slot(slot)
    return builder.EndObject()


def _value(builder: Any, field: Field, record: Record) -> Any:
    """What a table holds for a field: a scalar itself, or else the offset of its content, which this writes."""
    value = record[field.name]
    match field.kind:
        case "scalar":
            return value
        case "string":
            return builder.CreateString(value)
        case "table":
            return write_table(builder, field.type, value)
        case "union":
            tag = record[f"{field.name}_type"]
            return write_table(builder, MODEL.members(field.type)[tag], value)
        case "tables":
            offsets = [write_table(builder, field.type, item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        case _:
            return _write_scalars(builder, field, value)


def _write_scalars(builder: Any, field: Field, values: Any) -> Any:
    """Write a vector of scalars, and return its offset. The builder's CreateNumpyVector would ignore its alignment."""
    if isinstance(values, bytes):
        values = memoryview(values)
    items = np.ascontiguousarray(values, field.format)
    builder.StartVector(items.itemsize, items.size, max(items.itemsize, field.alignment))
    builder.head -= items.nbytes
    memoryview(builder.Bytes)[builder.head : builder.head + items.nbytes] = items.view(np.uint8).data
    return builder.EndVector()
