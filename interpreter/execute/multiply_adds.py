"""Counting the products that an op sums, by its definition."""

from math import prod

from flatlite.ops.decomposition import Decomposition
from flatlite.ops.graph import Node

# For each op that sums products: the input that holds its weights, and their axis of output channels.
WEIGHTS = {
    "CONV_2D": (1, 0),
    "CONV_3D": (1, 4),
    "DEPTHWISE_CONV_2D": (1, 3),
    "FULLY_CONNECTED": (1, 0),
    "FLATTEN_FULLY_CONNECTED": (1, 1),
    "SPARSE_OUTPUT_FULLY_CONNECTED": (2, 0),
}
# For each transposed convolution: the input that holds its image. Its weights are input 1.
IMAGES = {"TRANSPOSE_CONV": 2, "CONV_3D_TRANSPOSE": 2, "Convolution2DTransposeBias": 0}


def multiply_adds(node: Node) -> int:
    """How many products an op sums. It is 0 for a user's op, whose name says nothing of its meaning."""
    if node.op is None or not node.is_stock:
        return 0
    if isinstance(node.op, Decomposition):
        return sum(map(multiply_adds, node.op.nodes))
    shapes = [spec.shape if spec else () for spec in node.inputs]
    if node.name in WEIGHTS:  # each output sums over one channel's weights
        number, channel_axis = WEIGHTS[node.name]
        channels = max(shapes[number][channel_axis], 1)
        return node.outputs[0].size * prod(shapes[number]) // channels
    if node.name in IMAGES:  # each input pixel meets every weight
        pixels = prod(shapes[IMAGES[node.name]][:-1])
        return pixels * prod(shapes[1])
    if node.name == "BATCH_MATMUL":
        op = getattr(node.op, "inner", node.op)  # a float16 op wraps the float32 one
        depth = shapes[0][-2] if op.transpose_x else shapes[0][-1]
        return node.outputs[0].size * depth
    if node.name.endswith(("LSTM", "RNN", "SVDF")):  # each step of each sample meets every matrix
        matrices = [spec for spec in node.inputs[1:] if spec and spec.ndim == 2 and not spec.is_variable]
        return prod(shapes[0][:-1]) * sum(spec.size for spec in matrices)
    return 0
