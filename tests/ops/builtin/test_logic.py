import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import (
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

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
CHOICES = ["float32", "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool"]


@pytest.mark.parametrize("name", COMPARISONS)
@given(RNGS)
def test_plain(name, rng):
    dtype = rng.choice(["float32", "float16", "int32", "int64", "bool" if name == "NOT_EQUAL" else "int16"])
    check(name, [np.asarray(rng.integers(-2, 3, shape), dtype) for shape in broadcastable_shapes(rng)], "bool")


@pytest.mark.parametrize("name", COMPARISONS)
@given(RNGS)
def test_quantized(name, rng):
    dtype = rng.choice(CODES)
    a, b = (random_codes(rng, shape, dtype) for shape in [(99, 1), (99,)])
    if dtype == "int16" and name.startswith(("LESS", "GREATER")):  # LiteRT orders these codes without their scales
        b = b._replace(quantization=a.quantization)
    check(name, [a, b], "bool")


@pytest.mark.parametrize("name", COMPARISONS[:2])
def test_strings(name):
    check(name, [np.array([[b"a"], [b""], [b"ab"]]), np.array([b"ab", b"a"])], "bool")


def test_bytes_that_litert_cannot_compare():
    assert_gives([True, False, False], "LESS", [codes([1, 2, 3], "int8", 3.0), codes([4], "int8", 2.0, 1)], "bool")
    assert_gives([True, False], "LESS", [np.int8([1, 2]), np.int8(2)], "bool")


@given(RNGS)
def test_logical(rng):
    a, b = (random_array(rng, shape, bool) for shape in broadcastable_shapes(rng))
    check("LOGICAL_AND", [a, b])
    check("LOGICAL_OR", [a, b])
    check("LOGICAL_NOT", [a])


@given(RNGS)
def test_select(rng):
    shape, dtype = random_shape(rng), rng.choice(CHOICES)
    choices = [random_array(rng, shape, dtype) for _ in range(2)]
    for condition in (shape, shape[:1], ()):
        check("SELECT", [random_array(rng, condition, bool), *choices], dtype)


@given(RNGS)
def test_select_v2(rng):
    (condition, *shapes), dtype = broadcastable_shapes(rng, 3), rng.choice(CHOICES)
    check("SELECT_V2", [random_array(rng, condition, bool), *(random_array(rng, s, dtype) for s in shapes)], dtype)


def test_refusals():
    x = np.ones((2, 3), "float32")
    assert_refused("does not fit", "SELECT", [np.ones(3, bool), x, x], "float32")
    assert_refused("expected one shape", "SELECT", [np.ones(2, bool), x, x[:1]], "float32")
    assert_refused("expected bool", "SELECT_V2", [x, x, x])
    assert_refused("type string is not supported", "LESS", [np.array([b"a"])] * 2, "bool")
