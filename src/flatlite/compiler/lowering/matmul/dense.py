"""Rules for the matrix products FULLY_CONNECTED and BATCH_MATMUL."""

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
    """Lower FULLY_CONNECTED to one `Dense` contraction. Declines shuffled weights, which come with a second output."""
    need(len(node.outputs) == 1, "its weights are shuffled")
    x, weights, bias = inputs(node, 3)
    yield dense(node.op.arithmetic, whole(x), whole(weights), bias, whole(node.outputs[0]))


def dense(arithmetic: Arithmetic, x: View, weights: View, bias: Spec | None, out: View) -> Task:
    """The `Dense` contraction `out = x @ weights.T + bias`. Declines empty weights.

    Weights are [channels, depth]. The input is read as rows of `depth`, and the output as rows of `channels`.
    """
    need(weights.size, "its weights are empty")
    channels, depth = weights.shape[:2]
    return Dense(arithmetic).of(x.reshape(-1, depth), weights, bias, out.reshape(-1, channels))


@rule("BATCH_MATMUL")
def batch_matmul(node: Node) -> Iterator[Task]:
    """Lower BATCH_MATMUL to one `Dense` contraction, with the second input as its weights."""
    x, y = map(whole, inputs(node, 2))
    if node.op.transpose_x:
        x = _last_axes_swapped(x)
    weights = y if node.op.transpose_y else _last_axes_swapped(y)
    yield Dense(node.op.arithmetic).of(x, weights.insert(len(y.shape) - 2), None, whole(node.outputs[0]))


def _last_axes_swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transpose([*range(rank - 2), rank - 1, rank - 2])
