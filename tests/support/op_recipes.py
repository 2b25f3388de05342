"""For each op with a lowering rule, a small model of it at any shape.

A recipe takes `Cases` and an input x of four axes, and adds the op. Its constants do not depend on the extents of
the axes that it lists as free, so a model that is built at one shape can be resized to another.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.support.compiled import Tensor, ints
from tests.support.layers import FLOAT, HYBRID, HYBRID_INT4, INT4, INT8, INT16, UINT8
from tests.support.oracle import random_array

TYPES = "float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64"


class Recipe(NamedTuple):
    name: str
    add: Callable
    free: tuple  # the axes of x that may vary
    types: tuple  # of x; it is tried in each, and the op may refuse some


RECIPES = []


def recipe(names, add, free=(0, 1, 2, 3), types=TYPES):
    """`add` takes the cases, the op's name and x."""
    RECIPES.extend(Recipe(name, add, free, types) for name in names.split())


def plain(*constants, **options):
    return lambda c, name, x: c.op(name, [x, *constants], **options)


def like(c, x, *axes, dtype=None):
    """Another input, with the extents of some of x's axes."""
    return c.input([x.shape[axis] for axis in axes], dtype or x.dtype, {} if dtype else x.coding)


def several(c, name, inputs, dtypes, custom=False, **options):
    x = inputs[0]
    outputs = [c.builder.tensor((), dtype, **x.coding if dtype == x.dtype else {}) for dtype in dtypes]
    (c.builder.custom if custom else c.builder.op)(name, [getattr(i, "index", i) for i in inputs], outputs, **options)
    c.output(*(x._replace(index=index) for index in outputs))


def coded(scale, int8, uint8):
    """An op whose quantised output has a fixed coding."""

    def add(c, name, x):
        codings = {"int8": (scale, int8), "uint8": (scale, uint8), "int16": (2**-15, 0)}
        coding = dict(zip(("scale", "zero_point"), codings[x.dtype], strict=True)) if x.coding else {}
        if x.dtype == "int16" and name != "SOFTMAX":
            x = c.input(x.shape, x.dtype, {"scale": 2**-12})
        c.op(name, [x], coding=coding, **{"beta": 1.0} if name == "SOFTMAX" else {})

    return add


# Elementwise ops.

recipe(
    """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT
    SIGN SIN SQRT SQUARE""",
    plain(),
)
recipe("LOGISTIC SOFTMAX", coded(1 / 256, -128, 0))
recipe("TANH L2_NORMALIZATION", coded(1 / 128, 0, 128))
recipe("LOG_SOFTMAX", coded(1 / 16, 127, 255))
recipe("LEAKY_RELU", plain(alpha=0.1))
recipe("FAKE_QUANT", plain(min=-1.0, max=1.0, num_bits=8))
recipe("CAST DEQUANTIZE COMPLEX_ABS REAL IMAG", plain(dtype="float32"))
recipe("QUANTIZE", lambda c, name, x: c.op(name, [x], dtype="int8", coding=c.coding("int8")))
recipe("BITCAST", plain(dtype="uint8", coding={}))
recipe(
    """ADD ATAN2 BITWISE_XOR DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL POW PRELU RIGHT_SHIFT
    SQUARED_DIFFERENCE SUB""",
    lambda c, name, x: c.op(name, [x, like(c, x, 2, 3)]),
)
recipe(
    "ADD_N STABLEHLO_ADD STABLEHLO_AND STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY",
    lambda c, name, x: c.op(name, [x, like(c, x, 0, 1, 2, 3)]),
)
recipe(
    "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    lambda c, name, x: c.op(name, [x, like(c, x, 3)], dtype="bool"),
)
recipe(
    "SELECT SELECT_V2",
    lambda c, name, x: c.op(name, [like(c, x, 0, 1, 2, 3, dtype="bool"), x, x], dtype=x.dtype, coding=x.coding),
)

# Reductions, pools and scans.

for axes in (1, 2), (3,), (0,), (0, 1, 2, 3):
    recipe("MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD", plain(ints(*axes)))
for axis in 1, 3:
    recipe("ARG_MAX ARG_MIN", plain(ints(axis), dtype="int32", coding={}, output_type="INT32"))
    recipe("CUMSUM", plain(np.int32(axis), reverse=axis == 1))
for padding in "SAME", "VALID":
    recipe(
        "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
        lambda c, name, x, padding=padding: c.pool(name, x, (3, 3), strides=(2, 2), padding=padding),
    )
