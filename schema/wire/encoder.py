"""Records to FlatBuffers bytes, through flatc's bindings."""

from typing import Any

import flatbuffers
import numpy as np

from flatlite.schema import model_generated
from flatlite.schema.errors import ModelError
from flatlite.schema.wire.layout import MODEL, Field, Record


def encode_model(record: Record) -> bytearray:
    builder = flatbuffers.Builder(sum(len(buffer.get("data", b"")) + 64 for buffer in record["buffers"]) + 1024)
    builder.ForceDefaults(True)  # a record holds exactly the fields to write
    builder.Finish(_table(builder, "Model", record), file_identifier=b"TFL3")
    return bytearray(memoryview(builder.Bytes)[builder.Head() :])


def _table(builder: Any, table: str, record: Record) -> Any:
    for field in MODEL.fields(table):
        if field.kind == "union" and (tag := record.get(f"{field.name}_type", 0)) >= len(MODEL.members(field.type)):
            raise ModelError(f"cannot rewrite the model: its {field.type} number {tag} is newer than flatlite's schema")
    present = [field for field in MODEL.fields(table) if record.get(field.name) is not None]
    values = [_value(builder, field, record) for field in present]
    getattr(model_generated, f"{table}Start")(builder)
    for field, value in zip(present, values, strict=True):
        getattr(model_generated, f"{table}Add{field.name.title().replace('_', '')}")(builder, value)
    return getattr(model_generated, f"{table}End")(builder)


def _value(builder: Any, field: Field, record: Record) -> Any:
    """A scalar itself, or the offset of what was written for the field."""
    value = record[field.name]
    match field.kind:
        case "scalar":
            return value
        case "string":
            return builder.CreateString(value)
        case "table":
            return _table(builder, field.type, value)
        case "union":
            return _table(builder, MODEL.members(field.type)[record[f"{field.name}_type"]], value)
        case "tables":
            offsets = [_table(builder, field.type, item) for item in value]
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
