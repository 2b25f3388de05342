"""Resizing images, [batch, height, width, channels]. Along each axis in turn, a pixel is a weighted sum of a few."""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.resize import Sampling
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.geometry.indexing import REAL_TYPES, integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

IMAGE_TYPES = f"{REAL_TYPES} bfloat16"
CUBIC_STEPS = 1024  # TensorFlow reads its bicubic weights from a table

Weigher = Callable[[int, int], tuple[Array, Array]]  # from two lengths to the indices and weights, [target, taps]


def resized_shape(x: Spec, size: Spec, context: Context) -> tuple[int, int, int, int]:
    require(
        x.ndim == 4 and all(x.shape[1:]), f"its input is {x}, expected [batch, height, width, channels] with pixels"
    )
    height, width = integers(size, "size", 2)
    require(height > 0 and width > 0, f"its size is {height} × {width}, expected positive numbers")
    context.check_size(Spec((max(x.shape[0], 1), height, width, x.shape[3])), "its result")
    context.check_size(Spec((max(height, width), 64)), "its table of positions")
    return x.shape[0], height, width, x.shape[3]


@foreign_op("FlexResizeNearestNeighbor", types=IMAGE_TYPES)
def resize_nearest_neighbor(
    x: Spec, size: Spec, *, context: Context, align_corners: bool = False, half_pixel_centers: bool = False
) -> Prepared:
    _require_one_convention(align_corners, half_pixel_centers)
    s, shape = DecompositionBuilder(context, x, size), resized_shape(x, size, context)
    for axis in 2, 1:
        sampling = Sampling(x.shape[axis], shape[axis], align_corners, half_pixel_centers)
        x = s.op("GATHER", x, sampling.nearest().astype(np.int32), axis=axis)
    return s.finish(x)


@foreign_op("FlexResizeBilinear", types=IMAGE_TYPES)
def resize_bilinear(
    x: Spec, size: Spec, *, context: Context, align_corners: bool = False, half_pixel_centers: bool = False
) -> Prepared:
    resized_shape(x, size, context)
    s, options = (
        DecompositionBuilder(context, x, size),
        {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers},
    )
    return s.finish(s.ops("RESIZE_BILINEAR", s.op("CAST", x, dtype=np.float32), size, dtypes=[None], **options)[0])


@foreign_op("FlexResizeBicubic", types=IMAGE_TYPES)
def resize_bicubic(
    x: Spec, size: Spec, *, context: Context, align_corners: bool = False, half_pixel_centers: bool = False
) -> Prepared:
    """With half-pixel centres, taps outside the image are dropped. Without, they repeat its edge."""
    _require_one_convention(align_corners, half_pixel_centers)

    def weigh(source: int, target: int) -> tuple[Array, Array]:
        half = 0.5 if half_pixel_centers else 0
        positions = (np.arange(target, dtype=np.float32)[:, None] + half) * _step(source, target, align_corners) - half
        whole, fraction = np.divmod(positions, 1)
        taps = np.arange(-1, 3)
        indices, distances = whole + taps, np.abs(np.rint(fraction * CUBIC_STEPS) / CUBIC_STEPS - taps)
        if half_pixel_centers:
            return indices, _normalised(_keys_cubic(-0.5, distances) * ((indices >= 0) & (indices < source)))
        return indices, _keys_cubic(-0.75, distances)

    return _resampled(context, [x, size], weigh, weigh)


@foreign_op("FlexResizeArea", types=IMAGE_TYPES)
def resize_area(x: Spec, size: Spec, *, context: Context, align_corners: bool = False) -> Prepared:
    def weigh(source: int, target: int) -> tuple[Array, Array]:
        step = _step(source, target, align_corners)
        edges = np.arange(target + 1, dtype=np.float32)[:, None] * step
        indices = np.floor(edges[:-1]) + np.arange((np.ceil(edges[1:]) - np.floor(edges[:-1])).max(initial=1))
        return indices, np.maximum(np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1]), 0) / step

    return _resampled(context, [x, size], weigh, weigh)


