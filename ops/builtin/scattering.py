"""Ops that write or combine values at indices that come from data."""

from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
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
    """Updates to the same place add up."""
    require_integers(indices, "indices")
    shape = sizes(dims, "shape")
    require(indices.ndim and indices.shape[-1] <= len(shape), f"the indices {indices} do not address {list(shape)}")
    depth = indices.shape[-1]
    expected = indices.shape[:-1] + shape[depth:]
    require(updates.shape == expected, f"the updates {updates} must have shape {list(expected)}")

    def run(indices: Array, updates: Array, _dims: Array) -> Array:
        result = np.zeros(shape, updates.dtype)
        np.add.at(as_rows(result, depth), flat_indices(indices, shape[:depth]), as_rows(updates, indices.ndim - 1))
        return result

    return Prepared(Formula(run), [updates.shaped(shape)])


@built_in("SPARSE_TO_DENSE", version=3, types=PLAIN_TYPES, typed=2)
def sparse_to_dense(indices: Spec, dims: Spec, values: Spec, default: Spec) -> Prepared:
    return values_at_points(indices, dims, values, default, must_ascend=False)


def values_at_points(indices: Spec, dims: Spec, values: Spec, default: Spec, *, must_ascend: bool) -> Prepared:
    require_integers(indices, "indices")
    require_same_type(values, default)
    require_single(default, "default value")
    shape = sizes(dims, "shape")
    points = indices.shape if indices.ndim >= 2 else (indices.size, 1)
    require(points[1:] == (len(shape),), f"the indices {indices} do not address {list(shape)}")
    require(values.shape in ((), points[:1]), f"the values {values} must be a scalar, or one for each of {indices}")

    def run(indices: Array, _dims: Array, values: Array, default: Array) -> Array:
        places = flat_indices(indices.reshape(points), shape)
        require(not must_ascend or (np.diff(places) > 0).all(), "the indices are repeated or out of order")
        result = np.full(shape, default.reshape(()))
        result.reshape(-1)[places] = values
        return result

    return Prepared(Formula(run), [values.shaped(shape)])


class Segments(NamedTuple):
    """Row i of the result combines the rows whose id is i, in order. Rows with a negative id are left out."""

    combine: np.ufunc
    initial: Any  # which is what an empty segment gives
    number: int

    def run(self, x: Array, ids: Array, _count: Array | None = None) -> Array:
        kept = ids >= 0
        check_indices(ids[kept], self.number, "segment id")
        result = np.full((self.number, *x.shape[ids.ndim :]), self.initial, x.dtype)
        self.combine.at(result, ids[kept], x[kept])
        return result


def _segments(combine: np.ufunc, initial: Any, x: Spec, ids: Spec, number: int) -> Prepared:
    require_integers(ids, "segment ids", x.shape[: ids.ndim])
    require(number >= 0, f"the number of segments, {number}, must not be negative")
    return Prepared(Segments(combine, initial, number), [x.shaped((number, *x.shape[ids.ndim :]))])


def _extremes(x: Spec) -> Any:
    return np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)


@built_in("SEGMENT_SUM", version=1, types="float32 int32")
def segment_sum(x: Spec, ids: Spec) -> Prepared:
    found = sizes(ids, "segment ids")
    require(list(found) == sorted(found), "the segment ids must be sorted")
    return _segments(np.add, 0, x, ids, max(found, default=-1) + 1)


@built_in("UNSORTED_SEGMENT_SUM", version=1, types="float32 int32")
def unsorted_segment_sum(x: Spec, ids: Spec, number: Spec) -> Prepared:
    return _segments(np.add, 0, x, ids, integer(number, "number of segments"))


@built_in("UNSORTED_SEGMENT_PROD", version=1, types="float32 int32")
def unsorted_segment_prod(x: Spec, ids: Spec, number: Spec) -> Prepared:
    return _segments(np.multiply, 1, x, ids, integer(number, "number of segments"))


@built_in("UNSORTED_SEGMENT_MAX", version=1, types="float32 int32")
def unsorted_segment_max(x: Spec, ids: Spec, number: Spec) -> Prepared:
    return _segments(np.maximum, _extremes(x).min, x, ids, integer(number, "number of segments"))


@built_in("UNSORTED_SEGMENT_MIN", version=1, types="float32 int32")
def unsorted_segment_min(x: Spec, ids: Spec, number: Spec) -> Prepared:
    return _segments(np.minimum, _extremes(x).max, x, ids, integer(number, "number of segments"))
