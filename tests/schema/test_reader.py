import mmap
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flatlite.base.errors import ArgumentTypeError, ModelError
from flatlite.schema import ModelBuilder, read_model, write_model
from tests.support.litert_schema import add_model, pack, schema, sparse_model, table


def weights(model):
    return read_model(pack(model)).subgraphs[0].tensors[1]


def operator(model):
    return read_model(pack(model)).subgraphs[0].operators[0]


def constant(type, shape, data, **fields):
    model = add_model()
    vars(model.subgraphs[0].tensors[1]).update(type=getattr(schema.TensorType, type), shape=shape, **fields)
    model.buffers[1].data = list(data)
    return model


def custom(name, options):
    model = add_model()
    model.operatorCodes = [table("OperatorCode", deprecatedBuiltinCode=32, customCode=name)]
    model.subgraphs[0].operators[0].customOptions = list(options)
    return operator(model)


def mapped(data):
    mapping = mmap.mmap(-1, len(data))
    mapping.write(data)
    return mapping


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, mapped])
def test_constants_are_read_only_views_of_any_buffer(wrap):
    source = wrap(write_model(read_model(pack(add_model()))))
    values = read_model(source).subgraphs[0].tensors[1].array()
    assert values.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert np.shares_memory(values, np.frombuffer(source, np.uint8))
    assert not values.flags.writeable


def test_a_misaligned_constant_is_copied():
    values = read_model(memoryview(b"\0" + pack(add_model()))[1:]).subgraphs[0].tensors[1].array()
    assert values.flags.aligned
    assert values[1, 3] == 7


@pytest.mark.parametrize("shift", [1, 2, 3])
def test_no_table_needs_to_be_aligned(shift):
    builder = ModelBuilder()
    builder.constant(np.int32([1, 2, 3]), name="w", scale=[0.5, 1, 2], zero_point=[4, 5, 6])
    data = builder.build()
    root = int.from_bytes(data[:4], "little") + shift  # every other offset is relative
    (tensor,) = read_model(root.to_bytes(4, "little") + data[4:8] + bytes(shift) + data[8:]).subgraphs[0].tensors
    arrays = tensor.array(), tensor.quantization.scales, tensor.quantization.zero_points
    assert [array.tolist() for array in arrays] == [[1, 2, 3], [0.5, 1, 2], [4, 5, 6]]
    assert all(array.flags.aligned for array in arrays)


def test_a_path_is_not_content():
    with pytest.raises(ArgumentTypeError, match="not str"):
        read_model("model.tflite")


@pytest.mark.parametrize(
    ("type", "data", "expected"),
    [
        ("INT4", [0x8F, 0x07], [-1, -8, 7]),
        ("UINT4", [0x8F, 0x07], [15, 8, 7]),
        ("INT2", [0b11_10_01_00, 0b10], [0, 1, -2, -1, -2]),
        ("BOOL", [0, 2], [False, True]),
        ("INT16", [1, 1, 9, 9, 9], [257]),
        ("STRING", np.array([2, 16, 16, 19], np.int32).tobytes() + b"ab\0", [b"", b"ab\0"]),
        ("INT32", [], []),
    ],
)
def test_stored_values(type, data, expected):
    tensor = weights(constant(type, [len(expected)], data))
    assert tensor.array().tolist() == expected
    assert tensor.array().dtype == tensor.dtype


@pytest.mark.parametrize(
    ("model", "message"),
    [(constant("VARIANT", [1], [0]), "VARIANT"), (constant("INT8", [1], [], externalBuffer=1), "external file")],
)
def test_an_unsupported_constant_fails_only_when_its_value_is_needed(model, message):
    tensor = weights(model)
    with pytest.raises(ModelError, match=message):
        tensor.array()


@pytest.mark.parametrize("block", [None, (1, 4), (2, 2), (4, 1)])
@given(dense=arrays(np.float32, (4, 8), elements=st.integers(-9, 9), fill=st.just(0)))
def test_sparse_constants_are_densified(block, dense):
    np.testing.assert_array_equal(weights(sparse_model(dense, block)).array(), dense)


def test_sparse_levels_may_be_traversed_columns_first():
    dense = np.array([[0, 1, 0], [2, 0, 3]], np.float32)
    model = sparse_model(dense.T.copy())
    tensor = model.subgraphs[0].tensors[1]
    tensor.shape, tensor.sparsity.traversalOrder = [2, 3], [1, 0]
    np.testing.assert_array_equal(weights(model).array(), dense)


def test_a_bias_with_its_filter_s_axis_is_read_as_axis_0():
    quantization = table("QuantizationParameters", scale=[0.5, 2], zeroPoint=[0, 1], quantizedDimension=3)
    read = weights(constant("INT8", [2], [1, 2], quantization=quantization)).quantization
    assert (read.axis, read.scales.tolist(), read.zero_points.tolist()) == (0, [0.5, 2], [0, 1])


def test_min_and_max_alone_are_no_quantisation():
    quantization = table("QuantizationParameters", min=[0], max=[6])
    assert weights(constant("INT8", [2], [1, 2], quantization=quantization)).quantization is None


