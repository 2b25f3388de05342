"""Bridges for convolutions, pools, matrix products and resizing."""

from typing import Any

from flatlite.interpreter.delegates import Node
from flatlite.interpreter.delegates.onnxruntime.bridges.common import (
    bridge,
    channels_first,
    channels_last,
    clamped,
    keeping_nans,
    operands,
)
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph, OnnxValue
from flatlite.ops.builtin.convolution import TransposedConvolution
from flatlite.ops.builtin.matmul import FullyConnected
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.window import Window


def _window_attributes(window: Window) -> dict[str, Any]:
    """The attributes that place a sliding window, which ONNX's convolutions and pools share."""
    return {"kernel_shape": window.kernel, "strides": window.strides, "pads": (*window.before, *window.after)}


def _flat_bias(g: OnnxGraph, bias: Spec | None) -> str | None:
    """A bias with the one axis that ONNX asks for, or None if it is omitted."""
    return g.add("Reshape", bias, [-1]) if bias else None


def _convolution(g: OnnxGraph, node: Node, weight_order: tuple[int, ...], groups: int) -> str:
    """A Conv with its bias and activation.

    `weight_order` transposes the weights to ONNX's [output channels, input channels of a group, height, width].
    """
    x, weights, bias = (*node.inputs, None)[:3]
    window = node.op.window
    inputs = channels_first(g, x), g.add("Transpose", weights, perm=weight_order), _flat_bias(g, bias)
    sums = g.add("Conv", *inputs, group=groups, dilations=window.dilations, **_window_attributes(window))
    return channels_last(g, clamped(g, sums, node.op.arithmetic.bounds))


@bridge("CONV_2D")
def conv_2d(g: OnnxGraph, node: Node) -> str:
    return _convolution(g, node, weight_order=(0, 3, 1, 2), groups=node.op.groups)


@bridge("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(g: OnnxGraph, node: Node) -> str:
    """A grouped convolution, with a group for each input channel."""
    return _convolution(g, node, weight_order=(3, 0, 1, 2), groups=operands(node)[0].shape[3])


@bridge("TRANSPOSE_CONV")
def transpose_conv(g: OnnxGraph, node: Node) -> str:
    _, weights, x, bias = (*node.inputs, None)[:4]
    return transposed_convolution(g, node.op, x, weights, bias)


def transposed_convolution(
    g: OnnxGraph, op: TransposedConvolution, x: OnnxValue, weights: OnnxValue, bias: Spec | None
) -> str:
    """A ConvTranspose with its bias and activation, for the built-in op and for MediaPipe's."""
    window = op.window
    axes = zip(window.image, window.output, window.strides, window.kernel, strict=True)
    # The rows and columns at the end of the result that lie past the last window.
    unreached = [max(size - (cells - 1) * stride - taps, 0) for size, cells, stride, taps in axes]
    inputs = channels_first(g, x), g.add("Transpose", weights, perm=(3, 0, 1, 2)), _flat_bias(g, bias)
    sums = g.add("ConvTranspose", *inputs, output_padding=unreached, **_window_attributes(window))
    return channels_last(g, clamped(g, sums, op.arithmetic.bounds))


@bridge("AVERAGE_POOL_2D")
def average_pool_2d(g: OnnxGraph, node: Node) -> str:
    """An AveragePool that does not count the padding, or a mean if one window is the whole image."""
    image = channels_first(g, *node.inputs)
    window = node.op.window
    if window.kernel == window.image and not any(window.before + window.after):
        # AveragePool would lose digits in one long sum.
        means = g.add("ReduceMean", image, [2, 3])
    else:
        means = g.add("AveragePool", image, count_include_pad=0, **_window_attributes(window))
    return channels_last(g, clamped(g, means, node.op.bounds))


@bridge("AVERAGE_POOL_2D_NCHW")
def average_pool_2d_nchw(g: OnnxGraph, node: Node) -> str:
    return g.add("AveragePool", *node.inputs, **_window_attributes(node.op.pool.window))


@bridge("MAX_POOL_2D")
def max_pool_2d(g: OnnxGraph, node: Node) -> str:
    image = channels_first(g, *node.inputs)
    largest = keeping_nans(g, image, lambda x: g.add("MaxPool", x, **_window_attributes(node.op.window)))
    return channels_last(g, clamped(g, largest, node.op.bounds))


def _dense(g: OnnxGraph, node: Node, op: FullyConnected, *, channels_lead: bool) -> str:
    """A fully connected layer as a Gemm.

    The weights are [output channels, depth] if `channels_lead`, and otherwise [depth, output channels].
    """
    x, weights, bias = (*node.inputs, None)[:3]
    rows = g.add("Reshape", x, [op.rows, op.depth])
    sums = g.add("Gemm", rows, weights, _flat_bias(g, bias), transB=int(channels_lead))
    return g.add("Reshape", clamped(g, sums, op.arithmetic.bounds), op.shape)


@bridge("FULLY_CONNECTED")
def fully_connected(g: OnnxGraph, node: Node) -> str:
    return _dense(g, node, node.op, channels_lead=True)


@bridge("FLATTEN_FULLY_CONNECTED")
def flatten_fully_connected(g: OnnxGraph, node: Node) -> str:
    return _dense(g, node, node.op.dense, channels_lead=False)


@bridge("BATCH_MATMUL")
def batch_matmul(g: OnnxGraph, node: Node) -> str:
    x, y = operands(node)
    left = _matrix_transpose(g, x) if node.op.transpose_x else x
    right = _matrix_transpose(g, y) if node.op.transpose_y else y
    return g.add("MatMul", left, right)


def _matrix_transpose(g: OnnxGraph, x: Spec) -> str:
    """Swap the last two axes."""
    return g.add("Transpose", x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@bridge("RESIZE_BILINEAR")
def resize_bilinear(g: OnnxGraph, node: Node) -> str:
    """RESIZE_BILINEAR as ONNX's Resize, whose coordinate mode stands for the op's two flags."""
    rows = node.op.rows
    batch, height, width, channels = node.outputs[0].shape
    if rows.align_corners:
        mode = "align_corners"
    elif rows.half_pixel_centers:
        mode = "half_pixel"
    else:
        mode = "asymmetric"
    image = channels_first(g, node.inputs[0])
    shape = [batch, channels, height, width]
    resized = g.add("Resize", image, None, None, shape, mode="linear", coordinate_transformation_mode=mode)
    return channels_last(g, resized)


@bridge("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(g: OnnxGraph, node: Node) -> str:
    """Gather the nearest rows and then the nearest columns.

    ONNX's Resize may round a position to the other pixel.
    """
    rows = g.add("Gather", node.inputs[0], node.op.rows.nearest(), axis=1)
    return g.add("Gather", rows, node.op.columns.nearest(), axis=2)
