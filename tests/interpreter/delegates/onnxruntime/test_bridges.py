"""Each bridge against its NumPy op, which other tests hold against LiteRT."""

import struct

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import flatlite
from flatlite.interpreter.delegates.onnxruntime import OnnxRuntime
from flatlite.testing import Operand, compare_backends, run_op
from tests.support import with_onnxruntime
from tests.support.oracle import assert_same, run

RNG = np.random.default_rng(0)


def floats(*shape):
    return np.asarray(RNG.normal(size=shape), np.float32)


def fixed(value, dtype=np.int32):
    return Operand(np.asarray(value, dtype), constant=True)


def weights(*shape):
    return fixed(floats(*shape), np.float32)


def backends(op, *inputs, **options):
    return compare_backends(op, *inputs, delegates=[OnnxRuntime()], tolerance=1e-5, **options)


def check(op, *inputs, **options):
    assert backends(op, *inputs, **options) == ["onnxruntime"]


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=op)


X, IMAGE, FLAGS = floats(2, 3, 4), floats(2, 6, 8, 4), floats(3, 4) > 0
INTEGERS = np.int32([[2**31 - 1, -(2**31), 2**24 + 1, 0]])
ODD = np.float32([np.nan, np.inf, -np.inf, 0, -2.5, -0.5, 0.5, 1.5, 7] * 3)
HOLED = np.where(floats(*IMAGE.shape) > 1.8, np.float32(np.nan), IMAGE)
POINTS = 10 * floats(2, 5, 3)
FRAMES = np.float32(np.eye(4) + 0.2 * floats(2, 4, 4))
STRIDES = {"stride_h": 2, "stride_w": 1}
POOL = {"filter_height": 3, "filter_width": 2, "padding": "SAME", **STRIDES}
FRAMING = {"subset_idxs": [0, 2, 3], "output_width": 8, "output_height": 4, "scale_x": 1.5, "scale_y": 2.0}
OLD_FRAMING = {"subset": [0, 1, 4], "input_hw": [26, 51], "output_hw": [5, 9], "landmarks_range": 100}

UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGISTIC NEG ROUND RSQRT SIN SQRT SQUARE TANH"
CLAMPS = "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM POW SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
REDUCTIONS = "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN"
CASES = [
    *(case(op, ODD) for op in f"{UNARY} {CLAMPS}".split()),
    *(case(op, ODD[:, None], ODD) for op in f"{BINARY} {COMPARISONS}".split()),
    *(case(op, INTEGERS, INTEGERS.T) for op in f"ADD SUB MUL SQUARED_DIFFERENCE {COMPARISONS}".split()),
    *(
        case(op, HOLED, fixed(axes), keep_dims=keep)
        for op in REDUCTIONS.split()
        for axes, keep in [([1, -1], False), ([2], True), ([], False)]
    ),
    case("ADD", X, weights(4), fused_activation_function="RELU_N1_TO_1"),
    case("ADD_N", np.float32([1e8]), np.float32([1]), np.float32([-1e8]), np.float32([1])),
    case("LOGISTIC", np.float32([-20, -30])),
    case("LEAKY_RELU", ODD, alpha=0.3),
    case("PRELU", HOLED, weights(1, 1, 4)),
    case("GELU", X, approximate=False),
    case("GELU", X, approximate=True),
    case("LOGICAL_AND", FLAGS, FLAGS[0]),
    case("LOGICAL_OR", FLAGS, FLAGS[0]),
    case("LOGICAL_NOT", FLAGS),
    case("SELECT", np.array([True, False]), X, -X, outputs=[np.float32]),
    case("SELECT_V2", FLAGS, X, floats(), outputs=[np.float32]),
    case("CAST", INTEGERS, outputs=[np.float32]),
    case("CAST", ODD, outputs=[np.bool_]),
    case("SOFTMAX", HOLED, beta=1.0),
    case("SOFTMAX", X + 1000, beta=0.3),
    case("CONV_2D", HOLED, weights(6, 1, 1, 2), weights(6), fused_activation_function="RELU6", **STRIDES),
    case("CONV_2D", IMAGE, floats(3, 2, 2, 4), floats(3), **STRIDES),
    case("DEPTHWISE_CONV_2D", IMAGE, weights(1, 3, 2, 8), weights(8), dilation_w_factor=2, **STRIDES),
    case("TRANSPOSE_CONV", fixed([2, 12, 8, 3]), weights(3, 3, 2, 4), IMAGE, outputs=[np.float32], **STRIDES),
    case("AVERAGE_POOL_2D", HOLED, fused_activation_function="RELU", **POOL),
    case("AVERAGE_POOL_2D", IMAGE, filter_height=6, filter_width=8, padding="VALID", **STRIDES),
    case("AVERAGE_POOL_2D_NCHW", IMAGE, kernel=[3, 2], stride=[2, 1]),
    case("MAX_POOL_2D", HOLED, **POOL),
    case("FULLY_CONNECTED", X, weights(5, 12), weights(5), fused_activation_function="RELU"),
    case("FULLY_CONNECTED", X, floats(5, 4), None, keep_num_dims=True),
    case("FLATTEN_FULLY_CONNECTED", IMAGE, weights(32, 3), weights(1, 3), in_num_col_dims=2),
    case("FLATTEN_FULLY_CONNECTED", X, weights(12, 3)),
    case("BATCH_MATMUL", X, floats(5, 1, 6, 3), adj_x=True, adj_y=True),
    case("RESHAPE", floats(1, 1), fixed([])),
    case("SQUEEZE", floats(1, 3, 1)),
    case("EXPAND_DIMS", FLAGS, fixed(1)),
    case("TRANSPOSE", floats(2, 1, 3, 4), fixed([2, 1, 3, 0])),
    case("DEPTH_TO_SPACE", floats(2, 1, 3, 8), block_size=2),
    case("SPACE_TO_DEPTH", IMAGE, block_size=2),
    case("SLICE", X, fixed([1, 0, 1]), fixed([1, -1, 2])),
    case("STRIDED_SLICE", X, fixed([1, 0]), fixed([2, 3]), fixed([1, 2]), shrink_axis_mask=1),
    case("SPLIT", fixed(2), X, num_splits=2, outputs=[np.float32] * 2),
    case("SPLIT_V", X, fixed([1, -1]), fixed(1), num_splits=2),
    case("UNPACK", X, axis=1, num=3),
    case("REVERSE_V2", X, fixed([0, 2])),
    case("TILE", X, fixed([2, 1, 3])),
    case("BROADCAST_TO", floats(3, 1), fixed([2, 3, 4])),
    case("CONCATENATION", X, weights(2, 1, 4), axis=-2, fused_activation_function="RELU"),
    case("CONCATENATION", floats(), floats()),
    case("PACK", X, -X, axis=-1, values_count=2),
    case("PAD", X, fixed([[0, 1], [2, 0], [1, 3]])),
    case("PADV2", X, fixed([[0, 1], [2, 0], [1, 3]]), floats(1)),
    *(case("MIRROR_PAD", X, fixed([[0, 0], [2, 1], [1, 3]]), mode=mode) for mode in ("REFLECT", "SYMMETRIC")),
    case("GATHER", X, np.int32([[2, 0], [1, 1]]), axis=1),
    case("GATHER", X, np.int64(3), axis=-1),
    case("GATHER_ND", X, np.int32([[1, 2], [0, 0]])),
    case("GATHER_ND", X, fixed([[1]])),
    case("EMBEDDING_LOOKUP", np.int32([4, 0]), weights(5, 3), outputs=[np.float32]),
    case("Landmarks2TransformMatrix", POINTS, right_rotation_idx=1, target_rotation_radians=0.7, **FRAMING),
    case("Landmarks2TransformMatrix", POINTS, **FRAMING),
    case(
        "Landmarks2TransformMatrix",
        np.stack([POINTS[0], -POINTS[0]]),
        right_rotation_idx=1,
        bbox_size_multiplier=1.5,
        **OLD_FRAMING,
    ),
    case("TransformLandmarks", POINTS, FRAMES),
    case("TransformLandmarks", floats(2, 1, 1, 8), FRAMES, dimensions=2, scale=3.0),
    case("TransformTensor", IMAGE, FRAMES, output_size=[7, 9]),
    case("TransformTensorBilinear", IMAGE, FRAMES, output_height=7, output_width=9),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_a_bridge_agrees_with_its_op(op, inputs, options):
    check(op, *inputs, **options)


def test_every_bridge_is_tested():
    tested_below = {"Convolution2DTransposeBias", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
    assert set(OnnxRuntime.bridges) == {case.id for case in CASES} | tested_below


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        case("DIV", INTEGERS, np.int32([-7])),
        case("ADD", INTEGERS, INTEGERS, fused_activation_function="RELU"),
        case("CAST", ODD, outputs=[np.int32]),
        case("SUM", INTEGERS, fixed([1])),
        case("NEG", floats(0, 3)),
        case("NEG", np.int8([1])),
        case("SLICE", floats(4), np.int32([1]), fixed([2])),
        case("GATHER", X, np.int32([[0], [2]]), axis=1, batch_dims=1),
        case("SELECT_V2", FLAGS, FLAGS, ~FLAGS),
    ],
)
def test_what_onnx_would_get_wrong_is_declined(op, inputs, options):
    assert backends(op, *inputs, **options) != ["onnxruntime"]


