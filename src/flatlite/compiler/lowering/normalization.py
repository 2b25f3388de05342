"""Float normalisations."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign, assign_all
from flatlite.compiler.ir.task import Task, apply, need, result
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering.common import converted, inputs, is_mostly_padding, literal, operate, with_margins
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.jit import functions
from flatlite.ops.builtin.normalization import SMALLEST_NORM, QuantizedL2Normalization
from flatlite.ops.graph import Node


@rule("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Iterator[Task]:
    x = whole(inputs(node, 1)[0])
    if x.dtype.kind != "f":
        yield from _l2_of_codes(node.op, x, whole(node.outputs[0]))
        return
    yield assign(squares := temporary(x.shape, x.dtype), apply(formulas.square, x))
    norm = apply(formulas.clip, apply(formulas.standard, result(), name="sqrt"), low=SMALLEST_NORM, high=np.inf)
    yield reduction("sum", squares, (len(x.shape) - 1,), norms := temporary((*x.shape[:-1], 1), x.dtype), norm)
    yield assign(node.outputs[0], operate("truediv", x, norms))


def _l2_of_codes(op: QuantizedL2Normalization, x: View, out: View) -> Iterator[Task]:
    need(x.shape[-1] <= 2**15, "its sums are too large")
    centred, zero = converted(x, np.int32, -op.input_zero_point), literal(0, np.int32)
    yield assign(squares := temporary(x.shape, np.int32), apply(formulas.square, centred))
    total, mantissa, shift = (temporary((*x.shape[:-1], 1), np.int32) for _ in range(3))
    yield reduction("sum", squares, (len(x.shape) - 1,), total)
    yield assign_all(
        {
            view: apply(quantized.inverse_sqrt, total, part=part)
            for view, part in ((mantissa, "mantissa"), (shift, "shift"))
        }
    )
    down, seven = operate("neg", shift), literal(7, np.int32)
    joined = apply(formulas.minimum, down, seven) if x.dtype == np.int8 else zero  # of the factor 128, into the shift
    steps = apply(
        quantized.scale_any_sum, centred, mantissa, operate("sub", seven, joined), operate("sub", down, joined)
    )
    codes = np.iinfo(x.dtype)
    yield assign(
        out, apply(quantized.finish_codes, steps, zero_point=op.output_zero_point, low=codes.min, high=codes.max)
    )


@rule("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> Iterator[Task]:
    op, x = node.op, whole(inputs(node, 1)[0])
    need(not is_mostly_padding(op.window), "it is mostly padding")
    margins = [*[(0, 0)] * (len(x.shape) - 1), (op.window.before[0], op.window.after[0])]
    squares, tasks = with_margins(x.shape, x.dtype, apply(formulas.square, x), literal(0, x.dtype), margins)
    yield from tasks
    neighbours = squares.strided((*x.shape, *op.window.kernel), (*squares.strides, 1))
    base = apply(formulas.multiply_add, result(), literal(op.alpha, x.dtype), literal(op.bias, x.dtype))
    factor = apply(functions.power, base, literal(-op.beta, x.dtype))
    yield reduction("sum", neighbours, (len(x.shape),), whole(node.outputs[0]), operate("mul", x, factor))