recipe("LOCAL_RESPONSE_NORMALIZATION", plain(radius=2, bias=1.0, alpha=1.0, beta=0.5))
recipe("TOPK_V2", lambda c, name, x: several(c, name, [x, np.int32(2)], [x.dtype, "int32"]))
recipe(
    "REVERSE_SEQUENCE",
    lambda c, name, x: c.op(name, [x, like(c, x, 0, dtype="int32")], batch_dim=0, seq_dim=1),
)

# Moving data.

MARGINS = np.int32([[0, 0], [1, 2], [2, 1], [1, 1]])
recipe("RESHAPE", plain(ints(-1)))
recipe("EXPAND_DIMS", plain(np.int32(1)))
recipe("SQUEEZE", plain())
recipe("TRANSPOSE", plain(ints(0, 3, 1, 2)))
recipe("REVERSE_V2", plain(ints(2)))
recipe("TILE", plain(ints(1, 2, 1, 3)))
recipe("SLICE", plain(ints(0, 1, 0, 1), ints(-1, -1, 2, -1)))
recipe("SLICE", lambda c, name, x: c.op(name, [x, c.input([4], "int32"), ints(1, 2, 2, 2)]))
recipe("STRIDED_SLICE", plain(ints(0, 1, 0, 0), ints(0, -1, 0, 0), ints(1, 2, -1, 1), begin_mask=13, end_mask=13))
recipe("PAD", plain(MARGINS))
recipe("PADV2", lambda c, name, x: c.op(name, [x, MARGINS, like(c, x)]))
recipe("MIRROR_PAD", plain(MARGINS, mode="REFLECT"))
recipe("CONCATENATION", lambda c, name, x: c.op(name, [x, x], axis=2))
recipe("PACK", lambda c, name, x: c.op(name, [x, x], axis=3, values_count=2))
recipe("SPLIT_V", lambda c, name, x: several(c, name, [x, ints(2, -1), np.int32(1)], [x.dtype] * 2, num_splits=2))
recipe("UNPACK", lambda c, name, x: several(c, name, [x], [x.dtype] * x.shape[3], num=x.shape[3], axis=3), (0, 1, 2))
recipe("DEPTH_TO_SPACE SPACE_TO_DEPTH", plain(block_size=2))
recipe("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", plain(ints(2, 2), np.int32([[1, 1], [0, 2]])))


def shape_of(c, x):
    return c.op("SHAPE", [x], dtype="int32", coding={}, out_type="INT32")


def with_rank(c, name, inputs, rank, dtype, coding, **options):
    """An op whose output's shape is computed. Converters write 1 for each extent that they do not know."""
    out = c.builder.tensor([1] * rank, dtype, **coding)
    c.builder.op(name, [getattr(x, "index", x) for x in inputs], out, **options)
    c.output(Tensor(out, (), dtype, coding))


def split(c, name, x):
    halves = [c.builder.tensor((), x.dtype, **x.coding) for _ in range(2)]
    c.builder.op(name, [np.int32(2), x.index], halves, num_splits=2)
    c.output(*(x._replace(index=half) for half in halves))


recipe("SPLIT", split)
recipe("BROADCAST_TO", lambda c, name, x: with_rank(c, name, [like(c, x, 3), shape_of(c, x)], 4, x.dtype, x.coding))
recipe("FILL", lambda c, name, x: with_rank(c, name, [shape_of(c, x), like(c, x)], 4, x.dtype, x.coding))


def computed(*operands):
    """An op that takes x, and operands that are computed from its shape as `shape // divisor + addend`."""

    def add(c, name, x):
        values = []
        for divisor, addend in operands:
            quotient = c.op("FLOOR_DIV", [shape_of(c, x), np.int32(divisor)])
            values.append(c.op("ADD", [quotient, np.int32(addend)]))
        if name.endswith("PAD"):
            values = [c.op("PACK", values, axis=1, values_count=2)]
        with_rank(c, name, [x, *values], 4, x.dtype, x.coding)

    return add


recipe("RESHAPE", computed((1, 0)), types=("float32",))
recipe("SLICE", computed((4, 0), (2, 0)), types=("float32",))
recipe("STRIDED_SLICE", computed((4, 0), (1, -1), (10**6, 1)), types=("float32",))
recipe("PAD MIRROR_PAD", computed((4, 0), (2, 0)), types=("float32",))
recipe("TILE", computed(([10**6, 10**6, 12, 10**6], 1)), types=("float32",))

# Indices that come from data.

for axis in 1, 3:
    recipe("GATHER", lambda c, name, x, axis=axis: c.op(name, [x, like(c, x, 2, dtype="int32")], axis=axis))
