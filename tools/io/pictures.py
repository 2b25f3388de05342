"""A picture as a model's input."""

import io
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Numbers, Settings, convert
from flatlite.tools.loading import Port

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # some of Pillow's others start programs


def read_picture(data: bytes, port: Port, settings: Settings, notes: list[str]) -> Array:
    vertical, horizontal, channel_axis = _axes(port)
    channels = 1 if channel_axis is None else port.shape[channel_axis]
    picture = _decoded(data, MODES[channels], port.name, notes)
    shape = list(port.shape)
    for axis, own in ((horizontal, picture.width), (vertical, picture.height)):
        if port.pattern[axis] == -1 and shape[axis] == 1:  # the file has no size of its own
            shape[axis] = own
    if (size := (shape[horizontal], shape[vertical])) != picture.size:
        notes.append(f"{port.name}: resized {picture.width}x{picture.height} to {size[0]}x{size[1]}")
        picture = picture.resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(picture).reshape(size[1], size[0], -1)
    if picture.mode == "F":
        pixels = np.concatenate([pixels] * min(channels, 3) + [np.full_like(pixels, 255)] * (channels == 4), axis=-1)

    values = _normalized(pixels, port, settings, notes)
    values = values.transpose(2, 0, 1) if channel_axis == -3 else values
    return convert(Numbers(values.reshape(shape)), port, settings.raw, notes)


def size_in(array: Array, port: Port) -> tuple[int, int]:
    """The width and the height of a picture that was read for the port."""
    vertical, horizontal, _ = _axes(port)
    return array.shape[horizontal], array.shape[vertical]


def upright_size(data: bytes) -> tuple[int, int]:
    return _upright(data)[0].size


def in_colour(data: bytes) -> Image.Image:
    """Upright, and as a model would see it but for its size."""
    return _decoded(data, "RGB", "", []).convert("RGB")


def _axes(port: Port) -> tuple[int, int, int | None]:
    """Of the height, the width and the channels."""
    shape = port.shape
    if len(shape) == 3 or (len(shape) == 4 and shape[0] == 1):
        if shape[-1] in MODES and not (port.pattern[-1] == -1 or (len(shape) == 3 and port.pattern[0] == 1)):
            return -3, -2, -1
        if shape[-3] in MODES:
            return -2, -1, -3
    if len(shape) == 2 and shape[0] > 1:
        return -2, -1, None
    raise ArgumentError(f"input {port} cannot take a picture, which has a height, a width and 1, 3 or 4 channels")


@lru_cache(maxsize=1)  # an answer needs the picture again
def _upright(data: bytes) -> tuple[Image.Image, str | None, bool]:
    """The picture, its format, and whether it had to be turned."""
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
        is_turned = picture.getexif().get(ExifTags.Base.Orientation, 1) != 1
        picture.load()
        return ImageOps.exif_transpose(picture) if is_turned else picture, picture.format, is_turned
    except UnidentifiedImageError:
        raise ArgumentError(f"it is not a picture in one of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # each decoder has errors of its own
        raise ArgumentError(f"the picture cannot be decoded: {error}") from None


def _decoded(data: bytes, mode: str, name: str, notes: list[str]) -> Image.Image:
    picture, format, is_turned = _upright(data)
    if is_turned:
        notes.append(f"{name}: turned the picture upright")
    if picture.mode != mode:
        notes.append(f"{name}: converted the picture from {picture.mode} to {mode}")
    if picture.mode[0] in "IF":  # Pillow's own conversion would clip these to 8 bits
        return _deep(picture, format, name, notes)
    try:
        if picture.has_transparency_data and mode != "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture.convert(mode)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"the picture cannot be converted to {mode}: {error}") from None


def _deep(picture: Image.Image, format: str | None, name: str, notes: list[str]) -> Image.Image:
    """A grey picture of over 8 bits, as floats from 0 to 255. Only one of 16 bits says which value is white."""
    values = np.asarray(picture, np.float64)
    whites = (1, 255, 65535) if picture.mode == "F" else (255, 65535) if format == "TIFF" else (65535,)
    whites = (65535,) if picture.mode.startswith("I;16") else whites
    low, high = values.min(), values.max()
    if not (white := next((white for white in whites if low >= 0 and high <= white), None)):
        raise ArgumentError(
            f"its {'floats' if picture.mode == 'F' else 'integers'} run from {low:g} to {high:g}, so black and white "
            f"are unknown: scale them to 0..{whites[0]}, or give the values that the model takes as a .npy file"
        )
    if len(whites) > 1:
        notes.append(f"{name}: took {white} for white, as the picture's values run from {low:g} to {high:g}")
    return Image.fromarray((values * (255 / white)).astype(np.float32))


def _normalized(pixels: Array, port: Port, settings: Settings, notes: list[str]) -> Array:
    takes_real_values = port.dtype.kind == "f" or (port.scale is not None and not settings.raw)
    mean = settings.mean or (port.about.mean if takes_real_values else ())
    std = settings.std or (port.about.std if takes_real_values else ())
    if mean or std:
        mean, std = mean or (0.0,), std or (1.0,)
        for what, values in (("mean", mean), ("std", std)):
            if len(values) not in (1, pixels.shape[-1]):
                raise ArgumentError(f"the {what} has {len(values)} values, for {pixels.shape[-1]} channels in {port}")
        if 0 in std:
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
