"""How TensorFlow's attributes describe the axes of an image, and a window that slides over it."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.ops.contract import Spec, require
from flatlite.ops.flex.tracing import ArrayOrTracer, Tracer
from flatlite.ops.geometry.window import Window


class ImageAxes(NamedTuple):
    """Ops compute with channels last, whatever their `data_format`."""

    rank: int
    channels_first: bool

    @classmethod
    def of(cls, shape: Shape, ranks: Sequence[int], options: Mapping[str, Any]) -> "ImageAxes":
        name, known = options.get("data_format", "NHWC"), ("NHWC", "NCHW", "NDHWC", "NCDHW")
        require(name in known, f"its data_format is {name!r}, expected one of {', '.join(known)}")
        expected = ranks[0] if len(ranks) == 1 else f"{ranks[0]} to {ranks[-1]}"
        require(len(shape) in ranks, f"its input has the shape {list(shape)}, expected rank {expected}")
        return cls(len(shape), name[1] == "C")

    def last(self, entries: Sequence[Any]) -> Shape:
        return (entries[0], *entries[2:], entries[1]) if self.channels_first else tuple(entries)

    def stored(self, entries: Sequence[int]) -> Shape:
        return (entries[0], entries[-1], *entries[1:-1]) if self.channels_first else tuple(entries)

    def read(self, x: ArrayOrTracer) -> ArrayOrTracer:
        return x.transpose(*self.last(range(self.rank))) if self.channels_first else x

    def write(self, x: ArrayOrTracer) -> ArrayOrTracer:
        return x.transpose(*self.stored(range(self.rank))) if self.channels_first else x

    def spatial(self, entries: Sequence[int], name: str, neutral: int = 1) -> Shape:
        """The part of an attribute with an entry for each axis that is about the image."""
        require(len(entries) == self.rank, f"its {name} is {list(entries)}, expected {self.rank} numbers")
        batch, *spatial, channels = self.last(entries)
        require(
            batch == channels == neutral, f"its {name} is {list(entries)}, expected {neutral} for batch and channels"
        )
        return tuple(spatial)


class Slide(NamedTuple):
    """A window over a batch of images."""

    axes: ImageAxes
    window: Window
    batch: int
    channels: int
    padding: str

    @classmethod
    def of(cls, shape: Shape, rank: int, kernel: Shape | None, options: Mapping[str, Any]) -> "Slide":
        """Without a `kernel`, the options give its size."""
        axes = ImageAxes.of(shape, [rank], options)
        batch, *image, channels = axes.last(shape)
        kernel = kernel or axes.spatial(options.get("ksize") or options.get("ksizes", ()), "ksize")
        strides = axes.spatial(options.get("strides", ()), "strides")
        dilations = axes.spatial(options.get("dilations") or options.get("rates") or (1,) * rank, "dilations")
        if (padding := options.get("padding", "absent")) != "EXPLICIT":
            return cls(axes, Window.of(tuple(image), kernel, strides, padding, dilations), batch, channels, padding)
        amounts = options.get("explicit_paddings", ())
        before, after = (axes.spatial(amounts[side::2], "padding on one side", 0) for side in (0, 1))
        require(min(amounts) >= 0, f"its explicit_paddings are {list(amounts)}, expected no negative numbers")
        window = Window.of(tuple(map(sum, zip(before, image, after, strict=True))), kernel, strides, "VALID", dilations)
        return cls(axes, window._replace(image=tuple(image), before=before, after=after), batch, channels, padding)

    def result(self, like: Spec, channels: int | None = None) -> Spec:
        channels = self.channels if channels is None else channels
        return like.shaped(self.axes.stored((self.batch, *self.window.output, channels)))

    @property
    def cells(self) -> int:
        """How many elements the windows cover, at most."""
        return (
            self.batch
            * prod(self.window.output)
            * prod(map(min, self.window.kernel, self.window.image))
            * self.channels
        )

    def padded(self, x: Tracer, fill: float) -> tuple[Tracer, str]:
        """The input for a builtin op, which has no explicit padding, and the padding that is left to it."""
        if self.padding != "EXPLICIT":
            return x, self.padding
        return x.op("PADV2", x, self.margins, fill), "VALID"

    @property
    def margins(self) -> ArrayOrTracer:
        return np.array([(0, *self.window.before, 0), (0, *self.window.after, 0)], np.int64).T
