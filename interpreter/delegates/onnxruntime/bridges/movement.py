"""Bridges for the ops that move elements without changing them.

Many of these ops' records hold a `Walk` for each output: an offset, a shape and strides into the input.
"""

from functools import partial
from math import prod

import numpy as np
from onnx import TensorProto

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.interpreter.delegates import Node
from flatlite.interpreter.delegates.onnxruntime.bridges.common import bridge, clamped, operands, require_floats
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph, OnnxValue
from flatlite.ops.contract import Spec, require
from flatlite.ops.geometry.indexing import check_indices
from flatlite.ops.geometry.rearrange import Rearrange, Walk

BEFORE_FIRST = -(2**31)  # where a backward slice ends if it takes element 0


@bridge("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(g: OnnxGraph, node: Node) -> str:
    return g.add("Reshape", node.inputs[0], node.outputs[0].shape)


@bridge("TRANSPOSE", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def permute(g: OnnxGraph, node: Node) -> str:
    """A Transpose between two Reshapes, for an op that reorders all of its input.

    Since the walk covers the whole input, sorting its axes by stride gives the order in which they are stored.
    """
    (walk,) = node.op.walks
    stored = np.argsort(np.negative(walk.strides), kind="stable")
    blocks = g.add("Reshape", node.inputs[0], [walk.shape[axis] for axis in stored])
    walked = g.add("Transpose", blocks, perm=np.argsort(stored).tolist()) if walk.shape else blocks
    return g.add("Reshape", walked, node.outputs[0].shape)


@bridge("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "REVERSE_V2")
def slices(g: OnnxGraph, node: Node) -> list[str]:
    """A Slice for each output, reshaped to drop or add axes of length 1."""
    require(isinstance(node.op, Rearrange), "where it starts depends on the data")
    x = operands(node)[node.op.source]
    results = []
    for walk, output in zip(node.op.walks, node.outputs, strict=True):
        part = _sliced(g, x, walk) if x.ndim else x
        results.append(g.add("Reshape", part, output.shape))
    return results


def _sliced(g: OnnxGraph, x: Spec, walk: Walk) -> str:
    """The Slice that takes the elements of a strided walk over `x`.

    The walk's offset gives the start on each axis. An axis along which the walk does not move keeps one element.
    """
    starts = list(map(int, np.unravel_index(walk.offset, x.shape)))
    stops = [start + 1 for start in starts]
    steps = [1] * x.ndim
    axis_strides = [prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    for length, stride in zip(walk.shape, walk.strides, strict=True):
        if length > 1:  # then a step is shorter than its axis, so the stride tells which axis that is
            axis = next(axis for axis in range(x.ndim) if axis_strides[axis] <= abs(stride))
            steps[axis] = stride // axis_strides[axis]
            stop = starts[axis] + length * steps[axis]
            stops[axis] = stop if stop >= 0 else BEFORE_FIRST
    return g.add("Slice", x, starts, stops, range(x.ndim), steps)


@bridge("TILE")
def tile(g: OnnxGraph, node: Node) -> str:
    x, multiples = operands(node)
    return g.add("Tile", x, multiples.constant().tolist()) if x.ndim else g.name(x)


@bridge("BROADCAST_TO")
def broadcast_to(g: OnnxGraph, node: Node) -> str:
    return g.add("Expand", node.inputs[0], node.outputs[0].shape)


@bridge("CONCATENATION")
def concatenation(g: OnnxGraph, node: Node) -> str:
    parts = [x if x.ndim else g.add("Reshape", x, [1]) for x in operands(node)]
    joined = g.add("Concat", *parts, axis=node.op.axis)
    if node.options["fused_activation_function"] == "NONE":
        return joined
    require_floats(node)
    return clamped(g, joined, node.op.bounds)


@bridge("PACK")
def pack(g: OnnxGraph, node: Node) -> str:
    parts = [g.add("Unsqueeze", x, [node.op.axis]) for x in node.inputs]
    return g.add("Concat", *parts, axis=node.op.axis)


@bridge("PAD", "PADV2")
def pad(g: OnnxGraph, node: Node) -> str:
    """A Pad with a constant. ONNX lists every axis's amount before, and then every axis's amount after."""
    x = operands(node)[0]
    fill = g.add("Reshape", node.inputs[2], []) if node.op.fill is None else np.array(node.op.fill, x.dtype)
    return g.add("Pad", x, np.int64(node.op.amounts).T.ravel(), fill) if x.ndim else g.name(x)


@bridge("MIRROR_PAD")
def mirror_pad(g: OnnxGraph, node: Node) -> str:
    """A Gather of mirrored indices along each padded axis, as ONNX's Pad cannot repeat the edge in a reflection."""
    x = operands(node)[0]
    mode = "symmetric" if node.op.repeats_edge else "reflect"
    padded = g.name(x)
    for axis, amounts in enumerate(node.op.amounts):
        if any(amounts):
            indices = np.pad(np.arange(x.shape[axis]), amounts, mode)  # type: ignore[call-overload]
            padded = g.add("Gather", padded, indices, axis=axis)
    return padded


@bridge("GATHER")
def gather(g: OnnxGraph, node: Node) -> str:
    require(node.op.batch_dims == 0, "it has batch_dims, which ONNX's Gather lacks")
    x, indices = operands(node)
    return g.add("Gather", x, _checked_indices(g, node, indices, (x.shape[node.op.axis],)), axis=node.op.axis)


@bridge("EMBEDDING_LOOKUP")
def embedding_lookup(g: OnnxGraph, node: Node) -> str:
    ids, table = operands(node)
    return g.add("Gather", table, _checked_indices(g, node, ids, table.shape[:1]), axis=0)


@bridge("GATHER_ND")
def gather_nd(g: OnnxGraph, node: Node) -> str:
    require(node.op.depth, "its indices have no coordinates")
    x, indices = operands(node)
    return g.add("GatherND", x, _checked_indices(g, node, indices, x.shape[: node.op.depth]))


def _checked_indices(g: OnnxGraph, node: Node, indices: Spec, lengths: Shape) -> OnnxValue:
    """Indices as int64, with a bounds check against the `lengths` of the axes that they index.

    Constant indices are checked now. For others, ONNX would count a negative index from the end, and a graph cannot
    raise. So one that is out of range is read as 0, and refused after the run.
    """
    test = partial(_refuse_outside, str(node), lengths)
    if indices.value is not None:
        test(indices.value)
        return indices.value.astype(np.int64)
    g.check(indices, test)
    last = lengths[0] - 1 if len(lengths) == 1 else [length - 1 for length in lengths]
    wide = g.add("Cast", indices, to=TensorProto.INT64)
    inside = g.add("And", g.add("GreaterOrEqual", wide, 0), g.add("LessOrEqual", wide, last))
    return g.add("Where", inside, wide, 0)


def _refuse_outside(node: str, lengths: Shape, indices: Array) -> None:
    """Raise an `OpError` that names the node if any index is out of range."""
    try:
        for coordinates, length in zip(indices.reshape(-1, len(lengths)).T, lengths, strict=True):
            check_indices(coordinates, length)
    except OpError as error:
        raise OpError(f"{node}: {error}") from None
