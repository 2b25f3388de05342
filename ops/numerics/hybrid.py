"""Quantising float inputs to int8 at run time, for ops whose weights are integers."""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.numerics.quantization import round_half_away


def quantize_symmetric(x: Array) -> tuple[Array, Array]:
    """Codes in ±127, and a float32 scale for each row of the last axis. A row of zeros has scale 1."""
    reach = np.abs(x).max(axis=-1, keepdims=True, initial=0)
    reach = np.where(reach == 0, np.float32(127), reach)
    return _codes(x * (np.float32(127) / reach), -127), reach / np.float32(127)


def quantize_asymmetric(x: Array) -> tuple[Array, Array, Array]:
    """Codes in −128…127, and a float32 scale and an int32 zero point for each row, whose range is widened to hold 0."""
    low, high = x.min(axis=-1, keepdims=True, initial=0), x.max(axis=-1, keepdims=True, initial=0)
    is_zero = low == high
    step = np.where(is_zero, 1, (high - low).astype(np.float64) / 255)  # LiteRT subtracts in float32
    # The two are equal but for rounding; the one with the smaller terms is the more exact.
    ideal = np.where(128 - low / step < 127 + high / step, -128 - low / step, 127 - high / step)
    zero_points = _codes(np.where(is_zero, 0, ideal), -128)
    scales = step.astype(np.float32)
    return _codes(round_half_away(x * (1 / scales)) + zero_points, -128), scales, zero_points.astype(np.int32)


def _codes(steps: Array, lowest: int) -> Array:
    """A NaN becomes code 0. Its row's scale is NaN too, which carries it to the output."""
    return np.asarray(np.nan_to_num(round_half_away(np.clip(steps, lowest, 127)))).astype(np.int8)
