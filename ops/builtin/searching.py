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
    """The k largest values along the last axis, largest first, and their indices.

    Equal values keep their order, and NaNs come last.
    """

    k: int
    index_dtype: np.dtype[Any]

    def run(self, x: Array, _k: Array) -> tuple[Array, Array]:
        # ~x reverses the order of any integers, where −x fails for unsigned ones and for the lowest.
        descending = -x if x.dtype.kind == "f" else ~x
        best = np.argsort(descending, kind="stable")[..., : self.k]
        return np.take_along_axis(x, best, -1), best.astype(self.index_dtype)


@built_in("TOPK_V2", version=3, types=REAL_TYPES)
def top_k(x: Spec, k: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    """The k largest values along the last axis, and their indices. A negative k counts as 0."""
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
        # NumPy gives the distinct values in sorted order, which is then permuted to that of first appearance.
        _, first_places, sorted_ranks = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(first_places)
        inverse_order = np.argsort(order)
        return x[first_places[order]], inverse_order[sorted_ranks].astype(places.dtype)

    return Prepared(Formula(run), [x.shaped(outputs[0].shape), places.shaped(x.shape)], dynamic=True)


def _index_output(outputs: Sequence[Spec], length: int) -> Spec:
    """The second of two outputs, checked to be of an integer type that can index `length` elements."""
    require(len(outputs) == 2, f"it makes 2 outputs, but the model gives it {len(outputs)}")
    places = outputs[1]
    require_integers(places, "second output")
    require(length - 1 <= np.iinfo(places.dtype).max, f"{places.dtype} cannot index {length} elements")
    return places


@built_in("WHERE", version=2, types=PLAIN_TYPES)
def where(x: Spec, *, out: Spec, context: Context) -> Prepared:
    """The coordinates of the elements that are not zero, as int64 [count, rank]."""

    def run(x: Array) -> Array:
        coordinates = int(np.count_nonzero(x)) * x.ndim
        context.limits.check("tensor_bytes", coordinates * np.dtype(np.int64).itemsize, "its result")
        return np.argwhere(x).astype(np.int64, copy=False)

    return Prepared(Formula(run), [Spec(out.shape, np.int64)], dynamic=True)
