"""Which axes of a model's input are a picture's height, width and channels."""

from typing import NamedTuple

from flatlite.data.ports import Port

CHANNEL_COUNTS = (1, 3, 4)
MIN_SIDE = 8  # an input with a shorter side is more likely a table or a signal than a picture


class Layout(NamedTuple):
    """Which axes of an input are a picture's, counted from the end."""

    height_axis: int
    width_axis: int
    channel_axis: int | None


CHANNELS_LAST = Layout(-3, -2, -1)
CHANNELS_FIRST = Layout(-2, -1, -3)
NO_CHANNELS = Layout(-2, -1, None)


def layout_of(port: Port) -> Layout | None:
    """An input's layout, by which axis has 1, 3 or 4 channels. None if it cannot take a picture."""
    shape = port.shape
    if len(shape) == 3 or (len(shape) == 4 and shape[0] == 1):
        last_is_free = port.pattern[-1] == -1
        is_one_plane = len(shape) == 3 and port.pattern[0] == 1  # [1, height, width]
        if shape[-1] in CHANNEL_COUNTS and not (last_is_free or is_one_plane):
            return CHANNELS_LAST
        if shape[-3] in CHANNEL_COUNTS:
            return CHANNELS_FIRST
    if len(shape) == 2 and shape[0] > 1:
        return NO_CHANNELS
    return None


def channels_of(port: Port) -> int:
    """How many channels an input's pictures have."""
    layout = layout_of(port)
    return port.shape[layout.channel_axis] if layout and layout.channel_axis else 1


def is_shaped_for_pictures(port: Port) -> bool:
    """Whether an input's shape suggests pictures, and does not merely allow them as that of any matrix does."""
    layout = layout_of(port)
    if layout is None or port.dtype.kind not in "iuf":
        return False
    axes = layout.height_axis, layout.width_axis
    if len(port.shape) == 4:
        return all(port.shape[axis] >= MIN_SIDE or port.pattern[axis] == -1 for axis in axes)
    height, width = (port.shape[axis] for axis in axes)
    return min(height, width) >= MIN_SIDE and (height == width or channels_of(port) == 3)
