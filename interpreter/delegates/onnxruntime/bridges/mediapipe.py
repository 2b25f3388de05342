"""Bridges for MediaPipe's custom ops.

A frame is a 4×4 matrix that holds the affine map from a crop's (x, y) to the image's.
"""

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
    """`x[..., start:stop]`."""
    return g.add("Slice", x, [start], [stop], [-1])


def _affine(g: OnnxGraph, frames: OnnxValue) -> tuple[str, str]:
    """Each frame's matrix and shift, for points that are rows of (x, y): [batch, 2, 2] and [batch, 1, 2]."""
    transposed = g.add("Transpose", g.add("Reshape", frames, [-1, 4, 4]), perm=(0, 2, 1))
    xy_columns = _columns(g, transposed, 0, 2)
    matrix = g.add("Gather", xy_columns, [0, 1], axis=1)
    shift = g.add("Gather", xy_columns, [3], axis=1)
    return matrix, shift


@bridge("Landmarks2TransformMatrix")
def landmarks_to_transform_matrix(g: OnnxGraph, node: Node) -> str:
    """The frame of a rotated box around some landmarks. The op's record, `FrameLandmarks`, gives the formula."""
    op = node.op
    (landmarks,) = operands(node)
    batch = landmarks.shape[0]
    points = _columns(g, g.add("Reshape", landmarks, [batch, -1, 3]), 0, 2)

    # ONNX has no atan2, but the line's direction is already (cos, sin) of its angle.
    line = g.add("Sub", g.add("Gather", points, [op.right], axis=1), g.add("Gather", points, [op.left], axis=1))
    length = g.add("ReduceL2", line, [-1])
    heading = g.add("Div", line, length)
    if op.target_angle is None:
        # The smaller rotation that levels the line: one that points left is reversed.
        points_left = g.add("Less", _columns(g, line, 0, 1), 0.0)
        heading = g.add("Where", points_left, g.add("Neg", heading), heading)
    else:
        # A line of no length has angle 0, as atan2 would give. The product subtracts the target angle.
        cosine = cos(op.target_angle)
        sine = sin(op.target_angle)
        heading = g.add("Where", g.add("Equal", length, 0.0), _floats(1, 0), heading)
        heading = g.add("MatMul", heading, _floats([cosine, -sine], [sine, cosine]))
    # From (cos, sin) to [[cos, −sin], [sin, cos]].
    rotation = g.add("Reshape", g.add("MatMul", heading, _floats([1, 0, 0, 1], [0, -1, 1, 0])), [batch, 2, 2])

    # The box around the subset, along its own axes.
    upright = g.add("MatMul", g.add("Gather", points, op.subset, axis=1), rotation)
    low = keeping_nans(g, upright, lambda x: g.add("ReduceMin", x, [1]), sign=-1.0)
    high = g.add("ReduceMax", upright, [1])

    to_image = g.add("Mul", rotation, _floats(*op.image_scale)[:, None])
    size = g.add("Sub", high, low)
    linear = g.add("Mul", g.add("Mul", to_image, size), _floats(*op.zoom))
    box_centre = g.add("Mul", to_image, g.add("Mul", g.add("Add", low, high), 0.5))
    crop_centre = g.add("Mul", linear, _floats(*op.crop_centre))
    shift = g.add("ReduceSum", g.add("Sub", box_centre, crop_centre), [-1])

    top_rows = g.add("Concat", linear, np.zeros((batch, 2, 1), np.float32), shift, axis=2)
    bottom_rows = np.broadcast_to(np.eye(4, dtype=np.float32)[2:], (batch, 2, 4))
    return g.add("Concat", top_rows, bottom_rows, axis=1)


@bridge("TransformLandmarks")
def transform_landmarks(g: OnnxGraph, node: Node) -> str:
    """Map each landmark's (x, y) through its frame, and keep any z."""
    landmarks, frames = operands(node)
    matrix, shift = _affine(g, frames)
    points = g.add("Reshape", landmarks, [landmarks.shape[0], -1, node.op.dimensions])
    rotated = g.add("MatMul", _columns(g, points, 0, 2), matrix)
    moved = g.add("Add", rotated, g.add("Mul", shift, float(node.op.shift_scale)))
    if node.op.dimensions == 3:
        moved = g.add("Concat", moved, _columns(g, points, 2, 3), axis=2)
    return g.add("Reshape", moved, landmarks.shape)


@bridge("TransformTensor", "TransformTensorBilinear")
def transform_tensor(g: OnnxGraph, node: Node) -> str:
    """Crop an image through a frame by bilinear sampling. Positions outside the image give 0."""
    op = node.op
    image, frames = operands(node)
    batch, rows, columns, _ = image.shape
    matrix, shift = _affine(g, frames)
    centre = 0.5 if op.half_pixel else 0.0
    # Each pixel of the crop as a row of (x, y), and then its position in the image.
    pixels = np.indices((op.height, op.width), np.float32)[::-1].reshape(2, -1).T + centre
    positions = g.add("Add", g.add("MatMul", pixels, matrix), g.add("Sub", shift, centre))
    positions = g.add("Reshape", positions, [batch, op.height, op.width, 2])

    last = _floats(columns - 1, rows - 1)
    beyond = g.add("Or", g.add("Less", positions, 0.0), g.add("Greater", positions, last))
    outside = g.add("Or", _columns(g, beyond, 0, 1), _columns(g, beyond, 1, 2))
    grid = g.add("Sub", g.add("Mul", positions, 2 / np.maximum(last, 1)), 1.0)  # GridSample's run from −1 to 1
    crop = g.add("GridSample", channels_first(g, image), grid, mode="bilinear", align_corners=1)
    return g.add("Where", outside, 0.0, channels_last(g, crop))
