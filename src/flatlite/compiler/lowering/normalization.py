"""Rules for L2 normalisation and local response normalisation."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign, assign_all
from flatlite.compiler.ir.task import Task, apply, need, result
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering.common import (
    converted,
    inputs,
    is_mostly_padding,
    last_axis_margins,
    literal,
    operate,
    padded_copy,
)
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.jit import functions
from flatlite.ops.builtin.normalization import MIN_NORM, QuantizedL2Normalization
from flatlite.ops.graph import Node

MAX_QUANTIZED_ROW = 2**15  # so that a sum of squares of 8-bit differences fits an int32
OUTPUT_SCALE_BITS = 7  # a quantised L2 normalisation has 2^7 codes to the unit


@rule("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Iterator[Task]:
    """Lower L2_NORMALIZATION to the squares, a reduction to each row's norm, and a division by that."""
    x = whole(inputs(node, 1)[0])
    if x.dtype.kind != "f":
        yield from _quantized_l2_normalization(node.op, x, whole(node.outputs[0]))
        return
    squares = temporary(x.shape, x.dtype)
    yield assign(squares, apply(formulas.square, x))

    root = apply(formulas.standard, result(), name="sqrt")
    norm = apply(formulas.clip, root, low=MIN_NORM, high=np.inf)
    norms = temporary((*x.shape[:-1], 1), x.dtype)
    yield reduction("sum", squares, (len(x.shape) - 1,), norms, norm)
    yield assign(node.outputs[0], operate("truediv", x, norms))


def _quantized_l2_normalization(op: QuantizedL2Normalization, x: View, out: View) -> Iterator[Task]:
    """The tasks that multiply each row's codes by a fixed-point 1 / √(its sum of squares). Declines long rows."""
    need(x.shape[-1] <= MAX_QUANTIZED_ROW, "its sums are too large")
    centred = converted(x, np.int32, -op.input_zero_point)
    squares = temporary(x.shape, np.int32)
    yield assign(squares, apply(formulas.square, centred))

    total, mantissa, shift = (temporary((*x.shape[:-1], 1), np.int32) for _ in range(3))
    yield reduction("sum", squares, (len(x.shape) - 1,), total)
    yield assign_all(
        {
            mantissa: apply(quantized.inverse_sqrt, total, part="mantissa"),
            shift: apply(quantized.inverse_sqrt, total, part="shift"),
        }
    )

    # The output's scale is a shift to the left before the product, and the multiplier has one to the right after it.
    # For int8 the two cancel as far as they can.
    left = literal(OUTPUT_SCALE_BITS, np.int32)
    right = operate("neg", shift)
    cancelled = apply(formulas.minimum, right, left) if x.dtype == np.int8 else literal(0, np.int32)
    left = operate("sub", left, cancelled)
    right = operate("sub", right, cancelled)
    scaled = apply(quantized.scale_any_sum, centred, mantissa, left, right)
    limits = np.iinfo(x.dtype)
    codes = apply(quantized.finish_codes, scaled, zero_point=op.output_zero_point, low=limits.min, high=limits.max)
    yield assign(out, codes)


@rule("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> Iterator[Task]:
    """Lower x × (bias + alpha × Σ neighbouring channels²)^−beta to the padded squares and one reduction over windows.

    Declines a radius so large that the squares would be mostly padding.
    """
    op = node.op
    x = whole(inputs(node, 1)[0])
    need(not is_mostly_padding(op.window), "it is mostly padding")
    margins = last_axis_margins(len(x.shape), op.window.before[0], op.window.after[0])
    squares, tasks = padded_copy(x.shape, x.dtype, apply(formulas.square, x), literal(0, x.dtype), margins)
    yield from tasks

    neighbours = squares.strided((*x.shape, *op.window.kernel), (*squares.strides, 1))
    base = apply(formulas.multiply_add, result(), literal(op.alpha, x.dtype), literal(op.bias, x.dtype))
    factor = apply(functions.power, base, literal(-op.beta, x.dtype))
    yield reduction("sum", neighbours, (len(x.shape),), whole(node.outputs[0]), operate("mul", x, factor))
