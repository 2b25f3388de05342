import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import (
    ACTIVATIONS,
    CODES,
    RNGS,
    assert_gives,
    assert_refused,
    broadcastable_shapes,
    check,
    codes,
    random_codes,
    random_shape,
)
from tests.support.oracle import random_array

PLAIN = {
    "ADD": "float32 float16 int16 int32 int64",
    "SUB": "float32 int32 int64",
    "MUL": "float32 float16 int16 int32 uint32 int64",
}


@pytest.mark.parametrize("name", PLAIN)
@given(RNGS, ACTIVATIONS)
def test_plain(name, rng, activation):
    dtype = rng.choice(PLAIN[name].split())
    if dtype == "uint32" and activation == "RELU_N1_TO_1":  # LiteRT's −1 wraps
        activation = "NONE"
    operands = [random_array(rng, shape, dtype) for shape in broadcastable_shapes(rng)]
    check(name, operands, fused_activation_function=activation)


@given(RNGS)
def test_complex_product(rng):
    check("MUL", [random_array(rng, shape, "complex64") for shape in broadcastable_shapes(rng)])


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("name", PLAIN)
@given(RNGS, ACTIVATIONS)
def test_quantized(name, dtype, rng, activation):
    operands = [random_codes(rng, shape, dtype) for shape in broadcastable_shapes(rng)]
    options = {} if name == "MUL" else {"pot_scale_int16": False}
    check(name, operands, random_codes(rng, None, dtype), fused_activation_function=activation, **options)


@pytest.mark.parametrize("name", PLAIN)
@given(RNGS)
def test_enough_int16_to_show_the_last_bits_of_a_multiplier(name, rng):
    check(name, [random_codes(rng, (30_000,), "int16", (1, 3)) for _ in range(2)], codes(None, "int16", 5e-5))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@given(RNGS, ACTIVATIONS)
def test_int16_with_scales_that_are_powers_of_two(name, rng, activation):
    scales = rng.permutation([2.0**-11, 2.0 ** -rng.integers(11, 16)])
    operands = [codes(random_array(rng, (99,), "int16"), "int16", scale) for scale in scales]
    check(name, operands, codes(None, "int16", 2**-11), fused_activation_function=activation, pot_scale_int16=True)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
@given(RNGS)
def test_int16_product_as_bytes(dtype, zero_point, rng):
    operands = [codes(random_array(rng, (999,), "int16"), "int16", 2**-15) for _ in range(2)]
    check("MUL", operands, codes(None, dtype, 2**-7, zero_point))


@given(RNGS)
def test_add_n(rng):
    shape, dtype = random_shape(rng), rng.choice(["float32", "int32"])
    check("ADD_N", [random_array(rng, shape, dtype) for _ in range(rng.integers(2, 6))], tolerance=0)


def test_add_n_keeps_its_order():
    assert_gives(np.float32(0), "ADD_N", np.float32([1e8, 1, -1e8]))


@pytest.mark.parametrize("name", PLAIN)
def test_empty_and_not_finite(name):
    check(name, [np.ones((2, 0, 1), "float32"), np.ones(3, "float32")])
    x = np.float32([np.nan, np.inf, -np.inf])
    assert_gives(x, name, [x, np.float32(2)])  # LiteRT's reference kernels clamp infinities to the largest float


def test_an_output_scale_that_aborts_litert():
    operands = [codes([0, 1, -1], "int8", 1.0), codes([0, 0, 0], "int8", 1.0)]
    assert_gives(np.int8([0, 127, -128]), "ADD", operands, codes(None, "int8", 1e-7))


def test_refusals():
    x = np.ones(3, "float32")
    assert_refused("cannot be broadcast", "ADD", [x, x[:2]])
    assert_refused("expected one type", "MUL", [x, x.astype("int32")])
    assert_refused("TANH is not supported", "SUB", [x, x], fused_activation_function="TANH")
    assert_refused("must be quantised", "ADD", [x.astype("int8")] * 2)
    assert_refused("zero point 3, expected 0", "ADD", [codes(x, "int16", 1.0, 3)] * 2)
    assert_refused("zero point 300", "MUL", [codes(x, "int8", 1.0, 300)] * 2)
    assert_refused("one shape and type", "ADD_N", [x, x[:1]])
