"""Dynamic-range quantisation, for hybrid ops: those with integer weights and float activations.

Each row of the input is quantised to int8 at run time, exactly as in `ops.numerics.hybrid`. The product is then in
integers, and its sums are scaled back to floats.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import round_half_away
from flatlite.compiler.kernels.reduce import reduced

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef
    from flatlite.jit.values import Value


def row_scales(k: Builder, x: MemRef, found: MemRef, *, asymmetric: bool) -> None:
    """Choose how to quantise the row `x`. `found` gets three floats: the scale, its inverse and the zero point."""
    if asymmetric:
        _asymmetric_scales(k, x, found)
    else:
        _symmetric_scales(k, x, found)


def _symmetric_scales(k: Builder, x: MemRef, found: MemRef) -> None:
    """Map the largest magnitude to 127. A row of zeros has scale 1."""

    def magnitude_bits(value: Value, _: Lanes) -> Value:
        return abs(value).view("int32")  # these are in the order of the magnitudes, with NaN as the largest

    largest = reduced(k, x, "max", "int32", magnitude_bits).view("float32")
    largest = k.select(largest == 0, 127, largest)
    scale = largest / 127
    inverse = 127 / largest
    found[0] = scale
    found[1] = inverse
    found[2] = 0


def _asymmetric_scales(k: Builder, x: MemRef, found: MemRef) -> None:
    """Map the row's range, widened to hold 0, onto −128…127. A row of zeros has scale 1."""
    minimum = k.minimum(0, reduced(k, x, "min", x.dtype))
    maximum = k.maximum(0, reduced(k, x, "max", x.dtype))
    low = minimum.astype("float64")
    high = maximum.astype("float64")
    step = k.select(low == high, 1, (maximum - minimum).astype("float64") / 255)  # LiteRT subtracts in float32
    # Either end gives the zero point, but for rounding. The one with the smaller terms is the more exact.
    is_low_better = 128 - low / step < 127 + high / step
    ideal_zero_point = k.select(is_low_better, -128 - low / step, 127 - high / step)
    scale = step.astype("float32")
    found[0] = scale
    found[1] = 1 / scale
    found[2] = _code(k, k.select(low == high, 0, ideal_zero_point), -128).astype("float32")


def _code(k: Builder, steps: Value, lowest: int, highest: int = 127) -> Value:
    """The nearest integer within the bounds. A NaN may become any code, since its row's scale is NaN too."""
    return round_half_away(k, k.minimum(highest, k.select(steps > lowest, steps, lowest)))


def quantize(k: Builder, x: Value, inverse: Value, zero_point: Value, *, asymmetric: bool) -> Value:
    """The int8 code of `x`, by the `inverse` of its row's scale and its row's zero point."""
    if not asymmetric:
        return _code(k, x * inverse, -127)
    steps = _code(k, x * inverse, -256, 256)  # any more would be clipped, whatever the zero point
    return k.clip(steps + zero_point.astype("int32"), -128, 127)


def recentre(k: Builder, total: Value, zero_point: Value, weight_sum: Value) -> Value:
    """Take the row's zero point out of a sum: Σ (code − zero_point) × w = Σ code × w − zero_point × Σ w."""
    return total - zero_point.astype(total.dtype) * weight_sum


def dequantize(k: Builder, total: Value, row_scale: Value, weight_scale: Value) -> Value:
    """The real value of a sum of products of codes."""
    return total.astype("float32") * (row_scale * weight_scale)
