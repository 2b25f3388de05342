"""Rules for ops that work element by element.

Most are a row in one of the tables here, from an op's name to a function that makes its step of its operands.
"""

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
from flatlite.compiler.lowering.reduction import check_all
from flatlite.compiler.lowering.rules import rule
from flatlite.jit import functions
from flatlite.ops.builtin.conversion import Cast
from flatlite.ops.builtin.logic import QuantizedComparison, RealComparison
from flatlite.ops.builtin.unary import NotNegative
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node

MAX_TERMS_PER_TASK = 8  # that ADD_N adds to its running total
SMALL_EXPONENTS = 1, 2, 3, 4  # for which POW is repeated multiplication


def _formula(function: Callable[..., Any], **parameters: Any) -> Callable[..., Step]:
    """A table's entry for a formula of the kernel language, with these compile-time parameters."""
    return partial(apply, function, **parameters)


def _operator(name: str) -> Callable[..., Step]:
    """A table's entry for one of Python's operators."""
    return partial(operate, name)


# The results of these never leave a narrow type's range.
ON_ANY_TYPE = {
    "EQUAL": _operator("eq"),
    "NOT_EQUAL": _operator("ne"),
    "LESS": _operator("lt"),
    "LESS_EQUAL": _operator("le"),
    "GREATER": _operator("gt"),
    "GREATER_EQUAL": _operator("ge"),
    "LOGICAL_AND": _operator("and_"),
    "LOGICAL_OR": _operator("or_"),
    "LOGICAL_NOT": _operator("invert"),
    "BITWISE_XOR": _operator("xor"),
    "STABLEHLO_AND": _operator("and_"),
    "MAXIMUM": _formula(formulas.maximum),
    "MINIMUM": _formula(formulas.minimum),
    "STABLEHLO_MAXIMUM": _formula(formulas.maximum),
    "STABLEHLO_MINIMUM": _formula(formulas.minimum),
}
# For types of 32 bits or more.
ON_WIDE_TYPES = {
    "ADD": _operator("add"),
    "SUB": _operator("sub"),
    "MUL": _operator("mul"),
    "NEG": _operator("neg"),
    "ABS": _operator("abs"),
    "STABLEHLO_ADD": _operator("add"),
    "STABLEHLO_MULTIPLY": _operator("mul"),
    "DIV": _formula(formulas.divide_towards_zero),
    "SIGN": _formula(formulas.sign),
    "SQUARED_DIFFERENCE": _formula(formulas.squared_difference),
}
# For floats, these come before `ON_WIDE_TYPES`.
ON_FLOATS: dict[str, Callable[..., Step]] = {
    "DIV": _operator("truediv"),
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
    # These are only a load, and then the clamp to the bounds in their records.
    "RELU": step,
    "RELU6": step,
    "RELU_0_TO_1": step,
    "RELU_N1_TO_1": step,
}
# These are told their operands' type, since narrow integers arrive widened.
WRAPPING: dict[str, Callable[..., Any]] = {
    "FLOOR_DIV": formulas.floor_divide,
    "FLOOR_MOD": formulas.floor_modulo,
    "RIGHT_SHIFT": formulas.right_shift,
}
# These need more than a row of a table, and have code of their own below.
SPECIAL_CASES = "LEAKY_RELU GELU FAKE_QUANT POW CAST QUANTIZE DEQUANTIZE SELECT SELECT_V2 COMPLEX_ABS REAL IMAG"


@rule(*ON_ANY_TYPE, *ON_WIDE_TYPES, *ON_FLOATS, *WRAPPING, *SPECIAL_CASES.split())
def elementwise(node: Node) -> Iterator[Task]:
    """Lower an elementwise op to one elementwise task, after any run-time checks of its data.

    The first form that suits the op's types is used. The last resort is a lookup table, which declines what it cannot
    tabulate.
    """
    yield from _data_checks(node)
    value = codes.fixed_point(node) or _select_or_convert(node) or _arithmetic(node) or codes.tabulated(node)
    yield assign(node.outputs[0], value)


@rule("ADD_N")
def add_n(node: Node) -> Iterator[Task]:
    """Lower a sum of many tensors to a chain of tasks that each add a few, in order. Declines quantised terms."""
    total, *terms = map(whole, inputs(node, len(node.inputs)))
    need(total.dtype != np.int8, "its terms are quantised")
    for start in range(0, len(terms), MAX_TERMS_PER_TASK):
        value = step(total)
        for term in terms[start : start + MAX_TERMS_PER_TASK]:
            value = operate("add", value, term)
        total = temporary(total.shape, total.dtype)
        yield assign(total, value)
    yield assign(node.outputs[0], total)


