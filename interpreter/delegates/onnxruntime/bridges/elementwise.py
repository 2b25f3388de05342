"""Bridges for the ops that work element by element."""

from functools import reduce
from math import pi, sqrt

import numpy as np

from flatlite.interpreter.delegates import Node
from flatlite.interpreter.delegates.onnxruntime.bridges.common import bridge, clamped, operands, require_floats
from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph, onnx_type
from flatlite.ops.contract import require

SAME_MEANING = {
    "ABS": "Abs",
    "CEIL": "Ceil",
    "COS": "Cos",
    "ELU": "Elu",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "HARD_SWISH": "HardSwish",
    "LOG": "Log",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "ROUND": "Round",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "TANH": "Tanh",
}
ARITHMETIC = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}
LOGIC = {
    "EQUAL": "Equal",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
}


@bridge(*SAME_MEANING)
def same_meaning(g: OnnxGraph, node: Node) -> str:
    """A float op that is one ONNX operator under another name."""
    require_floats(node)
    return g.add(SAME_MEANING[node.name], *node.inputs)


@bridge(*ARITHMETIC)
def arithmetic(g: OnnxGraph, node: Node) -> str:
    """A binary op with its fused activation. On integers, division and fused activations are declined."""
    result = g.add(ARITHMETIC[node.name], *node.inputs)
    if node.outputs[0].dtype == np.float32:
        return clamped(g, result, node.op.bounds)
    require(node.name != "DIV", "it divides integers, and a zero must raise an error")
    require(node.options["fused_activation_function"] == "NONE", "it has a fused activation on integers")
    return result


@bridge("ADD_N")
def add_in_order(g: OnnxGraph, node: Node) -> str:
    """A chain of additions from left to right, which fixes the order of rounding."""
    return reduce(lambda total, term: g.add("Add", total, term), map(g.name, node.inputs))


@bridge("SQUARE")
def square(g: OnnxGraph, node: Node) -> str:
    return g.add("Mul", node.inputs[0], node.inputs[0])


@bridge("SQUARED_DIFFERENCE")
def squared_difference(g: OnnxGraph, node: Node) -> str:
    difference = g.add("Sub", *node.inputs)
    return g.add("Mul", difference, difference)


@bridge("RSQRT")
def inverse_square_root(g: OnnxGraph, node: Node) -> str:
    return g.add("Reciprocal", g.add("Sqrt", *node.inputs))


@bridge("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def clamp(g: OnnxGraph, node: Node) -> str:
    return clamped(g, g.name(node.inputs[0]), node.op.bounds)


@bridge("LEAKY_RELU")
def leaky_relu(g: OnnxGraph, node: Node) -> str:
    return g.add("LeakyRelu", *node.inputs, alpha=float(node.op.alpha))


@bridge("LOGISTIC")
def logistic(g: OnnxGraph, node: Node) -> str:
    """1 / (1 + exp(−x)), written out.

    ONNX Runtime's Sigmoid loses small results: it gives 0 at −20, where a logarithm may follow.
    """
    return g.add("Reciprocal", g.add("Add", g.add("Exp", g.add("Neg", *node.inputs)), 1.0))


@bridge("GELU")
def gelu(g: OnnxGraph, node: Node) -> str:
    """x × Φ(x), where Φ(x) = (1 + erf(x / √2)) / 2.

    The approximate form has tanh(√(2 / π) × (x + 0.044715 x³)) in place of the erf.
    """
    (x,) = node.inputs
    if node.options["approximate"]:
        cube = g.add("Mul", g.add("Mul", x, x), x)
        cubic = g.add("Add", x, g.add("Mul", cube, 0.044715))
        gate = g.add("Tanh", g.add("Mul", cubic, sqrt(2 / pi)))
    else:
        gate = g.add("Erf", g.add("Div", x, sqrt(2)))
    return g.add("Mul", g.add("Mul", x, 0.5), g.add("Add", gate, 1.0))


@bridge(*LOGIC)
def logic(g: OnnxGraph, node: Node) -> str:
    return g.add(LOGIC[node.name], *node.inputs)


@bridge("NOT_EQUAL")
def not_equal(g: OnnxGraph, node: Node) -> str:
    return g.add("Not", g.add("Equal", *node.inputs))


@bridge("SELECT", "SELECT_V2")
def select(g: OnnxGraph, node: Node) -> str:
    """A Where, with the condition reshaped so that it broadcasts as the op requires."""
    condition, if_true, if_false = operands(node)
    require(if_true.dtype != bool, "it chooses between booleans, which ONNX Runtime's Where cannot")
    chosen = g.add("Where", g.add("Reshape", condition, node.op.condition_shape), if_true, if_false)
    return g.add("Reshape", chosen, node.op.shape)


@bridge("CAST")
def cast(g: OnnxGraph, node: Node) -> str:
    require(node.op.bounds is None, "it casts floats to integers, which ONNX leaves undefined out of range")
    return g.add("Cast", *node.inputs, to=onnx_type(node.outputs[0]))
