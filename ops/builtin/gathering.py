"""Ops that read a tensor at indices that come from data. An index outside its axis is an error."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    ALL_TYPES,
    as_rows,
    axis_of,
    check_indices,
    flat_indices,
    require_integers,
    spliced,
)
from flatlite.ops.registry import built_in


class Gather(NamedTuple):
    """The slices of the input at `indices` along one axis. Each batch of the indices reads its own batch of it."""

    axis: int
    batch_dims: int  # leading axes that the input and the indices share; at most `axis`

    def shape(self, x: Shape, indices: Shape) -> Shape:
        """The output's shape: the input's, with the indices' own axes in place of `axis`."""
        return spliced(x, self.axis, *indices[self.batch_dims :])

    def run(self, x: Array, indices: Array) -> Array:
        length = x.shape[self.axis]
        shape = self.shape(x.shape, indices.shape)
        check_indices(indices, length)
        if self.batch_dims == 0 or 0 in shape:
            return x.take(indices.reshape(-1), self.axis).reshape(shape)

        picks = as_rows(indices, self.batch_dims)  # [batch, pick]
        outer = prod(x.shape[self.batch_dims : self.axis])
        batches = x.reshape(len(picks), outer, length, -1)  # [batch, outer, length, inner]
        batch_numbers = np.arange(len(picks))[:, None]
        picked = batches[batch_numbers, :, picks]  # NumPy puts the indexed axes first: [batch, pick, outer, inner]
        return picked.swapaxes(1, 2).reshape(shape)


@built_in("GATHER", version=8, types=ALL_TYPES)
def gather(x: Spec, indices: Spec, *, axis: int, batch_dims: int) -> Prepared:
    """Take slices of the input along one axis. The first `batch_dims` axes of the input and the indices pair up."""
    require_integers(indices, "indices")
    axis = axis_of(axis, x.ndim)
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    require(0 <= shared <= min(axis, indices.ndim), f"batch_dims {batch_dims} does not fit axis {axis} and {indices}")
    require(x.shape[:shared] == indices.shape[:shared], f"{x} and {indices} must share their first {shared} axes")
    op = Gather(axis, shared)
    return Prepared(op, [x.shaped(op.shape(x.shape, indices.shape))])


class GatherNd(NamedTuple):
    """The slices of the input at points, whose coordinates lie along the last axis of the indices."""

    depth: int  # the coordinates in each index, which address the input's first axes

    def run(self, x: Array, indices: Array) -> Array:
        row_numbers = flat_indices(indices, x.shape[: self.depth])
        rows = as_rows(x, self.depth).take(row_numbers, axis=0)
        return rows.reshape(indices.shape[:-1] + x.shape[self.depth :])


@built_in("GATHER_ND", version=6, types=ALL_TYPES)
def gather_nd(x: Spec, indices: Spec) -> Prepared:
    """Take one slice of the input for each vector of coordinates along the last axis of `indices`."""
    require_integers(indices, "indices")
    require(indices.ndim and indices.shape[-1] <= x.ndim, f"the indices {indices} do not address {x}")
    depth = indices.shape[-1]
    return Prepared(GatherNd(depth), [x.shaped(indices.shape[:-1] + x.shape[depth:])])


class EmbeddingLookup(NamedTuple):
    """The table's rows at the ids, as they are stored."""

    rows: int

    def run(self, ids: Array, table: Array) -> Array:
        check_indices(ids, self.rows)
        return table.take(ids, axis=0)


class HybridEmbeddingLookup(NamedTuple):
    """The rows of a quantised table at the ids, dequantised in float32.

    Its bytes are read as signed, whatever type the file declares.
    """

    scales: Array  # float32 [rows or 1, blocks]; a row is cut into that many equal blocks
    dtype: np.dtype[Any]

    def run(self, ids: Array, table: Array) -> Array:
        check_indices(ids, len(table))
        codes = table.take(ids, axis=0).view(np.int8)
        scales = self.scales[ids] if len(self.scales) > 1 else self.scales
        blocks_per_row = scales.shape[1]
        blocks = codes.reshape(len(ids), blocks_per_row, prod(table.shape[1:]) // blocks_per_row)
        return np.asarray(blocks * scales[..., None], self.dtype).reshape(codes.shape)


@built_in("EMBEDDING_LOOKUP", version=5, types=ALL_TYPES, typed=1)
def embedding_lookup(ids: Spec, table: Spec, *, out: Spec) -> Prepared:
    """Take the table's rows at the ids, and dequantise them if the table holds bytes and the output floats."""
    require_integers(ids, "ids", (ids.size,))
    require(table.ndim >= 2, f"the table {table} must have at least 2 axes")
    shape = (ids.size, *table.shape[1:])
    if table.dtype == out.dtype:
        return Prepared(EmbeddingLookup(table.shape[0]), [table.shaped(shape)])
    is_hybrid = table.dtype in (np.int8, np.uint8) and out.dtype in (np.float16, np.float32)
    require(is_hybrid, f"a table of {table.dtype} cannot give {out.dtype}")
    return Prepared(HybridEmbeddingLookup(_row_scales(table), out.dtype), [out.shaped(shape)])


def _row_scales(table: Spec) -> Array:
    """A symmetrically quantised table's scales, as [rows or 1, blocks in a row]."""
    quantization = table.quantization
    if quantization is None or quantization.zero_points.any():
        raise OpError(f"the table {table} must be quantised with zero point 0")
    rows = table.shape[0]
    count = quantization.scales.size
    block_size = quantization.block_size
    if block_size:
        fits = table.shape[-1] % block_size == 0 and count * block_size == table.size > 0
        require(fits, f"{count} blocks of {block_size} do not make up the table {table}")
        return quantization.scales.reshape(rows, -1)
    fits = count == 1 or (count == rows and quantization.axis == 0)
    require(fits, f"the table {table} needs one scale, or one for each row")
    return quantization.scales.reshape(count, 1)
