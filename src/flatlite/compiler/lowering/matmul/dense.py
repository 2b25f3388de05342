"""FULLY_CONNECTED and BATCH_MATMUL."""

from collections.abc import Iterator

from flatlite.compiler.ir.contractions import Dense
from flatlite.compiler.ir.task import Task, need
from flatlite.compiler.ir.view import View, whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.ops.numerics.arithmetic import Arithmetic


@rule("FULLY_CONNECTED")
def fully_connected(node: Node) -> Iterator[Task]:
    need(len(node.outputs) == 1, "its weights are shuffled")
    x, weights, bias = inputs(node, 3)
    yield dense(node.op.arithmetic, whole(x), whole(weights), bias, whole(node.outputs[0]))


def dense(arithmetic: Arithmetic, x: View, weights: View, bias: Spec | None, out: View) -> Task:
    """Weights are [channels, depth], and the input and the output are read as rows of those lengths."""
    need(weights.size, "its weights are empty")
    return Dense(arithmetic).of(x.reshape(-1, weights.shape[1]), weights, bias, out.reshape(-1, weights.shape[0]))


@rule("BATCH_MATMUL")
def batch_matmul(node: Node) -> Iterator[Task]:
    x, y = map(whole, inputs(node, 2))
    x = _swapped(x) if node.op.transpose_x else x
    weights = y if node.op.transpose_y else _swapped(y)
    yield Dense(node.op.arithmetic).of(x, weights.insert(len(y.shape) - 2), None, whole(node.outputs[0]))


def _swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transpose([*range(rank - 2), rank - 1, rank - 2])
