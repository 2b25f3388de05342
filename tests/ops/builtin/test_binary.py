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
    result,
)
from tests.support.oracle import random_array

INTEGERS = "int8 uint8 int16 uint16 int32 uint32"
ANY = f"float32 float16 float64 {INTEGERS} int64 uint64 bool"
BROADCASTING = {
    "FLOOR_DIV": "float32 int8 int16 int32",
    "FLOOR_MOD": "float32 int8 int16 int32 int64",
    "SQUARED_DIFFERENCE": "float32 int32",
    "MAXIMUM": "float32 float16 int8 uint8 int16 int32 int64",
    "MINIMUM": "float32 float16 int8 uint8 int16 int32 int64",
    "BITWISE_XOR": INTEGERS,
    "RIGHT_SHIFT": INTEGERS,
}
SAME_SHAPE = {
    "ATAN2": "float32 float16 float64",
    "STABLEHLO_ADD": ANY,
    "STABLEHLO_MULTIPLY": ANY,
    "STABLEHLO_MAXIMUM": ANY,
    "STABLEHLO_MINIMUM": ANY,
    "STABLEHLO_AND": f"{INTEGERS} int64 uint64 bool",
}


def avoiding(code, x):
    return np.where(x == code, x ^ 1, x).astype(x.dtype) if x.dtype.kind in "iu" else x


@pytest.mark.parametrize("name", BROADCASTING)
@given(RNGS)
def test_broadcasting(name, rng):
    dtype = rng.choice(BROADCASTING[name].split())
    a, b = (random_array(rng, shape, dtype) for shape in broadcastable_shapes(rng))
    check(name, [a, np.asarray(b % 40 - 4).astype(dtype) if name == "RIGHT_SHIFT" else avoiding(0, b)])


@pytest.mark.parametrize("name", SAME_SHAPE)
def test_same_shape(name):
    rng = np.random.default_rng(0)
    for dtype in SAME_SHAPE[name].split():
        check(name, [random_array(rng, (3, 5, 2), dtype) for _ in range(2)], oracle="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@given(RNGS)
def test_shift_left(rng):
    x = random_array(rng, random_shape(rng), rng.choice(["int8", "int16", "int32"]))
    counts = np.asarray(rng.integers(0, 32, x.shape), x.dtype)
    check("STABLEHLO_SHIFT_LEFT", [x, counts], oracle="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@given(RNGS, ACTIVATIONS)
def test_div(rng, activation):
    dtype = rng.choice(["float32", "int32"])
    a, b = (random_array(rng, shape, dtype) for shape in broadcastable_shapes(rng))
    check("DIV", [a, avoiding(0, b)], fused_activation_function=activation)


@pytest.mark.parametrize("dtype", CODES)
@given(RNGS, ACTIVATIONS)
def test_quantized_div(dtype, rng, activation):
    a, b = (random_codes(rng, shape, dtype, span=(1, 8)) for shape in [(99, 1), (99,)])
    b = b._replace(value=avoiding(b.quantization["zero_point"], b.value))
    out, info = random_codes(rng, None, dtype, span=(1, 8)), np.iinfo(dtype)
    exact = np.clip(a.real / b.real / out.scale + out.quantization["zero_point"], info.min, info.max)
    assert np.abs(result("DIV", [a, b], out) - exact).max() < 0.51

    large = np.abs(a.real) > 16 * a.scale  # LiteRT's last shift overflows for smaller dividends
    check("DIV", [a._replace(value=a.value[large][:, None]), b], out, fused_activation_function=activation)


@given(RNGS)
def test_quantized_squared_difference(rng):
    operands = [random_codes(rng, shape, "int8", span=(1, 8)) for shape in broadcastable_shapes(rng)]
    check("SQUARED_DIFFERENCE", operands, random_codes(rng, None, "int8", span=(4, 64)))


@given(RNGS)
def test_pow(rng):
    base, exponent = broadcastable_shapes(rng)
    check("POW", [np.abs(random_array(rng, base, "float32")), random_array(rng, exponent, "float32")])
    check("POW", [np.int32(rng.integers(-9, 9, base)), np.int32(rng.integers(0, 9, exponent))])


@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
def test_nan_is_kept_on_either_side(name):
    assert np.isnan(result(name, np.float32([[np.nan, 1], [1, np.nan]]))).all()


def test_float_division_by_zero():
    assert_gives(np.float32([np.inf, -np.inf, np.nan]), "DIV", [np.float32([1, -1, 0]), np.float32(0)])


def test_refusals():
    x = np.int32([1, 0])
    for name in ["DIV", "FLOOR_DIV", "FLOOR_MOD"]:
        assert_refused("divides by zero", name, [x, x])
    assert_refused("divides by zero", "DIV", [codes(x, "int8", 0.1, 1)] * 2)
    assert_refused("negative power", "POW", [x, -x])
    assert_refused("cannot be broadcast", "ATAN2", [np.ones(2, "float32"), np.ones(3, "float32")])