recipe("GATHER_ND", lambda c, name, x: c.op(name, [x, c.input((x.shape[2], 2), "int32")]))
recipe(
    "EMBEDDING_LOOKUP",
    lambda c, name, x: c.op(name, [like(c, x, 1, dtype="int32"), like(c, x, 2, 3)], dtype=x.dtype, coding=x.coding),
)
recipe(
    "SCATTER_ND",
    lambda c, name, x: with_rank(c, name, [c.input((x.shape[0], 1), "int32"), x, shape_of(c, x)], 4, x.dtype, {}),
)
recipe(
    "SPARSE_TO_DENSE",
    lambda c, name, x: c.op(
        name, [like(c, x, 1, dtype="int32"), ints(99), like(c, x, 1), like(c, x)], dtype=x.dtype, coding={}
    ),
)
recipe(
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
    lambda c, name, x: c.op(name, [x, like(c, x, 0, dtype="int32"), np.int32(5)]),
)
recipe("SEGMENT_SUM", lambda c, name, x: c.op(name, [x, np.arange(x.shape[0], dtype=np.int32) // 2]), (1, 2, 3))
recipe(
    "DYNAMIC_UPDATE_SLICE",
    lambda c, name, x: c.op(name, [x, c.input((1, 2, *x.shape[2:]), x.dtype, x.coding), c.input([4], "int32")]),
)
recipe(
    "ONE_HOT",
    lambda c, name, x: c.op(
        name, [like(c, x, 0, 1, dtype="int32"), np.int32(7), like(c, x), like(c, x)], dtype=x.dtype, coding={}, axis=-1
    ),
)
recipe("MATRIX_DIAG", lambda c, name, x: c.op(name, [like(c, x, 0, 1)]))
recipe("MATRIX_SET_DIAG", lambda c, name, x: c.op(name, [like(c, x, 0, 1, 1), like(c, x, 0, 1)]))


def doubled_size(c, name, x):
    size = c.op("MUL", [c.op("GATHER", [shape_of(c, x), ints(1, 2)]), ints(2)])
    with_rank(c, name, [x, size], 4, x.dtype, x.coding, half_pixel_centers=True)


recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", plain(ints(7, 9)))
recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", doubled_size)

# Sums of products.


def transposed(c, name, x, format):
    weights, bias, out = c.weights(format, x, (24, 3, 3, x.shape[3]))
    size = c.op("MUL", [c.op("GATHER", [shape_of(c, x), ints(0, 1, 2)]), ints(1, 2, 2)])
    shape = c.op("CONCATENATION", [size, ints(24)], axis=0)
    options = {"quantized_bias_type": format.bias.upper()} if format.x == "int16" else {}
    with_rank(c, name, [shape, weights, x, bias], 4, **out, stride_h=2, stride_w=2, padding="SAME", **options)


def layers_in(format):
    def add(names, layer):
        recipe(names, layer, (0, 1, 2), (format.x,))

    add("FULLY_CONNECTED", lambda c, _, x: c.dense(format, x, 24))
    add("CONV_2D", lambda c, _, x: c.convolution(format, x, 24))
    add("CONV_2D", lambda c, _, x: c.convolution(format, x, 32, (3, 3)))
    add("CONV_2D", lambda c, _, x: c.convolution(format, x, 3, (3, 3)))
    add("CONV_2D", lambda c, _, x: c.convolution(format, x, 24, (3, 5), strides=(2, 2), groups=2))
    add("DEPTHWISE_CONV_2D", lambda c, _, x: c.depthwise(format, x, strides=(1, 2)))
    add("TRANSPOSE_CONV", lambda c, name, x: transposed(c, name, x, format))


for format in FLOAT, UINT8, INT8[1], INT4[1], INT16[1], *HYBRID, HYBRID_INT4[1]:
    layers_in(format)
recipe("BATCH_MATMUL", lambda c, name, x: c.op(name, [x, like(c, x, 0, 1, 3, 2)]))
recipe("BATCH_MATMUL", lambda c, name, x: c.op(name, [x, x], adj_y=True))
recipe("FULLY_CONNECTED", lambda c, name, x: c.op(name, [x, like(c, x, 2, 3), None]))


def floats(c, *shape):
    return random_array(c.rng, shape, "float32")


def on_floats(names, add, free):
    recipe(names, add, free, ("float32",))


def attention(c, name, x):
    c.op(name, [c.op("SOFTMAX", [c.op(name, [x, x], adj_y=True)], beta=1.0), x])


def volume(c, name, x):
    steps = {f"stride_{axis}": 1 for axis in "dhw"} | {f"dilation_{axis}_factor": 1 for axis in "dhw"}
    c.op(name, [c.input((1, *x.shape)), floats(c, 2, 2, 2, x.shape[3], 8)], padding="SAME", **steps)


on_floats("BATCH_MATMUL", attention, (0, 1, 2))
on_floats("CONV_3D", volume, (0, 1, 2))
on_floats("RFFT2D", plain(ints(8, 16), dtype="complex64"), (0, 1, 2, 3))
on_floats(
    "RFFT2D",
    lambda c, name, x: c.op(name, [c.input((x.shape[1], 1, x.shape[2])), ints(1, 128)], dtype="complex64"),
    (1, 2),
)

# Recurrent ops, whose state fixes the batch.


def rnn(c, name, x):
    batch, _, _, depth = x.shape
    weights = floats(c, 8, depth), floats(c, 8, 8), floats(c, 8)
    c.op(name, [like(c, x, 0, 1, 3), *weights, c.builder.variable((batch, 8))], fused_activation_function="TANH")


def lstm(c, name, x):
    batch, _, _, depth = x.shape
    gates = [floats(c, *shape) for shape in ((8, depth), (8, 8), (8,)) for _ in range(4)]
    state = [c.builder.variable((batch, 8)) for _ in range(2)]
    inputs = [like(c, x, 0, 1, 3), *gates[:8], None, None, None, *gates[8:], None, None, *state]
    c.op(name, inputs, fused_activation_function="TANH")


on_floats("UNIDIRECTIONAL_SEQUENCE_RNN", rnn, (1,))
on_floats("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm, (1,))

# Custom ops.

POOLING = struct.pack("<6i", 1, 2, 2, 2, 2, 0)
MFCC = {"upper_frequency_limit": 4000, "filterbank_channel_count": 10, "dct_coefficient_count": 4}


def detection(c, name, x):
    boxes = x.shape[1]
    inputs = [c.input(shape) for shape in ((1, boxes, 4), (1, boxes, 4), (boxes, 4))]
    options = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 5.0 for axis in "xyhw"}
    several(c, name, inputs, ["float32"] * 4, custom=True, **options)


def custom(names, inputs, free=(0, 1, 2, 3), **options):
    on_floats(names, lambda c, name, x: c.op(name, inputs(c, x), custom=True, **options), free)


on_floats("TFLite_Detection_PostProcess", detection, (1,))
on_floats(
    "MaxPoolingWithArgmax2D",
    lambda c, name, x: several(c, name, [x], ["float32"] * 2, custom=True, options=POOLING),
    (0, 1, 2, 3),
)
custom("MaxUnpooling2D", lambda c, x: [x, x], options=POOLING)
custom("AVERAGE_POOL_2D_NCHW", lambda c, x: [x], kernel=[2, 2])
custom("DECAY_L1", lambda c, x: [x], **{"lambda": 0.1})
custom("SPATIAL_SOFTMAX_2D", lambda c, x: [like(c, x, 0, 1, 2), np.float32([1])], (0, 1, 2))
custom("AudioSpectrogram", lambda c, x: [c.input((40 * x.shape[1], x.shape[0]))], (0, 1), window_size=64, stride=30)
custom("Mfcc", lambda c, x: [c.input((*x.shape[:2], 129)), np.int32([16000])], (0, 1), **MFCC)
custom(
    "Convolution2DTransposeBias",
    lambda c, x: [x, floats(c, 8, 2, 2, x.shape[3]), floats(c, 8)],
    (0, 1, 2),
    options=struct.pack("3i", 1, 2, 2),
)
custom(
    "FLATTEN_FULLY_CONNECTED", lambda c, x: [x, floats(c, x.shape[3], 8), floats(c, 1, 8)], (0, 1, 2), in_num_col_dims=3
)
custom(
    "SPARSE_OUTPUT_FULLY_CONNECTED",
    lambda c, x: [like(c, x, 1, 3), c.input([1], "int32"), floats(c, 5, x.shape[3]), floats(c, 5)],
    (1,),
)

# These have rules but no recipe: a constant, a variable or a state fixes their shapes, or they only call a subgraph.
WITHOUT_RECIPE = [
    "DENSIFY",
    "LSTM",
    "RNN",
    "SVDF",
    "CIRCULAR_BUFFER",
    "READ_VARIABLE",
    "ASSIGN_VARIABLE",
    "FlexReadVariableOp",
    "FlexAssignVariableOp",
    "IF",
    "WHILE",
    "STABLEHLO_CASE",
    "STABLEHLO_COMPOSITE",
]
