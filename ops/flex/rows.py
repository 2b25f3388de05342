"""Rows of different lengths. A ragged tensor marks them with splits, and a sparse one with each value's indices."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Spec, require
from flatlite.ops.geometry.indexing import check_indices, require_integers


def require_splits(splits: Spec) -> None:
    require_integers(splits, "splits", (max(splits.size, 1),))


def row_lengths(splits: Array, total: int | None = None) -> Array:
    """Of the rows that divide `total` values."""
    require(splits.ndim == 1 and splits.size and splits[0] == 0, "the splits must be a vector that starts with 0")
    require((splits[:-1] <= splits[1:]).all(), "the splits must not descend")
    require(total in (None, splits[-1]), f"the splits end at {splits[-1]}, but there are {total} values")
    return np.diff(splits).astype(np.int64)


def splits_of(lengths: ArrayLike) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def rows_and_columns(lengths: Array) -> tuple[Array, Array]:
    """Of each value."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def sparse_rows(rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> tuple[Array, Array, Array]:
    """The indices, values and shape of a sparse matrix whose rows are filled from the left."""
    lengths = np.fromiter(map(len, rows), np.int64)
    values = np.fromiter(chain.from_iterable(rows), dtype)
    return np.stack(rows_and_columns(lengths), axis=1), values, np.array([len(rows), lengths.max(initial=0)])


def sparse_specs(dtype: DTypeLike, count: int = 0, rank: int = 2) -> list[Spec]:
    return [Spec((count, rank), np.int64), Spec((count,), dtype), Spec((rank,), np.int64)]


def require_sparse(indices: Spec, values: Spec, shape: Spec) -> None:
    require(values.ndim == 1, f"the values of a sparse tensor must be a vector, not {values}")
    require_integers(shape, "dense shape", (shape.size,))
    require_integers(indices, "indices", (values.size, shape.size))


def summed(height: int, rows: Array, terms: Array) -> Array:
    """For each of `height` rows, the sum of the terms that name it."""
    check_indices(rows, height, "row")
    is_short = terms.dtype.itemsize == 2 and terms.dtype.kind not in "iu"
    sums = np.zeros((height, *terms.shape[1:]), np.float32 if is_short else terms.dtype)
    np.add.at(sums, rows, terms)
    return sums.astype(terms.dtype, copy=False)


def binned(shape: Shape, rows: Array, values: Array, weights: Array, is_binary: bool) -> Array:
    """Each row's histogram. Values past the last bin are left out."""
    require((values >= 0).all(), "its input must not be negative")
    require(weights.size in (0, values.size), f"it has {weights.size} weights for {values.size} values")
    check_indices(rows, prod(shape[:-1]), "row")
    terms = weights.ravel() if weights.size and not is_binary else np.ones(len(values), weights.dtype)
    kept = values < shape[-1]
    counts = summed(prod(shape), rows[kept] * shape[-1] + values[kept], terms[kept]).reshape(shape)
    return np.minimum(counts, weights.dtype.type(1)) if is_binary else counts
