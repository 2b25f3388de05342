"""model.fbs, the decoder and the encoder against the bindings that LiteRT ships."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as oracle

from flatlite.schema.wire.decoder import FlatBufferDecoder
from flatlite.schema.wire.encoder import write_table
from flatlite.schema.wire.layout import MODEL

CLASSES = [name for name, value in vars(oracle).items() if isinstance(value, type)]
TABLES = [name for name in CLASSES if f"{name}T" in CLASSES]
ENUMS = [name for name in CLASSES if name not in TABLES and name[:-1] not in TABLES]


def camel(name):
    return name.title().replace("_", "")


def attribute(name):
    return name[0] + camel(name)[1:]


def numbering(enum):
    return {name: number for name, number in vars(enum).items() if not name.startswith("_")}


@pytest.mark.parametrize("enum", ENUMS)
def test_enums_and_unions_are_numbered_as_in_litert(enum):
    ours = {name: number for number, name in enumerate(MODEL.members(enum))}
    assert ours == numbering(getattr(oracle, enum))


def test_every_field_has_litert_s_name_default_slot_and_type():
    for table in TABLES:
        theirs = getattr(oracle, f"{table}T")()
        fields = [field for field in MODEL.fields(table) if not field.retired]
        assert [attribute(field.name) for field in fields] == list(vars(theirs))
        expected = {}
        for number, field in enumerate(fields, 2):
            if field.kind == "scalar" and not any(f"{f.name}_type" == field.name for f in fields if f.kind == "union"):
                assert field.default == getattr(theirs, attribute(field.name))
                expected[field.name] = not field.default if field.type == "bool" else number + 100
            elif field.kind == "string":
                expected[field.name] = field.name.encode()
            elif field.kind == "vector":
                expected[field.name] = [True, False] if field.type == "bool" else [number, 1, 0]
        for name, value in expected.items():
            setattr(theirs, attribute(name), value)
        builder = flatbuffers.Builder()
        builder.Finish(theirs.Pack(builder))
        decoded = FlatBufferDecoder(MODEL, memoryview(builder.Output())).root(table)
        np.testing.assert_equal(
            {k: v if isinstance(v, int | float | bytes) else list(v) for k, v in decoded.items()}, expected
        )
        builder = flatbuffers.Builder()
        builder.Finish(write_table(builder, table, decoded))
        read_back = getattr(oracle, f"{table}T").InitFromPackedBuf(builder.Output())
        np.testing.assert_equal({name: getattr(read_back, attribute(name)) for name in expected}, expected)
