"""Ops that remember their last few inputs: SVDF, and TFLite Micro's circular buffer."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign, assign_all
from flatlite.compiler.ir.task import Expression, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering.common import converted, factor, inputs, literal, operate
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.recurrent import activated, integer_arithmetic, real_arithmetic
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("SVDF")
def svdf(node: Node) -> Iterator[Task]:
    (x, features, ages, bias, state), op, out = inputs(node, 5), node.op, whole(node.outputs[0])
    is_float = x.dtype.kind == "f"
    if is_float:
        need(ages.dtype == np.float32 or ages.value is not None, "its quantised weights are not constant")
        arithmetic = real_arithmetic([op.features], features.shape)
        by_age = whole(ages) if ages.value is None else constant(op.ages.real(ages.value))
    else:
        by_age = whole(ages)
        arithmetic = integer_arithmetic([op.to_state], features, x, op.input_zero_point, op.response_bounds)
    memory = whole(state).reshape(x.shape[0], *ages.shape)
    newer = temporary(memory.shape, memory.dtype)
    responses = temporary(memory.shape[:2], np.float32 if is_float else np.int16)
    yield dense(arithmetic, whole(x), whole(features), None, responses)
    newest: Expression = responses
    remembered: Expression = newer
    if state.dtype == np.int8:
        newest = apply(formulas.cast, converted(responses, np.int32, op.state_zero_point), dtype="int8", bounds=None)
        remembered = converted(newer, np.int32, -op.state_zero_point)
    yield from _pushed(newer, memory, 2, newest)
    products = temporary(memory.shape, np.float32 if is_float else np.int32)
    yield assign_all({memory: newer, products: operate("mul", remembered, by_age)})
    total = operate("add", result(), bias) if bias else result()
    if is_float:
        value = activated(op.activation, total)
    else:
        to = quantized.Encoding(factor(op.to_output), op.output_zero_point, *op.bounds)
        value = apply(quantized.requantize, converted(total, np.int32), zero_point=0, to=to, reach=2**31)
    yield reduction("sum", products.reshape(*out.shape, -1), (2,), out, value)


@rule("CIRCULAR_BUFFER", only_moves=True)
def circular_buffer(node: Node) -> Iterator[Task]:
    (slots, shown, counts), out = map(whole, node.state), node.outputs[0]
    taking, showing = node.op.periods
    newer = temporary(slots.shape, slots.dtype)
    yield from _pushed(newer, slots, 1, whole(inputs(node, 1)[0]).at(1, 0))
    if showing == 1:
        yield assign_all({slots: newer, whole(out): newer})
        return
    count = operate("add", counts, literal(1, np.int32))
    is_due = operate("eq", count, constant(np.array([taking, showing]), np.int32))
    yield assign(counts, apply(formulas.select, is_due, literal(0, np.int32), count))
    takes, shows = (operate("eq", counts.at(0, place), literal(0, np.int32)) for place in (0, 1))
    visible = apply(formulas.select, shows, newer, shown)
    yield assign_all({slots: apply(formulas.select, takes, newer, slots), shown: visible, whole(out): visible})


def _pushed(newer: View, memory: View, axis: int, newest: Expression) -> Iterator[Task]:
    kept = memory.shape[axis] - 1
    yield assign(newer.cut(axis, 0, kept), memory.cut(axis, 1, kept))
    yield assign(newer.at(axis, kept), newest)
