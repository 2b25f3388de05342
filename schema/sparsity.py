"""Sparse constants: a tree with a level for each axis, then one for each axis of a block, and values at its leaves."""

import math
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ModelError
from flatlite.schema.wire.layout import Record


class Level(NamedTuple):
    """Dense, or compressed: then node i of the level above has the children `indices[segments[i]:segments[i + 1]]`."""

    size: int
    segments: Array | None = None  # int32
    indices: Array | None = None  # int32


class Sparsity(NamedTuple):
    traversal_order: tuple[int, ...]  # each level's axis; axis rank + i runs along `block_map[i]` inside a block
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]
    stored_count: int


def read_sparsity(record: Record, shape: Shape) -> Sparsity:
    order, block_map = record.get("traversal_order", ()), record.get("block_map", ())
    stored_levels, rank = record.get("dim_metadata", []), len(shape)
    if len(set(block_map)) != len(block_map) or not set(block_map) <= set(range(rank)):
        raise ModelError(f"its sparse block_map does not name distinct axes of its shape {shape}")
    if sorted(order) != list(range(rank + len(block_map))) or len(stored_levels) != len(order):
        raise ModelError(f"its sparse traversal_order and dim_metadata do not cover {rank + len(block_map)} axes")

    sizes = list(shape)
    for block_axis, axis in enumerate(block_map, rank):
        block = stored_levels[order.index(block_axis)].get("dense_size", 0)
        if block < 1 or shape[axis] % block:
            raise ModelError(f"sparse blocks of {block} do not divide axis {axis} of its shape {shape}")
        sizes[axis] //= block
        sizes.append(block)

    levels, nodes = [], 1
    for depth, (axis, stored) in enumerate(zip(order, stored_levels, strict=True)):
        level = _read_level(stored, sizes[axis], nodes, f"its sparse level {depth}")
        nodes = nodes * level.size if level.indices is None else len(level.indices)
        levels.append(level)
    return Sparsity(order, block_map, tuple(levels), nodes)


def _read_level(stored: Record, size: int, parents: int, subject: str) -> Level:
    match stored.get("format", 0):
        case 0 if stored.get("dense_size", 0) == size:
            return Level(size)
        case 0:
            raise ModelError(f"{subject} has dense_size {stored.get('dense_size', 0)}, but its axis has {size}")
        case 1:
            vectors = [(stored.get(name) or {}).get("values", ()) for name in ("array_segments", "array_indices")]
            segments, indices = (np.array(vector, np.int32) for vector in vectors)
        case unknown:
            raise ModelError(f"{subject} has the unknown format {unknown}")
    if len(segments) != parents + 1:
        raise ModelError(f"{subject} needs {parents + 1:,} segments, but has {len(segments):,}")
    if segments[0] != 0 or segments[-1] != len(indices) or (segments[1:] < segments[:-1]).any():
        raise ModelError(f"{subject} has segments that do not rise from 0 to its {len(indices):,} indices")
    if len(indices) > parents * size or ((indices < 0) | (indices >= size)).any():
        raise ModelError(f"{subject} has indices that do not fit an axis of {size}")
    segments.flags.writeable = indices.flags.writeable = False
    return Level(size, segments, indices)


def densify(values: Array, sparsity: Sparsity, shape: Shape) -> Array:
    dense = np.zeros(shape, values.dtype)
    if not values.size:
        return dense
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for block_axis, axis in enumerate(sparsity.block_map, len(shape)):
        strides.append(strides[axis])
        strides[axis] *= sparsity.levels[sparsity.traversal_order.index(block_axis)].size

    positions = np.zeros(1, np.int64)  # in `dense`, of each node of the current level
    for axis, (size, segments, indices) in zip(sparsity.traversal_order, sparsity.levels, strict=True):
        if segments is None or indices is None:
            positions = (positions[:, None] + strides[axis] * np.arange(size)).reshape(-1)
        else:
            positions = np.repeat(positions, np.diff(segments)) + strides[axis] * indices.astype(np.int64)
    dense.reshape(-1)[positions] = values
    return dense
