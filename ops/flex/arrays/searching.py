"""Ops that find elements: the largest, the distinct, and their places in an order."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Literal

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.renamed import REALS
from flatlite.ops.geometry.indexing import (
    as_rows,
    axis_of,
    check_indices,
    integer,
    integers,
    require_integers,
    require_same_type,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


@foreign_op("FlexTopK", types=REALS)
def top_k(x: Spec, *, context: Context, k: int) -> Prepared:
    s = DecompositionBuilder(context, x)
    return s.finish(*s.ops("TOPK_V2", x, (k,), dtypes=[None, np.int32]))


@foreign_op("FlexInTopK", "FlexInTopKV2", types="float32")
def in_top_k(scores: Spec, targets: Spec, count: Spec | None = None, *, k: int = 0) -> Prepared:
    """Ties are in. A row with a score that is not finite is out, and so is a target that is no class."""
    require(scores.ndim == 2, f"the predictions {scores} must be a matrix")
    require_integers(targets, "targets", scores.shape[:1])
    k = integer(count, "k") if count else k

    def run(scores: Array, targets: Array, _count: Array | None = None) -> Array:
        is_target = np.arange(scores.shape[1] if scores.size else 0) == targets[:, None]
        higher = (scores > np.where(is_target, scores, 0).sum(1, keepdims=True)).sum(1)
        return np.asarray(is_target.any(1) & np.isfinite(scores).all(1) & (higher < k))

    return Prepared(Formula(run), [Spec(targets.shape, bool)])


@foreign_op("FlexNthElement", types=REALS)
def nth_element(x: Spec, n: Spec, *, reverse: bool = False) -> Prepared:
    place = integer(n, "n")
    require(x.ndim and 0 <= place < x.shape[-1], f"the last axis of {x} has no element {place}")
    place = x.shape[-1] - 1 - place if reverse else place
    return Prepared(Formula(lambda x, _: np.partition(x, place)[..., place]), [x.shaped(x.shape[:-1])])


def _bounds(side: Literal["left", "right"], rows: Spec, values: Spec, *, out: Spec) -> Prepared:
    require_same_type(rows, values)
    fits = rows.ndim == values.ndim == 2 and rows.shape[0] == values.shape[0]
    require(fits, f"its inputs {rows} and {values} must be matrices with as many rows")

    def run(rows: Array, values: Array) -> Array:
        places = np.empty(values.shape, out.dtype)
        for n in range(len(values) if values.size else 0):
            check_time()
            places[n] = rows[n].searchsorted(values[n], side)
        return places

    return Prepared(Formula(run), [out.shaped(values.shape)])


foreign_op("FlexLowerBound", types=f"{REALS} string")(partial(_bounds, "left"))
foreign_op("FlexUpperBound", types=f"{REALS} string")(partial(_bounds, "right"))


@foreign_op("FlexUniqueV2", "FlexUniqueWithCounts", "FlexUniqueWithCountsV2", types=f"{REALS} bool string")
def unique(x: Spec, axis: Spec | None = None, *, outputs: Sequence[Spec]) -> Prepared:
    """The distinct slices in order of first appearance, each slice's place among them, and maybe their counts."""
    axes = integers(axis, "axis") if axis else ()
    require(len(axes) == 1 if axes else x.ndim == 1, f"it needs one axis of {x}, not {list(axes)}")
    along = axis_of(axes[0] if axes else 0, x.ndim)
    require(x.size or not x.shape[along], f"the slices of {x} are empty")

    def run(x: Array, _axis: Array | None = None) -> tuple[Array, ...]:
        seen: dict[tuple[object, ...], int] = {}
        rows = as_rows(np.moveaxis(x, along, 0), 1)
        places = np.array([seen.setdefault(tuple(row.tolist()), len(seen)) for row in rows], np.int64)
        _, firsts, counts = np.unique(places, return_index=True, return_counts=True)
        return (x.take(firsts, along), places, counts)[: len(outputs)]

    return Prepared(Formula(run), [x.shaped(outputs[0].shape), *outputs[1:]], dynamic=True)


@foreign_op("FlexListDiff", types=f"{REALS} string")
def difference(x: Spec, y: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    require_same_type(x, y)
    require(x.ndim == y.ndim == 1, f"its inputs {x} and {y} must be vectors")

    def run(x: Array, y: Array) -> tuple[Array, Array]:
        unwanted = set(y.tolist())
        kept = np.flatnonzero([value not in unwanted for value in x.tolist()])
        return x[kept], kept

    return Prepared(Formula(run), [x, *outputs[1:]], dynamic=True)


@foreign_op("FlexUnravelIndex", types="int32 int64")
def unravel_index(indices: Spec, dims: Spec) -> Prepared:
    require(indices.ndim <= 1 and dims.ndim == 1, f"it takes a scalar or a vector, and a shape, not {indices}, {dims}")

    def run(indices: Array, dims: Array) -> Array:
        require(dims.size and np.all(dims > 0), f"its shape {dims.tolist()} must have positive sizes")
        check_indices(indices, prod(dims.tolist()))
        return np.array(np.unravel_index(indices, dims.tolist()))

    return Prepared(Formula(run), [indices.shaped((dims.size, *indices.shape))])