def _data_checks(node: Node) -> Iterator[Task]:
    """The tasks that stop a run where the NumPy op would raise: at a negative root, or a division by zero."""
    last = inputs(node, len(node.inputs))[-1]
    if isinstance(node.op, NotNegative):
        is_not_negative = operate("ge", last, literal(node.op.zero_point, np.int32))
        yield from check_all(is_not_negative, last.shape, "its input is negative, and a quantised root cannot be NaN")

    divides_integers = node.name in ("DIV", "FLOOR_MOD") and last.dtype.kind != "f"
    refuses_zero = node.name == "FLOOR_DIV" or divides_integers
    if refuses_zero and (last.value is None or not last.value.all()):
        yield from check_all(converted(last, bool), last.shape, "it divides by zero")


def _select_or_convert(node: Node) -> Step | None:
    """The step for SELECT, CAST, QUANTIZE or DEQUANTIZE.

    It is None for any other op, for complex numbers, and for a zero point beyond ±2^16.
    """
    op = node.op
    x = inputs(node, 1)[0]
    out = node.outputs[0]
    if node.name in ("SELECT", "SELECT_V2") and out.dtype.kind != "c":
        _, if_true, if_false = inputs(node, 3)
        views = [whole(x).reshape(*op.condition_shape), whole(if_true), whole(if_false)]
        operands = [view.reshape() if view.size == 1 else view for view in views]
        return apply(formulas.select, *operands)

    if isinstance(op, Cast) and "c" not in (x.dtype.kind, out.dtype.kind):
        bounds = tuple(op.bounds) if op.bounds else None
        return apply(formulas.cast, x, dtype=out.dtype.name, bounds=bounds)

    if node.name in ("QUANTIZE", "DEQUANTIZE") and np.abs(op.zero_point).max() <= 2**16:
        scale = constant(op.scale, np.float32)
        zero_point = constant(op.zero_point, np.int32)
        if node.name == "QUANTIZE":
            return apply(quantized.quantize, x, scale, zero_point, low=op.bounds.low, high=op.bounds.high)
        return apply(quantized.dequantize, x, scale, zero_point)
    return None


def _arithmetic(node: Node) -> Step | None:
    """The step for a comparison, or for arithmetic that is not quantised. None if there is no formula for its type."""
    name = node.name
    op = node.op
    operands = inputs(node, len(node.inputs))
    x = operands[0]
    if x.dtype.kind == "c":
        return _of_complex(name, x)
    if isinstance(op, QuantizedComparison):
        a = apply(quantized.decode, operands[0], by=codes.decoding(op.a))
        b = apply(quantized.decode, operands[1], by=codes.decoding(op.b))
        return ON_ANY_TYPE[name](a, b)
    if name in ON_ANY_TYPE and not isinstance(op, RealComparison):
        return ON_ANY_TYPE[name](*operands)
    if name in WRAPPING:
        return apply(WRAPPING[name], *operands, dtype=x.dtype.name)
    if x.dtype.itemsize < 4:
        return None

    is_float = x.dtype.kind == "f"
    formula = ON_FLOATS[name] if is_float and name in ON_FLOATS else ON_WIDE_TYPES.get(name)
    if formula:
        return bounded(formula(*operands), getattr(op, "bounds", None), x.dtype)
    if name == "LEAKY_RELU":
        return apply(formulas.prelu, x, literal(op.alpha, x.dtype))
    if name == "FAKE_QUANT":
        parameters = {field: float(number) for field, number in op._asdict().items()}
        return apply(quantized.fake_quantize, x, **parameters)
    if name == "GELU":
        return apply(functions.gelu, x, approximate=bool(node.options["approximate"]))
    if name == "POW":
        return _power(*operands)
    return None


def _of_complex(name: str, x: Spec) -> Step | None:
    """The step for REAL, IMAG or COMPLEX_ABS, or None for any other op on complex numbers."""
    real = whole(x).at(-1, 0)
    imaginary = whole(x).at(-1, 1)
    if name == "REAL":
        return step(real)
    if name == "IMAG":
        return step(imaginary)
    if name == "COMPLEX_ABS":
        return apply(formulas.magnitude, real, imaginary)
    return None


def _power(base: Spec, exponent: Spec) -> Step | None:
    """The step for POW. Integers have one only where the exponent is a small constant."""
    known = exponent.value
    if known is not None and known.size == 1 and known.item() in SMALL_EXPONENTS:
        factors = [step(base)] * int(known.item())
        return reduce(_operator("mul"), factors)
    if base.dtype.kind == "f":
        return apply(functions.power, base, exponent)
    return None
