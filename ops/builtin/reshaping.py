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
    if shape and shape.ndim == 1 and shape.dtype == np.int32:
        asked = integers(shape, "shape")
    else:
        asked = () if tuple(new_shape) == (0,) else tuple(new_shape)  # old converters wrote a scalar's shape as [0]
    require([n for n in asked if n < 0] in ([], [-1]), f"the shape {list(asked)} may hold one -1, no more")
    # Where both shapes have a zero, the -1 is found from the other axes.
    total = prod(filter(None, x.shape)) if 0 in asked else x.size
    rest = total // prod(length for length in asked if length > 0)
    result = tuple(rest if length == -1 else length for length in asked)
    require(prod(result) == x.size, f"the {x.size} elements of {x} do not fit the shape {list(asked)}")
    return reshaped(x, result)


@built_in("SQUEEZE", version=2, types=ALL_TYPES)
def squeeze(x: Spec, *, squeeze_dims: Sequence[int] = ()) -> Prepared:
    ones = {axis for axis, length in enumerate(x.shape) if length == 1}
    axes = {axis_of(axis, x.ndim) for axis in squeeze_dims} or ones
    require(axes <= ones, f"the axes {list(squeeze_dims)} of {x} must have length 1")
    return reshaped(x, tuple(length for axis, length in enumerate(x.shape) if axis not in axes))


@built_in("EXPAND_DIMS", version=1, types=ALL_TYPES)
def expand_dims(x: Spec, axis: Spec, *, out: Spec) -> Prepared:
    require_same_coding(x, out)
    place = axis_of(integer(axis, "axis"), x.ndim + 1)
    return reshaped(x, (*x.shape[:place], 1, *x.shape[place:]))


@built_in("TRANSPOSE", version=9, types=ALL_TYPES)
def transpose(x: Spec, permutation: Spec) -> Prepared:
    order = [axis_of(axis, x.ndim) for axis in integers(permutation, "permutation", x.ndim)]
    require(len(set(order)) == x.ndim, f"the permutation {order} repeats an axis")
    return rearrange(x, Walk.dense(x.shape).transpose(order))


@built_in("SHAPE", version=1, types=ALL_TYPES)
def shape_of(x: Spec, *, out: Spec) -> Prepared:
    return _known(x.shape, out)


@built_in("RANK", version=1, types=ALL_TYPES)
def rank_of(x: Spec, *, out: Spec) -> Prepared:
    return _known(x.ndim, out)


def _known(numbers: int | Sequence[int], out: Spec) -> Prepared:
    require(out.dtype in (np.int32, np.int64), f"the output must be int32 or int64, not {out.dtype}")
    value = array_of(numbers, out.dtype)
    value.flags.writeable = False
    return Prepared(None, [out.shaped(value.shape, value)])
