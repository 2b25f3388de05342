"""Quantised arithmetic, rounded exactly as LiteRT's reference kernels round it.

A quantised tensor stores integer codes, and real value = scale × (code − zero point). One step is one scale's worth.
An op computes with integers, and then requantises: it multiplies by a ratio of scales, which is a `Multiplier`, adds
the output's zero point, and clamps to `Bounds`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec, require

ACTIVATION_RANGES = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


def round_half_away(x: ArrayLike) -> Array:
    """The nearest whole numbers, with ties away from zero, as in C's `round`. NumPy's own takes ties to even.

    Adding 0.5 and truncating would be wrong for the float just under 0.5, whose sum rounds up to 1.
    """
    whole: Array = np.trunc(x)
    return np.asarray(whole + np.where(np.abs(x - whole) >= 0.5, np.sign(x), 0))


def saturate(x: ArrayLike, dtype: Any) -> Array:
    """`x`, which holds whole numbers, clamped to the range of an integer type and converted to it."""
    info = np.iinfo(dtype)
    return np.asarray(np.clip(x, info.min, info.max)).astype(dtype)


def clip16(x: Array) -> Array:
    """`x` clamped to the range of int16, in its own type. On short rows `np.clip` would be slower."""
    return np.asarray(np.minimum(np.maximum(x, -(2**15)), 2**15 - 1))


def quantize(real: ArrayLike, spec: Spec) -> Array:
    """The codes of `spec` nearest to `real`, in float32 arithmetic."""
    steps = round_half_away(np.asarray(real, np.float32) / np.float32(spec.scale))
    return saturate(np.nan_to_num(steps.astype(np.float64)) + spec.zero_point, spec.dtype)


def rounding_shift(x: ArrayLike, shift: ArrayLike) -> Array:
    """x / 2^shift, ties away from zero: gemmlowp's RoundingDivideByPOT.

    A right shift rounds down, so adding half of the divisor first rounds ties upward. Adding one less for a negative x
    sends its ties downward, and changes no other result.
    """
    x = np.asarray(x, np.int64)
    shift = np.asarray(shift, np.int64)
    half = (1 << shift) >> 1
    one_if_negative = (x < 0) & (shift > 0)
    return np.asarray((x + half - one_if_negative) >> shift)


def doubling_high_multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """a × b / 2^31, ties upward: the product of two numbers with 31 fractional bits.

    This is gemmlowp's SaturatingRoundingDoublingHighMul. In 32 bits only −2^31 × −2^31 overflows; it saturates.
    """
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    return np.asarray(np.minimum((product + 2**30) >> 31, 2**31 - 1))


class Multiplier(NamedTuple):
    """A fixed-point multiplier for requantisation: a real factor as mantissa × 2^(shift − 31).

    The mantissa's magnitude lies between 2^30 and 2^31, so it keeps 31 significant bits of any factor. The shift is
    the exponent: 0.375 = 0.75 × 2^−1 has mantissa 0.75 × 2^31 and shift −1. Both are int64 arrays: scalars, or one
    value for each channel.
    """

    mantissa: Array
    shift: Array

    @classmethod
    def of(cls, real: ArrayLike) -> "Multiplier":
        """The multiplier nearest to `real`, as LiteRT's QuantizeMultiplier finds it."""
        real = np.asarray(real, np.float64)
        require(np.all(np.abs(real) < 2**30), "the tensors' scales are too far apart to be rescaled in 32 bits")
        fraction, exponent = np.frexp(real)  # real = fraction × 2^exponent, with 1/2 ≤ |fraction| < 1
        mantissa = np.trunc(fraction * 2**31 + np.copysign(0.5, fraction)).astype(np.int64)
        # A fraction just under 1 rounds to 2^31, which int32 cannot hold. Then one bit moves to the exponent.
        carry = mantissa == 2**31
        mantissa = mantissa >> carry
        shift = exponent.astype(np.int64) + carry
        vanishes = shift < -31  # every 32-bit number would round to 0
        return cls(np.where(vanishes, 0, mantissa), np.where(vanishes, 0, shift))

    def apply(self, x: ArrayLike) -> Array:
        """x × factor for a 32-bit x, as int64: LiteRT's MultiplyByQuantizedMultiplier.

        A positive shift is applied before the product and a negative one after it, so that neither loses bits. The
        product and the right shift each round, and this double rounding can differ from the nearest integer:
        5 × 0.25 becomes 2.5, which rounds to 3, and then 1.5, which rounds to 2.
        """
        left_shift = np.maximum(self.shift, 0)
        right_shift = np.maximum(-self.shift, 0)
        raised = np.clip(np.asarray(x, np.int64) << left_shift, -(2**31), 2**31 - 1)
        return rounding_shift(doubling_high_multiply(raised, self.mantissa), right_shift)

    def apply_wide(self, x: ArrayLike) -> Array:
        """x × factor for a 64-bit accumulator, with one rounding, ties upward.

        The mantissa is first rounded to 15 bits, so that its product with a 48-bit x fits in 64.
        """
        mantissa = np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1)
        shift = 15 - self.shift
        half = 1 << (shift - 1)
        return np.asarray((np.asarray(x, np.int64) * mantissa + half) >> shift)


class Bounds(NamedTuple):
    """A fused activation, as limits on the values that an output stores."""

    low: Any
    high: Any

    @classmethod
    def of(cls, activation: str, out: Spec) -> "Bounds":
        """The limits for `out`: real values if it holds floats, and otherwise codes that its type can hold."""
        if activation not in ACTIVATION_RANGES:
            raise OpError(f"the fused activation {activation} is not supported, only {', '.join(ACTIVATION_RANGES)}")
        low, high = ACTIVATION_RANGES[activation]
        if out.dtype.kind not in "iu":
            return cls(float(low), float(high))
        if out.quantization and out.dtype.itemsize <= 2 and activation != "NONE":
            low, high = (_nearest_code(bound, out) for bound in (low, high))
        info = np.iinfo(out.dtype)
        low = min(max(low, info.min), info.max)
        high = max(min(high, info.max), info.min)
        return cls(int(low), int(high))

    def apply(self, x: Array) -> Array:
        return x if self == (-np.inf, np.inf) else np.asarray(np.clip(x, self.low, self.high))


def _nearest_code(real: float, spec: Spec) -> float:
    """The code for a real value, by LiteRT's float32 division. It is a float, as the value may be infinite."""
    steps = float(np.float32(real) / np.float32(spec.scale))
    return spec.zero_point + float(np.trunc(steps + np.copysign(0.5, steps)))
