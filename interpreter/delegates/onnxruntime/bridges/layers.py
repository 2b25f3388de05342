"""Convolutions, pools, matrix products and resizing."""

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


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.strides, "pads": (*window.before, *window.after)}


def _vector(g: OnnxGraph, bias: Spec | None) -> str | None:
    return g.add("Reshape", bias, [-1]) if bias else None


def _convolution(g: OnnxGraph, node: Node, weight_order: tuple[int, ...], groups: int) -> str:
    x, weights, bias = (*node.inputs, None)[:3]
    window = node.op.window
    inputs = channels_first(g, x), g.add("Transpose", weights, perm=weight_order), _vector(g, bias)
    sums = g.add("Conv", *inputs, group=groups, dilations=window.dilations, **_geometry(window))
    return channels_last(g, clamped(g, sums, node.op.arithmetic.bounds))


@bridge("CONV_2D")
def conv_2d(g: OnnxGraph, node: Node) -> str:
    return _convolution(g, node, (0, 3, 1, 2), node.op.groups)


@bridge("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(g: OnnxGraph, node: Node) -> str:
    return _convolution(g, node, (3, 0, 1, 2), groups=operands(node)[0].shape[3])


@bridge("TRANSPOSE_CONV")
def transpose_conv(g: OnnxGraph, node: Node) -> str:
    _, weights, x, bias = (*node.inputs, None)[:4]
    return transposed_convolution(g, node.op, x, weights, bias)


def transposed_convolution(
    g: OnnxGraph, op: TransposedConvolution, x: OnnxValue, weights: OnnxValue, bias: Spec | None
) -> str:
    window = op.window
    axes = zip(window.image, window.output, window.strides, window.kernel, strict=True)
    unreached = [max(size - (cells - 1) * stride - taps, 0) for size, cells, stride, taps in axes]
    inputs = channels_first(g, x), g.add("Transpose", weights, perm=(3, 0, 1, 2)), _vector(g, bias)
    sums = g.add("ConvTranspose", *inputs, output_padding=unreached, **_geometry(window))
    return channels_last(g, clamped(g, sums, op.arithmetic.bounds))


@bridge("AVERAGE_POOL_2D")
def average_pool_2d(g: OnnxGraph, node: Node) -> str:
    image, window = channels_first(g, *node.inputs), node.op.window
    if window.kernel == window.image and not any(window.before + window.after):
        # AveragePool would lose digits in one long sum.
        means = g.add("ReduceMean", image, [2, 3])
    else:
        means = g.add("AveragePool", image, count_include_pad=0, **_geometry(window))
    return channels_last(g, clamped(g, means, node.op.bounds))


@bridge("AVERAGE_POOL_2D_NCHW")
def average_pool_2d_nchw(g: OnnxGraph, node: Node) -> str:
    return g.add("AveragePool", *node.inputs, **_geometry(node.op.pool.window))


@bridge("MAX_POOL_2D")
def max_pool_2d(g: OnnxGraph, node: Node) -> str:
    image = channels_first(g, *node.inputs)
    largest = keeping_nans(g, image, lambda x: g.add("MaxPool", x, **_geometry(node.op.window)))
    return channels_last(g, clamped(g, largest, node.op.bounds))


def _dense(g: OnnxGraph, node: Node, op: FullyConnected, *, channels_lead: bool) -> str:
    x, weights, bias = (*node.inputs, None)[:3]
    rows = g.add("Reshape", x, [op.rows, op.depth])
    sums = g.add("Gemm", rows, weights, _vector(g, bias), transB=int(channels_lead))
    return g.add("Reshape", clamped(g, sums, op.arithmetic.bounds), op.shape)


@bridge("FULLY_CONNECTED")
def fully_connected(g: OnnxGraph, node: Node) -> str:
    return _dense(g, node, node.op, channels_lead=True)


@bridge("FLATTEN_FULLY_CONNECTED")
def flatten_fully_connected(g: OnnxGraph, node: Node) -> str:
    return _dense(g, node, node.op.dense, channels_lead=False)


@bridge("BATCH_MATMUL")
def batch_matmul(g: OnnxGraph, node: Node) -> str:
    x, y = (
        g.add("Transpose", spec, perm=[*range(spec.ndim - 2), spec.ndim - 1, spec.ndim - 2]) if swapped else spec
        for spec, swapped in zip(operands(node), (node.op.transpose_x, node.op.transpose_y), strict=True)
    )
    return g.add("MatMul", x, y)


@bridge("RESIZE_BILINEAR")
def resize_bilinear(g: OnnxGraph, node: Node) -> str:
    rows = node.op.rows
    batch, height, width, channels = node.outputs[0].shape
    mode = "align_corners" if rows.align_corners else "half_pixel" if rows.half_pixel_centers else "asymmetric"
    image, shape = channels_first(g, node.inputs[0]), [batch, channels, height, width]
    resized = g.add("Resize", image, None, None, shape, mode="linear", coordinate_transformation_mode=mode)
    return channels_last(g, resized)


@bridge("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(g: OnnxGraph, node: Node) -> str:
    """By index, as ONNX's Resize may round a position to the other pixel."""
    rows = g.add("Gather", node.inputs[0], node.op.rows.nearest(), axis=1)
    return g.add("Gather", rows, node.op.columns.nearest(), axis=2)
