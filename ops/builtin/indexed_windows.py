"""StableHLO's gather and scatter, which read and write windows of a tensor at corners that come from data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flatlite.base.arrays import Array, Shape
from flatlite.ops.builtin.reducers import body_reducer
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    PLAIN_TYPES,
    REAL_TYPES,
    require_integers,
    require_same_type,
    view_at,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import built_in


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
        """Check that each vector of `indices`, along `vector_axis`, has an entry for each `addressed` axis of `x`."""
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
