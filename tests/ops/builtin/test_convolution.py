import numpy as np
import pytest
from hypothesis import given

from flatlite.schema.builder import ModelBuilder
from tests.support.layers import (
    ACTIVATIONS,
    FLOAT,
    HYBRID,
    HYBRID_INT4,
    INT4,
    INT8,
    INT16,
    INT16_NARROW,
    UINT8,
    Format,
    Layer,
    assert_refused,
    choice,
    evaluate,
    float_model,
    rngs,
    sizes,
)
from tests.support.oracle import assert_matches_litert, random_array

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def geometry(rng, axes="hw", dilated=True):
    """An image's size, a kernel's, the output's, and the options."""
    kernel, strides = np.array(sizes(rng, len(axes), 1, 4)), np.array(sizes(rng, len(axes), 1, 3))
    dilations = np.array(sizes(rng, len(axes), 1, choice(rng, 1, 3) if dilated else 1))
    padding = choice(rng, "SAME", "VALID")
    spare = np.array(sizes(rng, len(axes), 0, 8))
    image = spare + 1 + (padding == "VALID") * (kernel - 1) * dilations
    options = {"padding": padding, "fused_activation_function": choice(rng, *ACTIVATIONS)}
    for axis, stride, dilation in zip(axes, strides.tolist(), dilations.tolist(), strict=True):
        options |= {f"stride_{axis}": stride} | ({f"dilation_{axis}_factor": dilation} if dilated else {})
    return image.tolist(), kernel.tolist(), (spare // strides + 1).tolist(), options


def bias_option(format):
    return {"quantized_bias_type": "INT32"} if format in INT16_NARROW else {}


@pytest.mark.parametrize(
    "format",
    [
        FLOAT,
        UINT8,
        *INT8,
        *INT4,
        *INT16,
        *INT16_NARROW,
        Format("int16", "INT4", "int64"),
        *HYBRID,
        *HYBRID_INT4,
        Format("float32", "UINT8", "float32"),
    ],
    ids=str,
)
@given(rng=rngs)
def test_conv_2d(format, rng):
    image, kernel, _, options = geometry(rng)
    # LiteRT refuses a grouped hybrid convolution whose weights have one scale.
    groups = 1 if format.x == "float32" and format != FLOAT and not format.per_channel else choice(rng, 1, 1, 2, 3)
    depth, channels = choice(rng, 1, 3, 8, 19, 70), groups * choice(rng, 1, 2, 7, 16, 18)
    layer = Layer(rng, format, (choice(rng, 1, 2), *image, depth * groups), (channels, *kernel, depth), 0)
    layer.builder.op("CONV_2D", [layer.x, layer.weights, layer.bias], layer.out, **options, **bias_option(format))
    assert_matches_litert(layer.builder, layer.inputs)


@pytest.mark.parametrize("format", [FLOAT, UINT8, *INT8, *INT4, *INT16, HYBRID[1]], ids=str)
@given(rng=rngs)
def test_depthwise_conv_2d(format, rng):
    image, kernel, _, options = geometry(rng)
    depth, multiplier = choice(rng, 1, 3, 16, 37), choice(rng, 1, 1, 2, 3)
    layer = Layer(rng, format, (choice(rng, 1, 2), *image, depth), (1, *kernel, depth * multiplier), 3)
    inputs = [layer.x, layer.weights, layer.bias][: choice(rng, 2, 3, 3)]
    layer.builder.op("DEPTHWISE_CONV_2D", inputs, layer.out, depth_multiplier=multiplier, **options)
    assert_matches_litert(layer.builder, layer.inputs)


@pytest.mark.parametrize("format", [FLOAT, UINT8, *INT8, *INT16, *INT16_NARROW, *HYBRID], ids=str)
@given(rng=rngs)
def test_transpose_conv(format, rng):
    image, kernel, small, options = geometry(rng, dilated=False)
    batch, depth, channels = choice(rng, 1, 2), choice(rng, 1, 3, 19), choice(rng, 1, 4, 17)
    layer = Layer(rng, format, (batch, *small, depth), (channels, *kernel, depth), 0)
    shape = np.int32([batch, *image, channels])
    if rng.random() < 0.2:
        layer.inputs.append(shape)
        shape = layer.builder.input("shape", [4], np.int32)
    inputs = [shape, layer.weights, layer.x, layer.bias][: choice(rng, 3, 4, 4)]
    layer.builder.op("TRANSPOSE_CONV", inputs, layer.out, **options, **bias_option(format))
    assert_matches_litert(layer.builder, layer.inputs)


@given(rng=rngs)
def test_conv_3d(rng):
    image, kernel, _, options = geometry(rng, "dhw")
    batch, depth, channels = sizes(rng, 3, 1, 3)
    layer = Layer(rng, FLOAT, (batch, *image, depth), (*kernel, depth, channels), 4)
    layer.builder.op("CONV_3D", [layer.x, layer.weights, layer.bias][: choice(rng, 2, 3)], layer.out, **options)
    assert_matches_litert(layer.builder, layer.inputs)


@given(rng=rngs)
def test_conv_3d_transpose(rng):
    image, kernel, small, options = geometry(rng, "dhw")
    batch, depth, channels = sizes(rng, 3, 1, 3)
    layer = Layer(rng, FLOAT, (batch, *small, depth), (*kernel, channels, depth), 3)
    inputs = [np.int32([batch, *image, channels]), layer.weights, layer.x, layer.bias][: choice(rng, 3, 4)]
    layer.builder.op("CONV_3D_TRANSPOSE", inputs, layer.out, **options)
    assert_matches_litert(layer.builder, layer.inputs)


def test_weights_may_be_inputs():
    shapes = (1, 5, 4, 3), (2, 3, 3, 3), (2,)
    rng = np.random.default_rng(0)
    inputs = [random_array(rng, shape, np.float32) for shape in shapes]
    assert_matches_litert(float_model("CONV_2D", *shapes, **UNIT_STRIDES), inputs)


@pytest.mark.parametrize("format", [FLOAT, INT8[1], HYBRID[1]], ids=str)
@pytest.mark.parametrize(("shape", "expected"), [((0, 4, 4, 2), (0, 2, 2, 5)), ((1, 1, 4, 2), (1, 0, 2, 5))])
def test_empty_output(format, shape, expected):
    layer = Layer(np.random.default_rng(0), format, shape, (5, 3, 3, 2), 0)
    layer.builder.op("CONV_2D", [layer.x, layer.weights], layer.out, padding="VALID", **UNIT_STRIDES)
    assert evaluate(layer.builder, *layer.inputs).shape == expected


def test_a_huge_dilation_needs_no_memory():
    dilations = {"dilation_h_factor": 2**30, "dilation_w_factor": 2**30}
    builder = float_model("CONV_2D", (1, 2, 2, 1), np.ones((1, 3, 3, 1), np.float32), **UNIT_STRIDES, **dilations)
    x = np.float32([1, 2, 3, 4]).reshape(1, 2, 2, 1)
    np.testing.assert_array_equal(evaluate(builder, x), x)


@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_an_int8_sum_wraps_as_in_litert(op):
    """Converters give a dead channel the bias −2^31."""
    builder = ModelBuilder()
    x = builder.input("x", (1, 1, 2, 1), np.int8, scale=1)
    weights = builder.constant(np.ones((1, 1, 1, 1) if op == "CONV_2D" else (1, 1), np.int8), scale=1e-8)
    bias = builder.constant(np.int32([-(2**31)]), scale=1e-8)
    builder.output(builder.op(op, [x, weights, bias], **UNIT_STRIDES if op == "CONV_2D" else {}))
    assert_matches_litert(builder, [np.int8([1, -1]).reshape(1, 1, 2, 1)])


def test_an_int16_sum_beyond_32_bits_does_not_wrap():
    builder = ModelBuilder()
    x = builder.input("x", (1, 1, 1, 1024), np.int16, scale=1)
    weights = builder.constant(np.full((1, 1, 1, 1024), 127, np.int8), scale=1)
    out = builder.tensor((), np.int16, scale=2**20)
    builder.output(builder.op("CONV_2D", [x, weights], out, quantized_bias_type="INT32", **UNIT_STRIDES))
    assert evaluate(builder, np.full((1, 1, 1, 1024), 32767, np.int16)).item() == round(32767 * 127 * 1024 / 2**20)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "problem"),
    [
        ("CONV_2D", [(4, 4, 3), (2, 1, 1, 3)], {}, "expected rank 4"),
        ("CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 2)], {}, "does not fit"),
        ("CONV_2D", [(1, 4, 4, 4), (3, 1, 1, 2)], {}, "does not fit"),
        ("CONV_2D", [(1, 4, 4, 3), (2, 0, 1, 3)], {}, "expected channels and a kernel"),
        ("CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 3), (3,)], {}, "expected 2 values"),
        ("CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 3)], {"stride_w": 0}, "stride"),
        ("CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 3)], {"dilation_h_factor": -1}, "dilation"),
        ("CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 3)], {"fused_activation_function": "TANH"}, "TANH"),
        ("CONV_2D", [(1, 4, 4, 3), np.ones((2, 1, 1, 3), np.int8)], {}, "no scale"),
        ("CONV_2D", [(1, 4, 4, 3), np.ones((2, 1, 1, 3), np.int32)], {}, "float32 int32 float32"),
        ("DEPTHWISE_CONV_2D", [(1, 4, 4, 3), (1, 1, 1, 4)], {}, "does not fit"),
        ("DEPTHWISE_CONV_2D", [(1, 4, 4, 3), (2, 1, 1, 3)], {}, "does not fit"),
        ("TRANSPOSE_CONV", [np.int32([1, 4, 4, 3]), (2, 1, 1, 3), (1, 4, 4, 3)], {}, "cannot give"),
        ("TRANSPOSE_CONV", [np.int32([1, 9, 4, 2]), (2, 1, 1, 3), (1, 4, 4, 3)], {}, "cannot give"),
        ("TRANSPOSE_CONV", [np.int32([1, 4, 4]), (2, 1, 1, 3), (1, 4, 4, 3)], {}, r"expected int32\[4\]"),
        ("CONV_3D", [(1, 2, 2, 2, 3), (1, 1, 1, 2, 3)], {"stride_d": 1}, "does not fit"),
    ],
)
def test_refusals(op, inputs, options, problem):
    assert_refused(float_model(op, *inputs, **UNIT_STRIDES | options), problem)


def test_scales_must_run_along_the_output_channels():
    builder = ModelBuilder()
    x = builder.input("x", (1, 2, 2, 3), np.int8, scale=1)
    weights = builder.constant(np.ones((2, 1, 1, 3), np.int8), scale=[1, 2, 3], axis=3)
    builder.output(builder.op("CONV_2D", [x, weights], **UNIT_STRIDES))
    assert_refused(builder, "3 scales along axis 3")
