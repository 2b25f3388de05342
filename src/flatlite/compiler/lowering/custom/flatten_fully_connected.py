"""The rule for FLATTEN_FULLY_CONNECTED."""

from collections.abc import Iterator

from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("FLATTEN_FULLY_CONNECTED")
def flatten_fully_connected(node: Node) -> Iterator[Task]:
    """Lower to one `Dense` contraction. The model stores its weights as [depth, channels]. Declines empty weights."""
    x, weights, bias = inputs(node, 3)
    yield dense(node.op.dense.arithmetic, whole(x), whole(weights).transpose((1, 0)), bias, whole(node.outputs[0]))
