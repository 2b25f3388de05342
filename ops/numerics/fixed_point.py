"""Functions of 32-bit fixed-point numbers, equal bit for bit to those of gemmlowp and LiteRT.

A number in Qm has m integer bits: the integer n stands for n / 2^(31 − m). Arguments and results are int64 arrays.
Three rules account for the shifts below:

- `times` multiplies Qa by Qb into Q(a + b);
- shifting left by s turns Qm into Q(m − s), with the same value;
- reading the same integer as Q(m + 1) doubles its value, and as Q(m − 1) halves it.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array
from flatlite.ops.numerics.quantization import Multiplier, rounding_shift
from flatlite.ops.numerics.quantization import doubling_high_multiply as times

ALMOST_ONE = 2**31 - 1  # the largest number in Q0


def constant(real: float, integer_bits: int = 0) -> int:
    """The integer that stands for `real` in Q`integer_bits`."""
    return round(math.ldexp(real, 31 - integer_bits))


def saturating_shift(x: ArrayLike, shift: ArrayLike) -> Array:
    """x × 2^shift, clamped to 32 bits."""
    return np.asarray(np.clip(np.asarray(x, np.int64) << np.asarray(shift, np.int64), -(2**31), 2**31 - 1))


def bit_length(x: Array) -> Array:
    """`int.bit_length` of each element, for 0 ≤ x < 2^53, where float64 is exact."""
    return np.asarray(np.frexp(x)[1], np.int64)


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """e^x in Q0, for x ≤ 0.

    Range reduction writes x = rest − whole, where rest is in [−1/4, 0) and whole is a multiple of 1/4. Then
    e^x = e^rest × e^−whole. The first factor is a Taylor series about −1/8, with t = rest + 1/8:

        e^rest ≈ e^(−1/8) × (1 + t + t²/2 + t³/6 + t⁴/24)

    The second is a product of constants, e^(−2^power) for each bit that is set in whole.
    """
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (x & (quarter - 1)) - quarter
    whole = rest - x

    t = (rest << integer_bits) + constant(1 / 8)
    square = times(t, t)
    cube = times(square, t)
    fourth = times(square, square)
    # t²/2 + t³/6 + t⁴/24 = ((t⁴/4 + t³) / 3 + t²) / 2
    cubic_and_up = times(rounding_shift(fourth, 2) + cube, constant(1 / 3))
    square_and_up = rounding_shift(cubic_and_up + square, 1)
    centre = constant(math.exp(-1 / 8))
    result = centre + times(centre, t + square_and_up)

    for power in range(-2, min(integer_bits, 5)):
        has_bit = (whole >> (fraction_bits + power)) & 1
        result = np.where(has_bit, times(result, constant(math.exp(-(2**power)))), result)
    result = np.where(x < (-32 << fraction_bits), 0, result)  # for the higher bits, which the loop leaves out
    return np.where(x == 0, ALMOST_ONE, result)


def one_over_one_plus(x: Array) -> Array:
    """1 / (1 + x), from Q0 to Q0, for 0 ≤ x < 1."""
    return saturating_shift(_two_over_one_plus(x), 1)  # which is halved by reading it as Q1


def _two_over_one_plus(x: Array) -> Array:
    """2 / (1 + x), from Q0 to Q2, by Newton–Raphson division.

    It is 1 / d for d = (1 + x) / 2, which lies in [1/2, 1). There the line 48/17 − 32/17 × d is within 1/17 of it,
    relatively. Each step y ← y + y × (1 − d × y) squares that error, so three reach the precision of Q2.
    """
    half_denominator = rounding_shift(x + ALMOST_ONE, 1)
    estimate = constant(48 / 17, 2) + times(half_denominator, constant(-32 / 17, 2))
    for _ in range(3):
        error = constant(1, 2) - times(half_denominator, estimate)
        estimate = estimate + saturating_shift(times(estimate, error), 2)
    return np.asarray(estimate)


def logistic(x: Array, integer_bits: int) -> Array:
    """1 / (1 + e^−x) in Q0.

    It is worked out for |x|, where the exponential is at most 1, and logistic(−x) = 1 − logistic(x).
    """
    upper_half = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits))
    return np.where(x == 0, constant(0.5), np.where(x > 0, upper_half, ALMOST_ONE - upper_half))


def tanh(x: Array, integer_bits: int) -> Array:
    """tanh(x) in Q0.

    It is 2 / (1 + e^−2x) − 1 for x ≥ 0, and odd. Doubling x only moves its binary point.
    """
    exponential = exp_of_negative(-np.abs(x), integer_bits + 1)
    magnitude = _two_over_one_plus(exponential) - constant(1, 2)
    return np.asarray(np.sign(x) * saturating_shift(magnitude, 2))


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x as a mantissa in Q0, and the power of two that it must be divided by. x > 0, and may exceed 32 bits.

    Normalising gives x = (1 + fraction) × 2^exponent, so the mantissa is 1 / (1 + fraction).
    """
    bits = bit_length(x)
    one_plus_fraction = np.ldexp(x, 32 - bits).astype(np.int64)  # with its leading one at 2^31
    exponent = bits - 32 + integer_bits
    return one_over_one_plus(one_plus_fraction - 2**31), exponent


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / √x for whole numbers x ≥ 0, as a multiplier. Zero counts as one.

    Write x = v × 2^29 × 4^pairs, with v in [1/4, 1). Five Newton steps y ← 3/2 × y − v/2 × y³ in Q3, from y = 1, give
    y = 1 / √v. Then 1 / √x = y × 2^(−14.5 − pairs) = (y/8 × √½) × 2^(−11 − pairs), and y/8 is y read as Q0.
    """
    pairs = (bit_length(x) - 28) >> 1
    v = np.ldexp(x, -2 * pairs).astype(np.int64) >> 1
    half_v = rounding_shift(v, 1)
    estimate = np.asarray(constant(1, 3))
    for _ in range(5):
        cube = saturating_shift(times(times(estimate, estimate), estimate), 6)
        estimate = saturating_shift(times(constant(1.5, 3), estimate) - times(half_v, cube), 3)
    mantissa = times(estimate, constant(0.5**0.5))
    shift = -11 - pairs
    # LiteRT puts a left shift into the mantissa.
    mantissa = mantissa << np.maximum(shift, 0)
    shift = np.minimum(shift, 0)
    return Multiplier(np.where(x <= 1, ALMOST_ONE, mantissa), np.where(x <= 1, 0, shift))


def log(x: Array, integer_bits: int, result_bits: int) -> Array:
    """ln x in Q`result_bits`, for x ≥ 1, which may exceed 32 bits.

    Range reduction writes x = r / centre × 2^power, with r in [√½, 1) and centre = 2^(−1/4), the geometric middle of
    that range. Then ln x = power × ln 2 + ln(r / centre), and a ratio of polynomials approximates the last term.
    """
    excess_bits = np.maximum(bit_length(x) - 31, 0)
    x = x >> excess_bits
    work_bits = result_bits + 1  # one spare integer bit for the sums
    one = constant(1, work_bits)
    root_half = constant(0.5**0.5)
    centre = constant(0.5**0.25)

    # A shift alone normalises to [1/2, 1), which is twice too wide on a log scale. So r is either x shifted and times
    # √2, or just x shifted. The wrong one of the two is too large and saturates, and has the smaller power.
    scaled_shift = 31 - bit_length(x)
    plain_shift = 31 - bit_length(times(x, root_half))
    scaled_r = saturating_shift(times(x << scaled_shift, root_half), 1)
    plain_r = saturating_shift(x, plain_shift)
    r = np.minimum(scaled_r, plain_r)
    power = np.maximum((-1 - scaled_shift) * one + one // 4, -plain_shift * one - one // 4)
    power += (integer_bits + excess_bits) * one

    mean = rounding_shift(r + centre, 1)
    q = 2 * (r - centre)
    square = times(q, q)
    root = 2**0.25
    numerator = times(q, r) + times(times(q, square), constant(11 / 240 * root))
    denominator_less_one = times(mean, constant(2 / root - root) + q + times(constant(root / 20), square))
    denominator_less_one += times(constant(root / 4), q)
    log_of_ratio = times(rounding_shift(numerator, work_bits), one_over_one_plus(denominator_less_one))
    return saturating_shift(times(power, constant(math.log(2))) + log_of_ratio, 1)
