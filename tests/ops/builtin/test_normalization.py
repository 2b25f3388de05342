import numpy as np
import pytest
from hypothesis import given

from flatlite.schema.builder import ModelBuilder
from tests.support.layers import assert_refused, choice, float_model, quantization, random_scale, rngs, sizes
from tests.support.oracle import assert_matches_litert, random_array


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("op", ["LOG_SOFTMAX", "L2_NORMALIZATION"])
@given(rng=rngs)
def test_rows(op, dtype, rng):
    shape = (*sizes(rng, choice(rng, 0, 1, 2), 1, 9), choice(rng, 1, 2, 10, 35, 2000))
    details = quantization(rng, dtype, random_scale(rng, choice(rng, 1e-3, 0.02, 0.1, 1, 20)))
    x, out = random_array(rng, shape, dtype), {}
    if details:
        info = np.iinfo(dtype)
        scale, zero_point = (1 / 16, info.max) if op == "LOG_SOFTMAX" else (1 / 128, info.min + 128)
        out = {"scale": scale, "zero_point": zero_point}
        if rng.random() < 0.3:
            x = np.clip(details["zero_point"] + rng.integers(-2, 3, shape), info.min, info.max).astype(dtype)
    else:
        x *= choice(rng, 1, 1, 30, 1e-8)
    builder = ModelBuilder()
    builder.output(builder.op(op, [builder.input("x", shape, dtype, **details)], builder.tensor(shape, dtype, **out)))
    assert_matches_litert(builder, [x])


@given(rng=rngs)
def test_local_response_normalization(rng):
    shape = (*sizes(rng, 3, 1, 3), choice(rng, 1, 4, 13))
    options = {
        "radius": choice(rng, 0, 1, 2, 20),
        "bias": 1.5,
        "alpha": rng.random(),
        "beta": choice(rng, 0.5, 0.75, 1),
    }
    builder = float_model("LOCAL_RESPONSE_NORMALIZATION", shape, **options)
    # The reference kernel leaves out the last channel of each window, unlike TensorFlow and the optimised one.
    assert_matches_litert(builder, [random_array(rng, shape, np.float32)], oracle="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def test_refusals():
    assert_refused(float_model("L2_NORMALIZATION", (3,), fused_activation_function="RELU"), "expected NONE")
    assert_refused(float_model("LOCAL_RESPONSE_NORMALIZATION", (1, 1, 1, 3), radius=-1), "radius")
    builder = ModelBuilder()
    builder.output(builder.op("LOG_SOFTMAX", [builder.input("x", (4,), np.int8, scale=0.5)]))
    assert_refused(builder, "expected 0.0625 and 127")
