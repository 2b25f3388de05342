"""Ops that walk along one axis."""

from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import axis_of, integer, require_integers, require_single, spliced
from flatlite.ops.registry import built_in


class ArgExtreme(NamedTuple):
    """The index of the first extreme. NaNs are passed over, and where there is nothing else the index is 0."""

    function: np.ufunc  # np.fmax or np.fmin
    axis: int
    dtype: np.dtype[Any]

    def run(self, x: Array, axis: Array) -> Array:
        extreme = self.function.reduce(x, self.axis, keepdims=True)
        return np.asarray(np.argmax(x == extreme, self.axis), self.dtype)


@built_in("ARG_MAX", version=3, types="float32 int8 uint8 int32 bool")
def arg_max(x: Spec, axis: Spec, *, out: Spec) -> Prepared:
    return _arg_extreme(np.fmax, x, axis, out)


@built_in("ARG_MIN", version=3, types="float32 int8 uint8 int32 bool")
def arg_min(x: Spec, axis: Spec, *, out: Spec) -> Prepared:
    return _arg_extreme(np.fmin, x, axis, out)


def _arg_extreme(function: np.ufunc, x: Spec, axis: Spec, out: Spec) -> Prepared:
    require(out.dtype in (np.int32, np.int64), f"its output is {out.dtype}, expected int32 or int64")
    along = axis_of(integer(axis, "axis"), x.ndim)
    require(x.shape[along], f"axis {along} of its input {x} is empty")
    return Prepared(ArgExtreme(function, along, out.dtype), [out.shaped(spliced(x.shape, along))])


class CumulativeSum(NamedTuple):
    """The axis does not affect the shape, so it is read in the run."""

    exclusive: bool
    reverse: bool

    def run(self, x: Array, axis: Array) -> Array:
        along, sums = axis_of(axis.item(), x.ndim), np.zeros_like(x)
        terms, target = (array.swapaxes(0, along)[:: -1 if self.reverse else 1] for array in (x, sums))
        if self.exclusive:
            terms, target = terms[:-1], target[1:]
        np.cumsum(terms, axis=0, dtype=x.dtype, out=target)
        return sums


@built_in("CUMSUM", version=1, types="float32 int32 int64")
def cumsum(x: Spec, axis: Spec, *, exclusive: bool, reverse: bool) -> Prepared:
    require_integers(axis, "axis")
    require_single(axis, "axis")
    if axis.value is not None:
        axis_of(axis.value.item(), x.ndim)
    return Prepared(CumulativeSum(exclusive, reverse), [x])
