"""Reading and expanding sparse constants, whose format generalises compressed sparse rows (CSR).

A constant is a tree, with a level for each axis, then one for each axis of a block, and values at its leaves. CSR is a
dense level of rows above a compressed level of columns.
"""

import math
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ModelError
from flatlite.schema.wire.layout import Record

_DENSE, _COMPRESSED = 0, 1  # a level's format in the file


class Level(NamedTuple):
    """One level of a sparse constant's tree, along an axis of `size`.

    In a dense level, each node of the level above has every child. In a compressed one, node i has the children
    `indices[segments[i]:segments[i + 1]]`.
    """

    size: int
    segments: Array | None = None  # int32
    indices: Array | None = None  # int32


class Sparsity(NamedTuple):
    """The structure of a sparse constant, which says where each of its stored values belongs."""

    traversal_order: tuple[int, ...]  # each level's axis; axis rank + i runs along `block_map[i]` inside a block
    block_map: tuple[int, ...]  # the axes that are cut into blocks
    levels: tuple[Level, ...]
    stored_count: int  # of values, one for each leaf


def read_sparsity(record: Record, shape: Shape) -> Sparsity:
    """Read a tensor's sparsity table, and check that every stored value falls within `shape`."""
    order = record.get("traversal_order", ())
    block_map = record.get("block_map", ())
    stored_levels = record.get("dim_metadata", [])
    rank = len(shape)
    if len(set(block_map)) != len(block_map) or not set(block_map) <= set(range(rank)):
        raise ModelError(f"its sparse block_map does not name distinct axes of its shape {shape}")
    if sorted(order) != list(range(rank + len(block_map))) or len(stored_levels) != len(order):
        raise ModelError(f"its sparse traversal_order and dim_metadata do not cover {rank + len(block_map)} axes")

    # An axis that is cut into blocks counts whole blocks, and a new axis runs inside them.
    sizes = list(shape)
    for block_axis, axis in enumerate(block_map, rank):
        block = stored_levels[order.index(block_axis)].get("dense_size", 0)
        if block < 1 or shape[axis] % block:
            raise ModelError(f"sparse blocks of {block} do not divide axis {axis} of its shape {shape}")
        sizes[axis] //= block
        sizes.append(block)

    levels = []
    nodes = 1  # in the level above, which at first is the root
    for depth, (axis, stored) in enumerate(zip(order, stored_levels, strict=True)):
        level = _read_level(stored, sizes[axis], nodes, f"its sparse level {depth}")
        nodes = nodes * level.size if level.indices is None else len(level.indices)
        levels.append(level)
    return Sparsity(order, block_map, tuple(levels), nodes)


def _read_level(stored: Record, size: int, parents: int, subject: str) -> Level:
    """Read and check one level, along an axis of `size` and below `parents` nodes. `subject` names it in errors."""
    format = stored.get("format", _DENSE)
    if format == _DENSE:
        dense_size = stored.get("dense_size", 0)
        if dense_size != size:
            raise ModelError(f"{subject} has dense_size {dense_size}, but its axis has {size}")
        return Level(size)
    if format != _COMPRESSED:
        raise ModelError(f"{subject} has the unknown format {format}")

    segments = _index_vector(stored.get("array_segments"))
    indices = _index_vector(stored.get("array_indices"))
    if len(segments) != parents + 1:
        raise ModelError(f"{subject} needs {parents + 1:,} segments, but has {len(segments):,}")
    if segments[0] != 0 or segments[-1] != len(indices) or (segments[1:] < segments[:-1]).any():
        raise ModelError(f"{subject} has segments that do not rise from 0 to its {len(indices):,} indices")
    if len(indices) > parents * size or ((indices < 0) | (indices >= size)).any():
        raise ModelError(f"{subject} has indices that do not fit an axis of {size}")
    return Level(size, segments, indices)


def _index_vector(table: Record | None) -> Array:
    """A level's segments or indices as a read-only int32 array, in whichever width the file holds them."""
    values = np.array(table.get("values", ()) if table else (), np.int32)
    values.flags.writeable = False
    return values


def densify(values: Array, sparsity: Sparsity, shape: Shape) -> Array:
    """The dense array that has the stored `values` in their places, and zeros elsewhere.

    It walks down the tree a level at a time, working out the flat positions of all of a level's nodes at once.
    """
    dense = np.zeros(shape, values.dtype)
    if not values.size:
        return dense
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for block_axis, axis in enumerate(sparsity.block_map, len(shape)):
        block_level = sparsity.levels[sparsity.traversal_order.index(block_axis)]
        strides.append(strides[axis])
        strides[axis] *= block_level.size

    positions = np.zeros(1, np.int64)  # in `dense`, of each node of the current level
    for axis, (size, segments, indices) in zip(sparsity.traversal_order, sparsity.levels, strict=True):
        if segments is None or indices is None:
            positions = (positions[:, None] + strides[axis] * np.arange(size)).reshape(-1)
        else:
            positions = np.repeat(positions, np.diff(segments)) + strides[axis] * indices.astype(np.int64)
    dense.reshape(-1)[positions] = values
    return dense
