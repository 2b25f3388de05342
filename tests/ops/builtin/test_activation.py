import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import (
    CODES,
    RNGS,
    all_codes,
    assert_refused,
    check,
    codes,
    random_codes,
    random_shape,
    result,
)
from tests.support.oracle import random_array

RELUS = ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"]
SIGMOIDS = ["LOGISTIC", "TANH"]


@pytest.mark.parametrize("name", [*RELUS, *SIGMOIDS, "HARD_SWISH"])
def test_float(name):
    check(name, [np.linspace(-8, 8, 999, dtype="float32")])
    check(name, [np.float32([-200, 200])])
    check(name, [np.float32(0.5)])
    check(name, [np.ones((2, 0), "float32")])
    assert np.isnan(result(name, [np.float32(np.nan)]))


@pytest.mark.parametrize("name", SIGMOIDS)
def test_float16(name):
    check(name, [np.linspace(-8, 8, 999, dtype="float16")], tolerance=1e-3)


@pytest.mark.parametrize("name", [*RELUS, "HARD_SWISH"])
@given(RNGS)
def test_quantized(name, rng):
    dtype = rng.choice(CODES if name in ("RELU", "RELU6") else CODES[:2])
    check(name, [all_codes(rng, dtype, span=(0.2, 60))], random_codes(rng, None, dtype, span=(1, 60)))


@pytest.mark.parametrize("name", SIGMOIDS)
@given(RNGS)
def test_sigmoid_of_bytes(name, rng):
    dtype = rng.choice(CODES[:2])
    logistic = codes(None, dtype, 1 / 256, np.iinfo(dtype).min)
    check(name, [all_codes(rng, dtype)], logistic if name == "LOGISTIC" else random_codes(rng, None, dtype, (1, 4)))


@pytest.mark.parametrize("name", SIGMOIDS)
@given(RNGS)
def test_sigmoid_of_int16(name, rng):
    check(name, [all_codes(rng, "int16", span=(0.1, 300))], codes(None, "int16", 2**-15))


@pytest.mark.parametrize("name", SIGMOIDS)
@pytest.mark.parametrize("scale", [2**-12, 1.0005 * 2**-12, 0.9995 * 2**-11, 1.002 * 2**-12])
def test_sigmoid_of_int16_near_a_power_of_two(name, scale):
    check(name, [codes(np.arange(-(2**15), 2**15), "int16", scale)], codes(None, "int16", 2**-15))


@pytest.mark.parametrize("dtype", ["float32", *CODES])
@given(RNGS)
def test_leaky_relu(dtype, rng):
    alpha = rng.uniform(-1, 2)
    if dtype == "float32":
        check("LEAKY_RELU", [random_array(rng, random_shape(rng), dtype)], alpha=alpha)
    else:
        check("LEAKY_RELU", [all_codes(rng, dtype)], random_codes(rng, None, dtype), alpha=alpha)


@pytest.mark.parametrize("dtype", ["float32", *CODES])
@given(RNGS)
def test_prelu(dtype, rng):
    shape = random_shape(rng)
    shared = [n if rng.random() < 0.6 else 1 for n in shape[rng.integers(2) :]]
    if dtype == "float32":
        check("PRELU", [random_array(rng, shape, dtype), random_array(rng, shared, dtype)])
    else:
        alpha = random_codes(rng, shared, "int8" if dtype == "int16" else dtype, span=(0.1, 3))
        check("PRELU", [random_codes(rng, shape, dtype), alpha], random_codes(rng, None, dtype))


@given(RNGS)
def test_prelu_of_every_int16(rng):
    operands = [all_codes(rng, "int16"), random_codes(rng, (2**16,), "int8", (1, 2))]
    check("PRELU", operands, random_codes(rng, None, "int16"))


def test_refusals():
    x = np.ones(3, "float32")
    assert_refused("does not broadcast", "PRELU", [x[:1], x])
    assert_refused("its alpha is int32", "PRELU", [x, x.astype("int32")])
    assert_refused("expected 1/32768", "TANH", [codes(x, "int16", 0.01)])
    assert_refused("128 times", "HARD_SWISH", [codes(x, "int8", 1.0)], codes(None, "int8", 0.001))
    assert_refused("type int32 is not supported", "RELU", [x.astype("int32")])
