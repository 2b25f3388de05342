"""StableHLO's ops on windows of a tensor, and the padding and dilation that go with them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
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

# By the name of a body's only op, or of a REDUCE_WINDOW's function.
REDUCERS: dict[str, np.ufunc] = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], np.add),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], np.multiply),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], np.maximum),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], np.minimum),
    **dict.fromkeys(["ALL", "LOGICAL_AND", "STABLEHLO_AND"], np.bitwise_and),
    **dict.fromkeys(["ANY", "LOGICAL_OR", "STABLEHLO_OR"], np.bitwise_or),
}


def _reducer(context: Context, subgraph: int, x: Spec) -> np.ufunc | None:
    """What a body does with two scalars; None if it only returns the second."""
    body = context.subgraph(subgraph, [x.shaped(()), x.shaped(())]).graph
    if not body.nodes and body.outputs == body.inputs[1:]:
        return None
    if len(body.nodes) == 1:
        (node,) = body.nodes
        is_plain = node.is_stock and node.options.get("fused_activation_function", "NONE") == "NONE"
        if is_plain and node.name in REDUCERS and {*node.inputs} == {*body.inputs} and node.outputs == body.outputs:
            return REDUCERS[node.name]
    raise OpError(f"its body, subgraph {subgraph}, must be one add, multiply, maximum, minimum, and or or")


class Spread(NamedTuple):
    """A copy of the input's `source` at `target` in a tensor that is otherwise one value."""

    shape: Shape
    source: tuple[slice, ...]
    target: tuple[slice, ...]

    @classmethod
    def of(cls, x: Spec, lows: Sequence[int], highs: Sequence[int], steps: Sequence[int]) -> "Spread":
        """Elements go `steps` apart, and then the edges are padded, or cropped by a negative amount."""
        require(len(lows) == len(highs) == len(steps) == x.ndim, f"its options must have one entry per axis of {x}")
        require(min(steps, default=1) > 0, f"it cannot put elements {list(steps)} apart")
        shape, source, target = [], [], []
        for length, low, high, step in zip(x.shape, lows, highs, steps, strict=True):
            size = max(low + max((length - 1) * step + 1, 0) + high, 0)
            first = max(-(low // step), 0)
            end = max(min(-((low - size) // step), length), first)
            shape.append(size)
            source.append(slice(first, end))
            target.append(slice(low + first * step, low + end * step, step))
        return cls(tuple(shape), tuple(source), tuple(target))

    def run(self, x: Array, fill: Array) -> Array:
        result = np.full(self.shape, fill.reshape(()))
        result[self.target] = x[self.source]
        return result


def _require_fill(x: Spec, fill: Spec) -> None:
    require_same_type(x, fill)
    require_single(fill, "second value")


@built_in("STABLEHLO_PAD", version=1, types=PLAIN_TYPES)
def stablehlo_pad(
    x: Spec, fill: Spec, *, edge_padding_low: Shape, edge_padding_high: Shape, interior_padding: Shape
) -> Prepared:
    _require_fill(x, fill)
    spread = Spread.of(x, edge_padding_low, edge_padding_high, [gap + 1 for gap in interior_padding])
    return Prepared(spread, [x.shaped(spread.shape)])


@built_in("DILATE", version=1, types=PLAIN_TYPES)
def dilate(x: Spec, dilations: Spec, fill: Spec) -> Prepared:
    _require_fill(x, fill)
    spread = Spread.of(x, [0] * x.ndim, [0] * x.ndim, integers(dilations, "dilations", x.ndim))
    return Prepared(Formula(lambda x, _dilations, fill: spread.run(x, fill)), [x.shaped(spread.shape)])


class ReduceWindow(NamedTuple):
    combine: np.ufunc
    spread: Spread  # pads with the initial value
    spans: Shape  # of a window, from its first element to its last
    strides: Shape
    dilations: Shape

    @property
    def shape(self) -> Shape:
        axes = zip(self.spread.shape, self.spans, self.strides, strict=True)
        return tuple(max((length - span) // stride + 1, 0) for length, span, stride in axes)

    def run(self, x: Array, initial: Array, *_: Array) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, x.dtype)
        every_window = sliding_window_view(self.spread.run(x, initial), self.spans)
        windows = view_at(every_window, *(slice(None, None, step) for step in self.strides + self.dilations))
        return np.asarray(self.combine.reduce(windows, tuple(range(-x.ndim, 0)), x.dtype, initial=initial.item()))


def _reduce_window(
    x: Spec, combine: np.ufunc, spread: Spread, window: Shape, strides: Shape, dilations: Shape
) -> Prepared:
    for name, numbers in (("window", window), ("strides", strides), ("dilations", dilations)):
        fits = len(numbers) == x.ndim and min(numbers, default=1) > 0
        require(fits, f"the {name} {list(numbers)} must have one positive entry per axis of {x}")
    require(x.dtype == bool or combine not in (np.bitwise_and, np.bitwise_or), f"a logical body cannot reduce {x}")
    spans = tuple((length - 1) * dilation + 1 for length, dilation in zip(window, dilations, strict=True))
    op = ReduceWindow(combine, spread, spans, strides, dilations)
    # This is one call that nothing can interrupt, and NumPy takes as long over a cell as over many multiply-adds.
    return Prepared(op, [x.shaped(op.shape)], work=256 * prod(op.shape) * prod(window))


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
    _require_fill(x, initial)
    combine = _reducer(context, body_subgraph_index, x)
    if combine is None:
        raise OpError("its body must combine its two inputs")
    ones, padding = (1,) * x.ndim, padding or (0, 0) * x.ndim
    spread = Spread.of(x, padding[::2], padding[1::2], base_dilations or ones)
    context.limits.check("tensor_bytes", x.shaped(spread.shape).nbytes, "its padded input")
    return _reduce_window(x, combine, spread, window_dimensions, window_strides or ones, window_dilations or ones)


@built_in("REDUCE_WINDOW", version=1, types=f"{REAL_TYPES} bool")
def reduce_window(
    x: Spec, initial: Spec, window: Spec, strides: Spec, dilations: Spec, *, reduce_function: str
) -> Prepared:
    _require_fill(x, initial)
    require(reduce_function in REDUCERS, f"the function {reduce_function} is not supported")
    unchanged = Spread.of(x, [0] * x.ndim, [0] * x.ndim, [1] * x.ndim)
    geometry = integers(window, "window"), integers(strides, "strides"), integers(dilations, "dilations")
    return _reduce_window(x, REDUCERS[reduce_function], unchanged, *geometry)


def _others(axes: Sequence[int], rank: int, name: str) -> list[int]:
    """The axes that an option does not list."""
    others = [axis for axis in range(rank) if axis not in axes]
    require(len(others) + len(axes) == rank, f"{name} {list(axes)} must be distinct axes below {rank}")
    return others


class Starts(NamedTuple):
    """How a tensor of index vectors gives the first corner of each window."""

    batch: Shape  # the tensor's shape without the axis that holds the vectors
    vector_axis: int
    addressed: Shape  # the operand's axis for each entry of a vector

    @classmethod
    def of(cls, indices: Spec, vector_axis: int, addressed: Shape, x: Spec) -> "Starts":
        require_integers(indices, "indices")
        require(0 <= vector_axis <= indices.ndim, f"index_vector_dim {vector_axis} is not an axis of {indices}")
        _others(addressed, x.ndim, "the indexed axes")
        require((*indices.shape, 1)[vector_axis] == len(addressed), f"{indices} does not index axes {list(addressed)}")
        return cls(indices.shape[:vector_axis] + indices.shape[vector_axis + 1 :], vector_axis, addressed)

    def along(self, axis: int, indices: Array) -> Array:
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
    """One window for each index vector, moved if need be to lie inside the input."""
    starts = Starts.of(indices, index_vector_dim, start_index_map, x)
    fits = len(slice_sizes) == x.ndim and all(0 <= n <= whole for n, whole in zip(slice_sizes, x.shape, strict=True))
    require(fits, f"slices of {list(slice_sizes)} do not fit in {x}")
    window = [slice_sizes[axis] for axis in _others(collapsed_slice_dims, x.ndim, "collapsed_slice_dims")]
    require(all(slice_sizes[axis] == 1 for axis in collapsed_slice_dims), "a collapsed axis must have slice size 1")
    require(len(offset_dims) == len(window), f"offset_dims {list(offset_dims)} must place the window {window}")
    gathered = (*starts.batch, *window)
    order = np.argsort([*_others(offset_dims, len(gathered), "offset_dims"), *offset_dims]).tolist()

    def run(x: Array, indices: Array) -> Array:
        if 0 in gathered:
            return np.empty(gathered, x.dtype).transpose(order)
        corners = [starts.along(axis, indices).clip(0, x.shape[axis] - slice_sizes[axis]) for axis in range(x.ndim)]
        windows = view_at(sliding_window_view(x, slice_sizes), *corners)
        return np.broadcast_to(windows, starts.batch + slice_sizes).reshape(gathered).transpose(order)

    return Prepared(Formula(run), [x.shaped([gathered[axis] for axis in order])])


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
    """Each update is combined with the element at its window's corner plus its offset, or dropped if there is none."""
    require_same_type(x, updates)
    combine = _reducer(context, update_computation_subgraph_index, x)
    starts = Starts.of(indices, index_vector_dim, scatter_dims_to_operand_dims, x)
    batch = tuple(updates.shape[axis] for axis in _others(update_window_dims, updates.ndim, "update_window_dims"))
    require(batch == starts.batch, f"the updates {updates} must hold one window for each vector of {indices}")
    spanned = _others(inserted_window_dims, x.ndim, "inserted_window_dims")
    require(len(spanned) == len(update_window_dims), f"the windows of {updates} must span the axes {spanned} of {x}")
    window_axes = dict(zip(spanned, update_window_dims, strict=True))

    def run(x: Array, indices: Array, updates: Array) -> Array:
        if updates.size == 0:
            return x
        offsets = np.indices(updates.shape, sparse=True)
        places, inside = np.zeros(updates.shape, np.int64), np.ones(updates.shape, bool)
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
