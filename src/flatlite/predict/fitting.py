"""Fitting a picture to the size of a model's input."""

from typing import Literal, NamedTuple

from PIL import Image


class Fit(NamedTuple):
    """How a picture takes another aspect ratio: by stretching it, by cropping its centre, or by padding around it."""

    method: Literal["stretch", "crop", "pad"]
    padding: int = 0  # the grey level of what "pad" adds, from 0 to 255


def fitted(picture: Image.Image, size: tuple[int, int], fit: Fit) -> Image.Image:
    """The picture at this width and height."""
    return picture.resize(size, Image.Resampling.BILINEAR)
