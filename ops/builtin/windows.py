"""StableHLO's windowed reductions, and the padding and dilation that go with them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    PLAIN_TYPES,
    REAL_TYPES,
    integers,
    require_integers,
    require_same_type,
    require_single,
    view_at,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import built_in

# A windowed reduction is one call that nothing can interrupt, and NumPy takes as long over a cell of a window as over
# many multiply-adds.
WORK_PER_CELL = 256

# By the name of a body's only op, or of a REDUCE_WINDOW's function.
REDUCERS: dict[str, np.ufunc] = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], np.add),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], np.multiply),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], np.maximum),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], np.minimum),
    **dict.fromkeys(["ALL", "LOGICAL_AND", "STABLEHLO_AND"], np.bitwise_and),
    **dict.fromkeys(["ANY", "LOGICAL_OR", "STABLEHLO_OR"], np.bitwise_or),
}


def body_reducer(context: Context, subgraph: int, x: Spec) -> np.ufunc | None:
    """The NumPy function that a body subgraph applies to two scalars, or None if it only returns the second.

    The subgraph is recognised and never run, so it must be one built-in op on its two inputs, with no activation.
    """
    body = context.subgraph(subgraph, [x.shaped(()), x.shaped(())]).graph
    if not body.nodes and body.outputs == body.inputs[1:]:
        return None
    if len(body.nodes) == 1:
        (node,) = body.nodes
        is_plain = node.is_stock and node.options.get("fused_activation_function", "NONE") == "NONE"
        is_whole_body = {*node.inputs} == {*body.inputs} and node.outputs == body.outputs
        if is_plain and is_whole_body and node.name in REDUCERS:
            return REDUCERS[node.name]
    raise OpError(f"its body, subgraph {subgraph}, must be one add, multiply, maximum, minimum, and or or")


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


def _other_axes(axes: Sequence[int], rank: int, name: str) -> list[int]:
    """The axes that the option `name` does not list. It must list distinct axes below `rank`."""
    others = [axis for axis in range(rank) if axis not in axes]
    require(len(others) + len(axes) == rank, f"{name} {list(axes)} must be distinct axes below {rank}")
    return others


class Starts(NamedTuple):
    """The layout of a tensor of index vectors, each of which gives the first corner of one window."""

    batch: Shape  # the tensor's shape without the axis that holds the vectors
    vector_axis: int
    addressed: Shape  # the operand's axis for each entry of a vector

    @classmethod
    def of(cls, indices: Spec, vector_axis: int, addressed: Shape, x: Spec) -> "Starts":
        require_integers(indices, "indices")
        require(0 <= vector_axis <= indices.ndim, f"index_vector_dim {vector_axis} is not an axis of {indices}")
        _other_axes(addressed, x.ndim, "the indexed axes")
        # An axis one past the last is implicit: each element is then a vector of one entry.
        vector_length = indices.shape[vector_axis] if vector_axis < indices.ndim else 1
        require(vector_length == len(addressed), f"{indices} does not index axes {list(addressed)}")
        batch = indices.shape[:vector_axis] + indices.shape[vector_axis + 1 :]
        return cls(batch, vector_axis, addressed)

    def along(self, axis: int, indices: Array) -> Array:
        """Where each window starts on one axis of the operand, shaped as `batch`. That is 0 if no entry says."""
        if axis not in self.addressed:
            return np.zeros(self.batch, np.int64)
        vectors = indices[..., None] if self.vector_axis == indices.ndim else indices
        return np.asarray(vectors.take(self.addressed.index(axis), self.vector_axis), np.int64)


@built_in("STABLEHLO_GATHER", version=1, types=PLAIN_TYPES)
def stablehlo_gather(
    x: Spec,
    indices: Spec,
    *,
    offset_dims: Shape,
    collapsed_slice_dims: Shape,
    start_index_map: Shape,
    index_vector_dim: int,
    slice_sizes: Shape,
) -> Prepared:
    """Read one window of `slice_sizes` for each index vector, moved if need be to lie inside the input.

    The windows lose their `collapsed_slice_dims`. Their other axes become the output's `offset_dims`, and the batch
    axes of the indices fill the places that are left.
    """
    starts = Starts.of(indices, index_vector_dim, start_index_map, x)
    fits = len(slice_sizes) == x.ndim and all(
        0 <= size <= length for size, length in zip(slice_sizes, x.shape, strict=True)
    )
    require(fits, f"slices of {list(slice_sizes)} do not fit in {x}")
    kept_axes = _other_axes(collapsed_slice_dims, x.ndim, "collapsed_slice_dims")
    window = [slice_sizes[axis] for axis in kept_axes]
    require(all(slice_sizes[axis] == 1 for axis in collapsed_slice_dims), "a collapsed axis must have slice size 1")
    require(len(offset_dims) == len(window), f"offset_dims {list(offset_dims)} must place the window {window}")

    # The windows are gathered with the batch axes first, and then transposed. The options say where each axis goes,
    # and argsort inverts that permutation.
    gathered_shape = (*starts.batch, *window)
    batch_dims = _other_axes(offset_dims, len(gathered_shape), "offset_dims")
    order = np.argsort([*batch_dims, *offset_dims]).tolist()

    def run(x: Array, indices: Array) -> Array:
        if 0 in gathered_shape:
            return np.empty(gathered_shape, x.dtype).transpose(order)
        corners = []
        for axis in range(x.ndim):
            last_start = x.shape[axis] - slice_sizes[axis]
            corners.append(starts.along(axis, indices).clip(0, last_start))
        windows = view_at(sliding_window_view(x, slice_sizes), *corners)
        windows = np.broadcast_to(windows, starts.batch + slice_sizes)  # a scalar input has no corners to give a batch
        return windows.reshape(gathered_shape).transpose(order)

    shape = [gathered_shape[axis] for axis in order]
    return Prepared(Formula(run), [x.shaped(shape)])


@built_in("STABLEHLO_SCATTER", version=1, types=f"{REAL_TYPES} bool")
def stablehlo_scatter(
    x: Spec,
    indices: Spec,
    updates: Spec,
    *,
    update_window_dims: Shape,
    inserted_window_dims: Shape,
    scatter_dims_to_operand_dims: Shape,
    index_vector_dim: int,
    update_computation_subgraph_index: int,
    context: Context,
) -> Prepared:
    """Combine windows of updates into a copy of the input, one window for each index vector.

    Each update meets the element at its window's corner plus its offset in the window, or is dropped if that lies
    outside the input. `update_window_dims` are the axes of the updates that run along a window, and
    `inserted_window_dims` are the axes of the input along which a window has only one element and no axis.
    """
    require_same_type(x, updates)
    combine = body_reducer(context, update_computation_subgraph_index, x)
    starts = Starts.of(indices, index_vector_dim, scatter_dims_to_operand_dims, x)
    batch_axes = _other_axes(update_window_dims, updates.ndim, "update_window_dims")
    batch = tuple(updates.shape[axis] for axis in batch_axes)
    require(batch == starts.batch, f"the updates {updates} must hold one window for each vector of {indices}")
    spanned = _other_axes(inserted_window_dims, x.ndim, "inserted_window_dims")
    require(len(spanned) == len(update_window_dims), f"the windows of {updates} must span the axes {spanned} of {x}")
    window_axes = dict(zip(spanned, update_window_dims, strict=True))  # from the input's axes to the updates'

    def run(x: Array, indices: Array, updates: Array) -> Array:
        if updates.size == 0:
            return x
        offsets = np.indices(updates.shape, sparse=True)
        places = np.zeros(updates.shape, np.int64)  # each update's index in the flattened input, built axis by axis
        inside = np.ones(updates.shape, bool)
        for axis, length in enumerate(x.shape):
            place = np.expand_dims(starts.along(axis, indices), update_window_dims)
            if axis in window_axes:
                place = place + offsets[window_axes[axis]]
            inside &= (place >= 0) & (place < length)
            places[...] = places * length + place
        result = x.flatten()
        if combine:
            combine.at(result, places[inside], updates[inside])
        else:
            result[places[inside]] = updates[inside]
        return result.reshape(x.shape)

    return Prepared(Formula(run), [x])
