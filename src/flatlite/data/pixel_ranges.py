"""The range that a model takes its pixels in, and the usual ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError

WHITE = 255
NAMING_TOLERANCE = 0.01  # a range has a usual one's name if their ends are within this share of its span


class PixelRange(NamedTuple):
    """How pixels of 0 to 255 become a model's values: (pixel − mean) / std."""

    mean: tuple[float, ...]  # one value, or one for each channel
    std: tuple[float, ...]
    reason: str = ""  # why a model is taken to have this range, as words to follow "because"

    @classmethod
    def between(cls, black: float, white: float) -> "PixelRange":
        """The range with these ends."""
        std = WHITE / (white - black)
        return cls((0 - black * std,), (std,))

    def because(self, reason: str) -> "PixelRange":
        return self._replace(reason=reason)

    def suits(self, channels: int) -> bool:
        """Whether it can scale a picture with so many channels."""
        return {len(self.mean), len(self.std)} <= {1, channels}

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest value that any channel can get."""
        values = self.apply(black_and_white(max(len(self.mean), len(self.std))))
        return float(values.min()), float(values.max())

    @property
    def name(self) -> str | None:
        """What --pixels calls it, if it is a usual one."""
        for name, usual in USUAL_RANGES.items():
            if self.suits(3) and _are_close(self, usual):
                return name
        return None

    @property
    def flags(self) -> str:
        """The options that ask for it."""
        return f"--pixels {self.name}" if self.name else f"--mean {_listed(self.mean)} --std {_listed(self.std)}"

    def __str__(self) -> str:
        return self.name or f"mean {_listed(self.mean)} and std {_listed(self.std)}"

    def apply(self, pixels: Array, channel_axis: int = -1) -> Array:
        """The model's values for pixels, in float32. `channel_axis` counts from the end."""
        channels = pixels.shape[channel_axis] if pixels.ndim else 1
        for what, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise ArgumentError(f"the {what} has {len(values)} values, for {channels} channels")
        shape = (-1, *[1] * (-1 - channel_axis))
        mean = np.array(self.mean, np.float32).reshape(shape)
        std = np.array(self.std, np.float32).reshape(shape)
        return np.asarray((pixels.astype(np.float32) - mean) / std)


# By the names that --pixels takes.
USUAL_RANGES = {
    "0..1": PixelRange((0,), (255,)),
    "-1..1": PixelRange((127.5,), (127.5,)),
    "0..255": PixelRange((0,), (1,)),
    "imagenet": PixelRange((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),  # torchvision's normalisation
}


def black_and_white(channels: int) -> Array:
    """A black pixel and a white one."""
    return np.array([[0] * channels, [WHITE] * channels])


def _are_close(one: PixelRange, other: PixelRange) -> bool:
    """Whether two ranges give nearly the same values to black and to white, in each of three channels."""
    ours = one.apply(black_and_white(3))
    theirs = other.apply(black_and_white(3))
    return bool(np.abs(ours - theirs).max() <= NAMING_TOLERANCE * np.ptp(theirs))


def _listed(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)
