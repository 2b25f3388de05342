"""Rules for convolutions. Each views its weights as [output channels, *taps, input channels of a group]."""

from collections.abc import Iterator

from flatlite.compiler.ir.contractions import Conv, Depthwise, Transposed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("CONV_2D")
def conv_2d(node: Node) -> Iterator[Task]:
    """Lower CONV_2D to one `Conv` contraction."""
    op = node.op
    x, weights, bias = inputs(node, 3)
    yield Conv(op.arithmetic, op.window).of(whole(x), whole(weights), bias, whole(node.outputs[0]))


@rule("CONV_3D")
def conv_3d(node: Node) -> Iterator[Task]:
    """Lower CONV_3D to one `Conv` contraction. The model stores its weights with the output channels last."""
    op = node.op.convolution
    x, weights, bias = inputs(node, 3)
    filters = whole(weights).transpose((4, 0, 1, 2, 3))
    yield Conv(op.arithmetic, op.window).of(whole(x), filters, bias, whole(node.outputs[0]))


@rule("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(node: Node) -> Iterator[Task]:
    """Lower DEPTHWISE_CONV_2D to one `Depthwise` contraction. The model's weights are [1, height, width, channels]."""
    op = node.op
    x, weights, bias = inputs(node, 3)
    filters = whole(weights).transpose((3, 1, 2, 0))
    yield Depthwise(op.arithmetic, op.window).of(whole(x), filters, bias, whole(node.outputs[0]))


@rule("TRANSPOSE_CONV")
def transpose_conv(node: Node) -> Iterator[Task]:
    """Lower TRANSPOSE_CONV to one `Transposed` contraction."""
    op = node.op
    _output_shape, weights, x, bias = inputs(node, 4)
    yield Transposed(op.arithmetic, op.window).of(whole(x), whole(weights), bias, whole(node.outputs[0]))
