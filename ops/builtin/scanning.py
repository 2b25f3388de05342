"""Ops that walk along one axis: ARG_MAX, ARG_MIN and CUMSUM."""

from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import axis_of, integer, require_integers, require_single, spliced
from flatlite.ops.registry import built_in


class ArgExtreme(NamedTuple):
    """The index of the first largest or smallest element along an axis.

    NaNs are passed over, and where there is nothing else the index is 0.
    """

    function: np.ufunc  # np.fmax or np.fmin
    axis: int
    dtype: np.dtype[Any]

    def run(self, x: Array, axis: Array) -> Array:
        extreme = self.function.reduce(x, self.axis, keepdims=True)
        return np.asarray(np.argmax(x == extreme, self.axis), self.dtype)


@built_in("ARG_MAX", version=3, types="float32 int8 uint8 int32 bool")
def arg_max(x: Spec, axis: Spec, *, out: Spec) -> Prepared:
    """The index of the largest element along an axis."""
    return _arg_extreme(np.fmax, x, axis, out)


@built_in("ARG_MIN", version=3, types="float32 int8 uint8 int32 bool")
def arg_min(x: Spec, axis: Spec, *, out: Spec) -> Prepared:
    """The index of the smallest element along an axis."""
    return _arg_extreme(np.fmin, x, axis, out)


def _arg_extreme(function: np.ufunc, x: Spec, axis: Spec, out: Spec) -> Prepared:
    """Prepare ARG_MAX or ARG_MIN, given `np.fmax` or `np.fmin`."""
    require(out.dtype in (np.int32, np.int64), f"its output is {out.dtype}, expected int32 or int64")
    along = axis_of(integer(axis, "axis"), x.ndim)
    require(x.shape[along], f"axis {along} of its input {x} is empty")
    return Prepared(ArgExtreme(function, along, out.dtype), [out.shaped(spliced(x.shape, along))])


class CumulativeSum(NamedTuple):
    """A running sum (prefix sum) along an axis. The axis does not affect the shape, so it is read in the run."""

    exclusive: bool  # each sum leaves out the element in its own place
    reverse: bool  # the sums run from the end

    def run(self, x: Array, axis: Array) -> Array:
        along = axis_of(axis.item(), x.ndim)
        sums = np.zeros_like(x)
        # These are views, so writing to `target` fills `sums`.
        terms = x.swapaxes(0, along)
        target = sums.swapaxes(0, along)
        if self.reverse:
            terms = terms[::-1]
            target = target[::-1]
        if self.exclusive:
            terms = terms[:-1]
            target = target[1:]
        np.cumsum(terms, axis=0, dtype=x.dtype, out=target)
        return sums


@built_in("CUMSUM", version=1, types="float32 int32 int64")
def cumsum(x: Spec, axis: Spec, *, exclusive: bool, reverse: bool) -> Prepared:
    """The cumulative sum along an axis."""
    require_integers(axis, "axis")
    require_single(axis, "axis")
    if axis.value is not None:
        axis_of(axis.value.item(), x.ndim)  # refuses a wrong constant now, and not in the first run
    return Prepared(CumulativeSum(exclusive, reverse), [x])
