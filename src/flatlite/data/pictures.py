"""A picture as a model's input: decoded, rotated upright, converted in colour, resized and normalised."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers, convert
from flatlite.data.ports import Port

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # some of Pillow's others start programs
EXIF_UPRIGHT = 1


class Layout(NamedTuple):
    """Which axes of an input are a picture's, counted from the end."""

    height_axis: int
    width_axis: int
    channel_axis: int | None


CHANNELS_LAST = Layout(-3, -2, -1)
CHANNELS_FIRST = Layout(-2, -1, -3)
NO_CHANNELS = Layout(-2, -1, None)


class Opened(NamedTuple):
    """A decoded picture, the right way up, but otherwise as its file has it."""

    picture: Image.Image
    format: str | None
    was_rotated: bool  # or mirrored, as its EXIF orientation asked


def read_picture(data: bytes, port: Port, settings: ConversionOptions, notes: list[str]) -> Array:
    """The array that an input takes for the content of a picture file."""
    layout = _layout(port)
    channels = 1 if layout.channel_axis is None else port.shape[layout.channel_axis]
    picture = _decoded(data, MODES[channels], port.name, notes)

    shape = list(port.shape)
    for axis, own_size in ((layout.width_axis, picture.width), (layout.height_axis, picture.height)):
        if port.pattern[axis] == -1 and shape[axis] == 1:  # the model has no size of its own
            shape[axis] = own_size
    width = shape[layout.width_axis]
    height = shape[layout.height_axis]
    if (width, height) != picture.size:
        notes.append(f"{port.name}: resized {picture.width}x{picture.height} to {width}x{height}")
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)

    pixels = np.asarray(picture).reshape(height, width, -1)
    if picture.mode == "F":
        pixels = _grey_as_channels(pixels, channels)
    values = _normalized(pixels, port, settings, notes)
    if layout == CHANNELS_FIRST:
        values = values.transpose(2, 0, 1)
    return convert(Numbers(values.reshape(shape)), port, settings.raw, notes)


def size_in(array: Array, port: Port) -> tuple[int, int]:
    """The width and the height of a picture that was read for the port."""
    layout = _layout(port)
    return array.shape[layout.width_axis], array.shape[layout.height_axis]


def upright_size(data: bytes) -> tuple[int, int]:
    """The width and the height of a picture file, once it is the right way up."""
    return _open_upright(data).picture.size


def in_colour(data: bytes) -> Image.Image:
    """A picture file in RGB: upright, and as a model would see it but for its size."""
    return _decoded(data, "RGB", name="", notes=[]).convert("RGB")


def _layout(port: Port) -> Layout:
    """Guess an input's layout from which axis has 1, 3 or 4 channels."""
    shape = port.shape
    if len(shape) == 3 or (len(shape) == 4 and shape[0] == 1):
        last_is_free = port.pattern[-1] == -1
        is_one_plane = len(shape) == 3 and port.pattern[0] == 1  # [1, height, width]
        if shape[-1] in MODES and not (last_is_free or is_one_plane):
            return CHANNELS_LAST
        if shape[-3] in MODES:
            return CHANNELS_FIRST
    if len(shape) == 2 and shape[0] > 1:
        return NO_CHANNELS
    raise ArgumentError(f"input {port} cannot take a picture, which has a height, a width and 1, 3 or 4 channels")


@lru_cache(maxsize=1)  # an answer needs the picture again
def _open_upright(data: bytes) -> Opened:
    """Decode a picture file, and apply its EXIF orientation."""
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
        needs_rotating = picture.getexif().get(ExifTags.Base.Orientation, EXIF_UPRIGHT) != EXIF_UPRIGHT
        picture.load()
        upright = ImageOps.exif_transpose(picture) if needs_rotating else picture
        return Opened(upright, picture.format, needs_rotating)
    except UnidentifiedImageError:
        raise ArgumentError(f"it is not a picture in one of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # each decoder has errors of its own
        raise ArgumentError(f"the picture cannot be decoded: {error}") from None


def _decoded(data: bytes, mode: str, name: str, notes: list[str]) -> Image.Image:
    """A picture file, upright and in Pillow's `mode`, for the input `name`.

    What is transparent becomes white, unless the mode has alpha. A grey picture of over 8 bits is given in the mode
    "F" instead, since Pillow's own conversion would clip it.
    """
    picture, format, was_rotated = _open_upright(data)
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


def _grey_as_channels(grey: Array, channels: int) -> Array:
    """Pixels of one channel as L, RGB or opaque RGBA, which Pillow has no modes for in floats."""
    planes = [grey] * min(channels, 3)
    if channels == 4:
        planes.append(np.full_like(grey, 255))
    return np.concatenate(planes, axis=-1)


def _normalized(pixels: Array, port: Port, settings: ConversionOptions, notes: list[str]) -> Array:
    """Pixels of 0..255 in the range that the input expects.

    That is (pixel − mean) / std if the user or the model's metadata gives either. Otherwise it is what is usual for
    the input's type: −128..127 for int8, 0..1 for real values other than uint8, and else 0..255.
    """
    takes_real_values = port.dtype.kind == "f" or (port.scale is not None and not settings.raw)
    mean = settings.mean
    std = settings.std
    if takes_real_values:
        mean = mean or port.about.mean
        std = std or port.about.std

    if mean or std:
        mean = mean or (0.0,)
        std = std or (1.0,)
        channels = pixels.shape[-1]
        for what, values in (("mean", mean), ("std", std)):
            if len(values) not in (1, channels):
                raise ArgumentError(f"the {what} has {len(values)} values, for {channels} channels in {port}")
        if 0 in std:  # the user's own was checked when it was parsed
            raise ArgumentError("the model's metadata has a std of 0: give --std")
        source = "" if settings.mean or settings.std else ", from the model's metadata"
        notes.append(f"{port.name}: normalised with mean {_listed(mean)} and std {_listed(std)}{source}")
        return np.asarray((pixels - np.array(mean, np.float32)) / np.array(std, np.float32))

    advice = "; if the model expects otherwise, give --mean and --std"
    if port.dtype == np.int8:
        notes.append(f"{port.name}: shifted pixels to -128..127{advice}")
        return (np.rint(pixels.astype(np.float32)) - 128).astype(np.int8)
    if port.dtype != np.uint8 and takes_real_values:
        notes.append(f"{port.name}: scaled pixels to 0..1{advice}")
        return pixels.astype(np.float32) / 255
    return np.rint(pixels).astype(np.uint8)


def _listed(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)
