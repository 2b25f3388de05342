"""StableHLO's windowed reductions, and the padding and dilation that go with them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.base.integers import ceil_div
from flatlite.ops.builtin.reducers import REDUCERS, body_reducer
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    PLAIN_TYPES,
    REAL_TYPES,
    integers,
    require_same_type,
    require_single,
    view_at,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import built_in

# A windowed reduction is one call that nothing can interrupt, and NumPy takes as long over a cell of a window as over
# many multiply-adds.
WORK_PER_CELL = 256


class Spread(NamedTuple):
    """Padding, cropping and dilation in one: the input's `source` is copied to `target` in a filled tensor."""

    shape: Shape
    source: tuple[slice, ...]
    target: tuple[slice, ...]

    @classmethod
    def of(cls, x: Spec, lows: Sequence[int], highs: Sequence[int], steps: Sequence[int]) -> "Spread":
        """Put the elements of each axis `steps` apart, and pad its ends by `lows` and `highs`.

        A negative amount crops instead.
        """
        require(len(lows) == len(highs) == len(steps) == x.ndim, f"its options must have one entry per axis of {x}")
        require(min(steps, default=1) > 0, f"it cannot put elements {list(steps)} apart")
        shape, source, target = [], [], []
        for length, low, high, step in zip(x.shape, lows, highs, steps, strict=True):
            dilated_length = max((length - 1) * step + 1, 0)
            size = max(low + dilated_length + high, 0)
            # Element i lands at low + i × step. Those from `first` up to `end` land inside the result.
            first = max(ceil_div(-low, step), 0)
            end = min(ceil_div(size - low, step), length)
            end = max(end, first)
            shape.append(size)
            source.append(slice(first, end))
            target.append(slice(low + first * step, low + end * step, step))
        return cls(tuple(shape), tuple(source), tuple(target))

    def run(self, x: Array, fill: Array) -> Array:
        result = np.full(self.shape, fill.reshape(()))
        result[self.target] = x[self.source]
        return result


def _require_fill(x: Spec, fill: Spec) -> None:
    """Refuse a padding or initial value that is not one element of the input's type."""
    require_same_type(x, fill)
    require_single(fill, "second value")


@built_in("STABLEHLO_PAD", version=1, types=PLAIN_TYPES)
def stablehlo_pad(
    x: Spec, fill: Spec, *, edge_padding_low: Shape, edge_padding_high: Shape, interior_padding: Shape
) -> Prepared:
    """Pad the input with `fill`, at its edges and between its elements. Negative edge padding crops."""
    _require_fill(x, fill)
    steps = [gap + 1 for gap in interior_padding]
    spread = Spread.of(x, edge_padding_low, edge_padding_high, steps)
    return Prepared(spread, [x.shaped(spread.shape)])


@built_in("DILATE", version=1, types=PLAIN_TYPES)
def dilate(x: Spec, dilations: Spec, fill: Spec) -> Prepared:
    """Put the input's elements `dilations` apart, with `fill` between them."""
    _require_fill(x, fill)
    no_padding = [0] * x.ndim
    spread = Spread.of(x, no_padding, no_padding, integers(dilations, "dilations", x.ndim))

    def run(x: Array, _dilations: Array, fill: Array) -> Array:
        return spread.run(x, fill)

    return Prepared(Formula(run), [x.shaped(spread.shape)])


class ReduceWindow(NamedTuple):
    """A pool over every axis: each output combines an initial value with one window of the padded input."""

    combine: np.ufunc
    spread: Spread  # pads with the initial value
    spans: Shape  # of a window, from its first element to its last
    strides: Shape
    dilations: Shape

    @property
    def shape(self) -> Shape:
        """The output's shape, which is the number of whole windows along each axis."""
        axes = zip(self.spread.shape, self.spans, self.strides, strict=True)
        return tuple(max((length - span) // stride + 1, 0) for length, span, stride in axes)

    def run(self, x: Array, initial: Array, *_: Array) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, x.dtype)
        every_window = sliding_window_view(self.spread.run(x, initial), self.spans)
        # That view is [*positions, *offsets in a window]: strides thin out the first, and dilations the second.
        thinning = [slice(None, None, step) for step in self.strides + self.dilations]
        windows = view_at(every_window, *thinning)
        window_axes = tuple(range(-x.ndim, 0))
        return np.asarray(self.combine.reduce(windows, window_axes, x.dtype, initial=initial.item()))


def _reduce_window(
    x: Spec, combine: np.ufunc, spread: Spread, window: Shape, strides: Shape, dilations: Shape
) -> Prepared:
    """Check the windows' geometry, and prepare either of the two windowed reductions."""
    for name, numbers in (("window", window), ("strides", strides), ("dilations", dilations)):
        fits = len(numbers) == x.ndim and min(numbers, default=1) > 0
        require(fits, f"the {name} {list(numbers)} must have one positive entry per axis of {x}")
    require(x.dtype == bool or combine not in (np.bitwise_and, np.bitwise_or), f"a logical body cannot reduce {x}")
    spans = tuple((length - 1) * dilation + 1 for length, dilation in zip(window, dilations, strict=True))
    op = ReduceWindow(combine, spread, spans, strides, dilations)
    return Prepared(op, [x.shaped(op.shape)], work=WORK_PER_CELL * prod(op.shape) * prod(window))


@built_in("STABLEHLO_REDUCE_WINDOW", version=1, types=f"{REAL_TYPES} bool")
def stablehlo_reduce_window(
    x: Spec,
    initial: Spec,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    base_dilations: Shape,
    window_dilations: Shape,
    padding: Shape,
    body_subgraph_index: int,
    context: Context,
) -> Prepared:
    """Reduce each window with a body subgraph, after dilating and padding the input with `initial`.

    `padding` lists the low and the high amount of each axis in turn. Empty strides, dilations or padding mean none.
    """
    _require_fill(x, initial)
    combine = body_reducer(context, body_subgraph_index, x)
    if combine is None:
        raise OpError("its body must combine its two inputs")
    ones = (1,) * x.ndim
    padding = padding or (0, 0) * x.ndim
    spread = Spread.of(x, padding[::2], padding[1::2], base_dilations or ones)
    context.limits.check("tensor_bytes", x.shaped(spread.shape).nbytes, "its padded input")
    return _reduce_window(x, combine, spread, window_dimensions, window_strides or ones, window_dilations or ones)


@built_in("REDUCE_WINDOW", version=1, types=f"{REAL_TYPES} bool")
def reduce_window(
    x: Spec, initial: Spec, window: Spec, strides: Spec, dilations: Spec, *, reduce_function: str
) -> Prepared:
    """Reduce each window of the input, which is not padded, with the function that an option names."""
    _require_fill(x, initial)
    require(reduce_function in REDUCERS, f"the function {reduce_function} is not supported")
    unchanged = Spread.of(x, [0] * x.ndim, [0] * x.ndim, [1] * x.ndim)
    geometry = integers(window, "window"), integers(strides, "strides"), integers(dilations, "dilations")
    return _reduce_window(x, REDUCERS[reduce_function], unchanged, *geometry)
