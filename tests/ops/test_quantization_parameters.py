"""Each scale and zero point is honoured or refused.

Every case is a one-op model. One parameter of one tensor is changed at a time, and the op must then either refuse in
its own words, or give what the float op gives on the tensors' real values.
"""

from functools import partial

import numpy as np
import pytest

from flatlite import OpError
from flatlite.schema import read_model
from tests.support.compiled import HOST, Cases, ints, invoke, load, seeded
from tests.support.layers import HYBRID, HYBRID_INT4, INT4, INT8, INT16, UINT8
from tests.support.micro import with_shapes
from tests.support.oracle import assert_same, random_array
from tests.support.perturbing import float_twin, perturbed, real_values

IMAGE = 1, 4, 4, 4


def assert_follows_real_values(content, values, label):
    """Twice, for the state. Returns the outputs of the first run."""
    graph = read_model(content).subgraphs[0]
    tables = [graph.tensors[index].quantization for index in graph.inputs]
    reals = [real_values(value, table) if table else value for value, table in zip(values, tables, strict=True)]
    quantised = load(content, None)
    twin = load(float_twin(content), None)
    runs = [invoke(quantised, values) for _ in range(2)]
    for results in runs:
        for index, got, want in zip(graph.outputs, results, invoke(twin, reals), strict=True):
            tolerance = 0.04 * np.abs(want).max(initial=0) if want.dtype.kind == "f" else 0
            if table := graph.tensors[index].quantization:
                codes = np.iinfo(got.dtype)
                want = np.clip(want, *(real_values(np.full(got.shape, end), table) for end in (codes.min, codes.max)))
                got = real_values(got, table)
                tolerance = 0.04 * np.abs(want).max(initial=0) + 1.01 * table.scales.max()
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=label)
    return runs[0]


def assert_names_the_cause(refusal, label):
    assert refusal.__cause__ is None, f"{label}: {refusal}"
    assert any(word in str(refusal) for word in ("scale", "zero")), f"{label}: {refusal}"


def assert_honoured_or_refused(cases, *, natively=False, exempt=()):
    """`exempt` names tensors by index. Returns the changes that were honoured."""
    content, honoured = with_shapes(cases.build()), set()
    assert_follows_real_values(content, cases.values, "unchanged")
    for index, change, model in perturbed(content):
        if index in exempt:
            continue
        label = f"{change} of tensor {index}"
        try:
            results = assert_follows_real_values(model, cases.values, label)
        except OpError as refusal:
            assert_names_the_cause(refusal, label)
            continue
        honoured.add((index, change))
        if natively and read_model(model).subgraphs[0].tensors[index].data:
            assert_same(invoke(load(model, HOST), cases.values), results)
    return honoured


def centred(cases, dtype, span=4):
    """A coding that has both signs, and room to move its zero point."""
    zero_point = {"int8": -3, "uint8": 125}.get(dtype, 0)
    return cases.coding(dtype, span) | {"zero_point": zero_point} if dtype != "float32" else {}


# Ops with weights.


def batch_matmul(cases, format, x):
    weights, _, out = cases.weights(format, x, (x.shape[-1], 3), axis=1)
    cases.op("BATCH_MATMUL", [x, weights], **out)


LAYERS = {
    "CONV_2D": lambda cases, format, x: cases.convolution(format, x, 4, (3, 3)),
    "DEPTHWISE_CONV_2D": lambda cases, format, x: cases.depthwise(format, x),
    "TRANSPOSE_CONV": lambda cases, format, x: cases.transposed(format, x, (4, 4), 4, (3, 3)),
    "FULLY_CONNECTED": lambda cases, format, x: cases.dense(format, x, 4),
    "BATCH_MATMUL": batch_matmul,
}
FORMATS = [*INT8, UINT8, INT16[1], INT4[0], *HYBRID, HYBRID_INT4[1], HYBRID[1]._replace(weights="INT2")]


@pytest.mark.parametrize(
    ("name", "format"),
    [(name, format) for name in LAYERS for format in FORMATS if (name, format) != ("BATCH_MATMUL", UINT8)],
    ids=str,
)
def test_a_layer(name, format):
    cases = Cases(seeded(f"{name} {format}"))
    LAYERS[name](cases, format, cases.input(IMAGE, format.x, centred(cases, format.x)))
    honoured = assert_honoured_or_refused(cases, natively=format in (INT8[0], HYBRID[1]))
    weights = 1
    assert ((weights, "zero point") in honoured) == (format.x != "float32")


