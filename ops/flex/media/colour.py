"""Colour spaces and adjustments. A hue is a fraction of a turn, from red."""

from collections.abc import Callable

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


def _split(rgb: Array) -> tuple[Array, Array, Array]:
    """The hue, the brightest channel, and its lead over the darkest."""
    r, g, b = np.moveaxis(rgb, -1, 0)
    value = np.maximum(np.maximum(r, g), b)
    chroma = value - np.minimum(np.minimum(r, g), b)
    sixths = np.select([r == value, g == value], [g - b, b - r + 2 * chroma], r - g + 4 * chroma) / chroma
    return np.where(chroma > 0, sixths / 6 % 1, 0), value, chroma


def _mixed(hue: Array, value: Array, chroma: Array) -> Array:
    sixths = 6 * hue
    shares = np.abs(sixths - 3) - 1, 2 - np.abs(sixths - 2), 2 - np.abs(sixths - 4)
    return np.stack([value - chroma * (1 - np.clip(share, 0, 1)) for share in shares], axis=-1)


def _saturation(value: Array, chroma: Array) -> Array:
    return np.where(value > 0, chroma / value, 0)


def _of_colours(run: Callable[..., Array], x: Spec, *amounts: Spec) -> Prepared:
    require(x.shape[-1:] == (3,), f"its input is {x}, expected 3 channels on the last axis")
    _require_amounts(*amounts)
    return Prepared(Formula(run), [x.shaped(x.shape)])


def _require_amounts(*amounts: Spec) -> None:
    for amount in amounts:
        require(amount.shape == () and amount.dtype == np.float32, f"its amount is {amount}, expected a float32 scalar")


@foreign_op("FlexRGBToHSV", types="float32 float64")
def rgb_to_hsv(x: Spec) -> Prepared:
    def run(rgb: Array) -> Array:
        hue, value, chroma = _split(rgb)
        return np.stack([hue, _saturation(value, chroma), value], axis=-1)

    return _of_colours(run, x)


@foreign_op("FlexHSVToRGB", types="float32 float64")
def hsv_to_rgb(x: Spec) -> Prepared:
    return _of_colours(lambda hsv: _mixed(hsv[..., 0], hsv[..., 2], hsv[..., 1] * hsv[..., 2]), x)


@foreign_op("FlexAdjustHue", types="float32")
def adjust_hue(x: Spec, turn: Spec) -> Prepared:
    def run(rgb: Array, turn: Array) -> Array:
        hue, value, chroma = _split(rgb)
        return _mixed((hue + turn) % 1, value, chroma)

    return _of_colours(run, x, turn)


@foreign_op("FlexAdjustSaturation", types="float32")
def adjust_saturation(x: Spec, factor: Spec) -> Prepared:
    def run(rgb: Array, factor: Array) -> Array:
        hue, value, chroma = _split(rgb)
        return _mixed(hue, value, value * np.clip(_saturation(value, chroma) * factor, 0, 1))

    return _of_colours(run, x, factor)


@foreign_op("FlexAdjustContrastv2", types="float32")
def adjust_contrast(x: Spec, factor: Spec, *, context: Context) -> Prepared:
    require(x.ndim >= 3, f"its input is {x}, expected [..., height, width, channels]")
    _require_amounts(factor)
    s = DecompositionBuilder(context, x, factor)
    mean = s.op("MEAN", x, np.array([-3, -2], np.int32), keep_dims=True)
    return s.finish(s.op("ADD", s.op("MUL", s.op("SUB", x, mean), factor), mean))
