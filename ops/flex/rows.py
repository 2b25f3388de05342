"""Rows of different lengths. A ragged tensor marks them with splits, and a sparse one with each value's indices."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from flatlite.ops.contract import Spec, require
from flatlite.ops.geometry.indexing import require_integers
from flatlite.schema.model import Array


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
