"""Ops that walk along one axis: running sums, the largest elements, and sequences in reverse."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign
from flatlite.compiler.ir.task import Task, apply, need, result
from flatlite.compiler.ir.view import temporary, whole
from flatlite.compiler.kernels import formulas, scan
from flatlite.compiler.lowering.common import converted, inputs, literal, operate, positions
from flatlite.compiler.lowering.indexing import gathering
from flatlite.compiler.lowering.movement import elements
from flatlite.compiler.lowering.reduction import insist
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("CUMSUM")
def cumsum(node: Node) -> Iterator[Task]:
    x, axis = inputs(node, 2)
    need(axis.value is not None, "its axis is not constant")
    need(x.dtype != np.int8, "its terms are quantised")
    along = axis.constant().item() % x.ndim
    shape = prod(x.shape[:along]), x.shape[along], prod(x.shape[along + 1 :])
    order = (0, 2, 1) if shape[2] > 1 else (2, 0, 1)
    terms, sums = (whole(spec).reshape(*shape).transpose(order) for spec in (x, node.outputs[0]))
    if node.op.reverse:
        terms, sums = (view.cut(2, shape[1] - 1, shape[1], -1) for view in (terms, sums))
    kernel = Kernel(scan.running_sum, inner=1, exclusive=node.op.exclusive)
    yield Task(kernel, terms.shape[:2], sources=[terms], targets=[sums])


@rule("TOPK_V2")
def top_k(node: Node) -> Iterator[Task]:
    x, values, places = map(whole, (inputs(node, 1)[0], *node.outputs))
    need(x.dtype.itemsize < 4 or x.dtype in (np.int32, np.float32), "its numbers do not fit 32-bit keys")
    x, shape = x.reshape(-1, x.shape[-1]), (x.size // x.shape[-1], node.op.k)
    yield assign(keys := temporary(x.shape, np.int32), apply(scan.sort_key, x))
    heap = temporary(shape, np.int64, is_variable=True)
    yield Task(Kernel(scan.largest), shape[:1], sources=[keys], targets=[heap])
    yield assign(found := temporary(shape, np.int32), apply(scan.place_of, heap))
    yield assign(places.reshape(*shape), converted(found, places.dtype))
    yield gathering(x.insert(1).insert(2), found.reshape(*shape, 1, 1, 1), values.reshape(*shape, 1), result())


@rule("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Iterator[Task]:
    (x, lengths), out = map(elements, inputs(node, 2)), elements(node.outputs[0])
    axes = [node.options[name] % len(x.shape) for name in ("batch_dim", "seq_dim")]
    order = [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)]
    x, out = (
        view.transpose(order).insert(len(order)) if len(order) == 2 else view.transpose(order) for view in (x, out)
    )
    sources, ends = temporary(x.shape[:2], np.int64), converted(lengths.insert(1), np.int64)
    fits = operate(
        "and_", operate("ge", ends, literal(0, np.int64)), operate("le", ends, literal(x.shape[1], np.int64))
    )
    yield from insist(fits, (x.shape[0], 1), f"a length is outside 0..{x.shape[1]}")
    step = positions(sources, 1, np.int64)
    mirrored = operate("sub", operate("sub", ends, literal(1, np.int64)), step)
    yield assign(sources, apply(formulas.select, operate("lt", step, ends), mirrored, step))
    rank = len(x.shape)
    yield gathering(x.transpose([0, *range(2, rank), 1]).insert(1), sources.reshape(*x.shape[:2], *[1] * rank), out)
