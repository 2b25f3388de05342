"""Quantised arithmetic, rounded exactly as LiteRT's reference kernels round it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec, require

ACTIVATION_RANGES = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}


def round_half_away(x: ArrayLike) -> Array:
    """C's `round`; NumPy's ties to even. Adding 0.5 instead would be wrong for the float just under it."""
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
    """x / 2^shift, ties away from zero."""
    x, shift = np.asarray(x, np.int64), np.asarray(shift, np.int64)
    return np.asarray((x + ((1 << shift) >> 1) - ((x < 0) & (shift > 0))) >> shift)


def doubling_high_multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """a × b / 2^31, ties upward: the product of two Q31 numbers."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * np.asarray(b, np.int64) + 2**30) >> 31, 2**31 - 1))


class Multiplier(NamedTuple):
    """A real factor as mantissa × 2^(shift − 31). Both are int64 arrays: scalars, or one value per channel."""

    mantissa: Array
    shift: Array

    @classmethod
    def of(cls, real: ArrayLike) -> "Multiplier":
        real = np.asarray(real, np.float64)
        require(np.all(np.abs(real) < 2**30), "the tensors' scales are too far apart to be rescaled in 32 bits")
        fraction, exponent = np.frexp(real)
        mantissa = np.trunc(fraction * 2**31 + np.copysign(0.5, fraction)).astype(np.int64)
        carry = mantissa == 2**31
        shift = exponent.astype(np.int64) + carry
        vanishes = shift < -31
        return cls(np.where(vanishes, 0, mantissa >> carry), np.where(vanishes, 0, shift))

    def apply(self, x: ArrayLike) -> Array:
        """x × factor for a 32-bit x, rounded twice, as int64."""
        raised = np.asarray(x, np.int64) << np.maximum(self.shift, 0)
        product = doubling_high_multiply(np.clip(raised, -(2**31), 2**31 - 1), self.mantissa)
        return rounding_shift(product, np.maximum(-self.shift, 0))

    def apply_wide(self, x: ArrayLike) -> Array:
        """x × factor for a 64-bit accumulator: the mantissa is cut to 15 bits, and there is one rounding."""
        mantissa = np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1)
        shift = 15 - self.shift
        return np.asarray((np.asarray(x, np.int64) * mantissa + (1 << (shift - 1))) >> shift)


class Bounds(NamedTuple):
    """A fused activation, as limits on the values that an output stores."""

    low: Any
    high: Any

    @classmethod
    def of(cls, activation: str, out: Spec) -> "Bounds":
        if activation not in ACTIVATION_RANGES:
            raise OpError(f"the fused activation {activation} is not supported, only {', '.join(ACTIVATION_RANGES)}")
        low, high = ACTIVATION_RANGES[activation]
        if out.dtype.kind not in "iu":
            return cls(float(low), float(high))
        if out.quantization and out.dtype.itemsize <= 2 and activation != "NONE":
            low, high = (_nearest_code(bound, out) for bound in (low, high))
        info = np.iinfo(out.dtype)
        return cls(int(min(max(low, info.min), info.max)), int(max(min(high, info.max), info.min)))

    def apply(self, x: Array) -> Array:
        return x if self == (-np.inf, np.inf) else np.asarray(np.clip(x, self.low, self.high))


def _nearest_code(real: float, spec: Spec) -> float:
    steps = float(np.float32(real) / np.float32(spec.scale))
    return spec.zero_point + float(np.trunc(steps + np.copysign(0.5, steps)))
