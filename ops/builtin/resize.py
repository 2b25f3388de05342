"""Resizing images, [batch, height, width, channels], by nearest neighbour or bilinear interpolation."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.quantization import round_half_away, rounding_shift
from flatlite.ops.registry import built_in

WEIGHT_BITS = 10  # the fraction bits of positions and weights in fixed-point interpolation


class Taps(NamedTuple):
    """Linear interpolation along one axis.

    For each output position it has the two source indices, both in range, and the weight of the upper one.
    """

    lower: Array
    upper: Array
    weight: Array


class Sampling(NamedTuple):
    """Where the positions along one axis of the output lie in the source."""

    source: int  # the axis's length in the input
    target: int  # and in the output
    align_corners: bool  # the first and the last pixels of the two coincide
    half_pixel_centers: bool  # pixel i lies at i + 0.5, and not at i

    def nearest(self) -> Array:
        """The source index that each output position copies."""
        position = self._positions()
        index = round_half_away(position) if self.align_corners else np.floor(position)
        return self._in_range(index)

    def taps(self) -> Taps:
        """The interpolation, with float32 weights. Where both indices are the first, the weight may be negative."""
        position = self._positions() - self._centre_offset()
        lower = self._in_range(np.floor(position))
        upper = self._in_range(np.ceil(position))
        return Taps(lower, upper, position - lower.astype(np.float32))

    def fixed_point_taps(self) -> Taps:
        """The interpolation, with integer weights from 0 to just under 2^WEIGHT_BITS."""
        one = 1 << WEIGHT_BITS
        source, target = self._spans()
        step = (one * source + target // 2) // target  # source / target, rounded to nearest
        first_position = step // 2 - one // 2 if self.half_pixel_centers else 0
        position = np.arange(self.target) * step + first_position
        lower = self._in_range(position // one)
        upper = self._in_range(ceil_div(position, one))
        return Taps(lower, upper, position % one)

    def _spans(self) -> tuple[int, int]:
        """The lengths in the source and in the output that map onto each other."""
        if self.align_corners and self.target > 1:
            return self.source - 1, self.target - 1
        return self.source, self.target

    def _centre_offset(self) -> float:
        """How far past its index a pixel's centre lies."""
        return 0.5 if self.half_pixel_centers else 0

    def _positions(self) -> Array:
        """The float32 coordinate in the source of each output pixel's centre."""
        source, target = self._spans()
        centres = np.arange(self.target, dtype=np.float32) + self._centre_offset()
        return np.asarray(centres * (np.float32(source) / np.float32(target)))

    def _in_range(self, index: Array) -> Array:
        """Whole numbers as indices, clamped to the source."""
        return np.asarray(np.clip(index.astype(np.intp), 0, self.source - 1))


class ResizeNearest(NamedTuple):
    """Nearest-neighbour resizing: each output pixel is a copy of one source pixel."""

    rows: Sampling
    columns: Sampling

    def run(self, x: Array, size: Array) -> Array:
        return x[:, self.rows.nearest()[:, None], self.columns.nearest()]


class ResizeBilinear(NamedTuple):
    """Bilinear resizing in float32, of floats and of uint8 codes.

    For uint8 it adds a half and truncates, so the order of the operations in `_blend` matters.
    """

    rows: Sampling
    columns: Sampling

    def run(self, x: Array, size: Array) -> Array:
        blended = _blend(x, self.rows.taps(), self.columns.taps(), one=1)
        return blended if x.dtype == np.float32 else (blended + 0.5).astype(x.dtype)


class FixedPointResizeBilinear(NamedTuple):
    """Bilinear resizing of int8 and int16: an exact weighted sum, rounded once, ties away from zero."""

    rows: Sampling
    columns: Sampling

    def run(self, x: Array, size: Array) -> Array:
        blended = _blend(x, self.rows.fixed_point_taps(), self.columns.fixed_point_taps(), one=1 << WEIGHT_BITS)
        return rounding_shift(blended, 2 * WEIGHT_BITS).astype(x.dtype)


def _blend(x: Array, rows: Taps, columns: Taps, one: int) -> Array:
    """The weighted sum of the four source pixels around each output pixel. `one` is the weight that stands for 1."""
    # The indices broadcast to [height, width], and the weights to [height, width, channels].
    top = rows.lower[:, None]
    bottom = rows.upper[:, None]
    down = rows.weight[:, None, None]
    left = columns.lower
    right = columns.upper
    across = columns.weight[:, None]
    total: Array = x[:, top, left] * (one - down) * (one - across)
    total += x[:, bottom, left] * down * (one - across)
    total += x[:, top, right] * (one - down) * across
    total += x[:, bottom, right] * down * across
    return total


@built_in("RESIZE_NEAREST_NEIGHBOR", version=4, types="float32 float16 int8 uint8 int16 uint16 int32 uint32 bool")
def resize_nearest_neighbor(x: Spec, size: Spec, *, align_corners: bool, half_pixel_centers: bool) -> Prepared:
    """Resize images to `size`, a height and a width, by copying the nearest pixel."""
    rows, columns, result = _geometry(x, size, align_corners, half_pixel_centers)
    return Prepared(ResizeNearest(rows, columns), [result]) if result.size else _empty(result)


@built_in("RESIZE_BILINEAR", version=4, types="float32 int8 uint8 int16")
def resize_bilinear(x: Spec, size: Spec, *, align_corners: bool, half_pixel_centers: bool) -> Prepared:
    """Resize images to `size`, a height and a width, by interpolating among the four nearest pixels."""
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
    rows, columns, result = _geometry(x, size, align_corners, half_pixel_centers)
    record = FixedPointResizeBilinear if x.dtype.kind == "i" else ResizeBilinear
    return Prepared(record(rows, columns), [result]) if result.size else _empty(result)


def _geometry(x: Spec, size: Spec, align_corners: bool, half_pixel_centers: bool) -> tuple[Sampling, Sampling, Spec]:
    """Check a resize's inputs, and give the sampling of its rows, that of its columns, and its output."""
    require(x.ndim == 4, f"its input is {x}, expected four dimensions")
    require(size.shape == (2,) and size.dtype == np.int32, f"its size is {size}, expected int32[2]")
    height, width = size.constant().tolist()
    require(min(height, width) >= 0, f"its size is {height} × {width}, which is negative")
    result = x.shaped((x.shape[0], height, width, x.shape[3]))
    require(x.size or not result.size, f"its input {x} has no pixels to resize")
    rows = Sampling(x.shape[1], height, align_corners, half_pixel_centers)
    columns = Sampling(x.shape[2], width, align_corners, half_pixel_centers)
    return rows, columns, result


def _empty(result: Spec) -> Prepared:
    """Prepare a result that has no elements, as a constant."""
    return Prepared(None, [result.shaped(result.shape, np.empty(result.shape, result.dtype))])