def with_scales_tensor(kind, **details):
    quantization = table(
        "QuantizationParameters",
        detailsType=getattr(schema.QuantizationDetails, kind),
        details=table(kind, scales=3, zeroPoints=-1, **details),
    )
    model = constant("INT8", [2, 4], range(8), quantization=quantization)
    model.buffers.append(table("Buffer", data=np.array([1, 2, 3, 4], np.float16).view(np.uint8)))
    model.subgraphs[0].tensors.append(table("Tensor", shape=[4], type=schema.TensorType.FLOAT16, buffer=2))
    return weights(model)


@pytest.mark.parametrize("details", [{"blockSize": 2}, {"blockShape": [1, 2]}])
def test_blockwise_scales_are_resolved(details):
    read = with_scales_tensor("BlockwiseQuantization", **details).quantization
    assert (read.block_size, read.scales.tolist(), read.zero_points.tolist()) == (2, [[1, 2], [3, 4]], [[0, 0]] * 2)
    assert (read.scales.dtype, read.stored_scales.dtype) == (np.float32, np.float16)


def test_multi_axis_scales_are_read_for_one_axis_and_refused_for_two():
    read = with_scales_tensor("MultiAxisQuantization", quantizedDimensions=[1]).quantization
    assert (read.axis, read.scales.tolist()) == (1, [1, 2, 3, 4])
    with pytest.raises(ModelError, match="several axes"):
        with_scales_tensor("MultiAxisQuantization", quantizedDimensions=[0, 1]).array()


@pytest.mark.parametrize(
    ("kind", "pot_scale"), [(None, False), ("MulOptions", False), ("AddOptions", True)], ids=["absent", "wrong", "own"]
)
def test_only_an_op_s_own_table_gives_the_schema_s_defaults(kind, pot_scale):
    model = add_model()
    if kind:
        op = model.subgraphs[0].operators[0]
        op.builtinOptionsType, op.builtinOptions = getattr(schema.BuiltinOptions, kind), table(kind)
    assert operator(model).options == {"fused_activation_function": "NONE", "pot_scale_int16": pot_scale}


@pytest.mark.parametrize(("old", "new", "name"), [(18, 0, "MUL"), (127, 150, "GELU"), (127, 213, "BUILTIN_213")])
def test_the_larger_operator_code_counts(old, new, name):
    model = add_model()
    model.operatorCodes = [table("OperatorCode", deprecatedBuiltinCode=old, builtinCode=new)]
    assert operator(model).name == name


KEYS = st.text("abcxyz_", min_size=1, max_size=4)
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e38, 1e38) | st.text()
VALUES = st.recursive(SCALARS | st.binary(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=10)


@given(st.dictionaries(KEYS, VALUES))
@pytest.mark.slow
def test_custom_options_are_the_flexbuffers_map(options):
    assert custom("Op", flexbuffers.Dumps(options)).options == options


def test_typed_and_indirect_flexbuffers_values():
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.TypedVectorFromElements("typed", [1, -300])
        builder.TypedVectorFromElements("flags", [True, False])
        builder.FixedTypedVectorFromElements("fixed", [0.5, 1.5, 2.5])
        builder.IndirectFloat("far", 0.25)
        builder.UInt("big", 2**64 - 1)
    expected = {"typed": [1, -300], "flags": [True, False], "fixed": [0.5, 1.5, 2.5], "far": 0.25, "big": 2**64 - 1}
    assert custom("Op", builder.Finish()).options == expected


@pytest.mark.parametrize("raw", [b"", b"\1\0\0\0\2\0\0\0", b"\xff\x24\x01", bytes(flexbuffers.Dumps([1]))])
def test_custom_options_that_are_no_map_stay_as_bytes(raw):
    op = custom("Op", raw)
    assert (op.options, op.custom_options) == ({}, raw)


def test_a_flex_op_s_options_are_its_attributes():
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    attributes = {
        b"T": b"\x30\x09",
        b"axis": b"\x18" + b"\xff" * 9 + b"\x01",
        b"alpha": b"\x25" + np.float32(0.5).tobytes(),
        b"keep": b"\x28\x01",
        b"padding": field(2, b"SAME"),
        b"strides": field(1, field(3, b"\x01\xac\x02")),
        b"shape": field(7, field(2, b"\x08\x03") + field(2, b"")),
    }
    node = field(2, b"Op") + b"".join(field(5, field(1, key) + field(2, value)) for key, value in attributes.items())
    assert custom("FlexOp", flexbuffers.Dumps(["Op", node])).options == {
        "T": "INT64", "axis": -1, "alpha": 0.5, "keep": True, "padding": "SAME", "strides": (1, 300), "shape": (3, 0),
    }  # fmt: skip


def test_every_conformance_model_loads(shared):
    archives = [zipfile.ZipFile(path) for path in sorted(shared.glob("conformance/*.zip"))]
    files = [archive.read(name) for archive in archives for name in archive.namelist() if name.endswith(".tflite")]
    assert files
    assert all(read_model(file).subgraphs for file in files)


def test_the_reader_imports_nothing_that_only_writing_needs():
    code = "import sys; from flatlite.schema import read_model; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "flatlite.schema.reader" in loaded
    unwanted = ("writer", "builder", "metadata", "attachments", "wire.encoder")
    assert not {"flatbuffers", *(f"flatlite.schema.{name}" for name in unwanted)} & set(loaded)
