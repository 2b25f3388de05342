"""Decoding a picture file, rotating it upright, and converting its colours."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from flatlite.base.errors import ArgumentError

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # some of Pillow's others start programs
HEIF_MAGIC = rb"....ftyp(?!.*avi[fs])(he[iv][cxms]|m[is]f1)"  # the last two brands may also be AVIF's
HEIF_MAGIC_LENGTH = 40
TIFF_SIGNED = 2  # a sample format
TIFF_WHITE_IS_ZERO = 0  # a photometric interpretation

EXIF_UPRIGHT = 1
# What sets a picture upright, by its EXIF orientation. Pillow's `exif_transpose` also writes all the EXIF anew,
# which fails for any tag that a camera has mistyped.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture(NamedTuple):
    """A decoded picture, the right way up, but otherwise as its file has it."""

    image: Image.Image
    format: str | None = None
    was_rotated: bool = False  # or mirrored, as its EXIF orientation asked
    levels: tuple[int, int] | None = None  # the values of black and of white, where the mode does not tell them


def in_colour(picture: Picture) -> Image.Image:
    """A picture in RGB, as a model would see it but for its size."""
    return in_mode(picture, "RGB", name="", notes=[]).convert("RGB")


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header of a picture file, which must be seekable. Pillow decodes its frames on demand."""
    is_heif = re.match(HEIF_MAGIC, file.read(HEIF_MAGIC_LENGTH), re.S)
    file.seek(0)
    with decoding():
        if not is_heif:
            return Image.open(file, formats=FORMATS)
        try:
            from pillow_heif import HeifImageFile
        except ImportError as error:
            raise ArgumentError(f"HEIC needs pip install '.[heic]' in a clone of flatlite ({error})") from None
        return HeifImageFile(file)  # type: ignore[no-untyped-call]


@contextmanager
def decoding() -> Iterator[None]:
    """Raise an ArgumentError in place of whatever a bad picture causes in the block."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Pillow's remarks on faulty metadata
            yield
    except (ArgumentError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise ArgumentError(f"it is not a picture in one of the formats {', '.join(FORMATS)}, HEIC") from None
    except Exception as error:  # each decoder has errors of its own
        raise ArgumentError(f"the picture cannot be decoded: {error}") from None


def picture_of(image: Image.Image) -> Picture:
    """Decode an image's current frame, and apply its EXIF orientation. The result shares no pixels with it."""
    if 0 in image.size:
        raise ArgumentError("the picture has no pixels")
    with decoding():
        was_rotated = _orientation(image) in TURNS
        image.load()
        turn = TURNS.get(_orientation(image))  # Pillow turns a TIFF as it loads, and then drops the tag
        upright = image.copy() if turn is None else image.transpose(turn)
        return Picture(upright, image.format, was_rotated, _stated_levels(image))


def _orientation(image: Image.Image) -> int:
    """An image's EXIF orientation. Metadata that cannot be read says nothing, as in a viewer."""
    try:
        return int(image.getexif()[ExifTags.Base.Orientation])
    except Exception:  # there is no such tag, or Pillow's parser fails in one of many ways
        return EXIF_UPRIGHT


def _stated_levels(image: Image.Image) -> tuple[int, int] | None:
    """The values of black and of white in a grey TIFF of 9 to 16 bits, which Pillow leaves as they are stored."""
    if not (isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode.startswith("I")):
        return None
    bits = image.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0]
    if bits > 16:  # programs save small numbers in 32 bits, so that depth does not say which is white
        return None
    if image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())[:1] == (TIFF_SIGNED,):
        bits -= 1
    highest = 2**bits - 1
    if image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == TIFF_WHITE_IS_ZERO:
        return highest, 0
    return 0, highest


def in_mode(decoded: Picture, mode: str, name: str, notes: list[str]) -> Image.Image:
    """A picture in Pillow's `mode`, for the input `name`.

    What is transparent becomes white, unless the mode has alpha. A grey picture of over 8 bits is given in the mode
    "F" instead, since Pillow's own conversion would clip it.
    """
    picture = decoded.image
    if decoded.was_rotated:
        notes.append(f"{name}: turned the picture upright")
    if picture.mode != mode:
        notes.append(f"{name}: converted the picture from {picture.mode} to {mode}")
    if picture.mode.startswith(("I", "F")):
        return _rescaled_to_255(decoded, name, notes)
    try:
        if picture.has_transparency_data and mode != "RGBA":
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return picture.convert(mode)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"the picture cannot be converted to {mode}: {error}") from None


def _rescaled_to_255(decoded: Picture, name: str, notes: list[str]) -> Image.Image:
    """A grey picture of over 8 bits, as floats from 0 to 255.

    Up to 16 bits, the depth says which value is white. Beyond, it is the lowest usual one that no pixel exceeds.
    """
    picture = decoded.image
    if decoded.levels:
        usual_whites = [max(decoded.levels)]
    elif picture.mode == "F":
        usual_whites = [1, 255, 65535]
    elif decoded.format == "TIFF" and not picture.mode.startswith("I;16"):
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
    if decoded.levels == (white, 0):
        values = white - values
    return Image.fromarray((values * (255 / white)).astype(np.float32))
