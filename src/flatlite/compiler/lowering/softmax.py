"""Rules for SOFTMAX and LOG_SOFTMAX."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign, assign_all
from flatlite.compiler.ir.task import Step, Task, apply, need, result, table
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
    """The task that computes the softmax of `beta × x` along the last axis, in one kernel."""
    kernel = Kernel(softmax.softmax, beta=beta)
    return Task(kernel, (1, *x.shape[:-1]), sources=[x.insert(0)], targets=[out.insert(0)])


@rule("SOFTMAX")
def any_softmax(node: Node) -> Iterator[Task]:
    """Lower SOFTMAX to one kernel for floats, or to five tasks for codes. Declines floats with a negative beta."""
    x = whole(inputs(node, 1)[0])
    out = whole(node.outputs[0])
    if x.dtype.kind == "f":
        need(node.op.beta >= 0, "its beta is negative")
        yield float_softmax(x, out, node.op.beta)
    else:
        yield from _quantized_softmax(node.op, x, out)


def _quantized_softmax(op: Any, x: View, out: View) -> Iterator[Task]:
    """The tasks of a fixed-point softmax. Declines rows so long that their sums could overflow.

    They find each row's maximum, look up the exp of each code's distance from it, and sum those. Then they take the
    sum's reciprocal, as a mantissa and a shift, and multiply each exp by it.
    """
    need(x.shape[-1] < 2 ** (SUM_BITS + 1), "its sums are too large")
    last_axis = (len(x.shape) - 1,)
    per_row = (*x.shape[:-1], 1)
    exps, terms = (temporary(x.shape, np.int32) for _ in range(2))
    total, reciprocals, shifts = (temporary(per_row, np.int32) for _ in range(3))
    maximum = temporary(per_row, x.dtype)
    yield reduction("max", x, last_axis, maximum)

    distance = operate("sub", maximum, x)
    leading_zeros = apply(softmax.leading_zeros, total)
    if x.dtype == np.int16:
        # A distance of 0 is the table's last code.
        to_table = quantized.Encoding(factor(op.to_table), zero_point=2**15 - 1, low=-(2**15), high=2**15 - 1)
        exponent = apply(quantized.requantize, operate("neg", distance), zero_point=0, to=to_table, reach=2**16)
        exp = _look_up(op.exp, exponent)
        term = exp
        reciprocal = _look_up(op.one_over, apply(softmax.reciprocal_argument, total, leading_zeros))
        probability = apply(softmax.int16_share, exps, reciprocals, shifts)
    else:
        exp = apply(quantized.look_up, table(constant(op.exps, np.int32)), distance)
        term = apply(quantized.shift_rounding, exp, shift=SUM_BITS)  # to leave room for the sum
        reciprocal = apply(softmax.reciprocal_mantissa, total, leading_zeros)
        limits = np.iinfo(out.dtype)
        shift = SUM_BITS + 31 - 8 * out.dtype.itemsize
        probability = apply(softmax.share, exps, reciprocals, shifts, shift=shift, low=limits.min, high=limits.max)

    yield assign_all({exps: exp, terms: term})
    yield reduction("sum", terms, last_axis, total)
    yield assign_all({reciprocals: reciprocal, shifts: leading_zeros})
    yield assign(out, probability)


def _look_up(function: InterpolatedTable, code: Step) -> Step:
    """A step that applies an interpolated table to an int16 code, through a full table of its results."""
    int16 = np.dtype(np.int16)
    return lookup(function.run(all_codes(int16)), code, int16)


@rule("LOG_SOFTMAX")
def log_softmax(node: Node) -> Iterator[Task]:
    """Lower (x − max) − log Σ exp(x − max) to two reductions and two elementwise tasks. Declines quantised inputs."""
    x = whole(inputs(node, 1)[0])
    need(x.dtype.kind == "f", "there is no native form for codes")
    last_axis = (len(x.shape) - 1,)
    per_row = (*x.shape[:-1], 1)
    maximum = temporary(per_row, x.dtype)
    yield reduction("max", x, last_axis, maximum)

    exponent = operate("sub", x, maximum)
    exps = temporary(x.shape, x.dtype)
    yield assign(exps, apply(functions.exp_negative, exponent))

    log_sum = temporary(per_row, x.dtype)
    yield reduction("sum", exps, last_axis, log_sum, apply(functions.log, result()))
    yield assign(node.outputs[0], operate("sub", exponent, log_sum))
