"""Convolutions."""

from collections.abc import Iterator

from flatlite.compiler.ir.contractions import Conv, Depthwise, Transposed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import whole
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("CONV_2D")
def conv_2d(node: Node) -> Iterator[Task]:
    (x, weights, bias), op = inputs(node, 3), node.op
    yield Conv(op.arithmetic, op.window).of(whole(x), whole(weights), bias, whole(node.outputs[0]))


@rule("CONV_3D")
def conv_3d(node: Node) -> Iterator[Task]:
    (x, weights, bias), op = inputs(node, 3), node.op.convolution
    filters = whole(weights).transpose((4, 0, 1, 2, 3))
    yield Conv(op.arithmetic, op.window).of(whole(x), filters, bias, whole(node.outputs[0]))


@rule("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(node: Node) -> Iterator[Task]:
    (x, weights, bias), op = inputs(node, 3), node.op
    filters = whole(weights).transpose((3, 1, 2, 0))
    yield Depthwise(op.arithmetic, op.window).of(whole(x), filters, bias, whole(node.outputs[0]))


@rule("TRANSPOSE_CONV")
def transpose_conv(node: Node) -> Iterator[Task]:
    (_, weights, x, bias), op = inputs(node, 4), node.op
    yield Transposed(op.arithmetic, op.window).of(whole(x), whole(weights), bias, whole(node.outputs[0]))