sizes = st.integers(1, 4)
paddings = st.sampled_from(["SAME", "VALID"])


@given(st.tuples(sizes, sizes), st.tuples(sizes, sizes), sizes, paddings, st.sampled_from([1, 3, 16]))
def test_windows(kernel, strides, dilation, padding, channels):
    image, options = floats(1, 13, 14, channels), {"stride_h": strides[0], "stride_w": strides[1], "padding": padding}
    filters = weights(channels, *kernel, channels)
    check("CONV_2D", image, filters, weights(channels), dilation_h_factor=dilation, **options)
    check("DEPTHWISE_CONV_2D", image, weights(1, *kernel, channels), None, dilation_w_factor=dilation, **options)
    for op in "AVERAGE_POOL_2D", "MAX_POOL_2D":
        check(op, image, filter_height=kernel[0], filter_width=kernel[1], **options)
    small = run_op("CONV_2D", image, filters, **options)
    check("TRANSPOSE_CONV", fixed(image.shape), filters, small, weights(channels), outputs=[np.float32], **options)

    b = flatlite.ModelBuilder()
    raw = struct.pack("<3i", 1 if padding == "SAME" else 2, *strides)
    b.output(
        b.custom(
            "Convolution2DTransposeBias", [b.input("x", small.shape), filters.value, floats(channels)], options=raw
        )
    )
    check(b, small)


@settings(max_examples=60)
@given(st.lists(st.integers(1, 12), min_size=4, max_size=4), st.booleans(), st.booleans(), st.sampled_from([1, 16]))
def test_resizing(extents, corners, half, channels):
    inputs = floats(2, *extents[:2], channels), fixed(extents[2:])
    check("RESIZE_NEAREST_NEIGHBOR", *inputs, align_corners=corners, half_pixel_centers=half)
    check("RESIZE_BILINEAR", *inputs, align_corners=corners, half_pixel_centers=half and not corners)


@settings(max_examples=60)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.data())
def test_any_slice(shape, data):
    x, parts = floats(*shape), [data.draw(st.slices(length)) for length in shape]
    assume(x[*parts].size)
    begin, end, strides = zip(*(part.indices(length) for part, length in zip(parts, shape, strict=True)), strict=True)
    end_mask = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
    check("STRIDED_SLICE", x, fixed(begin), fixed(end), fixed(strides), end_mask=end_mask)


def test_a_pool_of_minus_infinity_is_the_lowest_float_as_in_litert():
    b, x = flatlite.ModelBuilder(), np.full((1, 3, 3, 16), -np.inf, np.float32)
    b.output(b.op("MAX_POOL_2D", [b.input("x", x.shape)], **POOL))
    assert_same(run(with_onnxruntime, b.build(), [x]), run(litert, b.build(), [x]), tolerance=0)


def test_zero_padding_before_a_pool_takes_part_in_it():
    for op in "MAX_POOL_2D", "AVERAGE_POOL_2D":
        b = flatlite.ModelBuilder()
        padded = b.op("PAD", [b.input("x", IMAGE.shape), np.int32([[0, 0], [1, 1], [1, 1], [0, 0]])])
        b.output(b.op(op, [padded], **POOL))
        assert backends(b, -np.abs(IMAGE)) == ["onnxruntime"] * 2


@pytest.mark.parametrize("index", [-1, 3, 2**31 - 1])
@pytest.mark.parametrize(("op", "prefix"), [("GATHER", []), ("GATHER_ND", [0])])
def test_an_index_out_of_range_is_an_error(op, prefix, index):
    b, table = flatlite.ModelBuilder(), floats(3, 3)
    b.output(b.op(op, [table, b.input("i", (1 + len(prefix),), np.int32)]))
    with pytest.raises(flatlite.OpError, match=rf"op 0 \({op}\): index {index} is outside 0\.\.2"):
        run(with_onnxruntime, b.build(), [np.int32([*prefix, index])])


def test_the_worked_flatten_fully_connected():
    b = flatlite.ModelBuilder()
    inputs = [b.input("x", (1, 2, 2, 1)), np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([10, 20, 30])]
    b.output(b.custom("FLATTEN_FULLY_CONNECTED", inputs, in_num_col_dims=2))
    got = run(with_onnxruntime, b.build(), [np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1)])
    assert_same(got, [np.float32([[[14, 25, 36], [24, 39, 54]]])], tolerance=0)
