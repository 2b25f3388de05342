"""Decoding a picture file, rotating it upright, and converting its colours."""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from flatlite.base.errors import ArgumentError

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # some of Pillow's others start programs
EXIF_UPRIGHT = 1


class Picture(NamedTuple):
    """A decoded picture, the right way up, but otherwise as its file has it."""

    image: Image.Image
    format: str | None = None
    was_rotated: bool = False  # or mirrored, as its EXIF orientation asked


def in_colour(picture: Picture) -> Image.Image:
    """A picture in RGB, as a model would see it but for its size."""
    return in_mode(picture, "RGB", name="", notes=[]).convert("RGB")


def open_picture(data: bytes) -> Picture:
    """Decode a picture file, and apply its EXIF orientation."""
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
        needs_rotating = picture.getexif().get(ExifTags.Base.Orientation, EXIF_UPRIGHT) != EXIF_UPRIGHT
        picture.load()
        upright = ImageOps.exif_transpose(picture) if needs_rotating else picture
        return Picture(upright, picture.format, needs_rotating)
    except UnidentifiedImageError:
        raise ArgumentError(f"it is not a picture in one of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # each decoder has errors of its own
        raise ArgumentError(f"the picture cannot be decoded: {error}") from None


def in_mode(decoded: Picture, mode: str, name: str, notes: list[str]) -> Image.Image:
    """A picture in Pillow's `mode`, for the input `name`.

    What is transparent becomes white, unless the mode has alpha. A grey picture of over 8 bits is given in the mode
    "F" instead, since Pillow's own conversion would clip it.
    """
    picture, format, was_rotated = decoded
    if was_rotated:
        notes.append(f"{name}: turned the picture upright")
    if picture.mode != mode:
        notes.append(f"{name}: converted the picture from {picture.mode} to {mode}")
    if picture.mode.startswith(("I", "F")):
        return _rescaled_to_255(picture, format, name, notes)
    try:
        if picture.has_transparency_data and mode != "RGBA":
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return picture.convert(mode)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"the picture cannot be converted to {mode}: {error}") from None


def _rescaled_to_255(picture: Image.Image, format: str | None, name: str, notes: list[str]) -> Image.Image:
    """A grey picture of over 8 bits, as floats from 0 to 255.

    Only a picture of 16 bits says which value is white. For others it is the lowest usual one that no pixel exceeds.
    """
    if picture.mode == "F":
        usual_whites = [1, 255, 65535]
    elif format == "TIFF" and not picture.mode.startswith("I;16"):
        usual_whites = [255, 65535]
    else:
        usual_whites = [65535]

    values = np.asarray(picture, np.float64)
    low = values.min()
    high = values.max()
    possible_whites = [white for white in usual_whites if low >= 0 and high <= white]
    if not possible_whites:
        what = "floats" if picture.mode == "F" else "integers"
        raise ArgumentError(
            f"its {what} run from {low:g} to {high:g}, so black and white are unknown: "
            f"scale them to 0..{usual_whites[0]}, or give the values that the model takes as a .npy file"
        )
    white = possible_whites[0]
    if len(usual_whites) > 1:
        notes.append(f"{name}: took {white} for white, as the picture's values run from {low:g} to {high:g}")
    return Image.fromarray((values * (255 / white)).astype(np.float32))
