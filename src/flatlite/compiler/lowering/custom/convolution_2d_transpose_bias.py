"""The rule for Convolution2DTransposeBias."""

from collections.abc import Iterator

from flatlite.compiler.ir.contractions import Transposed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("Convolution2DTransposeBias")
def convolution_2d_transpose_bias(node: Node) -> Iterator[Task]:
    """Lower to one `Transposed` contraction, as for TRANSPOSE_CONV."""
    op = node.op.convolution
    x, weights, bias = inputs(node, 3)
    yield Transposed(op.arithmetic, op.window).of(whole(x), whole(weights), bias, whole(node.outputs[0]))
