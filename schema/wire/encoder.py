"""Records to FlatBuffers bytes, by the same table of fields that the decoder reads."""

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
    builder = flatbuffers.Builder(sum(len(buffer.get("data", b"")) + 64 for buffer in record["buffers"]) + 1024)
    builder.Finish(write_table(builder, "Model", record), file_identifier=b"TFL3")
    return bytearray(memoryview(builder.Bytes)[builder.Head() :])


def write_table(builder: Any, table: str, record: Record) -> Any:
    fields = MODEL.fields(table)
    for field in fields:
        if field.kind == "union" and (tag := record.get(f"{field.name}_type", 0)) >= len(MODEL.members(field.type)):
            raise ModelError(f"cannot rewrite the model: its {field.type} number {tag} is newer than flatlite's schema")
    values = {slot: _value(builder, f, record) for slot, f in enumerate(fields) if record.get(f.name) is not None}
    builder.StartObject(len(fields))
    for slot, value in values.items():  # defaults too: a record holds exactly the fields to write
        kind = SCALAR_NAMES[fields[slot].format] if fields[slot].kind == "scalar" else "UOffsetTRelative"
        getattr(builder, f"Prepend{kind}")(value)
        builder.Slot(slot)
    return builder.EndObject()


def _value(builder: Any, field: Field, record: Record) -> Any:
    """A scalar itself, or the offset of what was written for the field."""
    value = record[field.name]
    match field.kind:
        case "scalar":
            return value
        case "string":
            return builder.CreateString(value)
        case "table":
            return write_table(builder, field.type, value)
        case "union":
            return write_table(builder, MODEL.members(field.type)[record[f"{field.name}_type"]], value)
        case "tables":
            offsets = [write_table(builder, field.type, item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        case _:
            # The builder's own CreateNumpyVector would ignore the field's alignment.
            items = np.ascontiguousarray(memoryview(value) if isinstance(value, bytes) else value, field.format)
            builder.StartVector(items.itemsize, items.size, max(items.itemsize, field.alignment))
            builder.head -= items.nbytes
            memoryview(builder.Bytes)[builder.head : builder.head + items.nbytes] = items.view(np.uint8).data
            return builder.EndVector()
