"""Rules for pools and reductions, and the reduction task that other rules use too."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.kinds import Kernel, Reduce, assign
from flatlite.compiler.ir.task import Expression, Fault, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.kernels.reduce import arg_extreme, identity, require_set
from flatlite.compiler.lowering.common import (
    bounded,
    converted,
    encoding,
    image_margins,
    inputs,
    is_mostly_padding,
    literal,
    operate,
    padded_copy,
    windows,
)
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.builtin.reduction import Mean, QuantizedSum, Reducer
from flatlite.ops.contract import type_name
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import sym_max, varies, varying_like

# The kind of reduction for each NumPy ufunc, by its name.
REDUCTION_OF_UFUNC = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}
_ON_BOOLEANS = {"sum": "max", "product": "min"}  # that is, any and all

WINDOW_AXES = 3, 4  # of a view of 2-D `windows`


def reduction(how: str, x: View, axes: Shape, out: View, value: Expression | None = None, dtype: object = None) -> Task:
    """A task that reduces `x` along `axes` into `out`. `how` is "sum", "product", "max" or "min".

    It accumulates in `dtype`, which is by default that of `x`. `value` is what to store of the `result()`.
    """
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    kept_shape = tuple(x.shape[axis] for axis in kept)
    # The axes of extent 1 give the grid, and what is reduced, at least one axis each.
    source = x.transpose([*kept, *axes]).insert(len(kept)).insert(0)
    kind = Reduce(how, type_name(dtype or x.dtype))
    return Task(kind, (1, *kept_shape), {out.reshape(1, *kept_shape): value or result()}, sources=[source])


def check_all(condition: Expression, shape: Shape, message: str, *sizes: int) -> Iterator[Task]:
    """The tasks that stop the run unless `condition` holds at every position of `shape`.

    `message` and `sizes` are as in a `Fault`.
    """
    flags = temporary(shape, np.uint8)
    yield assign(flags, converted(condition, np.uint8))
    all_hold = temporary([1], np.uint8)
    yield reduction("min", flags.reshape(-1), (0,), all_hold)
    yield check_flag(all_hold, Fault(message, sizes))


def check_flag(flag: View, fault: Fault) -> Task:
    """The task that stops the run unless the one element of `flag` is set."""
    return Task(Kernel(require_set, fault=fault), (1,), sources=[flag], targets=[temporary([1], bool)])


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: Node) -> Iterator[Task]:
    """Lower a pool to a copy that is padded with the reduction's identity, and one reduction over its windows.

    An average divides by the number of cells that are not padding. Declines a window that is mostly padding, and
    integer sums that could overflow 32 bits.
    """
    x = inputs(node, 1)[0]
    out = whole(node.outputs[0])
    window = node.op.window
    bounds = node.op.bounds
    need(not is_mostly_padding(window), "it is mostly padding")
    how = "max" if node.name == "MAX_POOL_2D" else "sum"
    is_l2 = node.name == "L2_POOL_2D"

    value = apply(formulas.square, x) if is_l2 else x
    fill = literal(identity(how, x.dtype), x.dtype)
    image, tasks = padded_copy(x.shape, x.dtype, value, fill, image_margins(window))
    yield from tasks
    cells = windows(image, window)
    if how == "max":
        yield reduction(how, cells, WINDOW_AXES, out, bounded(result(), bounds, x.dtype))
        return

    is_padded = any(window.before + window.after)
    counts = window.cells_covered() if is_padded else np.array(prod(window.kernel))
    counts_differ = counts.min() < counts.max()
    if not counts_differ:
        counts = counts.max()
    if x.dtype.kind == "f":
        mean = operate("truediv", result(), constant(counts, np.float32))
        if is_l2:
            mean = apply(formulas.standard, mean, name="sqrt")
        yield reduction(how, cells, WINDOW_AXES, out, bounded(mean, bounds))
    else:
        largest_sum = prod(window.kernel) << (8 * x.dtype.itemsize)
        need(largest_sum < 2**31, "its sums are too large")
        mean = apply(quantized.rounded_quotient, result(), constant(counts, np.int32))
        yield reduction(how, cells, WINDOW_AXES, out, bounded(mean, bounds, x.dtype), np.int32)


@rule("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduce(node: Node) -> Iterator[Task]:
    """Lower a reduction to one task, whose epilogue divides or requantises. Declines records that have no case here."""
    op = node.op
    x = whole(inputs(node, 1)[0])
    out = whole(node.outputs[0])
    match op:
        case Mean() if x.dtype.kind == "f":
            mean = operate("truediv", result(), literal(op.over.terms, x.dtype))
            yield reduction("sum", x, op.over.axes, out, mean)
        case QuantizedSum():
            yield reduction("sum", x, op.over.axes, out, _requantized_sum(op, x), np.int32)
        case Reducer():
            how = REDUCTION_OF_UFUNC[op.function.__name__]
            if x.dtype == bool:
                how = _ON_BOOLEANS.get(how, how)
            yield reduction(how, x, op.over.axes, out)
        case Mean() if x.dtype == np.int32:
            mean = apply(formulas.divide_towards_zero, result(), literal(op.over.terms, np.int64))
            yield reduction("sum", x, op.over.axes, out, converted(mean, np.int32), np.int64)
        case _:
            need(False, f"it has no native form for {x.dtype}")


def _requantized_sum(op: QuantizedSum, x: View) -> Expression:
    """The epilogue that turns a sum of codes into the output's code. Declines a sum that could overflow 32 bits.

    The offset and the multiplier depend on the number of terms. They are compiled into the kernel, unless that number
    varies with the shapes: then they are loaded, so that one kernel serves every size.
    """
    terms = op.over.terms
    largest_sum = terms * 2 ** (8 * x.dtype.itemsize)
    need(largest_sum < 2**31, "its sums are too large")
    mantissa, shift = op.factor()
    to = encoding(op.output)
    if not varies(terms):
        to = to._replace(factor=quantized.Factor(mantissa, shift))
        return apply(quantized.requantize, result(), zero_point=op.zero_point * terms, to=to, reach=largest_sum)

    centred = operate("sub", result(), literal(op.zero_point * terms, np.int32))
    left_shift = sym_max(shift, 0)
    right_shift = sym_max(-shift, 0)
    multiplier = [literal(varying_like(part, terms), np.int32) for part in (mantissa, left_shift, right_shift)]
    scaled = apply(quantized.scale_any_sum, centred, *multiplier)
    return apply(quantized.finish_codes, scaled, zero_point=to.zero_point, low=to.low, high=to.high)


@rule("ARG_MAX", "ARG_MIN")
def arg_max(node: Node) -> Iterator[Task]:
    """Lower ARG_MAX or ARG_MIN to a copy that moves the axis last, and a kernel that searches each row."""
    x = whole(inputs(node, 1)[0])
    out = whole(node.outputs[0]).insert(0)
    axis = node.op.axis
    axis_last = x.transpose([*range(axis), *range(axis + 1, len(x.shape)), axis])
    rows = temporary(axis_last.shape, x.dtype)
    yield assign(rows, axis_last)
    kernel = Kernel(arg_extreme, inner=1, how="max" if node.name == "ARG_MAX" else "min")
    yield Task(kernel, out.shape, {out: converted(result(), out.dtype)}, sources=[rows.insert(0)])
