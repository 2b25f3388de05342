"""Ops that read or write at positions that come from data."""

from collections.abc import Iterator
from functools import reduce
from math import prod
from operator import le, or_

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.kinds import Gather, assign
from flatlite.compiler.ir.task import Expression, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels.gather import gather
from flatlite.compiler.kernels.small_weights import SMALL_BITS
from flatlite.compiler.lowering.common import converted, inputs, literal, operate
from flatlite.compiler.lowering.movement import elements, rearrange
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.geometry.rearrange import Rearrange
from flatlite.ops.graph import Node


def gathering(x: View, indices: View, out: View, value: Expression | None = None, noun: str = "index") -> Task:
    """Result j is x[..., *indices[..., j, :]], where the dots stand for axes that broadcast against the output's."""
    axes, grid = indices.shape[-1], out.shape
    extents = x.shape[len(x.shape) - axes :]
    sources = x.broadcast(grid + extents), indices.broadcast(grid + indices.shape[-2:])
    return Task(Gather(gather, 1, outside(noun, extents)), grid, {out: value or result()}, sources=sources)


def outside(noun: str, extents: Shape) -> str:
    limits = f"0..{extents[0] - 1}" if len(extents) == 1 else f"the shape {list(extents)}"
    return f"{noun} {{}} is outside {limits}"


def _rows(table: View, ids: View, out: View, value: Expression | None = None) -> Task:
    """out[i, :] = table[ids[i], :]"""
    return gathering(table.transpose((1, 0)), ids.reshape(-1, 1, 1, 1), out, value)


@rule("GATHER", only_moves=True)
def gather_axis(node: Node) -> Iterator[Task]:
    x, indices = map(elements, inputs(node, 2))
    need(x.size, "its input is empty")
    axis, batches = node.op.axis, prod(x.shape[: node.op.batch_dims])
    x = x.reshape(batches, prod(x.shape[node.op.batch_dims : axis]), 1, x.shape[axis], -1).transpose((0, 1, 2, 4, 3))
    out = elements(node.outputs[0]).reshape(*x.shape[:2], -1, x.shape[3])
    yield gathering(x, indices.reshape(batches, 1, -1, 1, 1, 1), out)


@rule("GATHER_ND", only_moves=True)
def gather_nd(node: Node) -> Iterator[Task]:
    (x, indices), depth = map(elements, inputs(node, 2)), node.op.depth
    need(x.size and depth, "its input or its indices are empty")
    x = x.reshape(*x.shape[:depth], -1).transpose((depth, *range(depth)))
    yield gathering(x, indices.reshape(-1, 1, 1, depth), elements(node.outputs[0]).reshape(-1, x.shape[0]))


@rule("EMBEDDING_LOOKUP", only_moves=True)
def embedding_lookup(node: Node) -> Iterator[Task]:
    ids, table = map(elements, inputs(node, 2))
    need(table.size, "its table is empty")
    table, out = table.reshape(table.shape[0], -1), elements(node.outputs[0]).reshape(ids.size, -1)
    if table.dtype == out.dtype:
        yield _rows(table, ids, out)
        return
    scales = constant(node.op.scales)
    if scales.shape[0] > 1:
        yield _rows(scales, ids, scales := temporary((ids.size, scales.shape[1]), np.float32))
    codes, bits = temporary(out.shape, np.int8), SMALL_BITS.get(table.buffer.stored_type, 8)
    if bits < 8 and table.buffer.value is not None and table.shape[1] * bits % 8 == 0:
        yield from _packed_rows(table, ids, codes, bits)
    else:
        yield _rows(table.reinterpret(np.int8), ids, codes)
    blocks = ids.size, scales.shape[1], -1
    real = operate("mul", converted(codes.reshape(*blocks), np.float32), scales.insert(2))
    yield assign(out.reshape(*blocks), real if out.dtype == np.float32 else converted(real, out.dtype))


def _packed_rows(table: View, ids: View, out: View, bits: int) -> Iterator[Task]:
    """Each field is shifted to the top of a word and back, which extends its sign."""
    packed = constant(_packed(table.array(), bits))
    yield _rows(packed, ids, rows := temporary((ids.size, packed.shape[1]), np.uint8))
    raised = operate("lshift", rows.insert(1), constant(np.arange(32 - bits, 24 - bits, -bits)[:, None], np.int32))
    yield assign(out.reshape(ids.size, 8 // bits, -1), operate("rshift", raised, literal(32 - bits, np.int32)))


@memoized_by_array
def _packed(table: Array, bits: int) -> Array:
    """A row is cut into as many parts as a byte has fields, and the first part takes the lowest bits."""
    parts = np.hsplit(table.view(np.uint8), 8 // bits)
    packed: Array = reduce(or_, ((part & 2**bits - 1) << field * bits for field, part in enumerate(parts)))
    packed.flags.writeable = False
    return packed


def _boxes(x: View, size: tuple[int, ...]) -> View:
    """[*size, *starts]: the box of that size at each start where it fits."""
    return x.strided((*size, *(whole - part + 1 for whole, part in zip(x.shape, size, strict=True))), x.strides * 2)


@rule("SLICE", only_moves=True)
def any_slice(node: Node) -> Iterator[Task]:
    if isinstance(node.op, Rearrange):
        yield from rearrange(node)
        return
    (x, begin), out = map(elements, inputs(node, 2)), elements(node.outputs[0])
    need(x.shape and all(map(le, out.shape, x.shape)), "its size does not fit its input")
    yield gathering(_boxes(x, out.shape), begin.reshape(1, -1), out)


@rule("STRIDED_SLICE", only_moves=True)
def strided_slice(node: Node) -> Iterator[Task]:
    if isinstance(op := node.op, Rearrange):
        yield from rearrange(node)
        return
    (x, begin), out = map(elements, inputs(node, 2)), elements(node.outputs[0])
    need(op.axes and all(op.steps[place] > 0 for place in op.axes), "its pattern is not a fixed one")
    extents, strides = ([sizes[axis] for axis in op.axes.values()] for sizes in (x.shape, x.strides))
    index = temporary((1, len(extents)), begin.dtype)
    for number, place in enumerate(op.axes):
        given, extent = begin.cut(0, place, 1), literal(extents[number], begin.dtype)
        from_end = apply(formulas.clip, operate("add", given, extent), low=0, high=np.iinfo(begin.dtype).max)
        is_negative = operate("lt", given, literal(0, begin.dtype))
        yield assign(index.at(1, number), apply(formulas.select, is_negative, from_end, given))
    choices = x.strided((*op.first.shape, *extents), (*op.first.strides, *strides), op.first.offset)
    yield gathering(choices.insert(0), index, out.insert(0))
