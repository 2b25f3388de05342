import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import (
    CODES,
    RNGS,
    Constant,
    assert_gives,
    assert_refused,
    check,
    codes,
    random_codes,
    random_shape,
    result,
)
from tests.support.oracle import random_array

NUMERIC = ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]
FIRST = Constant(np.int32([0]))


def random_axes(rng, shape):
    """Maybe none, negative or repeated."""
    return rng.integers(-len(shape), max(len(shape), 1), rng.integers(4), dtype="int32")


@pytest.mark.parametrize("name", [*NUMERIC, "REDUCE_ANY", "REDUCE_ALL"])
@given(RNGS)
def test_plain(name, rng):
    shape, dtype = random_shape(rng), rng.choice(["float32", "int32", "int64"]) if name in NUMERIC else "bool"
    axes = random_axes(rng, shape)
    operands = [random_array(rng, shape, dtype), Constant(axes) if rng.random() < 0.7 else axes]
    check(name, operands, keep_dims=rng.random() < 0.5, tolerance=1e-4)


@pytest.mark.parametrize(
    ("name", "dtype"), [*(("MEAN", dtype) for dtype in CODES), *(("SUM", dtype) for dtype in CODES)]
)
@given(RNGS)
def test_quantized_sums(name, dtype, rng):
    shape = random_shape(rng)
    operands = [random_codes(rng, shape, dtype), Constant(random_axes(rng, shape))]
    check(name, operands, random_codes(rng, None, dtype), keep_dims=rng.random() < 0.5)


@pytest.mark.parametrize("name", ["REDUCE_MAX", "REDUCE_MIN"])
@given(RNGS)
def test_quantized_extremes(name, rng):
    shape = random_shape(rng)
    check(name, [random_codes(rng, shape, rng.choice(CODES)), Constant(random_axes(rng, shape))])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@given(RNGS)
def test_quantized_product(dtype, rng):
    shape = rng.integers(1, 4, 4)
    operands = [random_codes(rng, shape, dtype, span=(1, 2)), Constant(random_axes(rng, shape)[:2])]
    check("REDUCE_PROD", operands, random_codes(rng, None, dtype, span=(1, 4)), keep_dims=rng.random() < 0.5)


@pytest.mark.parametrize("name", NUMERIC)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty(name, dtype, shape):
    check(name, [np.ones(shape, dtype), FIRST])


@pytest.mark.parametrize("name", NUMERIC)
def test_nan_is_kept(name):
    assert np.isnan(result(name, [np.float32([1, np.nan, 2]), FIRST]))


def test_a_mean_whose_sum_passes_32_bits():
    assert_gives(np.int16(30000), "MEAN", [codes(np.full(100_000, 30000), "int16", 0.01), FIRST])


def test_refusals():
    x = np.ones(3, "float32")
    assert_refused("axis 1 is out of range", "SUM", [x, Constant(np.int32([1]))])
    assert_refused("expected integers", "MEAN", [x, Constant(np.float32([0]))])
    assert_refused("expected its input's", "REDUCE_MAX", [codes(x, "int8", 1.0), FIRST], codes(None, "int8", 2.0))
