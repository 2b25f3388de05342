"""Ops that write or combine values at indices that come from data."""

from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.reduction import finite_range
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    PLAIN_TYPES,
    as_rows,
    check_indices,
    flat_indices,
    integer,
    require_integers,
    require_same_type,
    require_single,
    sizes,
)
from flatlite.ops.registry import built_in


@built_in("SCATTER_ND", version=1, types=PLAIN_TYPES, typed=1)
def scatter_nd(indices: Spec, updates: Spec, dims: Spec) -> Prepared:
    """Add slices of updates to a tensor of zeros, at points along the last axis of `indices`.

    Updates to the same place add up.
    """
    require_integers(indices, "indices")
    shape = sizes(dims, "shape")
    require(indices.ndim and indices.shape[-1] <= len(shape), f"the indices {indices} do not address {list(shape)}")
    depth = indices.shape[-1]
    expected = indices.shape[:-1] + shape[depth:]
    require(updates.shape == expected, f"the updates {updates} must have shape {list(expected)}")

    def run(indices: Array, updates: Array, _dims: Array) -> Array:
        result = np.zeros(shape, updates.dtype)
        row_numbers = flat_indices(indices, shape[:depth])
        np.add.at(as_rows(result, depth), row_numbers, as_rows(updates, indices.ndim - 1))
        return result

    return Prepared(Formula(run), [updates.shaped(shape)])


@built_in("SPARSE_TO_DENSE", version=3, types=PLAIN_TYPES, typed=2)
def sparse_to_dense(indices: Spec, dims: Spec, values: Spec, default: Spec) -> Prepared:
    """A tensor of shape `dims` that has `values` at the indices, and `default` elsewhere."""
    return values_at_points(indices, dims, values, default, must_ascend=False)


def values_at_points(indices: Spec, dims: Spec, values: Spec, default: Spec, *, must_ascend: bool) -> Prepared:
    """Prepare SPARSE_TO_DENSE. With `must_ascend`, a run refuses indices that repeat or are out of order.

    The indices are [points, rank]. A scalar or a vector of them addresses a result of rank 1.
    """
    require_integers(indices, "indices")
    require_same_type(values, default)
    require_single(default, "default value")
    shape = sizes(dims, "shape")
    points_shape = indices.shape if indices.ndim >= 2 else (indices.size, 1)
    require(points_shape[1:] == (len(shape),), f"the indices {indices} do not address {list(shape)}")
    values_fit = values.shape in ((), points_shape[:1])
    require(values_fit, f"the values {values} must be a scalar, or one for each of {indices}")

    def run(indices: Array, _dims: Array, values: Array, default: Array) -> Array:
        places = flat_indices(indices.reshape(points_shape), shape)
        require(not must_ascend or (np.diff(places) > 0).all(), "the indices are repeated or out of order")
        result = np.full(shape, default.reshape(()))
        result.reshape(-1)[places] = values
        return result

    return Prepared(Formula(run), [values.shaped(shape)])


class Segments(NamedTuple):
    """A segment reduction: row i of the result combines the rows whose id is i, in order.

    Rows with a negative id are left out.
    """

    combine: np.ufunc
    initial: Any  # which is what an empty segment gives
    number: int  # of segments

    def run(self, x: Array, ids: Array, _count: Array | None = None) -> Array:
        kept = ids >= 0
        check_indices(ids[kept], self.number, "segment id")
        result = np.full((self.number, *x.shape[ids.ndim :]), self.initial, x.dtype)
        self.combine.at(result, ids[kept], x[kept])
        return result


def _segments(combine: np.ufunc, initial: Any, x: Spec, ids: Spec, number: int) -> Prepared:
    """Check the ids, and prepare a reduction into `number` segments."""
    require_integers(ids, "segment ids", x.shape[: ids.ndim])
    require(number >= 0, f"the number of segments, {number}, must not be negative")
    return Prepared(Segments(combine, initial, number), [x.shaped((number, *x.shape[ids.ndim :]))])


@built_in("SEGMENT_SUM", version=1, types="float32 int32")
def segment_sum(x: Spec, ids: Spec) -> Prepared:
    """Sum the rows that share a segment id. The ids must be sorted, and the last decides the number of sums."""
    found = sizes(ids, "segment ids")
    require(list(found) == sorted(found), "the segment ids must be sorted")
    return _segments(np.add, 0, x, ids, max(found, default=-1) + 1)


@built_in("UNSORTED_SEGMENT_SUM", version=1, types="float32 int32")
def unsorted_segment_sum(x: Spec, ids: Spec, number: Spec) -> Prepared:
    """Sum the rows that share a segment id. An empty segment gives 0."""
    return _segments(np.add, 0, x, ids, integer(number, "number of segments"))


@built_in("UNSORTED_SEGMENT_PROD", version=1, types="float32 int32")
def unsorted_segment_prod(x: Spec, ids: Spec, number: Spec) -> Prepared:
    """Multiply the rows that share a segment id. An empty segment gives 1."""
    return _segments(np.multiply, 1, x, ids, integer(number, "number of segments"))


@built_in("UNSORTED_SEGMENT_MAX", version=1, types="float32 int32")
def unsorted_segment_max(x: Spec, ids: Spec, number: Spec) -> Prepared:
    """The maximum of the rows that share a segment id. An empty segment gives the lowest finite value."""
    lowest, _ = finite_range(x.dtype)
    return _segments(np.maximum, lowest, x, ids, integer(number, "number of segments"))


@built_in("UNSORTED_SEGMENT_MIN", version=1, types="float32 int32")
def unsorted_segment_min(x: Spec, ids: Spec, number: Spec) -> Prepared:
    """The minimum of the rows that share a segment id. An empty segment gives the highest finite value."""
    _, highest = finite_range(x.dtype)
    return _segments(np.minimum, highest, x, ids, integer(number, "number of segments"))
