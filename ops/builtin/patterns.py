"""Ops that make ramps, zeros, diagonals and one-hot rows, and BITCAST."""

from math import ceil

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    PLAIN_TYPES,
    SHORT_FLOATS,
    axis_of,
    integer,
    require_integers,
    require_same_type,
    require_single,
)
from flatlite.ops.registry import built_in


@built_in("RANGE", version=2, types="float32 int32 int64")
def range_of(start: Spec, limit: Spec, delta: Spec) -> Prepared:
    """The numbers from `start` up to but not including `limit`, in steps of `delta`."""
    require_same_type(start, limit, delta)
    require(start.size == limit.size == delta.size == 1, f"it takes three scalars, not {start}, {limit}, {delta}")
    first, last, step = (spec.constant().item() for spec in (start, limit, delta))
    if first < last:
        reaches_limit = step > 0
    elif first > last:
        reaches_limit = step < 0
    else:
        reaches_limit = bool(step)
    require(reaches_limit, f"steps of {step} never reach {last}")
    if start.dtype == np.float32:
        steps = (np.float32(last) - np.float32(first)) / np.float32(step)
        require(np.isfinite(steps), f"there is no finite range from {first} to {last} by {step}")
        count = ceil(steps)
    else:
        count = ceil_div(last - first, step)

    def run(*_: Array) -> Array:
        terms = np.full(count, step, start.dtype)
        terms[:1] = first
        return np.cumsum(terms, dtype=start.dtype)  # a running sum rounds as LiteRT's does; first + i × step does not

    return Prepared(Formula(run), [start.shaped([count])])


@built_in("ZEROS_LIKE", version=1, types=PLAIN_TYPES)
def zeros_like(x: Spec) -> Prepared:
    """Zeros of the input's shape and type, as a constant."""
    zeros = np.zeros(x.shape, x.dtype)
    zeros.flags.writeable = False
    return Prepared(None, [x.shaped(x.shape, zeros)])


@built_in("ONE_HOT", version=1, types=PLAIN_TYPES, typed=2)
def one_hot(indices: Spec, depth: Spec, on: Spec, off: Spec, *, axis: int) -> Prepared:
    """Turn each index into a row of `depth` values along a new axis: `on` at that index, and `off` elsewhere.

    An index outside 0..depth − 1 gives a row that is all `off`.
    """
    require_integers(indices, "indices")
    require_same_type(on, off)
    require_single(on, "on value")
    require_single(off, "off value")
    axis = axis_of(axis, indices.ndim + 1)
    count = integer(depth, "depth")
    require(count >= 0, f"the depth {count} must not be negative")

    def run(indices: Array, _depth: Array, on: Array, off: Array) -> Array:
        flat = indices.reshape(-1)
        rows = np.full((flat.size, count), off.reshape(()))
        in_range = np.flatnonzero((flat >= 0) & (flat < count))
        rows[in_range, flat[in_range]] = on.reshape(())
        return np.moveaxis(rows.reshape(*indices.shape, count), -1, axis)

    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    return Prepared(Formula(run), [on.shaped(shape)])


@built_in("MATRIX_DIAG", version=1, types=PLAIN_TYPES)
def matrix_diag(diagonal: Spec) -> Prepared:
    """Turn each vector along the last axis into a diagonal matrix."""
    require(diagonal.ndim >= 1, f"the diagonal {diagonal} must have at least 1 axis")
    shape = (*diagonal.shape, diagonal.shape[-1])

    def run(diagonal: Array) -> Array:
        return _set_diagonal(np.zeros(shape, diagonal.dtype), diagonal)

    return Prepared(Formula(run), [diagonal.shaped(shape)])


@built_in("MATRIX_SET_DIAG", version=1, types=PLAIN_TYPES)
def matrix_set_diag(x: Spec, diagonal: Spec) -> Prepared:
    """Replace the main diagonal of each matrix in the last two axes."""
    require_same_type(x, diagonal)
    require(x.ndim >= 2, f"the input {x} must have at least 2 axes")
    require(diagonal.shape == (*x.shape[:-2], min(x.shape[-2:])), f"{diagonal} is not the diagonal of {x}")
    return Prepared(Formula(lambda x, diagonal: _set_diagonal(x.copy(), diagonal)), [x])


def _set_diagonal(matrices: Array, diagonal: Array) -> Array:
    """Overwrite the main diagonals of `matrices` in place, and return them."""
    side = diagonal.shape[-1]
    writable_diagonal = np.einsum("...ii->...i", matrices[..., :side, :side])  # `np.diagonal` is read-only
    writable_diagonal[...] = diagonal
    return matrices


@built_in("BITCAST", version=1, types=f"{PLAIN_TYPES} {SHORT_FLOATS}")
def bitcast(x: Spec, *, out: Spec) -> Prepared:
    """Read the input's bytes as another type.

    Casting to a narrower type adds a last axis, and casting to a wider one takes it away.
    """
    is_numeric = out.is_float or out.dtype.kind in "iuc"
    require(is_numeric or out.dtype == x.dtype, f"{x.dtype} cannot be bit-cast to {out.dtype}")
    input_bytes = x.dtype.itemsize
    output_bytes = out.dtype.itemsize
    shape = x.shape
    if input_bytes > output_bytes:
        shape = (*shape, input_bytes // output_bytes)
    elif input_bytes < output_bytes:
        require(shape[-1:] == (output_bytes // input_bytes,), f"the last axis of {x} does not make one {out.dtype}")
        shape = shape[:-1]
    return Prepared(Formula(lambda x: x.ravel().view(out.dtype).reshape(shape)), [out.shaped(shape)])
