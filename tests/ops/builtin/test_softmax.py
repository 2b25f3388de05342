import numpy as np
import pytest
from hypothesis import given

from flatlite.schema.builder import ModelBuilder
from tests.support.layers import assert_refused, choice, evaluate, float_model, quantization, random_scale, rngs, sizes
from tests.support.oracle import assert_matches_litert, random_array


def quantized_softmax(shape, dtype, out, details, beta=1.0):
    builder = ModelBuilder()
    x = builder.input("x", shape, dtype, **details)
    info = np.iinfo(out)
    scale, zero_point = (2**-15, 0) if dtype == "int16" else (2**-info.bits, info.min)
    builder.output(
        builder.op("SOFTMAX", [x], builder.tensor(shape, out, scale=scale, zero_point=zero_point), beta=beta)
    )
    return builder


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float16", 2e-3)])
@given(rng=rngs)
def test_float(dtype, tolerance, rng):
    shape = sizes(rng, choice(rng, 1, 2, 4), 1, 9)
    builder = ModelBuilder()
    builder.output(builder.op("SOFTMAX", [builder.input("x", shape, dtype)], beta=choice(rng, 1.0, 0.3, 50.0, 0.0)))
    assert_matches_litert(builder, [random_array(rng, shape, dtype)], tolerance)


@pytest.mark.parametrize(
    ("dtype", "out"), [("int8", "int8"), ("uint8", "uint8"), ("int8", "int16"), ("uint8", "int16"), ("int16", "int16")]
)
@given(rng=rngs)
def test_quantized(dtype, out, rng):
    shape = (*sizes(rng, choice(rng, 0, 1, 2), 1, 9), choice(rng, 1, 2, 10, 35, 500))
    scale = random_scale(rng, choice(rng, 1e-4, 0.01, 0.05, 0.2, 1, 16) / (256 if dtype == "int16" else 1))
    builder = quantized_softmax(shape, dtype, out, quantization(rng, dtype, scale), choice(rng, 1.0, 1.0, 0.37))
    assert_matches_litert(builder, [random_array(rng, shape, dtype)])


@pytest.mark.parametrize(("dtype", "length", "expected"), [("int8", 8192, -32768 + 8), ("int16", 2**17, 0)])
def test_long_flat_rows_do_not_overflow(dtype, length, expected):
    builder = quantized_softmax((1, length), dtype, "int16", {"scale": 0.01})
    assert (evaluate(builder, np.zeros((1, length), dtype)) == expected).all()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_empty_input(dtype, shape):
    assert evaluate(quantized_softmax(shape, dtype, dtype, {"scale": 0.1}), np.empty(shape, dtype)).shape == shape


def test_refusals():
    assert_refused(float_model("SOFTMAX", ()), "scalar")
    assert_refused(quantized_softmax((4,), "int8", "int8", {"scale": 0.1}, beta=-1.0), "beta")
    assert_refused(quantized_softmax((4,), "int8", "uint8", {"scale": 0.1}), "expected int8 or int16")
    builder = ModelBuilder()
    builder.output(builder.op("SOFTMAX", [builder.input("x", (4,), np.int8, scale=0.5)], beta=1.0))
    assert_refused(builder, "expected 0.00390625 and -128")
