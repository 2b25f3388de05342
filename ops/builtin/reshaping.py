"""Ops that give a tensor another shape or order, and those that tell its shape."""

from collections.abc import Sequence
from math import prod

import numpy as np

from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import ALL_TYPES, axis_of, integer, integers, require_same_coding
from flatlite.ops.geometry.rearrange import Walk, rearrange, reshaped
from flatlite.ops.registry import built_in
from flatlite.shapes.sizes import array_of


@built_in("RESHAPE", version=1, types=ALL_TYPES)
def reshape(x: Spec, shape: Spec | None = None, *, new_shape: Sequence[int] = ()) -> Prepared:
    """Give the elements another shape, in which one length may be -1 for whatever is left.

    The shape is the second input if that is an int32 vector, and otherwise the option `new_shape`.
    """
    if shape and shape.ndim == 1 and shape.dtype == np.int32:
        asked = integers(shape, "shape")
    elif tuple(new_shape) == (0,):  # old converters wrote a scalar's shape as [0]
        asked = ()
    else:
        asked = tuple(new_shape)
    negatives = [length for length in asked if length < 0]
    require(negatives in ([], [-1]), f"the shape {list(asked)} may hold one -1, no more")

    # Where both shapes have a zero, the -1 is found from the other axes.
    total = prod(length for length in x.shape if length) if 0 in asked else x.size
    inferred = total // prod(length for length in asked if length > 0)
    result = tuple(inferred if length == -1 else length for length in asked)
    require(prod(result) == x.size, f"the {x.size} elements of {x} do not fit the shape {list(asked)}")
    return reshaped(x, result)


@built_in("SQUEEZE", version=2, types=ALL_TYPES)
def squeeze(x: Spec, *, squeeze_dims: Sequence[int] = ()) -> Prepared:
    """Remove the axes `squeeze_dims`, which must have length 1. If none is listed, remove all of that length."""
    ones = {axis for axis, length in enumerate(x.shape) if length == 1}
    axes = {axis_of(axis, x.ndim) for axis in squeeze_dims} or ones
    require(axes <= ones, f"the axes {list(squeeze_dims)} of {x} must have length 1")
    return reshaped(x, tuple(length for axis, length in enumerate(x.shape) if axis not in axes))


@built_in("EXPAND_DIMS", version=1, types=ALL_TYPES)
def expand_dims(x: Spec, axis: Spec, *, out: Spec) -> Prepared:
    """Insert an axis of length 1."""
    require_same_coding(x, out)
    place = axis_of(integer(axis, "axis"), x.ndim + 1)
    return reshaped(x, (*x.shape[:place], 1, *x.shape[place:]))


@built_in("TRANSPOSE", version=9, types=ALL_TYPES)
def transpose(x: Spec, permutation: Spec) -> Prepared:
    """Permute the axes: axis i of the output is axis `permutation[i]` of the input."""
    order = [axis_of(axis, x.ndim) for axis in integers(permutation, "permutation", x.ndim)]
    require(len(set(order)) == x.ndim, f"the permutation {order} repeats an axis")
    return rearrange(x, Walk.dense(x.shape).transpose(order))


@built_in("SHAPE", version=1, types=ALL_TYPES)
def shape_of(x: Spec, *, out: Spec) -> Prepared:
    """The input's shape, as a constant vector."""
    return _constant_result(x.shape, out)


@built_in("RANK", version=1, types=ALL_TYPES)
def rank_of(x: Spec, *, out: Spec) -> Prepared:
    """The number of the input's axes, as a constant scalar."""
    return _constant_result(x.ndim, out)


def _constant_result(numbers: int | Sequence[int], out: Spec) -> Prepared:
    """Prepare an op whose output is these integers, so that nothing is left to run. They may be symbolic sizes."""
    require(out.dtype in (np.int32, np.int64), f"the output must be int32 or int64, not {out.dtype}")
    value = array_of(numbers, out.dtype)
    value.flags.writeable = False
    return Prepared(None, [out.shaped(value.shape, value)])
