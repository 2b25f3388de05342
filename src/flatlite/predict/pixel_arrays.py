"""Pixels that come as numbers, in an array, a table or JSON: telling them from a model's own values.

Pixels lie from 0 to 255, and are for an input that can take a picture. They are then scaled as a picture's are.
Any other numbers are taken to be preprocessed already.
"""

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from flatlite.base.arrays import Array
from flatlite.data.conversion import ConversionOptions, Numbers, convert, fitting_shape, in_shape_of, real_range
from flatlite.data.pixel_ranges import WHITE
from flatlite.data.ports import Endpoint, Port
from flatlite.predict.layouts import CHANNEL_COUNTS, CHANNELS_FIRST, channels_of, is_shaped_for_pictures, layout_of

if TYPE_CHECKING:
    from flatlite.data.pictures import Picture

MAX_NORMALISED = 4  # no usual range but 0..255 has values above this
MIN_BRIGHTEST = 32  # smaller whole numbers may well be counts or categories, unless the model says otherwise


def are_pixels(numbers: Numbers, port: Port, endpoint: Endpoint, settings: ConversionOptions) -> bool:
    """Whether numbers are pixels that are yet to be scaled for an input."""
    array = numbers.array
    is_only_input = len(endpoint.inputs) == 1
    could_be_meant = layout_of(port) is not None or (settings.gives_range and is_only_input)
    if settings.numbers_are_real or not could_be_meant or port.dtype.kind not in "iuf":
        return False
    if array.dtype.kind not in "iuf" or not array.size or (array.dtype == np.int8 and not numbers.is_text):
        return False
    highest = array.max()
    if not (array.min() >= 0 and highest <= WHITE):
        return False

    is_bytes = array.dtype == np.uint8 and not numbers.is_text
    has_own_type = array.dtype == port.dtype and not numbers.is_text
    is_whole = array.dtype.kind != "f" or bool((array == np.rint(array)).all())
    if settings.gives_range:
        may_be_state = has_own_type and not (is_only_input or is_bytes)
        return bool(highest > MAX_NORMALISED) or (is_whole and not may_be_state)
    if settings.raw or (has_own_type and port.dtype.kind != "f"):  # they are the input's own integers
        return False
    is_small_colour_picture = len(port.shape) == 4 and channels_of(port) == 3
    if not (is_shaped_for_pictures(port) or is_small_colour_picture) or not (is_bytes or highest > 1):
        return False

    from flatlite.predict.preprocessing import range_for

    if pixel_range := range_for(endpoint, port, settings):
        _, white = pixel_range.ends
        return is_bytes or bool(highest > (white if is_whole else MAX_NORMALISED * white))
    if port.scale is not None:
        return is_whole and bool(highest > real_range(port)[1])
    if is_bytes:
        return bool(highest > 1)  # and not a mask
    was_written_whole = is_whole and (numbers.is_text or array.dtype.kind != "f")
    return was_written_whole and bool(highest >= MIN_BRIGHTEST) and is_shaped_for_pictures(port)


def pixel_input(
    numbers: Numbers, port: Port, endpoint: Endpoint, settings: ConversionOptions, notes: list[str]
) -> Array:
    """The array that an input takes for pixels of its own size, which may be a batch."""
    from flatlite.predict.preprocessing import normalized

    pixels = in_shape_of(numbers, port, notes).array
    values = normalized(pixels, port, endpoint, settings, notes, channel_axis_of(port))
    return convert(Numbers(values), port, settings.raw, notes)


def channel_axis_of(port: Port) -> int:
    """The axis that a mean or a std with several values applies along, counted from the end."""
    return -3 if layout_of(port) == CHANNELS_FIRST else -1


def as_picture(
    numbers: Numbers, port: Port, endpoint: Endpoint, settings: ConversionOptions, even_if_it_fits: bool
) -> "Picture | None":
    """The picture that an array holds, if it is one picture's pixels and of another size than the input.

    One of the input's size needs no fitting, so it is made a picture only if asked, as to be drawn on.
    """
    layout = layout_of(port)
    if layout is None:
        return None
    array = numbers.array
    shape = fitting_shape(numbers, port)
    if shape is None:
        pixels = array[0] if array.ndim == 4 and len(array) == 1 else array
        is_flattened_batch = prod(array.shape[1:]) == prod(port.shape) and pixels.shape[-1:] == (1,)
        if is_flattened_batch or not is_shaped_for_pictures(port):
            return None
    elif even_if_it_fits:
        pixels = array.reshape(shape if layout.channel_axis else (*shape, 1))
        pixels = pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels
        if layout == CHANNELS_FIRST and pixels.ndim == 3:
            pixels = pixels.transpose(1, 2, 0)
    else:
        return None
    if pixels.ndim != 3 or pixels.shape[-1] not in CHANNEL_COUNTS or not pixels.size:
        return None

    is_bytes = array.dtype == np.uint8 and not (numbers.is_text or settings.numbers_are_real or settings.raw)
    if not (is_bytes or are_pixels(numbers, port, endpoint, settings)):
        return None

    from PIL import Image

    from flatlite.data.pictures import Picture

    levels = np.rint(pixels.astype(np.float32)).astype(np.uint8)
    return Picture(Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels))
