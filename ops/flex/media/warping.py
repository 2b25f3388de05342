"""Sampling images, [batch, height, width, channels], at positions that come from data."""

from collections.abc import Callable

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.media.resampling import IMAGE_TYPES, resized_shape
from flatlite.ops.geometry.indexing import check_indices, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.numerics.quantization import round_half_away
from flatlite.ops.registry import foreign_op


def _sampled(images: Array, which: Array, y: Array, x: Array, fill: Array, method: str) -> Array:
    """The pixels at coordinates that broadcast together. All around the image lies `fill`."""
    _, height, width, channels = images.shape

    def read(y: Array, x: Array) -> Array:
        rows, columns = np.clip(np.nan_to_num(y), 0, height - 1), np.clip(np.nan_to_num(x), 0, width - 1)
        places = (which[:, None, None] * np.intp(height) + rows.astype(np.intp)) * width + columns.astype(np.intp)
        pixels: Array = images.reshape(-1, channels).take(places, axis=0).astype(fill.dtype, copy=False)
        pixels[(rows != y) | (columns != x)] = fill
        return pixels

    if method == "nearest":
        return read(round_half_away(y), round_half_away(x))
    top, left = np.floor(y), np.floor(x)
    down, across = (y - top)[..., None], (x - left)[..., None]
    upper, lower = (read(row, left) * (1 - across) + read(row, np.ceil(x)) * across for row in (top, np.ceil(y)))
    return np.asarray(upper * (1 - down) + lower * down)


def _require_method(method: str) -> None:
    require(method in ("bilinear", "nearest"), f"its method is {method!r}, expected bilinear or nearest")


@foreign_op("FlexCropAndResize", types=IMAGE_TYPES)
def crop_and_resize(
    images: Spec,
    boxes: Spec,
    which: Spec,
    size: Spec,
    *,
    context: Context,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Prepared:
    """Boxes are (top, left, bottom, right), where 0 and 1 are the centres of the first and the last pixel."""
    _require_method(method)
    require(boxes.dtype == np.float32 and boxes.shape[1:] == (4,), f"its boxes are {boxes}, expected float32[n, 4]")
    require_integers(which, "boxes' images", boxes.shape[:1])
    _, height, width, channels = resized_shape(images, size, context)
    fill = np.array(extrapolation_value, np.float32)

    def spread(start: Array, stop: Array, last: int, count: int) -> Array:
        if count == 1:
            return np.asarray((start + stop) / 2 * last)
        return np.asarray(start * last + np.arange(count, dtype=np.float32) * ((stop - start) * last / (count - 1)))

    def run(images: Array, boxes: Array, which: Array, _size: Array) -> Array:
        check_indices(which, len(images), "a box's image")
        require(np.isfinite(boxes).all(), "its boxes must be finite")
        (top, left, bottom, right), last_row, last_column = boxes.T[..., None], images.shape[1] - 1, images.shape[2] - 1
        y, x = spread(top, bottom, last_row, height)[:, :, None], spread(left, right, last_column, width)[:, None]
        crops = _sampled(images, which, y, x, fill, method)
        crops[(y < 0) | (y > last_row) | (x < 0) | (x > last_column)] = fill
        return crops

    return Prepared(Formula(run), [Spec((boxes.shape[0], height, width, channels))])


def _reflected(x: Array, length: int) -> Array:
    x = np.where(x < 0, np.fmod(x, 2 * length), x % (2 * length))
    return np.asarray(np.select([x < -length, x < 0, x >= length], [x + 2 * length, -x - 1, 2 * length - x - 1], x))


def _wrapped(x: Array, length: int) -> Array:
    """TensorFlow counts the turns in lengths that are one short."""
    turns = np.trunc(x / max(length - 1, 1))
    return np.asarray(np.select([x < 0, x > length - 1], [x - length * (turns - 1), x - length * turns], x))


FOLDS: dict[str, Callable[[Array, int], Array]] = {
    "reflect": lambda x, length: np.clip(_reflected(x, length), 0, length - 1),
    "wrap": lambda x, length: np.clip(_wrapped(x, length), 0, length - 1),
    "nearest": lambda x, length: np.clip(x, 0, length - 1),
    "constant": lambda x, length: x,
}


@foreign_op("FlexImageProjectiveTransformV2", "FlexImageProjectiveTransformV3", types=IMAGE_TYPES)
def projective_transform(
    images: Spec,
    transforms: Spec,
    size: Spec,
    fill: Spec | None = None,
    *,
    context: Context,
    interpolation: str,
    fill_mode: str = "constant",
) -> Prepared:
    """Each transform is a 3 × 3 matrix from the result's (x, y, 1) to the source's, without its last 1."""
    _require_method(method := interpolation.lower())
    require(fill_mode.lower() in FOLDS, f"its fill mode is {fill_mode!r}, expected one of {', '.join(FOLDS)}")
    shape, fold = resized_shape(images, size, context), FOLDS[fill_mode.lower()]
    fits = transforms.dtype == np.float32 and transforms.shape in ((1, 8), (shape[0], 8))
    require(fits, f"its transforms are {transforms}, expected float32[8] for each image, or one for all")
    require(not fill or (fill.size == 1 and fill.is_float), f"its fill value is {fill}, expected one float")

    def run(images: Array, transforms: Array, _size: Array, fill: Array | None = None) -> Array:
        outside = np.asarray(0 if fill is None else fill.item()).astype(images.dtype)
        y, x = np.indices(shape[1:3], np.float32, sparse=True)
        a, b, c, d, e, f, g, h = np.broadcast_to(transforms, (len(images), 8)).T[..., None, None]
        depth = g * x + h * y + 1
        y, x = fold((d * x + e * y + f) / depth, images.shape[1]), fold((a * x + b * y + c) / depth, images.shape[2])
        computed = outside if method == "nearest" else outside.astype(np.float32)
        pixels = _sampled(images, np.arange(len(images)), y, x, computed, method).astype(images.dtype)
        pixels[depth == 0] = outside
        return pixels

    return Prepared(Formula(run), [images.shaped(shape)])
