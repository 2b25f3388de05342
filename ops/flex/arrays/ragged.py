"""Ragged tensors: flat values, and for each ragged axis a vector that divides them into rows."""

from math import prod

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.lists import TensorList, list_in
from flatlite.ops.flex.rows import binned, require_splits, row_lengths, rows_and_columns, sparse_specs, splits_of
from flatlite.ops.geometry.indexing import check_indices, integer, integers, require_integers, require_same_type
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.shapes.sizes import distinct

BYTES_PER_VARIANT = 1024  # of each of its parts, apart from the elements


@foreign_op("FlexRaggedTensorToTensor")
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
    require((rows >= 0).all() and (rows[:-1] <= rows[1:]).all(), "the values' rows must ascend from 0")
    return np.asarray(np.arange(len(rows)) - np.searchsorted(rows, rows))


@foreign_op("FlexRaggedTensorToSparse")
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


@foreign_op("FlexRaggedGather")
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
            context.check_size(Spec([int(results[-1][-1])], np.int64), "its result")
            rows, columns = rows_and_columns(lengths[chosen])
            chosen = splits_of(lengths)[chosen][rows] + columns
        context.check_size(values.shaped((len(chosen), *values.shape[1:])), "its result")
        return [*results, inputs[-2][chosen]]

    return Prepared(Formula(run), [outermost] * (indices.ndim - 1 + len(nested)) + [values], dynamic=True)


@foreign_op("FlexRaggedBincount", types="float32 float64 int32 int64", typed=3)
def ragged_bincount(splits: Spec, values: Spec, size: Spec, weights: Spec, *, binary_output: bool = False) -> Prepared:
    _require_ragged([splits], values)
    require_integers(values, "values")
    shape = splits.size - 1, integer(size, "size")

    def run(splits: Array, values: Array, _size: Array, weights: Array) -> Array:
        rows, _ = rows_and_columns(row_lengths(splits, values.size))
        return binned(shape, rows, values.ravel(), weights, binary_output)

    return Prepared(Formula(run), [weights.shaped(shape)])


@foreign_op("FlexRaggedTensorToVariant")
def ragged_to_variant(first: Spec, *others: Spec, context: Context, batched_input: bool) -> Prepared:
    """One variant, or one for each row. It is a tensor list of the splits and then the values."""
    *nested, values = first, *others
    if nested:
        _require_ragged(nested, values)
    require(values.ndim or not batched_input, "a scalar has no rows")
    shape: Shape = (first.shape[0] - bool(nested),) if batched_input else ()

    def row(number: int, *parts: Array) -> list[Array]:
        start, stop, own = number, number + 1, []
        for splits in parts[:-1]:
            own.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return [*own[1:], parts[-1][start:stop] if nested else parts[-1][number, ...]]

    def run(*parts: Array) -> Array:
        if nested:
            _nested_lengths(*parts)
        rows = (row(number, *parts) for number in range(prod(shape))) if batched_input else [list(parts)]
        lists = (TensorList(context.limits, length=len(row)).updated(enumerate(row)) for row in rows)
        return np.fromiter(lists, object).reshape(shape)

    context.limits.check("tensor_bytes", prod(shape) * BYTES_PER_VARIANT * (len(nested) + 1), "its result")
    return Prepared(Formula(run), [Spec(shape, object)])


@foreign_op("FlexRaggedTensorFromVariant")
def ragged_from_variant(x: Spec, *, outputs: list[Spec], context: Context) -> Prepared:
    """Each axis of `x` becomes a ragged one."""
    require(len(outputs) > x.ndim, f"{len(outputs)} outputs cannot hold {x.ndim} ragged axes")
    dtypes = [out.dtype for out in outputs[x.ndim :]]

    def run(variants: Array) -> list[Array]:
        lists = [list_in(handle) for handle in variants.reshape(-1, 1)]
        context.limits.check("tensor_bytes", sum(items.nbytes for items in lists), "its result")
        require(all(len(items) == len(dtypes) for items in lists), f"an item's ragged rank is not {len(dtypes) - 1}")
        levels = [[items.read(n, None, dtype) for items in lists] for n, dtype in enumerate(dtypes)]
        if not x.ndim:
            return [only for (only,) in levels]
        *nested, values = levels
        shapes = {part.shape[1:] if part.ndim else None for part in values if part.shape != (0,)}
        require(len(shapes) <= 1 and None not in shapes, "the items' values must have rows of one shape")
        results = [np.arange(prod(x.shape[:n]) + 1) * x.shape[n] for n in range(1, x.ndim)]
        results.append(splits_of([part.size - 1 if nested else len(part) for part in levels[0]]))
        results += [splits_of(np.concatenate([np.zeros(0, int), *map(row_lengths, level)])) for level in nested]
        empty = np.empty((0, *(next(iter(shapes), None) or ())), dtypes[-1])
        return [*results, np.concatenate([empty, *(part for part in values if len(part))])]

    return Prepared(Formula(run), outputs, dynamic=True)


def _require_ragged(nested: list[Spec], values: Spec) -> None:
    require(nested and values.ndim, "a ragged tensor needs splits, and values that have an axis")
    for splits in nested:
        require_splits(splits)


def _nested_lengths(*splits_then_values: Array) -> list[Array]:
    *nested, values = splits_then_values
    return list(map(row_lengths, nested, [*(len(splits) - 1 for splits in nested[1:]), len(values)]))


@foreign_op("FlexRaggedRange", types="float32 float64 bfloat16 int32 int64")
def ragged_range(starts: Spec, limits: Spec, deltas: Spec, *, out: Spec, context: Context) -> Prepared:
    require_same_type(starts, limits, deltas)
    shapes = distinct(x.shape for x in (starts, limits, deltas) if x.ndim)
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
