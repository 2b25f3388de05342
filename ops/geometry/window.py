"""The geometry of a kernel that slides over an image, shared by convolutions and pools."""

import itertools
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import require

Region = tuple[slice, ...]

POOLED_AT_ONCE = 2**26  # cells between two looks at the clock


class Window(NamedTuple):
    """One number per spatial axis in each field. Images are laid out [batch, *spatial axes, channels].

    At output position o, tap k of the kernel reads image cell o × stride + k × dilation − before.
    """

    image: Shape
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape  # cells of padding
    after: Shape
    output: Shape

    @classmethod
    def of(cls, image: Shape, kernel: Shape, strides: Shape, padding: str, dilations: Shape = ()) -> "Window":
        dilations = dilations or (1,) * len(image)
        require(padding in ("SAME", "VALID"), f"its padding is {padding}, expected SAME or VALID")
        for name, sizes in ("kernel size", kernel), ("stride", strides), ("dilation", dilations):
            require(min(sizes) > 0, f"its {name} is {list(sizes)}, expected positive numbers")
        axes = []
        for size, taps, stride, dilation in zip(image, kernel, strides, dilations, strict=True):
            span = (taps - 1) * dilation + 1
            output = ceil_div(size, stride) if padding == "SAME" else max((size - span) // stride + 1, 0)
            cells = max((output - 1) * stride + span - size, 0) if output else 0
            axes.append((cells // 2, cells - cells // 2, output))
        return cls(image, kernel, strides, dilations, *zip(*axes, strict=True))

    @classmethod
    def from_options(cls, image: Shape, kernel: Shape, options: Mapping[str, Any]) -> "Window":
        """The window that a builtin's options table describes."""
        axes = "dhw"[-len(image) :]
        strides = tuple(options[f"stride_{axis}"] for axis in axes)
        dilations = tuple(options.get(f"dilation_{axis}_factor", 1) for axis in axes)
        return cls.of(image, kernel, strides, options["padding"], dilations)

    def taps(self) -> Iterator[tuple[Shape, Region, Region]]:
        """Each tap that ever lands in the image, with the part of the output where it does, and the cells it reads."""
        for axes in itertools.product(*map(self._taps_along, range(len(self.image)))):
            check_time()
            tap, outputs, cells = zip(*axes, strict=True)
            yield tap, (slice(None), *outputs), (slice(None), *cells)

    def _taps_along(self, axis: int) -> Iterator[tuple[int, slice, slice]]:
        size, taps, stride, dilation, before, _, output = (field[axis] for field in self)
        first, last = -(((output - 1) * stride - before) // dilation), (size - 1 + before) // dilation
        for tap in range(max(first, 0), min(last + 1, taps)):
            check_time()
            offset = tap * dilation - before
            start, stop = max(-(offset // stride), 0), min((size - 1 - offset) // stride + 1, output)
            if start < stop:
                yield tap, slice(start, stop), slice(start * stride + offset, (stop - 1) * stride + offset + 1, stride)

    def pool(self, combine: np.ufunc, x: Array) -> Array:
        """Combine the cells that each undilated window covers, one axis at a time."""
        for axis in range(len(self.image)):
            # `reduceat` combines from each index up to the next, and wants even the last one inside the array.
            edges = np.stack(self._edges(axis), axis=-1)
            longer = np.pad(np.moveaxis(x, axis + 1, 0), [(0, 1)] + [(0, 0)] * (x.ndim - 1))
            cells = len(edges) * min(self.kernel[axis], len(longer)) * longer[0].size
            parts = []
            for some in np.array_split(edges, min(cells // POOLED_AT_ONCE, len(edges)) or 1):
                check_time()
                parts.append(combine.reduceat(longer[: some.max(initial=0) + 1], some.reshape(-1), dtype=x.dtype)[::2])
            x = np.moveaxis(np.concatenate(parts), 0, axis + 1)
        return x

    def cells_covered(self) -> Array:
        """How many cells of the image each undilated window covers, shaped [*output, 1]."""
        lengths = [stops - starts for starts, stops in map(self._edges, range(len(self.image)))]
        return reduce(np.multiply.outer, lengths)[..., None]

    def _edges(self, axis: int) -> tuple[Array, Array]:
        starts = np.arange(self.output[axis]) * self.strides[axis] - self.before[axis]
        return np.maximum(starts, 0), np.minimum(starts + self.kernel[axis], self.image[axis])
