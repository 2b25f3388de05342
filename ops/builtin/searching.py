"""Ops that find elements: the largest, the distinct, and those that are not zero."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import PLAIN_TYPES, REAL_TYPES, integer, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import built_in


class TopK(NamedTuple):
    """Along the last axis, largest first. Equal values keep their order, and NaNs come last."""

    k: int
    index_dtype: np.dtype[Any]

    def run(self, x: Array, _k: Array) -> tuple[Array, Array]:
        descending = -x if x.dtype.kind == "f" else ~x
        best = np.argsort(descending, kind="stable")[..., : self.k]
        return np.take_along_axis(x, best, -1), best.astype(self.index_dtype)


@built_in("TOPK_V2", version=3, types=REAL_TYPES)
def top_k(x: Spec, k: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    require(x.ndim >= 1, f"the input {x} must have at least 1 axis")
    places = _index_output(outputs, x.shape[-1])
    count = max(integer(k, "k"), 0)
    require(count <= x.shape[-1], f"k is {count}, more than the last axis of {x} holds")
    shape = (*x.shape[:-1], count)
    return Prepared(TopK(count, places.dtype), [x.shaped(shape), places.shaped(shape)])


@built_in("UNIQUE", version=1, types=REAL_TYPES)
def unique(x: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    """The distinct values in order of first appearance, and each element's place among them."""
    require(x.ndim == 1, f"the input {x} must be a vector")
    places = _index_output(outputs, x.size)

    def run(x: Array) -> tuple[Array, Array]:
        _, firsts, groups = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(firsts)
        return x[firsts[order]], np.argsort(order)[groups].astype(places.dtype)

    return Prepared(Formula(run), [x.shaped(outputs[0].shape), places.shaped(x.shape)], dynamic=True)


def _index_output(outputs: Sequence[Spec], length: int) -> Spec:
    require(len(outputs) == 2, f"it makes 2 outputs, but the model gives it {len(outputs)}")
    places = outputs[1]
    require_integers(places, "second output")
    require(length - 1 <= np.iinfo(places.dtype).max, f"{places.dtype} cannot index {length} elements")
    return places


@built_in("WHERE", version=2, types=PLAIN_TYPES)
def where(x: Spec, *, out: Spec, context: Context) -> Prepared:
    def run(x: Array) -> Array:
        context.limits.check("tensor_bytes", int(np.count_nonzero(x)) * x.ndim * 8, "its result")
        return np.argwhere(x).astype(np.int64, copy=False)

    return Prepared(Formula(run), [Spec(out.shape, np.int64)], dynamic=True)
