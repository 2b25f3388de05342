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

MAX_POOLED_CELLS = 2**26  # between two checks of the time limit


class Window(NamedTuple):
    """A sliding window over an image that is laid out [batch, *spatial axes, channels].

    Each field has one number for each spatial axis. A tap is a position in the kernel. At output position o, tap k
    reads image cell o × stride + k × dilation − before.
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
        """The window with TensorFlow's padding.

        VALID has only the windows that fit in the image. SAME has one for every `stride` cells, and pads the image
        evenly to hold them, with any odd cell at the end.
        """
        dilations = dilations or (1,) * len(image)
        require(padding in ("SAME", "VALID"), f"its padding is {padding}, expected SAME or VALID")
        for name, sizes in ("kernel size", kernel), ("stride", strides), ("dilation", dilations):
            require(min(sizes) > 0, f"its {name} is {list(sizes)}, expected positive numbers")
        axes = []
        for size, taps, stride, dilation in zip(image, kernel, strides, dilations, strict=True):
            span = (taps - 1) * dilation + 1
            output = ceil_div(size, stride) if padding == "SAME" else max((size - span) // stride + 1, 0)
            padded = max((output - 1) * stride + span - size, 0) if output else 0
            axes.append((padded // 2, padded - padded // 2, output))
        before, after, outputs = zip(*axes, strict=True)
        return cls(image, kernel, strides, dilations, before, after, outputs)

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
        """`taps` along one axis. Each bound comes from solving 0 ≤ o × stride + k × dilation − before < size."""
        size, taps, stride, dilation, before, _, output = (field[axis] for field in self)
        first_tap = -(((output - 1) * stride - before) // dilation)  # that reaches the image from the last output
        last_tap = (size - 1 + before) // dilation  # that is still inside it at the first output
        for tap in range(max(first_tap, 0), min(last_tap + 1, taps)):
            check_time()
            offset = tap * dilation - before  # the cell that it reads for output 0
            start = max(-(offset // stride), 0)
            stop = min((size - 1 - offset) // stride + 1, output)
            if start < stop:
                cells = slice(start * stride + offset, (stop - 1) * stride + offset + 1, stride)
                yield tap, slice(start, stop), cells

    def pool(self, combine: np.ufunc, x: Array) -> Array:
        """Combine the cells that each undilated window covers. A pool is separable, so it goes one axis at a time."""
        for axis in range(len(self.image)):
            pooled = self._pool_rows(combine, np.moveaxis(x, axis + 1, 0), axis)
            x = np.moveaxis(pooled, 0, axis + 1)
        return x

    def _pool_rows(self, combine: np.ufunc, x: Array, axis: int) -> Array:
        """Pool along the first axis of `x`, which is the spatial axis `axis`.

        `reduceat` combines from each index up to the next. Given start, stop, start, stop..., every other result is
        therefore a window. It wants even the last stop inside the array, so that gets one more row.
        """
        edges = np.stack(self._edges(axis), axis=-1)
        longer = np.pad(x, [(0, 1)] + [(0, 0)] * (x.ndim - 1))
        cells = len(edges) * min(self.kernel[axis], len(longer)) * longer[0].size
        chunk_count = min(cells // MAX_POOLED_CELLS, len(edges)) or 1
        results = []
        for chunk in np.array_split(edges, chunk_count):
            check_time()
            rows = longer[: chunk.max(initial=0) + 1]  # or the last stop would be combined with all the rest
            results.append(combine.reduceat(rows, chunk.reshape(-1), dtype=x.dtype)[::2])
        return np.concatenate(results)

    def cells_covered(self) -> Array:
        """How many cells of the image each undilated window covers, shaped [*output, 1]."""
        lengths = [stops - starts for starts, stops in map(self._edges, range(len(self.image)))]
        return reduce(np.multiply.outer, lengths)[..., None]

    def _edges(self, axis: int) -> tuple[Array, Array]:
        """Where each undilated window starts and stops along one axis, cut off at the borders of the image."""
        starts = np.arange(self.output[axis]) * self.strides[axis] - self.before[axis]
        return np.maximum(starts, 0), np.minimum(starts + self.kernel[axis], self.image[axis])
