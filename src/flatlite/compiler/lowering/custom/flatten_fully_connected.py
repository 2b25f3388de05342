"""FLATTEN_FULLY_CONNECTED."""

from collections.abc import Iterator

from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("FLATTEN_FULLY_CONNECTED")
def flatten_fully_connected(node: Node) -> Iterator[Task]:
    (x, weights, bias), arithmetic = inputs(node, 3), node.op.dense.arithmetic
    yield dense(arithmetic, whole(x), whole(weights).transpose((1, 0)), bias, whole(node.outputs[0]))
