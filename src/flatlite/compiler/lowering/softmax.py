"""SOFTMAX and LOG_SOFTMAX."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign, assign_all
from flatlite.compiler.ir.task import Step, Task, apply, need, result, step, table
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import quantized, softmax
from flatlite.compiler.lowering.common import factor, inputs, operate
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.compiler.lowering.tables import all_codes, lookup
from flatlite.jit import functions
from flatlite.ops.builtin.softmax import SUM_BITS
from flatlite.ops.graph import Node
from flatlite.ops.numerics.tabulate import InterpolatedTable


def float_softmax(x: View, out: View, beta: float) -> Task:
    """Along the last axis."""
    return Task(Kernel(softmax.softmax, beta=beta), (1, *x.shape[:-1]), sources=[x.insert(0)], targets=[out.insert(0)])


@rule("SOFTMAX")
def any_softmax(node: Node) -> Iterator[Task]:
    op, x, out = node.op, whole(inputs(node, 1)[0]), whole(node.outputs[0])
    if x.dtype.kind == "f":
        need(op.beta >= 0, "its beta is negative")
        yield float_softmax(x, out, op.beta)
        return
    need(x.shape[-1] < 2 ** (SUM_BITS + 1), "its sums are too large")
    last, per_row = (len(x.shape) - 1,), (*x.shape[:-1], 1)
    exps, terms = (temporary(x.shape, np.int32) for _ in range(2))
    total, inverses, shifts = (temporary(per_row, np.int32) for _ in range(3))
    yield reduction("max", x, last, top := temporary(per_row, x.dtype))
    distance, zeros = operate("sub", top, x), apply(softmax.leading_zeros, total)
    if x.dtype == np.int16:
        to = quantized.Encoding(factor(op.to_table), 2**15 - 1, -(2**15), 2**15 - 1)
        exp = term = _through(
            op.exp, apply(quantized.requantize, operate("neg", distance), zero_point=0, to=to, reach=2**16)
        )
        inverse = _through(op.one_over, apply(softmax.reciprocal_argument, total, zeros))
        share = apply(softmax.int16_share, exps, inverses, shifts)
    else:
        exp = apply(quantized.look_up, table(constant(op.exps, np.int32)), distance)
        term = apply(quantized.shift_rounding, exp, shift=SUM_BITS)
        inverse = apply(softmax.reciprocal_mantissa, total, zeros)
        codes, shift = np.iinfo(out.dtype), SUM_BITS + 31 - 8 * out.dtype.itemsize
        share = apply(softmax.share, exps, inverses, shifts, shift=shift, low=codes.min, high=codes.max)
    yield assign_all({exps: exp, terms: term})
    yield reduction("sum", terms, last, total)
    yield assign_all({inverses: inverse, shifts: zeros})
    yield assign(out, share)


def _through(function: InterpolatedTable, code: Step) -> Step:
    int16 = np.dtype(np.int16)
    return lookup(function.run(all_codes(int16)), code, int16)


@rule("LOG_SOFTMAX")
def log_softmax(node: Node) -> Iterator[Task]:
    x = whole(inputs(node, 1)[0])
    need(x.dtype.kind == "f", "there is no native form for codes")
    last, per_row = (len(x.shape) - 1,), (*x.shape[:-1], 1)
    yield reduction("max", x, last, top := temporary(per_row, x.dtype))
    exponent = operate("sub", step(x), top)
    yield assign(exps := temporary(x.shape, x.dtype), apply(functions.exp_negative, exponent))
    yield reduction("sum", exps, last, logs := temporary(per_row, x.dtype), apply(functions.log, result()))
    yield assign(node.outputs[0], operate("sub", exponent, logs))
