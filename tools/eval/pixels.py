"""Scaling pixels for a model, so that a float model and its quantised twin see the same real values."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import Numbers, real_range
from flatlite.data.ports import Port


class PixelScale(NamedTuple):
    """How pixels of 0 to 255 become real values: (pixel - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    origin: str  # for a note, after "scaled"


def pixel_scale(port: Port, first_inputs: Sequence[tuple[str, Port]]) -> PixelScale | None:
    """The scale for `port`, as far as any model tells. `first_inputs` has each model's path and first input.

    It comes from metadata, or else makes black and white the ends of an 8-bit input's range. Any input of the same
    shape may tell, but the port itself comes first. An input of plain integers has no scale.
    """
    if port.dtype.kind != "f" and port.scale is None:
        return None
    twins = [(path, twin) for path, twin in first_inputs if twin.shape == port.shape]
    twins.sort(key=lambda pair: pair[1] is not port)
    for path, twin in twins:
        if (twin.about.mean or twin.about.std) and 0 not in twin.about.std:
            return PixelScale(twin.about.mean or (0,), twin.about.std or (1,), f"by the metadata of {path}")
    for path, twin in twins:
        if twin.scale is not None and twin.scale.size == 1 and twin.dtype.itemsize == 1:
            # A pixel p is to become the code p + lowest, whose real value is (p + lowest - zero_point) * scale.
            mean = twin.zero_point.item() - np.iinfo(twin.dtype).min
            low, high = real_range(twin)
            origin = f"to {low:.4g}..{high:.4g}, the range of {path}'s quantised input"
            return PixelScale((mean,), (1 / twin.scale.item(),), origin)
    return None


def are_pixels(arrays: Sequence[Array], ports: Sequence[Port]) -> bool:
    """Whether arrays of samples hold pixels that are yet to be scaled. `ports` has each model's first input.

    They must be bytes, or whole numbers up to 255 for an input shaped like a picture. And some model must be unlikely
    to take them for real values: its metadata normalises them, or they reach far past its quantised range.
    """
    if not arrays or any(array.dtype.kind not in "iu" or array.dtype == np.int8 or not array.size for array in arrays):
        return False
    lowest = min(array.min() for array in arrays)
    highest = max(array.max() for array in arrays)
    is_like_a_picture = len(ports[0].shape) > 2 and lowest >= 0 and highest <= 255
    if arrays[0].dtype != np.uint8 and not is_like_a_picture:
        return False
    for port in ports:
        if port.about.mean or port.about.std:
            return True
        if port.scale is not None and highest > 2 * real_range(port)[1]:
            return True
    return False


def normalized(pixels: Numbers, mean: Sequence[float], std: Sequence[float], port: Port) -> Numbers:
    """(pixels - mean) / std in float32. Each has one value, or one for each channel, which may come last or first."""
    array = pixels.array
    if pixels.is_text and array.size == prod(port.shape):  # a table's row is flat
        array = array.reshape(port.shape)
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"its {array.dtype} values cannot be normalised")

    channels = max(len(mean), len(std))
    lengths_agree = {len(mean), len(std)} <= {1, channels}
    if lengths_agree and channels in (1, *array.shape[-1:]):
        broadcast_shape: tuple[int, ...] = (-1,)
    elif lengths_agree and array.shape[-3:-2] == (channels,):
        broadcast_shape = (-1, 1, 1)
    else:
        raise ArgumentError(f"the mean and std have {len(mean)} and {len(std)} values, for {list(array.shape)}")
    shift = np.array(mean, np.float32).reshape(broadcast_shape)
    divisor = np.array(std, np.float32).reshape(broadcast_shape)
    return pixels._replace(array=(array.astype(np.float32) - shift) / divisor)
