"""Pools and reductions."""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.kinds import Kernel, Reduce, assign
from flatlite.compiler.ir.task import Expression, Task, apply, need, result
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
    windows,
    with_margins,
)
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.builtin.reduction import Mean, QuantizedSum, Reducer
from flatlite.ops.contract import type_name
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import sym_max, varies, varying_like

WAYS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


def reduction(how: str, x: View, axes: Shape, out: View, value: Expression | None = None, dtype: object = None) -> Task:
    """Combine `x` along `axes`, in `dtype` if that is not its own. `value` is what to store of the `result()`."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    grid = tuple(x.shape[axis] for axis in kept)
    source = x.transpose([*kept, *axes]).insert(len(kept)).insert(0)
    kind = Reduce(how, type_name(dtype or x.dtype))
    return Task(kind, (1, *grid), {out.reshape(1, *grid): value or result()}, sources=[source])


def insist(condition: Expression, shape: Shape, fault: str) -> Iterator[Task]:
    """Stop the run unless the condition holds everywhere."""
    yield assign(flags := temporary(shape, np.uint8), converted(condition, np.uint8))
    yield reduction("min", flags.reshape(-1), (0,), least := temporary([1], np.uint8))
    yield Task(Kernel(require_set, fault=fault), (1,), sources=[least], targets=[temporary([1], bool)])


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: Node) -> Iterator[Task]:
    x, out, window, bounds = inputs(node, 1)[0], whole(node.outputs[0]), node.op.window, node.op.bounds
    need(not is_mostly_padding(window), "it is mostly padding")
    how = "max" if node.name == "MAX_POOL_2D" else "sum"
    is_l2 = node.name == "L2_POOL_2D"
    value = apply(formulas.square, x) if is_l2 else x
    image, tasks = with_margins(
        x.shape, x.dtype, value, literal(identity(how, x.dtype), x.dtype), image_margins(window)
    )
    yield from tasks
    cells = windows(image, window)
    if how == "max":
        yield reduction(how, cells, (3, 4), out, bounded(result(), bounds, x.dtype))
        return
    counts = window.cells_covered() if any(window.before + window.after) else np.array(prod(window.kernel))
    counts = counts if counts.min() < counts.max() else counts.max()
    if x.dtype.kind == "f":
        mean = operate("truediv", result(), constant(counts, np.float32))
        mean = apply(formulas.standard, mean, name="sqrt") if is_l2 else mean
        yield reduction(how, cells, (3, 4), out, bounded(mean, bounds))
    else:
        need(prod(window.kernel) << 8 * x.dtype.itemsize < 2**31, "its sums are too large")
        mean = apply(quantized.rounded_quotient, result(), constant(counts, np.int32))
        yield reduction(how, cells, (3, 4), out, bounded(mean, bounds, x.dtype), np.int32)


@rule("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduce(node: Node) -> Iterator[Task]:
    op, x, out = node.op, whole(inputs(node, 1)[0]), whole(node.outputs[0])
    match op:
        case Mean() if x.dtype.kind == "f":
            yield reduction("sum", x, op.over.axes, out, operate("truediv", result(), literal(op.over.terms, x.dtype)))
        case QuantizedSum():
            yield reduction("sum", x, op.over.axes, out, _codes_of_sum(op, x), np.int32)
        case Reducer():
            how = WAYS[op.function.__name__]
            yield reduction(
                {"sum": "max", "product": "min"}.get(how, how) if x.dtype == bool else how, x, op.over.axes, out
            )
        case Mean() if x.dtype == np.int32:
            mean = apply(formulas.divide_towards_zero, result(), literal(op.over.terms, np.int64))
            yield reduction("sum", x, op.over.axes, out, converted(mean, np.int32), np.int64)
        case _:
            need(False, f"it has no native form for {x.dtype}")


def _codes_of_sum(op: QuantizedSum, x: View) -> Expression:
    """What depends on the number of terms is built into the kernel, unless that number varies."""
    terms = op.over.terms
    reach = terms * 2 ** (8 * x.dtype.itemsize)
    need(reach < 2**31, "its sums are too large")
    mantissa, shift = op.factor()
    to = encoding(op.output)
    if not varies(terms):
        to = to._replace(factor=quantized.Factor(mantissa, shift))
        return apply(quantized.requantize, result(), zero_point=op.zero_point * terms, to=to, reach=reach)
    total = operate("sub", result(), literal(op.zero_point * terms, np.int32))
    factor = [
        literal(varying_like(part, terms), np.int32) for part in (mantissa, sym_max(shift, 0), sym_max(-shift, 0))
    ]
    steps = apply(quantized.scale_any_sum, total, *factor)
    return apply(quantized.finish_codes, steps, zero_point=to.zero_point, low=to.low, high=to.high)


@rule("ARG_MAX", "ARG_MIN")
def arg_max(node: Node) -> Iterator[Task]:
    x, out, axis = whole(inputs(node, 1)[0]), whole(node.outputs[0]).insert(0), node.op.axis
    turned = x.transpose([*range(axis), *range(axis + 1, len(x.shape)), axis])
    yield assign(rows := temporary(turned.shape, x.dtype), turned)
    kernel = Kernel(arg_extreme, inner=1, how="max" if node.name == "ARG_MAX" else "min")
    yield Task(kernel, out.shape, {out: converted(result(), out.dtype)}, sources=[rows.insert(0)])
