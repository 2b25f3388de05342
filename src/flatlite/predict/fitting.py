"""Fitting a picture to the size of a model's input, and finding where a position in that input is in the picture.

Each method scales the whole picture and centres it on the input:

    stretch   to the input's width and height
    pad       until it just fits inside the input, which leaves two bars to fill
    crop      until it just covers the input, which cuts off two sides
"""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from flatlite.base.arrays import Array

Size = tuple[int, int]  # a width and a height


class Fit(NamedTuple):
    """How a picture takes another aspect ratio: by stretching it, by cropping its centre, or by padding around it."""

    method: Literal["stretch", "crop", "pad"]
    padding: int = 0  # the grey level of what "pad" adds, from 0 to 255
    antialias: bool = (
        True  # whether shrinking averages all pixels, as Pillow does, or only samples some, as OpenCV does
    )


class Placement(NamedTuple):
    """Where the whole picture lies on an input, in the input's pixels. A cropped one reaches beyond the input."""

    input_size: Size
    size: Size  # of the scaled picture
    offset: tuple[int, int]  # of its top left corner

    @property
    def is_exact(self) -> bool:
        """Whether the input is the whole picture, and nothing else."""
        return self.size == self.input_size

    def to_picture(self, positions: Array) -> Array:
        """Convert x, y, x, y... on the last axis from fractions of the input to fractions of the picture."""
        pairs = positions.astype(float).reshape(-1, 2)
        moved: Array = (pairs * self.input_size - self.offset) / self.size
        return moved.reshape(positions.shape)

    def overlap(self) -> Array:
        """The part of the input that shows the picture: its left, top, right and bottom, in the input's pixels."""
        start = np.maximum(self.offset, 0)
        end = np.minimum(np.add(self.offset, self.size), self.input_size)
        return np.concatenate([start, end])

    def seen_part(self) -> Array:
        """The part of the picture that is in the input: its left, top, right and bottom, as fractions of it."""
        part: Array = (self.overlap() - np.tile(self.offset, 2)) / np.tile(self.size, 2)
        return part


def placement(picture_size: Size, input_size: Size, fit: Fit) -> Placement:
    """Where `fitted` puts a picture. An odd pixel, of padding or of what is cut off, is at the right or the bottom."""
    if fit.method == "stretch":
        return Placement(input_size, input_size, (0, 0))
    ratios = np.divide(input_size, picture_size)
    scale = float(ratios.min() if fit.method == "pad" else ratios.max())
    width, height = (max(1, round(side * scale)) for side in picture_size)
    left = int((input_size[0] - width) / 2)
    top = int((input_size[1] - height) / 2)
    return Placement(input_size, (width, height), (left, top))


def fitted(picture: Image.Image, size: Size, fit: Fit) -> Image.Image:
    """The picture at this width and height. Its mode is L, RGB, RGBA or F."""
    place = placement(picture.size, size, fit)
    left, top, right, bottom = place.overlap().tolist()
    shown_size = right - left, bottom - top
    box = place.seen_part() * np.tile(picture.size, 2)
    if fit.antialias or picture.mode == "F":
        shown = picture.resize(shown_size, Image.Resampling.BILINEAR, tuple(box.tolist()))
    else:
        shown = _sampled(picture, shown_size, box)
    if shown.size == size:
        return shown
    padded = Image.new("L", size, fit.padding).convert(picture.mode)
    padded.paste(shown, (left, top))
    return padded


def _sampled(picture: Image.Image, size: Size, box: Array) -> Image.Image:
    """A box of an 8-bit picture at another size, with each pixel interpolated from only the four nearest to it.

    The arithmetic is in fixed point, and rounds where OpenCV's `INTER_LINEAR` does. One grey level more or less in
    some pixels is enough to move a quantised detector's boxes.
    """
    pixels = np.asarray(picture).reshape(picture.height, picture.width, -1)
    left, top, right, bottom = box
    columns, column_weights = _neighbours(left, right, size[0], picture.width)
    rows, row_weights = _neighbours(top, bottom, size[1], picture.height)

    total = np.zeros((size[1], size[0], pixels.shape[-1]), np.int32)  # in quarters of a grey level
    for row, row_weight in zip(rows, row_weights, strict=True):
        lines = pixels[row]
        before, after = (lines.take(column, axis=1) for column in columns)
        mixed = before * column_weights[0, :, None] + after * column_weights[1, :, None]
        total += ((mixed >> 4) * row_weight[:, None, None]) >> 16
    return Image.frombytes(picture.mode, size, ((total + 2) >> 2).astype(np.uint8).tobytes())


def _neighbours(start: float, end: float, count: int, length: int) -> tuple[Array, Array]:
    """For `count` pixels that share a span of an axis, the two old pixels around each, and their weights of 11 bits."""
    positions = (start + (np.arange(count) + 0.5) * ((end - start) / count) - 0.5).astype(np.float32)
    before = np.floor(positions)
    fractions = positions - before
    indices = np.stack([before, before + 1]).clip(0, length - 1).astype(np.intp)
    weights = np.rint(np.stack([1 - fractions, fractions]) * 2**11).astype(np.int32)
    return indices, weights
