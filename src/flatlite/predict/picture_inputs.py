"""A picture as a model's input: converted in colour, fitted to its size, and normalised."""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers, convert
from flatlite.data.pictures import Picture, in_mode
from flatlite.data.ports import Endpoint, Port
from flatlite.predict.fitting import fitted
from flatlite.predict.layouts import CHANNELS_FIRST, Layout, layout_of
from flatlite.predict.preprocessing import fit_for, normalized

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels


def picture_input(
    decoded: Picture, port: Port, endpoint: Endpoint, settings: ConversionOptions, notes: list[str]
) -> Array:
    """The array that an input takes for a picture."""
    layout = _layout(port)
    channels = 1 if layout.channel_axis is None else port.shape[layout.channel_axis]
    picture = in_mode(decoded, MODES[channels], port.name, notes)

    shape = list(port.shape)
    for axis, own_size in ((layout.width_axis, picture.width), (layout.height_axis, picture.height)):
        if port.pattern[axis] == -1 and shape[axis] == 1:  # the model has no size of its own
            shape[axis] = own_size
    width = shape[layout.width_axis]
    height = shape[layout.height_axis]
    if (width, height) != picture.size:
        notes.append(f"{port.name}: resized {picture.width}x{picture.height} to {width}x{height}")
        picture = fitted(picture, (width, height), fit_for(endpoint, port, settings))

    pixels = np.asarray(picture).reshape(height, width, -1)
    if picture.mode == "F":
        pixels = _grey_as_channels(pixels, channels)
    values = normalized(pixels, port, endpoint, settings, notes)
    if layout == CHANNELS_FIRST:
        values = values.transpose(2, 0, 1)
    return convert(Numbers(values.reshape(shape)), port, settings.raw, notes)


def size_in(array: Array, port: Port) -> tuple[int, int]:
    """The width and the height of a picture that was read for the port."""
    layout = _layout(port)
    return array.shape[layout.width_axis], array.shape[layout.height_axis]


def _layout(port: Port) -> Layout:
    """The layout of an input that is given a picture."""
    if layout := layout_of(port):
        return layout
    raise ArgumentError(f"input {port} cannot take a picture, which has a height, a width and 1, 3 or 4 channels")


def _grey_as_channels(grey: Array, channels: int) -> Array:
    """Pixels of one channel as L, RGB or opaque RGBA, which Pillow has no modes for in floats."""
    planes = [grey] * min(channels, 3)
    if channels == 4:
        planes.append(np.full_like(grey, 255))
    return np.concatenate(planes, axis=-1)