def table(cases, shape, type="INT8", axis=None, block_size=0):
    reach = 2 ** (int(type[3:]) - 1)
    count = (shape[0], shape[1] // block_size) if block_size else 1 if axis is None else shape[axis]
    scales = cases.rng.uniform(0.5, 1, count) / reach
    codes = cases.rng.integers(-reach, reach, shape).astype(np.int8)
    return cases.constant(codes, {"scale": scales}, type=type, axis=axis or 0, block_size=block_size)


def lookup(cases, **layout):
    cases.op("EMBEDDING_LOOKUP", [cases.given(ints(2, 0, 1)), table(cases, (3, 64), **layout)], dtype="float32")


def blockwise_dense(cases):
    cases.op("FULLY_CONNECTED", [cases.input((2, 64)), table(cases, (4, 64), "INT4", block_size=32)])


def sparse_output(cases):
    inputs = [cases.input((5, 9)), ints(1), table(cases, (3, 9)), np.zeros(3, np.float32)]
    cases.op("SPARSE_OUTPUT_FULLY_CONNECTED", inputs, custom=True)


def prelu(cases):
    x = cases.input(IMAGE, "int8", centred(cases, "int8"))
    cases.op("PRELU", [x, table(cases, (4,))])


def convolution_3d(cases):
    x = cases.input((1, 3, 3, 3, 2), "int8", centred(cases, "int8"))
    strides = {"stride_d": 1, "stride_h": 1, "stride_w": 1}
    cases.op("CONV_3D", [x, table(cases, (2, 2, 2, 2, 3))], coding=centred(cases, "int8", 16), **strides)


def gathered_rows(cases):
    rows = table(cases, (3, 8), axis=0)
    cases.op("GATHER", [rows, cases.given(ints(2, 0))], coding=centred(cases, "int8"))


def recurrent(cases, name):
    x = cases.input((2, 5) if name == "RNN" else (3, 2, 5))
    layer = [table(cases, (4, 5)), table(cases, (4, 4)), np.zeros(4, np.float32), cases.builder.variable((2, 4))]
    options = {"fused_activation_function": "TANH"} | ({} if name == "RNN" else {"time_major": True})
    if name.startswith("BI"):
        layer += [*layer[:3], cases.builder.variable((2, 4))]
        options["merge_outputs"] = True
    cases.op(name, [x, *layer], **options)


def hybrid_lstm(cases, name):
    x, b = cases.input((2, 5) if name == "LSTM" else (3, 2, 5)), cases.builder
    layer = [table(cases, shape) for shape in [(4, 5)] * 4 + [(4, 3)] * 4 + [(4,)] * 3]
    layer += [np.zeros(4, np.float32)] * 4 + [table(cases, (3, 4)), None]
    states = [b.variable((2, 3)), b.variable((2, 4))]
    options = {"fused_activation_function": "TANH"} | ({} if name == "LSTM" else {"time_major": True})
    if name.startswith("BI"):
        layer += layer
        states += [b.variable((2, 3)), b.variable((2, 4))]
        options["merge_outputs"] = True
    cases.op(name, [x, *layer, *states], **options)


def svdf(cases, held_as):
    x_type = "float32" if held_as == "float32" else "int8"
    x, features = cases.input((2, 5), x_type, centred(cases, x_type)), table(cases, (6, 5))
    if held_as == "float32":
        others = [table(cases, (6, 2)), None, cases.builder.variable((2, 12))]
    else:
        most = np.iinfo(held_as).max
        ages = cases.constant(random_array(cases.rng, (6, 2), held_as), {"scale": 1 / most})
        bias = cases.constant(np.int32([1, -1, 2]) * (most**2 // 16), {"scale": 8 / most**2})
        others = [ages, bias, cases.builder.variable((2, 12), held_as, scale=8 / most)]
    out = centred(cases, x_type, 16)
    activation = "NONE" if held_as == "int8" else "RELU"  # TFLite Micro, which alone has that form, applies none
    cases.op("SVDF", [x, features, *others], coding=out, rank=2, fused_activation_function=activation)


WITH_WEIGHTS = {
    "FULLY_CONNECTED in blocks": blockwise_dense,
    "EMBEDDING_LOOKUP": lookup,
    "EMBEDDING_LOOKUP by rows": partial(lookup, type="INT2", axis=0),
    "EMBEDDING_LOOKUP in blocks": partial(lookup, type="INT4", block_size=32),
    "GATHER by rows": gathered_rows,
    "SPARSE_OUTPUT_FULLY_CONNECTED": sparse_output,
    "PRELU": prelu,
    "CONV_3D": convolution_3d,
    **{
        name: partial(recurrent, name=name)
        for name in ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
    },
    **{
        name: partial(hybrid_lstm, name=name)
        for name in ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
    },
    **{f"SVDF with {dtype} state": partial(svdf, held_as=dtype) for dtype in ("float32", "int16", "int8")},
}


@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_another_op_with_weights(name):
    WITH_WEIGHTS[name](cases := Cases(seeded(name)))
    assert_honoured_or_refused(cases, natively=name.startswith(("EMBEDDING", "PRELU", "SVDF")))


@pytest.mark.parametrize("has_extras", [False, True])
def test_an_integer_lstm(has_extras):
    """The extras are peepholes, and a clipped projection to fewer outputs than cells."""
    cases, cells = Cases(seeded("integer LSTM")), 6
    b, outputs = cases.builder, 3 if has_extras else cells
    x = cases.input((3, 2, 5), "int8", {"scale": 1 / 64, "zero_point": -3})
    hidden = {"scale": 1 / 128, "zero_point": 0}
    state = {"scale": 1 / 200, "zero_point": 30} if has_extras else hidden

    def weights(shape, dtype=np.int8):
        return b.constant(random_array(cases.rng, shape, dtype), scale=1 / np.iinfo(dtype).max)

    def bias(size, input_scale):
        return b.constant(cases.rng.integers(-4000, 4000, size, np.int32), scale=input_scale / 127)

    inputs = [x, *map(weights, [(cells, 5)] * 4 + [(cells, outputs)] * 4)]
    inputs += [weights(cells, np.int16) if has_extras else None for _ in range(3)]
    inputs += [bias(cells, 1 / 64) for _ in range(4)]
    inputs += [weights((outputs, cells)), bias(outputs, 1 / 128)] if has_extras else [None, None]
    output_state = b.variable((2, outputs), np.int8, **state)
    inputs += [output_state, b.variable((2, cells), np.int16, scale=2.0**-12)]
    intermediates = [*(b.tensor() for _ in range(4)), b.tensor((), np.int8, **hidden)]
    options = {"fused_activation_function": "TANH", "time_major": True, "proj_clip": 0.3 * has_extras}
    out = cases.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, coding=state, intermediates=intermediates, **options)
    # These three hold the same codes. TensorFlow's converter can give them different scales, as LiteRT allows.
    assert_honoured_or_refused(cases, exempt=(output_state, intermediates[-1], out.index))


# Ops without weights. In a list of inputs, a tuple is the shape of a tensor of codes.

POOL = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
MARGINS = np.int32([[0, 0], [1, 1], [1, 0], [0, 0]])
MASK = np.arange(64).reshape(IMAGE) % 3 == 0
UNARY = "ABS ELU EXP GELU HARD_SWISH NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SQUEEZE ZEROS_LIKE MATRIX_DIAG"
BINARY = """ADD SUB MUL SQUARED_DIFFERENCE MAXIMUM MINIMUM STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
    STABLEHLO_MINIMUM"""
WITHOUT_WEIGHTS = {
    **{name: ([IMAGE], {}) for name in UNARY.split()},
    **{name: ([IMAGE, IMAGE], {}) for name in BINARY.split()},
    **{name: ([IMAGE, ints(1)], {}) for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    "AVERAGE_POOL_2D": ([IMAGE], POOL),
    "BATCH_TO_SPACE_ND": ([(4, 2, 2, 3), ints(2, 2), np.zeros((2, 2), np.int32)], {}),
    "BROADCAST_TO": ([IMAGE, ints(2, 4, 4, 4)], {}),
    "CONCATENATION": ([IMAGE, IMAGE], {"axis": 3}),
    "DEPTH_TO_SPACE": ([IMAGE], {"block_size": 2}),
    "DILATE": ([(3, 4), ints(2, 1), ()], {}),
    "DYNAMIC_UPDATE_SLICE": ([(4, 4), (2, 3), ints(1, 1)], {}),
    "EMBEDDING_LOOKUP": ([ints(2, 0), (3, 8)], {}),
    "EXPAND_DIMS": ([IMAGE, np.int32(1)], {}),
    "FILL": ([ints(2, 2), ()], {}),
    "GATHER": ([(3, 8), ints(2, 0)], {}),
    "GATHER_ND": ([(3, 8), np.int32([[2], [0]])], {}),
    "LEAKY_RELU": ([IMAGE], {"alpha": 0.2}),
    "MATRIX_SET_DIAG": ([(4, 4), (4,)], {}),
    "MAX_POOL_2D": ([IMAGE], POOL),
    "MIRROR_PAD": ([IMAGE, MARGINS], {}),
    "ONE_HOT": ([ints(2, 0), np.int32(3), (), ()], {"axis": -1}),
    "PACK": ([IMAGE, IMAGE], {"values_count": 2}),
    "PAD": ([IMAGE, MARGINS], {}),
    "PADV2": ([IMAGE, MARGINS, ()], {}),
    "RESHAPE": ([IMAGE, ints(8, 8)], {}),
    "RESIZE_BILINEAR": ([IMAGE, ints(5, 6)], {}),
    "RESIZE_NEAREST_NEIGHBOR": ([IMAGE, ints(5, 6)], {}),
    "REVERSE_SEQUENCE": ([(2, 5), ints(3, 4)], {"seq_dim": 1}),
    "SCATTER_ND": ([np.int32([[2], [0], [2]]), (3, 4), ints(4, 4)], {}),
    "SELECT": ([MASK, IMAGE, IMAGE], {}),
    "SELECT_V2": ([MASK, IMAGE, IMAGE], {}),
    "SLICE": ([(4, 4), ints(1, 1), ints(2, 3)], {}),
    "SPACE_TO_BATCH_ND": ([IMAGE, ints(2, 2), np.int32([[1, 1], [0, 0]])], {}),
    "SPACE_TO_DEPTH": ([IMAGE], {"block_size": 2}),
    "SPARSE_TO_DENSE": ([ints(0, 2, 3), ints(6), (3,), ()], {}),
    "SPLIT": ([np.int32(1), IMAGE], {"num_splits": 1}),
    "SPLIT_V": ([IMAGE, ints(4), np.int32(1)], {"num_splits": 1}),
    "STRIDED_SLICE": ([(4, 4), ints(1, 0), ints(3, 4), ints(1, 2)], {}),
    "TILE": ([(2, 3), ints(2, 2)], {}),
    "TRANSPOSE": ([(3, 4), ints(1, 0)], {}),
    "UNPACK": ([IMAGE], {"num": 1}),
}


def codes_for(cases, inputs, dtype):
    shared = centred(cases, dtype)
    return [cases.input(x, dtype, shared) if isinstance(x, tuple) else x for x in inputs]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", WITHOUT_WEIGHTS)
@pytest.mark.slow
def test_an_op_without_weights(name, dtype):
    cases = Cases(seeded(name + dtype))
    inputs, options = WITHOUT_WEIGHTS[name]
    cases.op(name, codes_for(cases, inputs, dtype), **options)
    assert_honoured_or_refused(cases)


@pytest.mark.parametrize(
    ("name", "dtype", "out"),
    [
        ("SOFTMAX", "int8", {"scale": 2**-8, "zero_point": -128}),
        ("SOFTMAX", "uint8", {"scale": 2**-8}),
        ("SOFTMAX", "int16", {"scale": 2**-15}),
        ("LOG_SOFTMAX", "int8", {"scale": 2**-4, "zero_point": 127}),
        ("LOGISTIC", "uint8", {"scale": 2**-8}),
        ("LOGISTIC", "int16", {"scale": 2**-15}),
        ("TANH", "int8", {"scale": 2**-7}),
        ("TANH", "int16", {"scale": 2**-15}),
        ("L2_NORMALIZATION", "int8", {"scale": 2**-7}),
    ],
)
def test_an_op_whose_output_has_a_usual_coding(name, dtype, out):
    cases = Cases(seeded(name + dtype))
    cases.op(name, codes_for(cases, [(6, 3)], dtype), coding=out, **({"beta": 1.0} if name == "SOFTMAX" else {}))
    assert_honoured_or_refused(cases)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", ["GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "ARG_MAX", "ARG_MIN", "WHERE"])
def test_an_op_that_compares(name, dtype):
    cases = Cases(seeded(name + dtype))
    if name.startswith("ARG"):
        cases.op(name, codes_for(cases, [(4, 5), np.int32(1)], dtype), dtype="int32", output_type="INT32")
    elif name == "WHERE":
        cases.op(name, [cases.given(np.array([0, 40, -40, 7], dtype), {"scale": 0.1})], dtype="int64")
    else:
        cases.op(name, codes_for(cases, [(4, 5), (4, 5)], dtype), dtype="bool")
    assert_honoured_or_refused(cases)


def test_a_product_of_int16_codes_to_int8():
    cases = Cases(seeded("narrowing"))
    a, b = (cases.input((4, 5), "int16", {"scale": 2**-15}) for _ in range(2))
    cases.op("MUL", [a, b], dtype="int8", coding={"scale": 2**-7})
    assert_honoured_or_refused(cases)


def test_scales_that_differ_by_a_rounding_still_copy_natively():
    cases = Cases(seeded("rounding"))
    x = cases.input((3, 4), "int8", {"scale": 0.1})
    cases.op("TRANSPOSE", [x, ints(1, 0)], coding={"scale": 0.100001})
    cases.check()


def test_a_bias_too_small_to_show_may_have_another_scale():
    for bias, is_refused in (3, False), (3000, True):
        cases = Cases(seeded("bias"))
        x = cases.input((1, 4), "int8", {"scale": 0.1})
        weights = cases.constant(np.ones((1, 4), np.int8), {"scale": 0.01})
        cases.op("FULLY_CONNECTED", [x, weights, cases.constant(ints(bias), {"scale": 0.002})])
        if is_refused:
            with pytest.raises(OpError, match=r"its bias int32\[1\] has scale 0.002, expected 0.001"):
                load(cases.build(), None)
        else:
            load(cases.build(), None)
