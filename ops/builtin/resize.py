"""Resizing images, [batch, height, width, channels]."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.quantization import round_half_away, rounding_shift
from flatlite.ops.registry import built_in

WEIGHT_BITS = 10


class Taps(NamedTuple):
    """For each output position, the two source indices, both in range, and the weight of the upper one."""

    lower: Array
    upper: Array
    weight: Array


class Sampling(NamedTuple):
    """Where the positions along one axis of the output lie in the source."""

    source: int
    target: int
    align_corners: bool
    half_pixel_centers: bool

    def nearest(self) -> Array:
        position = self._positions()
        index = round_half_away(position) if self.align_corners else np.floor(position)
        return self._in_range(index)

    def taps(self) -> Taps:
        """With float32 weights. Where both indices are the first, the weight may be negative."""
        position = self._positions() - (0.5 if self.half_pixel_centers else 0)
        lower, upper = self._in_range(np.floor(position)), self._in_range(np.ceil(position))
        return Taps(lower, upper, position - lower.astype(np.float32))

    def fixed_point_taps(self) -> Taps:
        """With weights from 0 to just under 2^WEIGHT_BITS."""
        one, (source, target) = 1 << WEIGHT_BITS, self._spans()
        step = (one * source + target // 2) // target
        position = np.arange(self.target) * step + (step // 2 - one // 2 if self.half_pixel_centers else 0)
        return Taps(self._in_range(position // one), self._in_range(ceil_div(position, one)), position % one)

    def _spans(self) -> tuple[int, int]:
        trim = self.align_corners and self.target > 1
        return self.source - trim, self.target - trim

    def _positions(self) -> Array:
        source, target = self._spans()
        centres = np.arange(self.target, dtype=np.float32) + (0.5 if self.half_pixel_centers else 0)
        return np.asarray(centres * (np.float32(source) / np.float32(target)))

    def _in_range(self, index: Array) -> Array:
        return np.asarray(np.clip(index.astype(np.intp), 0, self.source - 1))


class ResizeNearest(NamedTuple):
    rows: Sampling
    columns: Sampling

    def run(self, x: Array, size: Array) -> Array:
        return x[:, self.rows.nearest()[:, None], self.columns.nearest()]


class ResizeBilinear(NamedTuple):
    """In float32. For uint8 too, which adds a half and truncates, so that the order in `_blend` matters."""

    rows: Sampling
    columns: Sampling

    def run(self, x: Array, size: Array) -> Array:
        blended = _blend(x, self.rows.taps(), self.columns.taps(), one=1)
        return blended if x.dtype == np.float32 else (blended + 0.5).astype(x.dtype)


class FixedPointResizeBilinear(NamedTuple):
    """For int8 and int16: an exact weighted sum of the codes, rounded once, ties away from zero."""

    rows: Sampling
    columns: Sampling

    def run(self, x: Array, size: Array) -> Array:
        blended = _blend(x, self.rows.fixed_point_taps(), self.columns.fixed_point_taps(), one=1 << WEIGHT_BITS)
        return rounding_shift(blended, 2 * WEIGHT_BITS).astype(x.dtype)


def _blend(x: Array, rows: Taps, columns: Taps, one: int) -> Array:
    top, bottom, down = rows.lower[:, None], rows.upper[:, None], rows.weight[:, None, None]
    left, right, across = columns.lower, columns.upper, columns.weight[:, None]
    total: Array = x[:, top, left] * (one - down) * (one - across)
    total += x[:, bottom, left] * down * (one - across)
    total += x[:, top, right] * (one - down) * across
    total += x[:, bottom, right] * down * across
    return total


@built_in("RESIZE_NEAREST_NEIGHBOR", version=4, types="float32 float16 int8 uint8 int16 uint16 int32 uint32 bool")
def resize_nearest_neighbor(x: Spec, size: Spec, *, align_corners: bool, half_pixel_centers: bool) -> Prepared:
    rows, columns, result = _geometry(x, size, align_corners, half_pixel_centers)
    return Prepared(ResizeNearest(rows, columns), [result]) if result.size else _empty(result)


@built_in("RESIZE_BILINEAR", version=4, types="float32 int8 uint8 int16")
def resize_bilinear(x: Spec, size: Spec, *, align_corners: bool, half_pixel_centers: bool) -> Prepared:
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
    rows, columns, result = _geometry(x, size, align_corners, half_pixel_centers)
    record = FixedPointResizeBilinear if x.dtype.kind == "i" else ResizeBilinear
    return Prepared(record(rows, columns), [result]) if result.size else _empty(result)


def _geometry(x: Spec, size: Spec, align_corners: bool, half_pixel_centers: bool) -> tuple[Sampling, Sampling, Spec]:
    require(x.ndim == 4, f"its input is {x}, expected four dimensions")
    require(size.shape == (2,) and size.dtype == np.int32, f"its size is {size}, expected int32[2]")
    height, width = size.constant().tolist()
    require(min(height, width) >= 0, f"its size is {height} × {width}, which is negative")
    result = x.shaped((x.shape[0], height, width, x.shape[3]))
    require(x.size or not result.size, f"its input {x} has no pixels to resize")
    rows = Sampling(x.shape[1], height, align_corners, half_pixel_centers)
    return rows, rows._replace(source=x.shape[2], target=width), result


def _empty(result: Spec) -> Prepared:
    return Prepared(None, [result.shaped(result.shape, np.empty(result.shape, result.dtype))])
