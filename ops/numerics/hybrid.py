"""Dynamic-range quantisation: turning float inputs into int8 at run time, for hybrid ops, whose weights are integers.

Each row along the last axis gets its own scale.
"""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.numerics.quantization import round_half_away


def quantize_rows(x: Array, *, asymmetric: bool) -> tuple[Array, Array, Array | int]:
    """The codes, scales and zero points of either scheme."""
    if asymmetric:
        return quantize_asymmetric(x)
    codes, scales = quantize_symmetric(x)
    return codes, scales, 0


def quantize_symmetric(x: Array) -> tuple[Array, Array]:
    """Codes in ±127, and a float32 scale for each row of the last axis. A row of zeros has scale 1."""
    reach = np.abs(x).max(axis=-1, keepdims=True, initial=0)
    reach = np.where(reach == 0, np.float32(127), reach)
    return _codes(x * (np.float32(127) / reach), -127), reach / np.float32(127)


def quantize_asymmetric(x: Array) -> tuple[Array, Array, Array]:
    """Codes in −128…127, and a float32 scale and an int32 zero point for each row.

    A row's range is widened to hold 0, and then its ends map to the ends of the codes. A row of zeros has scale 1.
    """
    low = x.min(axis=-1, keepdims=True, initial=0)
    high = x.max(axis=-1, keepdims=True, initial=0)
    is_zero = low == high
    step = np.where(is_zero, 1, (high - low).astype(np.float64) / 255)  # LiteRT subtracts in float32
    # The zero point follows from either end. The two agree but for rounding; the one with smaller terms is more exact.
    from_low = -128 - low / step
    from_high = 127 - high / step
    ideal = np.where(128 - low / step < 127 + high / step, from_low, from_high)
    zero_points = _codes(np.where(is_zero, 0, ideal), -128)
    scales = step.astype(np.float32)
    codes = _codes(round_half_away(x * (1 / scales)) + zero_points, -128)
    return codes, scales, zero_points.astype(np.int32)


def _codes(steps: Array, lowest: int) -> Array:
    """`steps`, clamped and rounded to int8.

    A NaN becomes code 0. Its row's scale is NaN too, which carries it to the output.
    """
    return np.asarray(np.nan_to_num(round_half_away(np.clip(steps, lowest, 127)))).astype(np.int8)