def _keys_cubic(a: float, x: Array) -> Array:
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (x - 1) * (x - 2) ** 2 * (x < 2))


def _mitchell_cubic(x: Array) -> Array:
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, (8 - 7 * x) * (x - 2) ** 2 / 18 * (x < 2))


def _lanczos(radius: int, x: Array) -> Array:
    return np.asarray(np.sinc(x) * np.sinc(x / radius) * (x <= radius))


FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {  # the radius, and the weight at each distance
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, partial(_keys_cubic, -0.5)),
    "mitchellcubic": (2, _mitchell_cubic),
}


@foreign_op("FlexScaleAndTranslate", types=IMAGE_TYPES)
def scale_and_translate(
    x: Spec,
    size: Spec,
    scale: Spec,
    translation: Spec,
    *,
    context: Context,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Prepared:
    """A pixel whose centre falls outside the source is 0."""
    require(kernel_type.lower() in FILTERS, f"its kernel is {kernel_type!r}, expected one of {', '.join(FILTERS)}")
    for pair in scale, translation:
        require(pair.shape == (2,) and pair.dtype == np.float32, f"it scales or moves by {pair}, expected float32[2]")
    radius, weight = FILTERS[kernel_type.lower()]

    def weigh(axis: int, source: int, target: int) -> tuple[Array, Array]:
        step, shift = np.float32(1) / scale.constant()[axis], translation.constant()[axis]
        require(0 < step < np.inf and np.isfinite(shift), "its scales must be positive, and its translation finite")
        stretch = max(step, np.float32(1)) if antialias else np.float32(1)
        taps = min(2 * ceil(radius * float(stretch)) + 1, source)
        context.check_size(Spec((target, taps, 16)), "its table of weights")
        centres = (np.arange(target, dtype=np.float32)[:, None] + 0.5) * step - step * shift
        first = np.clip(np.nan_to_num(np.ceil(centres - radius * stretch - 0.5)), 0, source - taps)
        indices = first + np.arange(taps, dtype=np.float32)
        weights = weight(np.abs((indices + 0.5 - centres) * (np.float32(1) / stretch)))
        return indices, _normalised(np.where((centres >= 0) & (centres <= source), weights, 0))

    return _resampled(context, [x, size, scale, translation], partial(weigh, 0), partial(weigh, 1))


def _resampled(context: Context, inputs: list[Spec], rows: Weigher, columns: Weigher) -> Prepared:
    s, shape = DecompositionBuilder(context, *inputs), resized_shape(inputs[0], inputs[1], context)
    x = s.op("CAST", inputs[0], dtype=np.float32)
    # Whole rows are quicker to gather than pixels, so the columns are done while there are fewer rows.
    for axis in (1, 2) if shape[1] < x.shape[1] else (2, 1):
        context.check_size(Spec((x.shape[axis], 16)), "its table of weights")
        with np.errstate(all="ignore"):
            indices, weights = (rows if axis == 1 else columns)(x.shape[axis], shape[axis])
        taps = s.op("GATHER", x, np.clip(indices, 0, x.shape[axis] - 1).astype(np.int32), axis=axis)
        weights = weights.astype(np.float32).reshape(weights.shape + (1,) * (3 - axis))
        x = s.op("SUM", s.op("MUL", taps, weights), np.int32(axis + 1))
    return s.finish(x)


def _step(source: int, target: int, align_corners: bool) -> np.float32:
    trim = bool(align_corners) and target > 1
    return np.float32(source - trim) / np.float32(target - trim)


def _normalised(weights: Array) -> Array:
    totals = weights.sum(axis=1, keepdims=True)
    return np.where(np.abs(totals) > 1e-35, weights / totals, 0)


def _require_one_convention(align_corners: bool, half_pixel_centers: bool) -> None:
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
