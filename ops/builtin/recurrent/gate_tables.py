"""The 16-bit sigmoid and tanh of integer LSTMs, as tables that round exactly as gemmlowp's fixed point does.

A table has an int16 result with 15 fractional bits for every int16 code, and is indexed by the code itself: the
negative ones count from its end.
"""

from functools import cache

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.numerics.quantization import clip16, rounding_shift

ONE = 2**15 - 1
GATE_BITS = 3  # the integer bits of a gate's input


@cache
def sigmoid_table() -> Array:
    positive = clip16(_twice_reciprocal(_exp_of_negated(np.arange(2**15 + 1), GATE_BITS)) << 1)
    positive[0] = 2**14
    return _table(positive, ONE - positive)


@cache
def tanh_table(integer_bits: int) -> Array:
    """tanh(x) = 2 / (1 + exp(−2x)) − 1, and doubling x only moves its binary point."""
    positive = clip16((_twice_reciprocal(_exp_of_negated(np.arange(2**15 + 1), integer_bits + 1)) - 2**13) << 2)
    positive[0] = 0
    return _table(positive, -positive)


def multiply(a: Array | int, b: Array | int) -> Array:
    """a × b / 2^15, ties upward."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * b + 2**14) >> 15, ONE))


def _table(positive: Array, negative: Array) -> Array:
    table = np.concatenate([positive[:-1], negative[:0:-1]]).astype(np.int16)
    table.flags.writeable = False
    return table


def _code(real: float, fractional_bits: int = 15) -> int:
    return round(real * (1 << fractional_bits))


def _exp_of_negated(magnitude: Array, integer_bits: int) -> Array:
    """exp(−magnitude): a Taylor series around −1/8 for the last quarter, times a factor for each higher bit."""
    fraction = 15 - integer_bits
    quarter = 1 << (fraction - 2)
    last = (-magnitude & (quarter - 1)) - quarter
    x = (last << integer_bits) + _code(1 / 8)
    square = multiply(x, x)
    higher_terms = multiply(rounding_shift(multiply(square, square), 2) + multiply(square, x), _code(1 / 3))
    centre = _code(np.exp(-1 / 8))
    result = clip16(centre + multiply(centre, x + rounding_shift(higher_terms + square, 1)))
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (magnitude + last) >> (fraction + power) & 1
        result = np.where(has_bit, multiply(result, _code(np.exp(-(2.0**power)))), result)
    return np.where(magnitude > 32 << fraction, 0, result)


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x) with 13 fractional bits, by three Newton steps."""
    half_sum = (x + ONE + 1) >> 1
    estimate = _code(48 / 17, 13) + multiply(half_sum, _code(-32 / 17, 13))
    for _ in range(3):
        estimate = estimate + (multiply(estimate, 2**13 - multiply(half_sum, estimate)) << 2)
    return estimate
