"""Rules for ops that put values at certain positions of their output: scatters, slice updates, one-hots, diagonals."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, Update, assign
from flatlite.compiler.ir.task import Expression, Task, apply, need
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels import gather as kernels
from flatlite.compiler.lowering.common import converted, inputs, literal, operate, positions
from flatlite.compiler.lowering.indexing import out_of_range
from flatlite.compiler.lowering.movement import elements
from flatlite.compiler.lowering.reduction import REDUCTION_OF_UFUNC
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


def _scatter_rows(
    initial: Expression, updates: View, points: View, out: View, how: str, *, is_by_segment: bool = False
) -> Iterator[Task]:
    """The tasks of a scatter: fill a temporary with `initial`, apply the updates to it in order, and copy it to `out`.

    `points` is [count, axes]. Each addresses the first axes of `out`, and has a row of `updates`. `how` is "set", or
    the reduction that combines an update with what is there. A point that is out of range stops the run, but for a
    negative segment id, which is skipped. Declines points with no axes, complex numbers, and arithmetic on booleans.
    """
    count, axes = points.shape
    need(axes and out.dtype.kind != "c" and (how == "set" or out.dtype != bool), "it has no axes, or no arithmetic")
    accumulator = temporary(out.shape, out.dtype, is_variable=True)
    yield assign(accumulator, initial)

    # The grid runs along a row, so that axis comes first in every view.
    target = accumulator.reshape(*out.shape[:axes], -1).transpose((axes, *range(axes)))
    row_length = target.shape[0]
    fault = out_of_range("segment id" if is_by_segment else "index", out.shape[:axes])
    kernel = Kernel(kernels.scatter, inner=1, fault=fault, how=how, skips_negative=is_by_segment)
    sources = updates.reshape(count, -1).transpose((1, 0)), points.insert(0, row_length)
    yield Task(kernel, (row_length,), sources=sources, targets=[target])
    yield assign(out, accumulator)


@rule("SCATTER_ND")
def scatter_nd(node: Node) -> Iterator[Task]:
    """Lower SCATTER_ND to a scatter that adds to zeros. Declines empty indices and complex numbers."""
    indices, updates = map(elements, inputs(node, 2))
    out = elements(node.outputs[0])
    need(indices.size, "its indices are empty")
    points = indices.reshape(-1, indices.shape[-1])
    how = "max" if out.dtype == bool else "sum"  # a sum of booleans is their OR, or the maximum of their bytes
    updates, out = (view.reinterpret(np.uint8) if view.dtype == bool else view for view in (updates, out))
    need(node.outputs[0].dtype.kind != "c", "it adds complex numbers")
    return _scatter_rows(literal(0, out.dtype), updates, points, out, how)


@rule("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> Iterator[Task]:
    """Lower SPARSE_TO_DENSE to a scatter that overwrites the default value. Declines empty indices."""
    indices, _, values, default = map(elements, inputs(node, 4))
    out = elements(node.outputs[0])
    need(indices.size, "its indices are empty")
    points = indices.reshape(-1, len(out.shape))
    return _scatter_rows(default.reshape(), values.broadcast(points.shape[:1]), points, out, "set")


@rule("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def segments(node: Node) -> Iterator[Task]:
    """Lower a segment reduction to a scatter that combines each row into its segment's. Declines empty ids."""
    op = node.op
    x, ids = map(whole, inputs(node, 2))
    need(ids.size, "its ids are empty")
    how = REDUCTION_OF_UFUNC[op.combine.__name__]
    initial = literal(op.initial, x.dtype)
    return _scatter_rows(initial, x, ids.reshape(-1, 1), whole(node.outputs[0]), how, is_by_segment=True)


@rule("DYNAMIC_UPDATE_SLICE", only_moves=True)
def dynamic_update_slice(node: Node) -> Iterator[Task]:
    """Lower DYNAMIC_UPDATE_SLICE to one `Update` task. Declines a scalar or an empty update.

    The kernel copies its input only if the output is other memory, so a KV cache can be updated in place.
    """
    x, update, start = map(elements, inputs(node, 3))
    out = elements(node.outputs[0])
    need(x.shape and update.size, "its update is a scalar, or empty")
    sources = [view.insert(0) for view in (x, update, start)]
    yield Task(Update(kernels.update), (1,), sources=sources, targets=[out.insert(0)])


@rule("ONE_HOT")
def one_hot(node: Node) -> Iterator[Task]:
    """Lower ONE_HOT to one elementwise task, which compares each index with the positions along the new axis."""
    indices, _, on, off = map(elements, inputs(node, 4))
    out = elements(node.outputs[0])
    axis = node.options["axis"] % len(out.shape)
    is_hot = operate("eq", converted(indices.insert(axis), np.int64), positions(out, axis, np.int64))
    yield assign(out, apply(formulas.select, is_hot, on.reshape(), off.reshape()))


@rule("MATRIX_DIAG", "MATRIX_SET_DIAG")
def matrix_diag(node: Node) -> Iterator[Task]:
    """Lower to one elementwise task, which takes the diagonal where row equals column, and else the matrix or 0."""
    *matrices, diagonal = map(elements, inputs(node, len(node.inputs)))  # MATRIX_DIAG has no matrix
    out = elements(node.outputs[0])
    row_axis = len(out.shape) - 2
    column_axis = len(out.shape) - 1
    on_diagonal = operate("eq", positions(out, row_axis), positions(out, column_axis))

    # The diagonal is as long as the shorter side, and is broadcast along the other.
    rows, columns = out.shape[-2:]
    diagonal = diagonal.insert(row_axis if columns <= rows else column_axis)
    off_diagonal = matrices[0] if matrices else literal(0, out.dtype)
    yield assign(out, apply(formulas.select, on_diagonal, diagonal, off_diagonal))
