"""Ops that work element by element."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Step, Task, apply, need, step
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering import codes
from flatlite.compiler.lowering.common import bounded, converted, inputs, literal, operate
from flatlite.compiler.lowering.reduction import insist
from flatlite.compiler.lowering.rules import rule
from flatlite.jit import functions
from flatlite.ops.builtin.conversion import Cast
from flatlite.ops.builtin.logic import QuantizedComparison, RealComparison
from flatlite.ops.builtin.unary import NotNegative
from flatlite.ops.graph import Node


def _formula(function: Callable[..., Any], **parameters: Any) -> Callable[..., Step]:
    return partial(apply, function, **parameters)


OPERATORS = {
    "ADD": "add", "SUB": "sub", "MUL": "mul", "NEG": "neg", "ABS": "abs", "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "mul",
}  # fmt: skip
EXACT_OPERATORS = {  # their results never leave a narrow type's range
    "EQUAL": "eq", "NOT_EQUAL": "ne", "LESS": "lt", "LESS_EQUAL": "le", "GREATER": "gt", "GREATER_EQUAL": "ge",
    "LOGICAL_AND": "and_", "LOGICAL_OR": "or_", "LOGICAL_NOT": "invert", "BITWISE_XOR": "xor", "STABLEHLO_AND": "and_",
}  # fmt: skip
ON_ANY_TYPE = {name: partial(operate, operator) for name, operator in EXACT_OPERATORS.items()} | {
    "MAXIMUM": _formula(formulas.maximum),
    "MINIMUM": _formula(formulas.minimum),
    "STABLEHLO_MAXIMUM": _formula(formulas.maximum),
    "STABLEHLO_MINIMUM": _formula(formulas.minimum),
}
ON_WIDE_TYPES = {name: partial(operate, operator) for name, operator in OPERATORS.items()} | {
    "DIV": _formula(formulas.divide_towards_zero),
    "SIGN": _formula(formulas.sign),
    "SQUARED_DIFFERENCE": _formula(formulas.squared_difference),
}
ON_FLOATS: dict[str, Callable[..., Step]] = {
    "DIV": partial(operate, "truediv"),
    "SQUARE": _formula(formulas.square),
    "SQRT": _formula(formulas.standard, name="sqrt"),
    "RSQRT": _formula(formulas.inverse_sqrt),
    "FLOOR": _formula(formulas.standard, name="floor"),
    "CEIL": _formula(formulas.standard, name="ceil"),
    "ROUND": _formula(formulas.standard, name="rint"),
    "EXP": _formula(functions.exp),
    "LOG": _formula(functions.log),
    "SIN": _formula(functions.sine, quarter_turns=0),
    "COS": _formula(functions.sine, quarter_turns=1),
    "LOGISTIC": _formula(functions.logistic),
    "TANH": _formula(functions.tanh),
    "ATAN2": _formula(functions.atan2),
    "ELU": _formula(functions.elu),
    "HARD_SWISH": _formula(formulas.hard_swish),
    "PRELU": _formula(formulas.prelu),
    **dict.fromkeys(["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"], step),  # their records hold the bounds
}
WRAPPING: dict[str, Callable[..., Any]] = {  # they are told their type, since narrow ones arrive widened
    "FLOOR_DIV": formulas.floor_divide,
    "FLOOR_MOD": formulas.floor_modulo,
    "RIGHT_SHIFT": formulas.right_shift,
}
WITH_OPTIONS = "LEAKY_RELU GELU FAKE_QUANT POW CAST QUANTIZE DEQUANTIZE SELECT SELECT_V2 COMPLEX_ABS REAL IMAG"


@rule(*ON_ANY_TYPE, *ON_WIDE_TYPES, *ON_FLOATS, *WRAPPING, *WITH_OPTIONS.split())
def elementwise(node: Node) -> Iterator[Task]:
    yield from _checks(node)
    yield assign(node.outputs[0], codes.fixed_point(node) or _converting(node) or _plain(node) or codes.tabulated(node))


@rule("ADD_N")
def add_n(node: Node) -> Iterator[Task]:
    """A few terms at a time, in their order."""
    total, *terms = map(whole, inputs(node, len(node.inputs)))
    need(total.dtype != np.int8, "its terms are quantised")
    for start in range(0, len(terms), 8):
        value = reduce(partial(operate, "add"), terms[start : start + 8], step(total))
        yield assign(total := temporary(total.shape, total.dtype), value)
    yield assign(node.outputs[0], total)


def _checks(node: Node) -> Iterator[Task]:
    """What the NumPy op checks of its data."""
    x = inputs(node, len(node.inputs))[-1]
    if isinstance(node.op, NotNegative):
        fault = "its input is negative, and a quantised root cannot be NaN"
        yield from insist(operate("ge", x, literal(node.op.zero_point, np.int32)), x.shape, fault)
    divides = node.name == "FLOOR_DIV" or (node.name in ("DIV", "FLOOR_MOD") and x.dtype.kind != "f")
    if divides and (x.value is None or not x.value.all()):
        yield from insist(converted(x, bool), x.shape, "it divides by zero")


def _plain(node: Node) -> Step | None:
    name, op, operands = node.name, node.op, inputs(node, len(node.inputs))
    x = operands[0]
    if x.dtype.kind == "c":
        real, imaginary = whole(x).at(-1, 0), whole(x).at(-1, 1)
        parts = {"REAL": step(real), "IMAG": step(imaginary), "COMPLEX_ABS": apply(formulas.magnitude, real, imaginary)}
        return parts.get(name)
    if isinstance(op, QuantizedComparison):
        a, b = (apply(quantized.decode, y, by=codes.decoding(by)) for y, by in zip(operands, op[1:], strict=True))
        return ON_ANY_TYPE[name](a, b)
    if name in ON_ANY_TYPE and not isinstance(op, RealComparison):
        return ON_ANY_TYPE[name](*operands)
    if name in WRAPPING:
        return apply(WRAPPING[name], *operands, dtype=x.dtype.name)
    if x.dtype.itemsize < 4:
        return None
    formula = (ON_FLOATS.get(name) if x.dtype.kind == "f" else None) or ON_WIDE_TYPES.get(name)
    if formula:
        return bounded(formula(*operands), getattr(op, "bounds", None), x.dtype)
    if name == "LEAKY_RELU":
        return apply(formulas.prelu, x, literal(op.alpha, x.dtype))
    if name == "FAKE_QUANT":
        return apply(quantized.fake_quantize, x, **{name: float(number) for name, number in op._asdict().items()})
    if name == "GELU":
        return apply(functions.gelu, x, approximate=bool(node.options["approximate"]))
    second = operands[-1].value
    if name == "POW" and second is not None and second.size == 1 and second.item() in (1, 2, 3, 4):
        return reduce(partial(operate, "mul"), [step(x)] * int(second.item()))
    return apply(functions.power, *operands) if name == "POW" and x.dtype.kind == "f" else None


def _converting(node: Node) -> Step | None:
    op, x, out = node.op, inputs(node, 1)[0], node.outputs[0]
    if node.name in ("SELECT", "SELECT_V2") and out.dtype.kind != "c":
        views = [whole(x).reshape(*op.condition_shape), *map(whole, inputs(node, 3)[1:])]
        return apply(formulas.select, *(view.reshape() if view.size == 1 else view for view in views))
    if isinstance(op, Cast) and "c" not in (x.dtype.kind, out.dtype.kind):
        return apply(formulas.cast, x, dtype=out.dtype.name, bounds=op.bounds and tuple(op.bounds))
    if node.name in ("QUANTIZE", "DEQUANTIZE") and np.abs(op.zero_point).max() <= 2**16:
        coding = constant(op.scale, np.float32), constant(op.zero_point, np.int32)
        if node.name == "QUANTIZE":
            return apply(quantized.quantize, x, *coding, low=op.bounds.low, high=op.bounds.high)
        return apply(quantized.dequantize, x, *coding)
    return None
