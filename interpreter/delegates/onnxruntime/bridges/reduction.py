"""Bridges for the ops that combine the elements along some axes."""

from flatlite.interpreter.delegates import Node
from flatlite.interpreter.delegates.onnxruntime.bridges.common import bridge, keeping_nans, require_floats
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph, OnnxValue

TOTALS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_PROD": "ReduceProd"}
# Each with the `sign` that `keeping_nans` takes.
EXTREMES = {"REDUCE_MAX": ("ReduceMax", 1.0), "REDUCE_MIN": ("ReduceMin", -1.0)}


def _reduced(g: OnnxGraph, node: Node, op_type: str, x: OnnxValue) -> str:
    """Reduce `x` over the node's axes. With no axes it is unchanged, where ONNX would reduce over all of them."""
    require_floats(node)
    over = node.op.over
    return g.add(op_type, x, over.axes, keepdims=int(over.keep_dims)) if over.axes else g.name(x)


@bridge(*TOTALS)
def total(g: OnnxGraph, node: Node) -> str:
    """A mean, sum or product."""
    return _reduced(g, node, TOTALS[node.name], node.inputs[0])


@bridge(*EXTREMES)
def extreme(g: OnnxGraph, node: Node) -> str:
    """A maximum or minimum, through which NaNs propagate."""
    op_type, sign = EXTREMES[node.name]
    return keeping_nans(g, node.inputs[0], lambda x: _reduced(g, node, op_type, x), sign)


@bridge("SOFTMAX")
def softmax(g: OnnxGraph, node: Node) -> str:
    """softmax(beta × x) along the last axis."""
    (x,) = node.inputs
    beta = float(node.op.beta)
    if beta == 1:
        return g.add("Softmax", x, axis=-1)
    # Subtracting first keeps the differences that scaling large values would round away.
    shifted = g.add("Sub", x, g.add("ReduceMax", x, [-1]))
    return g.add("Softmax", g.add("Mul", shifted, beta), axis=-1)
