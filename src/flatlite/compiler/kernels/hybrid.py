"""Quantising float rows at run time, as `ops.numerics.hybrid` does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import round_half_away
from flatlite.compiler.kernels.reduce import reduced

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef
    from flatlite.jit.values import Value


def row_scales(k: Builder, x: MemRef, found: MemRef, *, asymmetric: bool) -> None:
    """found = [the scale, its inverse, the zero point]"""
    if not asymmetric:
        reach = reduced(k, x, "max", "int32", lambda value, _: abs(value).view("int32")).view(
            "float32"
        )  # NaN is largest
        reach = k.select(reach == 0, 127, reach)
        found[0], found[1], found[2] = reach / 127, 127 / reach, 0
        return
    least, most = k.minimum(0, reduced(k, x, "min", x.dtype)), k.maximum(0, reduced(k, x, "max", x.dtype))
    low, high = least.astype("float64"), most.astype("float64")
    step = k.select(low == high, 1, (most - least).astype("float64") / 255)
    ideal = k.select(128 - low / step < 127 + high / step, -128 - low / step, 127 - high / step)
    found[0] = scale = step.astype("float32")
    found[1] = 1 / scale
    found[2] = _code(k, k.select(low == high, 0, ideal), -128).astype("float32")


def _code(k: Builder, steps: Value, lowest: int, highest: int = 127) -> Value:
    """A NaN becomes any code: its row's scale is NaN too."""
    return round_half_away(k, k.minimum(highest, k.select(steps > lowest, steps, lowest)))


def quantize(k: Builder, x: Value, inverse: Value, zero_point: Value, *, asymmetric: bool) -> Value:
    if not asymmetric:
        return _code(k, x * inverse, -127)
    return k.clip(_code(k, x * inverse, -256, 256) + zero_point.astype("int32"), -128, 127)


def recentre(k: Builder, total: Value, zero_point: Value, weight_sum: Value) -> Value:
    return total - zero_point.astype(total.dtype) * weight_sum


def dequantize(k: Builder, total: Value, row_scale: Value, weight_scale: Value) -> Value:
    return total.astype("float32") * (row_scale * weight_scale)
