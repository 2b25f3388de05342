"""Functions of 32-bit fixed-point numbers, equal bit for bit to those of gemmlowp and LiteRT.

A number in Qm has m integer bits: the integer n stands for n / 2^(31 − m). `times` multiplies Qa by Qb into Q(a + b).
Arguments and results are int64 arrays.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array
from flatlite.ops.numerics.quantization import Multiplier, rounding_shift
from flatlite.ops.numerics.quantization import doubling_high_multiply as times

ALMOST_ONE = 2**31 - 1  # the largest number in Q0


def constant(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def saturating_shift(x: ArrayLike, shift: ArrayLike) -> Array:
    """x × 2^shift, clamped to 32 bits."""
    return np.asarray(np.clip(np.asarray(x, np.int64) << np.asarray(shift, np.int64), -(2**31), 2**31 - 1))


def bit_length(x: Array) -> Array:
    """For 0 ≤ x < 2^53."""
    return np.asarray(np.frexp(x)[1], np.int64)


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """e^x in Q0, for x ≤ 0."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    # x is a rest in [−1/4, 0), which a series about −1/8 covers, less some quarters, whose bits each give a factor.
    rest = (x & (quarter - 1)) - quarter
    t = (rest << integer_bits) + constant(1 / 8)
    square = times(t, t)
    cubic_and_up = times(rounding_shift(times(square, square), 2) + times(square, t), constant(1 / 3))
    centre = constant(math.exp(-1 / 8))
    result = centre + times(centre, t + rounding_shift(cubic_and_up + square, 1))
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (rest - x) >> (fraction_bits + power) & 1
        result = np.where(has_bit, times(result, constant(math.exp(-(2**power)))), result)
    return np.where(x == 0, ALMOST_ONE, np.where(x < -32 << fraction_bits, 0, result))


def one_over_one_plus(x: Array) -> Array:
    """1 / (1 + x), from Q0 to Q0, for 0 ≤ x < 1."""
    return saturating_shift(_two_over_one_plus(x), 1)


def _two_over_one_plus(x: Array) -> Array:
    """In Q2, by three Newton steps."""
    half_denominator = rounding_shift(x + ALMOST_ONE, 1)
    estimate = constant(48 / 17, 2) + times(half_denominator, constant(-32 / 17, 2))
    for _ in range(3):
        error = constant(1, 2) - times(half_denominator, estimate)
        estimate = estimate + saturating_shift(times(estimate, error), 2)
    return np.asarray(estimate)


def logistic(x: Array, integer_bits: int) -> Array:
    """In Q0."""
    upper_half = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits))
    return np.where(x == 0, constant(0.5), np.where(x > 0, upper_half, ALMOST_ONE - upper_half))


def tanh(x: Array, integer_bits: int) -> Array:
    """In Q0. It is 2 / (1 + e^−2x) − 1, and doubling x only moves its binary point."""
    magnitude = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1)) - constant(1, 2)
    return np.asarray(np.sign(x) * saturating_shift(magnitude, 2))


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x as a mantissa in Q0, and the power of two that it must be divided by. x > 0, and may exceed 32 bits."""
    bits = bit_length(x)
    one_plus_fraction = np.ldexp(x, 32 - bits).astype(np.int64)
    return one_over_one_plus(one_plus_fraction - 2**31), bits - 32 + integer_bits


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / √x for whole numbers x ≥ 0, by five Newton steps in Q3. Zero counts as one."""
    pairs = (bit_length(x) - 28) >> 1  # dividing by 4^pairs brings x into [2^27, 2^29)
    half = rounding_shift(np.ldexp(x, -2 * pairs).astype(np.int64) >> 1, 1)
    estimate = np.asarray(constant(1, 3))
    for _ in range(5):
        cube = saturating_shift(times(times(estimate, estimate), estimate), 6)
        estimate = saturating_shift(times(constant(1.5, 3), estimate) - times(half, cube), 3)
    mantissa, shift = times(estimate, constant(0.5**0.5)), -11 - pairs
    mantissa, shift = mantissa << np.maximum(shift, 0), np.minimum(shift, 0)
    return Multiplier(np.where(x <= 1, ALMOST_ONE, mantissa), np.where(x <= 1, 0, shift))


def log(x: Array, integer_bits: int, result_bits: int) -> Array:
    """ln x in Q`result_bits`, for x ≥ 1, which may exceed 32 bits."""
    excess = np.maximum(bit_length(x) - 31, 0)
    x, work_bits = x >> excess, result_bits + 1
    one, root_half, centre = constant(1, work_bits), constant(0.5**0.5), constant(0.5**0.25)
    # x = r × 2^power, with r within a factor of 2^(1/4) of the centre. Of two ways to split it, one has r too large.
    whole_shift, half_shift = 31 - bit_length(x), 31 - bit_length(times(x, root_half))
    r = np.minimum(saturating_shift(times(x << whole_shift, root_half), 1), saturating_shift(x, half_shift))
    power = np.maximum((-1 - whole_shift) * one + one // 4, -half_shift * one - one // 4)
    power += (integer_bits + excess) * one
    # A rational approximation of ln(r / centre).
    mean, q, root = rounding_shift(r + centre, 1), 2 * (r - centre), 2**0.25
    square = times(q, q)
    numerator = times(q, r) + times(times(q, square), constant(11 / 240 * root))
    denominator = times(mean, constant(2 / root - root) + q + times(constant(root / 20), square))
    denominator += times(constant(root / 4), q)
    rest = times(rounding_shift(numerator, work_bits), one_over_one_plus(denominator))
    return saturating_shift(times(power, constant(math.log(2))) + rest, 1)
