"""Ops that write, count or combine values at indices that come from data."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import setitem
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.scattering import Segments
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.renamed import FLOATS, NUMBERS, REALS
from flatlite.ops.geometry.indexing import (
    as_rows,
    check_indices,
    flat_indices,
    integer,
    require_integers,
    require_same_type,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


def _scatter(write: Callable[..., Any], x: Spec, indices: Spec, updates: Spec) -> Prepared:
    """`write` takes the result's rows, the places among them, and the updates' rows."""
    require_same_type(x, updates)
    require(indices.dtype.kind in "iu" and indices.ndim, f"the indices {indices} must be an array of integers")
    *places, depth = indices.shape if indices.ndim > 1 else (*indices.shape, 1)
    expected = (*places, *x.shape[depth:])
    require(depth <= x.ndim, f"the indices {indices} do not address {x}")
    require(updates.shape == expected, f"the updates {updates} must have shape {list(expected)}")

    def run(x: Array, indices: Array, updates: Array) -> Array:
        result, rows = x.copy(), flat_indices(indices.reshape(*places, depth), x.shape[:depth])
        write(as_rows(result, depth), rows, as_rows(updates, len(places)))
        return result

    return Prepared(Formula(run), [x])


foreign_op("FlexTensorScatterUpdate", "FlexInplaceUpdate")(partial(_scatter, setitem))
foreign_op("FlexTensorScatterAdd", "FlexInplaceAdd", types=NUMBERS)(partial(_scatter, np.add.at))
foreign_op("FlexTensorScatterSub", "FlexInplaceSub", types=NUMBERS)(partial(_scatter, np.subtract.at))
foreign_op("FlexTensorScatterMax", types=REALS)(partial(_scatter, np.maximum.at))
foreign_op("FlexTensorScatterMin", types=REALS)(partial(_scatter, np.minimum.at))


def _segments(way: str, x: Spec, ids: Spec, number: Spec | None = None) -> Prepared:
    """A segment that has no rows is 0, or 1 for a product. With `number`, its extremes are those of the type."""
    require(x.ndim, "its input must have at least 1 axis")
    require_integers(ids, "segment ids", x.shape[:1])
    count = integer(number, "number of segments") if number else int(ids.constant().max(initial=-1)) + 1
    combine: np.ufunc = getattr(np, "add" if way == "mean" else way)

    def run(x: Array, ids: Array, _number: Array | None = None) -> Array:
        check_indices(ids, count, "segment id")
        require(np.all(ids[:-1] <= ids[1:]), "the segment ids must be sorted")
        result = np.full((count, *x.shape[1:]), _of_no_rows(combine, x, bool(number)), x.dtype)
        present, starts, lengths = np.unique(ids, return_index=True, return_counts=True)
        values = combine.reduceat(x, starts, dtype=x.dtype)
        if way == "mean":
            terms = lengths.reshape(-1, *[1] * (x.ndim - 1)).astype(np.uint64 if x.dtype.kind == "u" else np.int64)
            values = values / terms if x.dtype.kind in "fc" else (values - np.fmod(values, terms)) // terms
        result[present] = values
        return result

    return Prepared(Formula(run), [x.shaped((count, *x.shape[1:]))])


def _of_no_rows(combine: np.ufunc, x: Array, is_extreme: bool) -> Any:
    if combine.identity is not None or not is_extreme:
        return combine.identity or 0
    limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    return limits.min if combine is np.maximum else limits.max


foreign_op("FlexSegmentSum", "FlexSegmentSumV2", types=NUMBERS)(partial(_segments, "add"))
foreign_op("FlexSegmentProd", "FlexSegmentProdV2", types=NUMBERS)(partial(_segments, "multiply"))
foreign_op("FlexSegmentMax", "FlexSegmentMaxV2", types=f"{REALS} float16")(partial(_segments, "maximum"))
foreign_op("FlexSegmentMin", "FlexSegmentMinV2", types=f"{REALS} float16")(partial(_segments, "minimum"))
foreign_op("FlexSegmentMean", types=NUMBERS)(partial(_segments, "mean"))


@foreign_op("FlexDenseBincount", types=REALS, typed=2)
def dense_bincount(x: Spec, size: Spec, weights: Spec, *, binary_output: bool = False) -> Prepared:
    """Each row of a matrix has its own bins. Values past the last are left out."""
    require(x.ndim <= 2, f"its input {x} must have at most 2 axes")
    return _bincount(x, size, weights, x.shape[:-1], is_binary=binary_output)


@foreign_op("FlexBincount", types=NUMBERS, typed=2)
def bincount(x: Spec, size: Spec, weights: Spec) -> Prepared:
    return _bincount(x, size, weights, (), is_binary=False)


def _bincount(x: Spec, size: Spec, weights: Spec, rows: tuple[int, ...], *, is_binary: bool) -> Prepared:
    require_integers(x, "input")
    require(not weights.size or weights.shape == x.shape, f"the weights {weights} must be empty, or shaped like {x}")
    count = integer(size, "size")
    result = weights.shaped((*rows, count))

    def run(x: Array, _size: Array, weights: Array) -> Array:
        require(np.all(x >= 0), "its input must not be negative")
        first = np.arange(len(x))[:, None] * count if rows and x.size else 0
        terms = weights if weights.size and not is_binary else np.ones(x.shape, weights.dtype)
        bins = Segments(np.maximum if is_binary else np.add, 0, result.size)
        return bins.run(terms.ravel(), np.where(x < count, first + x, -1).ravel()).reshape(result.shape)

    return Prepared(Formula(run), [result])


@foreign_op("FlexHistogramFixedWidth", types=f"{FLOATS} int32 int64")
def histogram(x: Spec, span: Spec, bins: Spec, *, out: Spec) -> Prepared:
    count = integer(bins, "number of bins")
    require(count > 0 and span.shape == (2,), f"it cannot make {count} bins in the range {span}")

    def run(x: Array, span: Array, _bins: Array) -> Array:
        low, high = span.astype(np.float64)
        require(low < high and not np.isnan(x).any(), f"its range {span} must rise, and no value may be NaN")
        places = (np.maximum(x, span[0]).astype(np.float64) - low) / (high / count - low / count)
        return np.bincount(np.minimum(places, count - 1).astype(np.intp).ravel(), minlength=count)

    return Prepared(Formula(run), [out.shaped([count])])


@foreign_op("FlexDynamicPartition")
def partition(x: Spec, parts: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    require_integers(parts, "partitions", x.shape[: parts.ndim])

    def run(x: Array, parts: Array) -> list[Array]:
        check_indices(parts, len(outputs), "partition")
        rows, flat = x.reshape(parts.size, *x.shape[parts.ndim :]), parts.ravel()
        return np.split(rows[np.argsort(flat, kind="stable")], np.bincount(flat, minlength=len(outputs)).cumsum()[:-1])

    return Prepared(Formula(run), [x.shaped(out.shape) for out in outputs], dynamic=True)


@foreign_op("FlexDynamicStitch", "FlexParallelDynamicStitch")
def stitch(*inputs: Spec, out: Spec, context: Context) -> Prepared:
    """The indices come first, and then as many tensors of rows. A row that none of them gives is zero."""
    half = len(inputs) // 2
    indices, parts = inputs[:half], inputs[half:]
    require_same_type(*parts)
    row = parts[0].shape[indices[0].ndim :]
    for places, part in zip(indices, parts, strict=True):
        require_integers(places, "indices")
        require(part.shape == places.shape + row, f"the data {part} must have a row {list(row)} for each of {places}")

    def result_for(values: Sequence[Any]) -> Spec:
        return parts[0].shaped((max(int(places.max(initial=-1)) for places in values) + 1, *row))

    def run(*arrays: Array) -> Array:
        context.check_size(spec := result_for(arrays[:half]), "its result")
        result = np.full(spec.shape, b"" if spec.dtype == object else 0, spec.dtype)
        for places, part in zip(arrays[:half], arrays[half:], strict=True):
            check_indices(places, len(result))
            result[places.ravel()] = part.reshape(places.size, *row)
        return result

    known = [places.value for places in indices]
    is_dynamic = any(value is None for value in known)
    return Prepared(Formula(run), [parts[0].shaped(out.shape) if is_dynamic else result_for(known)], dynamic=is_dynamic)


@foreign_op("FlexInvertPermutation", types="int32 int64")
def invert_permutation(x: Spec) -> Prepared:
    require(x.ndim == 1, f"its input {x} must be a vector")

    def run(x: Array) -> Array:
        order = np.argsort(x)
        require(np.array_equal(x[order], np.arange(len(x))), "its input is not a permutation")
        return order

    return Prepared(Formula(run), [x])
