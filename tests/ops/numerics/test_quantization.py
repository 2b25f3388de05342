"""The fixed-point helpers against exact rational arithmetic."""

from fractions import Fraction
from math import floor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatlite import OpError, Spec
from flatlite.ops.numerics.quantization import Bounds, Multiplier, quantize, round_half_away, rounding_shift
from flatlite.schema import Quantization

many = settings(max_examples=200)
int32s = st.integers(-(2**31), 2**31 - 1) | st.integers(-50, 50)
HALF = Fraction(1, 2)


def away(x):
    return floor(x + HALF) if x >= 0 else -floor(HALF - x)


def int8(scale, zero_point):
    return Spec([], np.int8, Quantization(np.float32([scale]), np.int64([zero_point])))


@many
@given(st.floats(width=32, allow_nan=False, allow_infinity=False) | st.sampled_from([0.49999997, 0.5, -2.5, 8388609]))
def test_floats_round_away_from_zero(x):
    x = np.float32(x)
    assert int(round_half_away(x)) == away(Fraction(float(x)))


@many
@given(int32s, st.integers(0, 31))
def test_shifts_round_away_from_zero(x, shift):
    assert rounding_shift(x, shift) == away(Fraction(x, 2**shift))


@many
@given(int32s, st.floats(1e-9, 0.999))
def test_a_multiplier_rounds_upward_and_then_away(x, real):
    multiplier = Multiplier.of(real)
    mantissa, shift = int(multiplier.mantissa), int(multiplier.shift)
    assert 2**30 <= mantissa < 2**31
    assert abs(mantissa * Fraction(2) ** (shift - 31) - Fraction(real)) <= Fraction(2) ** (shift - 32)
    assert multiplier.apply(x) == away(Fraction(floor(Fraction(x * mantissa, 2**31) + HALF), 2**-shift))


def test_two_roundings_differ_from_one():
    assert (Multiplier.of(0.25).apply(5), Multiplier.of(0.25).apply_wide(5)) == (2, 1)


def test_extreme_multipliers():
    assert tuple(Multiplier.of(1 - 2**-40)) == (2**30, 1)
    assert tuple(Multiplier.of(2**-40)) == (0, 0)
    with pytest.raises(OpError, match="too far apart"):
        Multiplier.of(np.inf)


def test_quantising_saturates():
    assert quantize([0.25, -0.25, 1e30, -1e30, np.nan], int8(0.5, 3)).tolist() == [4, 2, 127, -128, 3]


@pytest.mark.parametrize(
    ("activation", "bounds"), [("NONE", (-128, 127)), ("RELU", (3, 127)), ("RELU6", (3, 15)), ("RELU_N1_TO_1", (1, 5))]
)
def test_activations_become_codes(activation, bounds):
    assert Bounds.of(activation, int8(0.5, 3)) == bounds
