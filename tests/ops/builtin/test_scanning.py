import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import RNGS, Constant, assert_refused, check, random_shape
from tests.support.oracle import random_array


def random_axis(rng, shape):
    axis = np.int32(rng.integers(-len(shape), len(shape)))
    return Constant(axis) if rng.random() < 0.7 else axis


@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
@given(RNGS)
def test_arg_extreme(name, rng):
    shape, index = random_shape(rng, 1), rng.choice(["INT32", "INT64"]).item()
    x = rng.integers(-2, 3, shape).astype(rng.choice(["float32", "int8", "uint8", "int32", "bool"]))
    check(name, [x, random_axis(rng, shape)], index, output_type=index)


@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
def test_arg_extreme_of_nans(name):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 2], [np.nan] * 3, [np.nan, -np.inf, np.inf]])
    check(name, [x, Constant(np.int32(1))], "int32", output_type="INT32")


@given(RNGS)
def test_cumsum(rng):
    shape = random_shape(rng, 1)
    operands = [random_array(rng, shape, rng.choice(["float32", "int32", "int64"])), random_axis(rng, shape)]
    check("CUMSUM", operands, exclusive=rng.random() < 0.5, reverse=rng.random() < 0.5)


def test_refusals():
    x = np.ones((2, 0), "float32")
    assert_refused("no axis 2", "CUMSUM", [x, np.int32(2)])
    assert_refused("one value", "CUMSUM", [x, np.int32([0, 1])])
    assert_refused("is empty", "ARG_MAX", [x, np.int32(1)], "int32")
    assert_refused("int32 or int64", "ARG_MIN", [x, np.int32(0)])
