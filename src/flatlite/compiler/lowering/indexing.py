"""Rules for ops that read at positions that come from data. Each becomes a gather, which checks its indices."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from operator import le, or_

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.kinds import Gather, assign
from flatlite.compiler.ir.task import Expression, Fault, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels.gather import gather
from flatlite.compiler.kernels.small_weights import SMALL_BITS
from flatlite.compiler.lowering.common import converted, inputs, literal, operate
from flatlite.compiler.lowering.movement import elements, rearrange
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.geometry.rearrange import Rearrange
from flatlite.ops.graph import Node


def gather_task(x: View, indices: View, out: View, value: Expression | None = None, noun: str = "index") -> Task:
    """A task that reads `x` at one or more points for each element of `out`, and stores `value` of what it read.

    `indices` is [..., points, axes], and addresses the last axes of `x`: `result(j)` is x[..., *indices[..., j, :]].
    The dots stand for axes that broadcast against the output's. By default it stores the first result.
    An index that is out of range stops the run, with a message that calls it `noun`.
    """
    grid = out.shape
    indexed_axes = indices.shape[-1]
    extents = x.shape[len(x.shape) - indexed_axes :]
    sources = x.broadcast(grid + extents), indices.broadcast(grid + indices.shape[-2:])
    kind = Gather(gather, inner=1, fault=out_of_range(noun, extents))
    return Task(kind, grid, {out: value or result()}, sources=sources)


def out_of_range(noun: str, extents: Shape) -> Fault:
    """The fault of an index that is outside `extents`."""
    if len(extents) == 1:
        return Fault(noun + " {culprit} is outside 0..{0}", (extents[0] - 1,))
    fields = ", ".join("{}" for _ in extents)
    return Fault(noun + " {culprit} is outside the shape [" + fields + "]", tuple(extents))


def _gather_rows(table: View, ids: View, out: View) -> Task:
    """The task `out[i, :] = table[ids[i], :]`."""
    return gather_task(table.transpose((1, 0)), ids.reshape(-1, 1, 1, 1), out)


@rule("GATHER", only_moves=True)
def gather_axis(node: Node) -> Iterator[Task]:
    """Lower GATHER to one gather over [batch, outer axes, indices, inner axes]. Declines an empty input."""
    x, indices = map(elements, inputs(node, 2))
    need(x.size, "its input is empty")
    axis = node.op.axis
    batches = prod(x.shape[: node.op.batch_dims])
    outer = prod(x.shape[node.op.batch_dims : axis])
    x = x.reshape(batches, outer, 1, x.shape[axis], -1).transpose((0, 1, 2, 4, 3))  # the indexed axis goes last
    out = elements(node.outputs[0]).reshape(batches, outer, -1, x.shape[3])
    yield gather_task(x, indices.reshape(batches, 1, -1, 1, 1, 1), out)


@rule("GATHER_ND", only_moves=True)
def gather_nd(node: Node) -> Iterator[Task]:
    """Lower GATHER_ND to one gather over [points, elements of a slice]. Declines an empty input or empty points."""
    x, indices = map(elements, inputs(node, 2))
    depth = node.op.depth
    need(x.size and depth, "its input or its indices are empty")
    x = x.reshape(*x.shape[:depth], -1).transpose((depth, *range(depth)))  # the indexed axes go last
    points = indices.reshape(-1, 1, 1, depth)
    yield gather_task(x, points, elements(node.outputs[0]).reshape(-1, x.shape[0]))


@rule("EMBEDDING_LOOKUP", only_moves=True)
def embedding_lookup(node: Node) -> Iterator[Task]:
    """Lower EMBEDDING_LOOKUP to a gather of rows. Declines an empty table.

    For a quantised table and a float output, it gathers the rows' codes and scales, and then dequantises them.
    """
    ids, table = map(elements, inputs(node, 2))
    need(table.size, "its table is empty")
    table = table.reshape(table.shape[0], -1)
    out = elements(node.outputs[0]).reshape(ids.size, -1)
    if table.dtype == out.dtype:
        yield _gather_rows(table, ids, out)
        return

    scales = constant(node.op.scales)  # [rows or 1, blocks of a row]
    if scales.shape[0] > 1:
        gathered_scales = temporary((ids.size, scales.shape[1]), np.float32)
        yield _gather_rows(scales, ids, gathered_scales)
        scales = gathered_scales

    codes = temporary(out.shape, np.int8)
    bits = SMALL_BITS.get(table.buffer.stored_type, 8)
    if bits < 8 and table.buffer.value is not None and table.shape[1] * bits % 8 == 0:
        yield from _gather_packed_rows(table, ids, codes, bits)
    else:
        yield _gather_rows(table.reinterpret(np.int8), ids, codes)

    by_block = ids.size, scales.shape[1], -1
    real = operate("mul", converted(codes.reshape(*by_block), np.float32), scales.insert(2))
    if out.dtype != np.float32:
        real = converted(real, out.dtype)
    yield assign(out.reshape(*by_block), real)


def _gather_packed_rows(table: View, ids: View, out: View, bits: int) -> Iterator[Task]:
    """The tasks that gather rows from a constant table that is kept at `bits` to a code, and unpack them to int8."""
    packed = constant(_packed(table.array(), bits))
    rows = temporary((ids.size, packed.shape[1]), np.uint8)
    yield _gather_rows(packed, ids, rows)

    # Each field is shifted to the top of a word and back, which extends its sign.
    left_shifts = constant(np.arange(32 - bits, 24 - bits, -bits)[:, None], np.int32)
    at_top = operate("lshift", rows.insert(1), left_shifts)
    codes = operate("rshift", at_top, literal(32 - bits, np.int32))
    yield assign(out.reshape(ids.size, 8 // bits, -1), codes)


@memoized_by_array
def _packed(table: Array, bits: int) -> Array:
    """A table with several codes of `bits` bits in each byte.

    A row is cut into as many parts as a byte has fields, and the first part takes the lowest bits.
    """
    parts = np.hsplit(table.view(np.uint8), 8 // bits)
    mask = 2**bits - 1
    fields = ((part & mask) << (number * bits) for number, part in enumerate(parts))
    packed: Array = reduce(or_, fields)
    packed.flags.writeable = False
    return packed


@rule("SLICE", only_moves=True)
def any_slice(node: Node) -> Iterator[Task]:
    """Lower SLICE to a copy, or to a gather if it begins at a place that is only known at run time.

    The gather declines a scalar, and a size that is larger than the input.
    """
    if isinstance(node.op, Rearrange):
        yield from rearrange(node)
        return
    x, begin = map(elements, inputs(node, 2))
    out = elements(node.outputs[0])
    need(x.shape and all(map(le, out.shape, x.shape)), "its size does not fit its input")
    yield gather_task(_all_slices(x, out.shape), begin.reshape(1, -1), out)


def _all_slices(x: View, size: Shape) -> View:
    """A view of shape [*size, *starts], which has the slice of `x` of that size at each start where one fits."""
    starts = [extent - length + 1 for extent, length in zip(x.shape, size, strict=True)]
    return x.strided((*size, *starts), (*x.strides, *x.strides))


@rule("STRIDED_SLICE", only_moves=True)
def strided_slice(node: Node) -> Iterator[Task]:
    """Lower STRIDED_SLICE to a copy, or to a gather if it takes single indices that are only known at run time.

    The gather declines a negative step along those axes.
    """
    op = node.op
    if isinstance(op, Rearrange):
        yield from rearrange(node)
        return
    x, begin = map(elements, inputs(node, 2))
    out = elements(node.outputs[0])
    # `op.axes` maps the place in `begin` of each run-time index to the axis of `x` that it indexes.
    need(op.axes and all(op.steps[place] > 0 for place in op.axes), "its pattern is not a fixed one")
    extents = [x.shape[axis] for axis in op.axes.values()]
    strides = [x.strides[axis] for axis in op.axes.values()]

    point = temporary((1, len(extents)), begin.dtype)
    for number, place in enumerate(op.axes):
        index = begin.cut(0, place, 1)
        from_end = operate("add", index, literal(extents[number], begin.dtype))
        from_end = apply(formulas.clip, from_end, low=0, high=np.iinfo(begin.dtype).max)
        is_negative = operate("lt", index, literal(0, begin.dtype))
        yield assign(point.at(1, number), apply(formulas.select, is_negative, from_end, index))

    # `op.first` is the slice where all of those indices are 0.
    all_slices = x.strided((*op.first.shape, *extents), (*op.first.strides, *strides), op.first.offset)
    yield gather_task(all_slices.insert(0), point, out.insert(0))
