"""The 16-bit sigmoid and tanh of integer LSTMs, as tables that round exactly as gemmlowp's fixed point does.

A table has an int16 result with 15 fractional bits for every int16 code, and is indexed by the code itself: the
negative ones count from its end. The algorithms are those that `ops.numerics.fixed_point` derives, in 16 bits.
"""

from functools import cache

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.numerics.quantization import clip16, rounding_shift

ONE = 2**15 - 1  # the nearest that 15 fractional bits come to 1
GATE_BITS = 3  # the integer bits of a gate's input


@cache
def sigmoid_table() -> Array:
    """sigmoid(x) = 1 / (1 + exp(−x)), for codes with `GATE_BITS` integer bits."""
    exponential = _exp_of_negated(np.arange(2**15 + 1), GATE_BITS)
    positive = clip16(_twice_reciprocal(exponential) << 1)
    positive[0] = 2**14  # exactly one half
    return _table(positive, ONE - positive)


@cache
def tanh_table(integer_bits: int) -> Array:
    """tanh(x) = 2 / (1 + exp(−2x)) − 1, for codes with that many integer bits. One more of those doubles x."""
    exponential = _exp_of_negated(np.arange(2**15 + 1), integer_bits + 1)
    positive = clip16((_twice_reciprocal(exponential) - 2**13) << 2)
    positive[0] = 0
    return _table(positive, -positive)


def multiply(a: Array | int, b: Array | int) -> Array:
    """a × b / 2^15, ties upward."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * b + 2**14) >> 15, ONE))


def _table(positive: Array, negative: Array) -> Array:
    """The table of a function, from its values at x and at −x, for x from 0 to 2^15."""
    table = np.concatenate([positive[:-1], negative[:0:-1]]).astype(np.int16)
    table.flags.writeable = False
    return table


def _code(real: float, fractional_bits: int = 15) -> int:
    """The fixed-point integer that stands for `real`."""
    return round(real * (1 << fractional_bits))


def _exp_of_negated(magnitude: Array, integer_bits: int) -> Array:
    """exp(−magnitude): a Taylor series about −1/8 for a rest in [−1/4, 0), times a factor for each higher bit."""
    fraction_bits = 15 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (-magnitude & (quarter - 1)) - quarter
    whole = magnitude + rest

    t = (rest << integer_bits) + _code(1 / 8)
    square = multiply(t, t)
    cubic_and_up = multiply(rounding_shift(multiply(square, square), 2) + multiply(square, t), _code(1 / 3))
    centre = _code(np.exp(-1 / 8))
    result = clip16(centre + multiply(centre, t + rounding_shift(cubic_and_up + square, 1)))

    for power in range(-2, min(integer_bits, 5)):
        has_bit = (whole >> (fraction_bits + power)) & 1
        result = np.where(has_bit, multiply(result, _code(np.exp(-(2.0**power)))), result)
    return np.where(magnitude > (32 << fraction_bits), 0, result)


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x) with 13 fractional bits, by three Newton steps."""
    half_sum = (x + ONE + 1) >> 1
    estimate = _code(48 / 17, 13) + multiply(half_sum, _code(-32 / 17, 13))
    for _ in range(3):
        estimate = estimate + (multiply(estimate, 2**13 - multiply(half_sum, estimate)) << 2)
    return estimate
