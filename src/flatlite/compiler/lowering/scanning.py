"""Rules for ops that walk along one axis: running sums, the largest elements, and sequences in reverse."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign
from flatlite.compiler.ir.task import Task, apply, need
from flatlite.compiler.ir.view import temporary, whole
from flatlite.compiler.kernels import formulas, scan
from flatlite.compiler.lowering.common import converted, inputs, literal, operate, positions
from flatlite.compiler.lowering.indexing import gather_task
from flatlite.compiler.lowering.movement import elements
from flatlite.compiler.lowering.reduction import check_all
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("CUMSUM")
def cumsum(node: Node) -> Iterator[Task]:
    """Lower CUMSUM to one kernel that keeps a vector of running sums. Declines a variable axis, and quantised terms."""
    x, axis_input = inputs(node, 2)
    need(axis_input.value is not None, "its axis is not constant")
    need(x.dtype != np.int8, "its terms are quantised")
    axis = axis_input.constant().item() % x.ndim
    outer = prod(x.shape[:axis])
    length = x.shape[axis]
    inner = prod(x.shape[axis + 1 :])

    # The summed axis goes last. Vectors run along the axis before it: the inner one, unless that is a single element.
    order = (0, 2, 1) if inner > 1 else (2, 0, 1)
    terms = whole(x).reshape(outer, length, inner).transpose(order)
    sums = whole(node.outputs[0]).reshape(outer, length, inner).transpose(order)
    if node.op.reverse:
        terms = terms.cut(2, length - 1, length, -1)
        sums = sums.cut(2, length - 1, length, -1)
    kernel = Kernel(scan.running_sum, inner=1, exclusive=node.op.exclusive)
    yield Task(kernel, terms.shape[:2], sources=[terms], targets=[sums])


@rule("TOPK_V2")
def top_k(node: Node) -> Iterator[Task]:
    """Lower TOPK_V2 to int32 sort keys, a kernel that keeps each row's largest in a heap, and a gather of the values.

    Declines types whose order does not fit such keys.
    """
    x = whole(inputs(node, 1)[0])
    values, indices = map(whole, node.outputs)
    need(x.dtype.itemsize < 4 or x.dtype in (np.int32, np.float32), "its numbers do not fit 32-bit keys")
    rows = x.reshape(-1, x.shape[-1])
    shape = x.size // x.shape[-1], node.op.k

    keys = temporary(rows.shape, np.int32)
    yield assign(keys, apply(scan.sort_key, rows))
    heap = temporary(shape, np.int64, is_variable=True)
    yield Task(Kernel(scan.largest), shape[:1], sources=[keys], targets=[heap])

    found = temporary(shape, np.int32)
    yield assign(found, apply(scan.place_of, heap))
    yield assign(indices.reshape(*shape), converted(found, indices.dtype))
    yield gather_task(rows.insert(1).insert(2), found.reshape(*shape, 1, 1, 1), values.reshape(*shape, 1))


@rule("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Iterator[Task]:
    """Lower REVERSE_SEQUENCE to a check of the lengths, a task that finds each time step's source, and a gather."""
    x, lengths = map(elements, inputs(node, 2))
    out = elements(node.outputs[0])

    # View both as [batch, time, *others], with at least one other axis.
    first_axes = [node.options[name] % len(x.shape) for name in ("batch_dim", "seq_dim")]
    other_axes = [axis for axis in range(len(x.shape)) if axis not in first_axes]
    x = x.transpose(first_axes + other_axes)
    out = out.transpose(first_axes + other_axes)
    if len(x.shape) == 2:
        x = x.insert(2)
        out = out.insert(2)
    batch, time_steps = x.shape[:2]

    sources = temporary((batch, time_steps), np.int64)
    length = converted(lengths.insert(1), np.int64)
    is_not_negative = operate("ge", length, literal(0, np.int64))
    is_not_too_long = operate("le", length, literal(time_steps, np.int64))
    fits = operate("and_", is_not_negative, is_not_too_long)
    yield from check_all(fits, (batch, 1), "a length is outside 0..{0}", time_steps)

    time = positions(sources, 1, np.int64)
    mirrored = operate("sub", operate("sub", length, literal(1, np.int64)), time)
    yield assign(sources, apply(formulas.select, operate("lt", time, length), mirrored, time))

    rank = len(x.shape)
    time_last = x.transpose([0, *range(2, rank), 1]).insert(1)
    yield gather_task(time_last, sources.reshape(batch, time_steps, *[1] * rank), out)
