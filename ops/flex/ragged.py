"""Ragged tensors: flat values, and for each ragged axis a vector that divides them into rows."""

from math import prod

import numpy as np

from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import row_lengths, rows_and_columns, sparse_specs, splits_of
from flatlite.ops.geometry.indexing import check_indices, integer, integers, require_integers, require_same_type
from flatlite.ops.graph import Context
from flatlite.ops.resolver import guest
from flatlite.schema.model import Array


@guest("FlexRaggedTensorToTensor")
def ragged_to_tensor(
    shape: Spec, values: Spec, default: Spec, *partitions: Spec, row_partition_types: tuple[str, ...]
) -> Prepared:
    """Rows are cut or padded to `shape`, where -1 stands for the longest."""
    kinds, skipped = row_partition_types, int(row_partition_types[:1] == ("FIRST_DIM_SIZE",))
    is_known = {*kinds[skipped:]} <= {"ROW_SPLITS", "VALUE_ROWIDS"} and (skipped or kinds[:1] == ("ROW_SPLITS",))
    require(is_known and skipped < len(kinds) == len(partitions), f"it cannot divide rows by {list(kinds)}")
    for partition in partitions[skipped:]:
        require_integers(partition, "row partition", (partition.size,))
    require_same_type(values, default)
    require(values.ndim, "the values must have an axis")
    ragged = len(kinds) - skipped
    asked = integers(shape, "shape", ragged + values.ndim) if shape.ndim else (-1,) * (ragged + values.ndim)
    item = values.shape[1:]
    require(all(a in (-1, b) for a, b in zip(asked[ragged + 1 :], item, strict=True)), f"{values} has other items")
    fits = default.ndim <= len(item) and all(a in (1, b) for a, b in zip(default.shape[::-1], item[::-1], strict=False))
    require(fits, f"the default value {default} does not broadcast to {list(item)}")

    def extent(axis: int) -> int:
        if axis == 0:
            return integer(partitions[0], "number of rows") if skipped else partitions[0].size - 1
        kind, marks = kinds[skipped + axis - 1], partitions[skipped + axis - 1].constant()
        return int((row_lengths(marks) if kind == "ROW_SPLITS" else _columns(marks) + 1).max(initial=0))

    outer = [extent(axis) if size == -1 else size for axis, size in enumerate(asked[: ragged + 1])]

    def run(_shape: Array, values: Array, default: Array, *partitions: Array) -> Array:
        """`places` has each row's number in the result, or -1 if it is cut off."""
        result = np.full((prod(outer), *item), default, values.dtype)
        if not result.size:
            return result.reshape(*outer, *item)
        places = np.arange(outer[0])
        for kind, marks, width in zip(kinds[skipped:], partitions[skipped:], outer[1:], strict=True):
            if kind == "ROW_SPLITS":
                longest = max(len(values), *map(np.size, partitions))
                require(row_lengths(marks).sum() <= longest, f"the splits end at {marks[-1]}, past the values")
                rows, columns = rows_and_columns(row_lengths(marks))
            else:
                rows, columns = marks, _columns(marks)
            parents = np.append(places, -1)[np.minimum(rows, len(places))]
            places = np.where((parents >= 0) & (columns < width), parents * width + columns, -1)
        require(len(places) <= len(values), f"the rows hold {len(places)} values, but there are {len(values)}")
        kept = np.flatnonzero(places >= 0)
        result[places[kept]] = values[kept]
        return result.reshape(*outer, *item)

    return Prepared(Formula(run), [values.shaped((*outer, *item))])


def _columns(rows: Array) -> Array:
    require((np.diff(rows, prepend=0) >= 0).all(), "the values' rows must ascend from 0")
    return np.asarray(np.arange(len(rows)) - np.searchsorted(rows, rows))


@guest("FlexRaggedTensorToSparse")
def ragged_to_sparse(outermost: Spec, *others: Spec) -> Prepared:
    *nested, values = outermost, *others
    _require_ragged(nested, values)

    def run(*inputs: Array) -> tuple[Array, Array, Array]:
        indices, shape = np.arange(len(inputs[0]) - 1)[:, None], [len(inputs[0]) - 1]
        for lengths in _nested_lengths(*inputs):
            rows, columns = rows_and_columns(lengths)
            indices, shape = np.column_stack([indices[rows], columns]), [*shape, lengths.max(initial=0)]
        rows, *within = np.indices(values.shape).reshape(values.ndim, values.size)
        return np.column_stack([indices[rows], *within]), inputs[-1].ravel(), np.array([*shape, *values.shape[1:]])

    return Prepared(Formula(run), sparse_specs(values.dtype, values.size, len(nested) + values.ndim))


@guest("FlexRaggedGather")
def ragged_gather(outermost: Spec, second: Spec, *others: Spec, context: Context) -> Prepared:
    *nested, values, indices = outermost, second, *others
    _require_ragged(nested, values)
    require_integers(indices, "indices")
    require(indices.ndim, "the indices must have an axis")

    def run(*inputs: Array) -> list[Array]:
        levels, chosen = _nested_lengths(*inputs[:-1]), inputs[-1].ravel()
        check_indices(chosen, len(levels[0]))
        results = [np.arange(prod(indices.shape[:n]) + 1) * indices.shape[n] for n in range(1, indices.ndim)]
        for lengths in levels:
            results.append(splits_of(lengths[chosen]))
            context.check_size(Spec(results[-1][-1:], np.int64), "its result")
            rows, columns = rows_and_columns(lengths[chosen])
            chosen = splits_of(lengths)[chosen][rows] + columns
        context.check_size(values.shaped((len(chosen), *values.shape[1:])), "its result")
        return [*results, inputs[-2][chosen]]

    return Prepared(Formula(run), [outermost] * (indices.ndim - 1 + len(nested)) + [values], dynamic=True)


def _require_ragged(nested: list[Spec], values: Spec) -> None:
    require(nested and values.ndim, "a ragged tensor needs splits, and values that have an axis")
    for splits in nested:
        require_integers(splits, "splits", (max(splits.size, 1),))


def _nested_lengths(*splits_then_values: Array) -> list[Array]:
    *nested, values = splits_then_values
    return list(map(row_lengths, nested, [*(len(splits) - 1 for splits in nested[1:]), len(values)]))


@guest("FlexRaggedRange", types="float32 float64 bfloat16 int32 int64")
def ragged_range(starts: Spec, limits: Spec, deltas: Spec, *, out: Spec, context: Context) -> Prepared:
    require_same_type(starts, limits, deltas)
    shapes = {x.shape for x in (starts, limits, deltas)} - {()}
    require(len(shapes) <= 1 and all(len(shape) == 1 for shape in shapes), "it takes scalars, and vectors of one size")

    def run(*inputs: Array) -> tuple[Array, Array]:
        start, limit, delta = np.broadcast_arrays(*map(np.atleast_1d, inputs))
        require(delta.all(), "a step is 0")
        counts = np.ceil((limit - start) / delta) if starts.is_float else -((start.astype(object) - limit) // delta)
        counts = np.maximum(counts.astype(np.float64), 0)
        require(np.isfinite(counts).all(), "a range has no end")
        context.check_size(Spec([counts.sum()], np.int64), "its result")
        splits = splits_of(counts.astype(np.int64))
        rows, columns = rows_and_columns(np.diff(splits))
        return splits, (start[rows] + columns * delta[rows]).astype(starts.dtype)

    return Prepared(Formula(run), [out, starts], dynamic=True)
