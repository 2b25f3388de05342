"""FULLY_CONNECTED and BATCH_MATMUL."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Reduce
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.rules import Lowering, bridge, need
from flatlite.compiler.selection.formats import HybridFormat, format_of
from flatlite.compiler.selection.products import packed_product, product, staged
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.ops.numerics.arithmetic import Arithmetic


@bridge("FULLY_CONNECTED")
def fully_connected(node: Node, lowering: Lowering) -> Iterator[Task]:
    need(len(node.outputs) == 1, "its weights are shuffled")
    x, weights, bias = inputs(node, 3)
    return dense(lowering.target, node.op.arithmetic, whole(x), whole(weights), bias, whole(node.outputs[0]))


def dense(
    target: Target, arithmetic: Arithmetic, x: View, weights: View, bias: Spec | None, out: View
) -> Iterator[Task]:
    """Weights are [channels, depth], and the input and the output are read as rows of those lengths."""
    need(weights.size, "its weights are empty")
    x, out = x.reshape(-1, weights.shape[1]), out.reshape(-1, weights.shape[0])
    form = format_of(arithmetic, x, weights, bias, target)
    rows, tasks = staged(form, x.shape)
    yield from tasks
    if isinstance(form, HybridFormat) and form.arithmetic.block_size:
        yield from _blockwise(target, form, rows, weights, out)
    else:
        yield from product(target, form, rows, weights, out)


def _blockwise(target: Target, form: HybridFormat, x: View, weights: View, out: View) -> Iterator[Task]:
    """One product for each block of the depth, with its own scales, and then their sum."""
    (rows, channels), size = out.shape, form.arithmetic.block_size
    need(size % form.dot.group == 0, "its blocks are not whole groups")
    blocks = form.centred(weights.array()).reshape(channels, 1, -1, size).swapaxes(0, 2)
    parts = temporary((rows, len(blocks), channels), np.float32)
    form.weight_scales = form.weight_scales.T[:, None]
    start = form.start(blocks, 1)
    x = x.reshape(rows, -1, size).transpose((1, 0, 2))
    yield packed_product(target, form.dot, x, blocks, start, parts.transpose((1, 0, 2)), form.real(result()))
    yield Task(Reduce("sum", "float32"), out.shape, [(out, form.biased(result()))], [parts.transpose((0, 2, 1))])


@bridge("BATCH_MATMUL")
def batch_matmul(node: Node, lowering: Lowering) -> Iterator[Task]:
    (x, y), out = map(whole, inputs(node, 2)), whole(node.outputs[0])
    x = _swapped(x) if node.op.transpose_x else x
    weights = y if node.op.transpose_y else _swapped(y)
    channels_first = weights.transpose([len(y.shape) - 2, *range(len(y.shape) - 2), len(y.shape) - 1])
    form = format_of(node.op.arithmetic, x, channels_first, None, lowering.target)
    rows, tasks = staged(form, x.shape)
    yield from tasks
    rows = rows.broadcast((*out.shape[:-1], x.shape[-1]))
    yield from product(lowering.target, form, rows, weights.insert(len(y.shape) - 2), out)


def _swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transpose([*range(rank - 2), rank - 1, rank - 2])
