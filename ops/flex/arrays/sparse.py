"""Sparse tensors: a matrix of indices, a vector of values, and the dense shape."""

from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.scattering import values_at_points
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import binned, require_sparse, sparse_specs, summed
from flatlite.ops.geometry.indexing import (
    REAL_TYPES,
    axis_of,
    check_indices,
    flat_indices,
    integer,
    integers,
    require_integers,
    require_same_type,
    require_single,
    sizes,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

NUMBERS = f"{REAL_TYPES} bfloat16 complex64 complex128"


@foreign_op("FlexSparseToDense")
def sparse_to_dense(
    indices: Spec, dims: Spec, values: Spec, default: Spec, *, validate_indices: bool = True
) -> Prepared:
    return values_at_points(indices, dims, values, default, must_ascend=validate_indices)


@foreign_op("FlexSparseReorder")
def sparse_reorder(indices: Spec, values: Spec, dims: Spec) -> Prepared:
    require_sparse(indices, values, dims)

    def run(indices: Array, values: Array, _dims: Array) -> tuple[Array, Array]:
        order = np.lexsort([np.arange(len(indices)), *indices.T[::-1]])
        return indices[order], values[order]

    return Prepared(Formula(run), [indices, values])


@foreign_op("FlexSparseReshape")
def sparse_reshape(indices: Spec, dims: Spec, new_dims: Spec, *, context: Context) -> Prepared:
    context.limits.check("rank", max(dims.size, new_dims.size), "its sparse tensor")
    require_sparse(indices, Spec(indices.shape[:1]), dims)
    require_integers(new_dims, "new shape", (new_dims.size,))

    def run(indices: Array, dims: Array, new_dims: Array) -> tuple[Array, Array]:
        old, new = dims.tolist(), new_dims.tolist()
        if new.count(-1) == 1 and prod(new):
            new[new.index(-1)] = prod(old) // -prod(new)
        fits = prod(old) == prod(new) < 2**63 and min(old + new, default=0) >= 0
        require(fits, f"it cannot reshape {old} to {new_dims.tolist()}")
        places, result = flat_indices(indices, old), np.empty((len(indices), len(new)), np.int64)
        for axis in reversed(range(len(new))):
            places, result[:, axis] = np.divmod(places, new[axis])
        return result, np.array(new, np.int64)

    return Prepared(Formula(run), [indices.shaped((indices.shape[0], new_dims.size)), new_dims])


@foreign_op("FlexSparseFillEmptyRows")
def sparse_fill_empty_rows(indices: Spec, values: Spec, dims: Spec, default: Spec, *, context: Context) -> Prepared:
    """Also tells which rows were empty, and where each value went."""
    require_sparse(indices, values, dims)
    require_same_type(values, default)
    require_single(default, "default value")
    require(dims.size, "the dense shape must have an axis")
    height = sizes(dims, "dense shape")[0]
    context.check_size(indices.shaped((height + values.size, dims.size)), "its result")

    def run(indices: Array, values: Array, _dims: Array, default: Array) -> tuple[Array, ...]:
        check_indices(indices[:, 0], height, "row")
        is_empty = np.bincount(indices[:, 0], minlength=height) == 0
        added = np.pad(np.flatnonzero(is_empty)[:, None], [(0, 0), (0, dims.size - 1)])
        points, filled = np.concatenate([indices, added]), np.concatenate([values, default.repeat(len(added))])
        order = np.argsort(points[:, 0], kind="stable")
        return points[order], filled[order], is_empty, np.argsort(order)[: len(values)]

    return Prepared(Formula(run), [indices, values, Spec([height], bool), Spec(values.shape, np.int64)], dynamic=True)


@foreign_op("FlexSparseSlice")
def sparse_slice(indices: Spec, values: Spec, dims: Spec, start: Spec, size: Spec) -> Prepared:
    require_sparse(indices, values, dims)
    require_integers(start, "start", dims.shape)
    require_integers(size, "size", dims.shape)

    def run(indices: Array, values: Array, dims: Array, start: Array, size: Array) -> tuple[Array, Array, Array]:
        kept = ((indices >= start) & (indices - start < size)).all(axis=1)
        return indices[kept] - start, values[kept], np.maximum(np.minimum(size, dims - start), 0)

    return Prepared(Formula(run), [indices, values, dims], dynamic=True)


@foreign_op("FlexSparseAdd", types=NUMBERS, typed=1)
def sparse_add(
    a_indices: Spec, a: Spec, a_dims: Spec, b_indices: Spec, b: Spec, b_dims: Spec, threshold: Spec
) -> Prepared:
    """A sum of two values is left out if it is smaller than the threshold."""
    require_sparse(a_indices, a, a_dims)
    require_sparse(b_indices, b, b_dims)
    require_same_type(a, b)
    require_single(threshold, "threshold")
    require(a_dims.size and integers(a_dims, "shape") == integers(b_dims, "shape"), "the two shapes must be the same")

    def run(a_indices: Array, a: Array, dims: Array, b_indices: Array, b: Array, _: Array, least: Array) -> list[Array]:
        points, places = np.unique(np.concatenate([a_indices, b_indices]), axis=0, return_inverse=True)
        sums = summed(len(points), places.ravel(), np.concatenate([a, b]))
        kept = (np.bincount(places.ravel()) == 1) | (np.abs(sums) >= least.item())
        return [points[kept], sums[kept], dims]

    return Prepared(Formula(run), sparse_specs(a.dtype), dynamic=True)


@foreign_op("FlexSparseReduceSum", types=NUMBERS, typed=1)
def sparse_reduce_sum(indices: Spec, values: Spec, dims: Spec, axes: Spec, *, keep_dims: bool = False) -> Prepared:
    require_sparse(indices, values, dims)
    require_integers(axes, "axes")
    shape = sizes(dims, "dense shape")
    reduced = {axis_of(axis, len(shape)) for axis in axes.constant().ravel().tolist()}
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    result = [n if axis in kept else 1 for axis, n in enumerate(shape) if keep_dims or axis in kept]

    def run(indices: Array, values: Array, *_constants: Array) -> Array:
        places = flat_indices(indices[:, kept], [shape[axis] for axis in kept])
        return summed(prod(result), places, values).reshape(result)

    return Prepared(Formula(run), [values.shaped(result)])


@foreign_op("FlexSparseBincount", types="float32 float64 int32 int64", typed=4)
def sparse_bincount(
    indices: Spec, values: Spec, dims: Spec, size: Spec, weights: Spec, *, binary_output: bool = False
) -> Prepared:
    require_sparse(indices, values, dims)
    require_integers(values, "values")
    require(dims.size, "the dense shape must have an axis")
    shape = (*sizes(dims, "dense shape")[:-1][:1], integer(size, "size"))

    def run(indices: Array, values: Array, _dims: Array, _size: Array, weights: Array) -> Array:
        return binned(shape, indices[:, 0] * (dims.size > 1), values, weights, binary_output)

    return Prepared(Formula(run), [weights.shaped(shape)])


@foreign_op("FlexSparseTensorDenseAdd", types=NUMBERS, typed=1)
def sparse_dense_add(indices: Spec, values: Spec, dims: Spec, b: Spec) -> Prepared:
    require_sparse(indices, values, dims)
    require_same_type(values, b)

    def run(indices: Array, values: Array, dims: Array, b: Array) -> Array:
        require(tuple(dims) == b.shape, f"the shapes {dims.tolist()} and {list(b.shape)} must be the same")
        return np.asarray(b + summed(b.size, flat_indices(indices, b.shape), values).reshape(b.shape))

    return Prepared(Formula(run), [b])


@foreign_op("FlexSparseTensorDenseMatMul", types=NUMBERS, typed=1)
def sparse_dense_matmul(
    indices: Spec,
    values: Spec,
    dims: Spec,
    b: Spec,
    *,
    context: Context,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Prepared:
    require_sparse(indices, values, dims)
    require_same_type(values, b)
    require(b.ndim == 2, f"the dense factor {b} must be a matrix")
    height, depth = sizes(dims, "dense shape", 2)[:: -1 if adjoint_a else 1]
    b_depth, width = b.shape[:: -1 if adjoint_b else 1]
    require(depth == b_depth, f"the factors have depths {depth} and {b_depth}")
    context.check_size(b.shaped((values.size, width)), "its products")

    def run(indices: Array, values: Array, _dims: Array, b: Array) -> Array:
        rows, columns = indices.T[::-1] if adjoint_a else indices.T
        check_indices(columns, depth, "column")
        terms = b.T[columns].conj() if adjoint_b else b[columns]
        return summed(height, rows, (values.conj() if adjoint_a else values)[:, None] * terms)

    return Prepared(Formula(run), [b.shaped((height, width))])


@foreign_op("FlexSparseSegmentSum", "FlexSparseSegmentSumWithNumSegments", types=NUMBERS)
def sparse_segment_sum(x: Spec, indices: Spec, ids: Spec, count: Spec | None = None, *, context: Context) -> Prepared:
    return _segments(context, x, indices, ids, count, 0)


@foreign_op("FlexSparseSegmentMean", "FlexSparseSegmentMeanWithNumSegments", types="float16 bfloat16 float32 float64")
def sparse_segment_mean(x: Spec, indices: Spec, ids: Spec, count: Spec | None = None, *, context: Context) -> Prepared:
    return _segments(context, x, indices, ids, count, 1)


@foreign_op("FlexSparseSegmentSqrtN", "FlexSparseSegmentSqrtNWithNumSegments", types="float16 bfloat16 float32 float64")
def sparse_segment_sqrt(x: Spec, indices: Spec, ids: Spec, count: Spec | None = None, *, context: Context) -> Prepared:
    return _segments(context, x, indices, ids, count, 0.5)


def _segments(context: Context, x: Spec, indices: Spec, ids: Spec, count: Spec | None, power: float) -> Prepared:
    """The sum of the rows of `x` that each segment picks, over their number to the `power`."""
    require(x.ndim, "the data must have an axis")
    require_integers(indices, "indices", (indices.size,))
    require_integers(ids, "segment ids", indices.shape)
    context.check_size(x.shaped((ids.size, *x.shape[1:])), "its rows")
    height = integer(count, "number of segments") if count else int(ids.constant().max(initial=-1)) + 1

    def run(x: Array, indices: Array, ids: Array, _count: Array | None = None) -> Array:
        check_indices(indices, len(x))
        require((ids[:-1] <= ids[1:]).all(), "the segment ids must not descend")
        sums = summed(height, ids, x[indices])
        if not power or not sums.size:
            return sums
        return np.asarray((sums.T / np.maximum(np.bincount(ids, minlength=height), 1) ** power).T, x.dtype)

    return Prepared(Formula(run), [x.shaped((height, *x.shape[1:]))])
