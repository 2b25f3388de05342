"""Ops that write or combine values at indices that come from data."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, Update, assign
from flatlite.compiler.ir.task import Expression, Task, apply, need
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels import gather as kernels
from flatlite.compiler.lowering.common import converted, inputs, literal, operate, positions
from flatlite.compiler.lowering.indexing import outside
from flatlite.compiler.lowering.movement import elements
from flatlite.compiler.lowering.reduction import WAYS
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


def _rows(start: Expression, updates: View, points: View, out: View, how: str, noun: str = "index") -> Iterator[Task]:
    """`out` starts as `start`. Each point addresses its first axes, and has a row of updates."""
    count, axes = points.shape
    need(axes and out.dtype.kind != "c" and (how == "set" or out.dtype != bool), "it has no axes, or no arithmetic")
    changing = temporary(out.shape, out.dtype, is_variable=True)
    yield assign(changing, start)
    rows = changing.reshape(*out.shape[:axes], -1).transpose((axes, *range(axes)))
    kernel = Kernel(kernels.scatter, 1, outside(noun, out.shape[:axes]), how=how, skips_negative=noun != "index")
    sources = updates.reshape(count, -1).transpose((1, 0)), points.insert(0, rows.shape[0])
    yield Task(kernel, rows.shape[:1], sources=sources, targets=[rows])
    yield assign(out, changing)


@rule("SCATTER_ND")
def scatter_nd(node: Node) -> Iterator[Task]:
    (indices, updates), out = map(elements, inputs(node, 2)), elements(node.outputs[0])
    need(indices.size, "its indices are empty")
    points, how = indices.reshape(-1, indices.shape[-1]), "max" if out.dtype == bool else "sum"
    updates, out = (view.reinterpret(np.uint8) if view.dtype == bool else view for view in (updates, out))
    need(node.outputs[0].dtype.kind != "c", "it adds complex numbers")
    return _rows(literal(0, out.dtype), updates, points, out, how)


@rule("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> Iterator[Task]:
    (indices, _, values, default), out = map(elements, inputs(node, 4)), elements(node.outputs[0])
    need(indices.size, "its indices are empty")
    points = indices.reshape(-1, len(out.shape))
    return _rows(default.reshape(), values.broadcast(points.shape[:1]), points, out, "set")


@rule("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def segments(node: Node) -> Iterator[Task]:
    (x, ids), op = map(whole, inputs(node, 2)), node.op
    need(ids.size, "its ids are empty")
    how = WAYS[op.combine.__name__]
    return _rows(literal(op.initial, x.dtype), x, ids.reshape(-1, 1), whole(node.outputs[0]), how, "segment id")


@rule("DYNAMIC_UPDATE_SLICE", only_moves=True)
def dynamic_update_slice(node: Node) -> Iterator[Task]:
    (x, update, start), out = map(elements, inputs(node, 3)), elements(node.outputs[0])
    need(x.shape and update.size, "its update is a scalar, or empty")
    yield Task(
        Update(kernels.update), (1,), sources=[view.insert(0) for view in (x, update, start)], targets=[out.insert(0)]
    )


@rule("ONE_HOT")
def one_hot(node: Node) -> Iterator[Task]:
    (indices, _, on, off), out = map(elements, inputs(node, 4)), elements(node.outputs[0])
    axis = node.options["axis"] % len(out.shape)
    is_hot = operate("eq", converted(indices.insert(axis), np.int64), positions(out, axis, np.int64))
    yield assign(out, apply(formulas.select, is_hot, on.reshape(), off.reshape()))


@rule("MATRIX_DIAG", "MATRIX_SET_DIAG")
def matrix_diag(node: Node) -> Iterator[Task]:
    (*x, diagonal), out = map(elements, inputs(node, len(node.inputs))), elements(node.outputs[0])
    rank, (rows, columns) = len(out.shape), out.shape[-2:]
    on_diagonal = operate("eq", positions(out, rank - 2), positions(out, rank - 1))
    along = diagonal.insert(rank - 2 if columns <= rows else rank - 1)
    yield assign(out, apply(formulas.select, on_diagonal, along, x[0] if x else literal(0, out.dtype)))
