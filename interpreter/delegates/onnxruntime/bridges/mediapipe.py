"""MediaPipe's custom ops."""

from math import cos, sin

import numpy as np

from flatlite.base.arrays import Array
from flatlite.interpreter.delegates import Node
from flatlite.interpreter.delegates.onnxruntime.bridges.common import (
    bridge,
    channels_first,
    channels_last,
    keeping_nans,
    operands,
)
from flatlite.interpreter.delegates.onnxruntime.bridges.layers import transposed_convolution
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph, OnnxValue


@bridge("Convolution2DTransposeBias")
def convolution_2d_transpose_bias(g: OnnxGraph, node: Node) -> str:
    x, weights, bias = node.inputs
    return transposed_convolution(g, node.op.convolution, x, weights, bias)


def _floats(*numbers: object) -> Array:
    return np.array(numbers, np.float32)


def _columns(g: OnnxGraph, x: OnnxValue, start: int, stop: int) -> str:
    return g.add("Slice", x, [start], [stop], [-1])


def _affine(g: OnnxGraph, frames: OnnxValue) -> tuple[str, str]:
    """Each frame's matrix and shift, for points that are rows of (x, y): [batch, 2, 2] and [batch, 1, 2]."""
    columns = _columns(g, g.add("Transpose", g.add("Reshape", frames, [-1, 4, 4]), perm=(0, 2, 1)), 0, 2)
    return g.add("Gather", columns, [0, 1], axis=1), g.add("Gather", columns, [3], axis=1)


@bridge("Landmarks2TransformMatrix")
def landmarks_to_transform_matrix(g: OnnxGraph, node: Node) -> str:
    op, (landmarks,) = node.op, operands(node)
    batch = landmarks.shape[0]
    points = _columns(g, g.add("Reshape", landmarks, [batch, -1, 3]), 0, 2)

    # ONNX has no atan2, but the line's direction is already (cos, sin) of its angle.
    line = g.add("Sub", g.add("Gather", points, [op.right], axis=1), g.add("Gather", points, [op.left], axis=1))
    length = g.add("ReduceL2", line, [-1])
    heading = g.add("Div", line, length)
    if op.target_angle is None:
        heading = g.add("Where", g.add("Less", _columns(g, line, 0, 1), 0.0), g.add("Neg", heading), heading)
    else:
        c, s = cos(op.target_angle), sin(op.target_angle)
        heading = g.add("Where", g.add("Equal", length, 0.0), _floats(1, 0), heading)
        heading = g.add("MatMul", heading, _floats([c, -s], [s, c]))
    turn = g.add("Reshape", g.add("MatMul", heading, _floats([1, 0, 0, 1], [0, -1, 1, 0])), [batch, 2, 2])

    upright = g.add("MatMul", g.add("Gather", points, op.subset, axis=1), turn)
    low = keeping_nans(g, upright, lambda x: g.add("ReduceMin", x, [1]), sign=-1.0)
    high = g.add("ReduceMax", upright, [1])
    turn = g.add("Mul", turn, _floats(*op.image_scale)[:, None])
    linear = g.add("Mul", g.add("Mul", turn, g.add("Sub", high, low)), _floats(*op.zoom))
    centre = g.add("Mul", turn, g.add("Mul", g.add("Add", low, high), 0.5))
    shift = g.add("ReduceSum", g.add("Sub", centre, g.add("Mul", linear, _floats(*op.crop_centre))), [-1])
    top = g.add("Concat", linear, np.zeros((batch, 2, 1), np.float32), shift, axis=2)
    return g.add("Concat", top, np.broadcast_to(np.eye(4, dtype=np.float32)[2:], (batch, 2, 4)), axis=1)


@bridge("TransformLandmarks")
def transform_landmarks(g: OnnxGraph, node: Node) -> str:
    landmarks, frames = operands(node)
    matrix, shift = _affine(g, frames)
    points = g.add("Reshape", landmarks, [landmarks.shape[0], -1, node.op.dimensions])
    turned = g.add("MatMul", _columns(g, points, 0, 2), matrix)
    moved = g.add("Add", turned, g.add("Mul", shift, float(node.op.shift_scale)))
    if node.op.dimensions == 3:
        moved = g.add("Concat", moved, _columns(g, points, 2, 3), axis=2)
    return g.add("Reshape", moved, landmarks.shape)


@bridge("TransformTensor", "TransformTensorBilinear")
def transform_tensor(g: OnnxGraph, node: Node) -> str:
    op, (image, frames) = node.op, operands(node)
    batch, rows, columns, _ = image.shape
    matrix, shift = _affine(g, frames)
    centre = 0.5 if op.half_pixel else 0.0
    pixels = np.indices((op.height, op.width), np.float32)[::-1].reshape(2, -1).T + centre
    places = g.add("Add", g.add("MatMul", pixels, matrix), g.add("Sub", shift, centre))
    places = g.add("Reshape", places, [batch, op.height, op.width, 2])

    last = _floats(columns - 1, rows - 1)
    beyond = g.add("Or", g.add("Less", places, 0.0), g.add("Greater", places, last))
    outside = g.add("Or", _columns(g, beyond, 0, 1), _columns(g, beyond, 1, 2))
    grid = g.add("Sub", g.add("Mul", places, 2 / np.maximum(last, 1)), 1.0)  # from −1 to 1
    crop = g.add("GridSample", channels_first(g, image), grid, mode="bilinear", align_corners=1)
    return g.add("Where", outside, 0.0, channels_last(g, crop))
