"""Rules for ops that remember their last few inputs: SVDF, and TFLite Micro's circular buffer.

Each shifts its history into a temporary, with the newest entry at the end, and then copies that back.
"""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign, assign_all
from flatlite.compiler.ir.task import Expression, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering.common import converted, factor, inputs, literal, operate
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.recurrent_common import activated, integer_arithmetic, real_arithmetic
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("SVDF")
def svdf(node: Node) -> Iterator[Task]:
    """Lower SVDF to a matrix product for the filters' responses, a shift of their history, and a sum over time.

    Declines a float op whose time weights are quantised but not constant.
    """
    op = node.op
    x, feature_weights, time_weights, bias, state = inputs(node, 5)
    out = whole(node.outputs[0])
    is_float = x.dtype.kind == "f"
    weights_by_age = whole(time_weights)
    if is_float:
        is_constant = time_weights.value is not None
        need(time_weights.dtype == np.float32 or is_constant, "its quantised weights are not constant")
        arithmetic = real_arithmetic([op.features], feature_weights.shape)
        if is_constant:
            weights_by_age = constant(op.ages.real(time_weights.value))
    else:
        arithmetic = integer_arithmetic([op.to_state], feature_weights, x, op.input_zero_point, op.response_bounds)

    history = whole(state).reshape(x.shape[0], *time_weights.shape)  # [batch, filters, time]
    new_history = temporary(history.shape, history.dtype)
    responses = temporary(history.shape[:2], np.float32 if is_float else np.int16)
    yield dense(arithmetic, whole(x), whole(feature_weights), None, responses)

    newest: Expression = responses
    remembered: Expression = new_history
    if state.dtype == np.int8:  # only this kind of state has a zero point
        newest = apply(formulas.cast, converted(responses, np.int32, op.state_zero_point), dtype="int8", bounds=None)
        remembered = converted(new_history, np.int32, -op.state_zero_point)
    yield from _shift_in(new_history, history, 2, newest)

    products = temporary(history.shape, np.float32 if is_float else np.int32)
    yield assign_all({history: new_history, products: operate("mul", remembered, weights_by_age)})
    total = operate("add", result(), bias) if bias else result()
    if is_float:
        value = activated(op.activation, total)
    else:
        to_output = quantized.Encoding(factor(op.to_output), op.output_zero_point, *op.bounds)
        value = apply(quantized.requantize, converted(total, np.int32), zero_point=0, to=to_output, reach=2**31)
    yield reduction("sum", products.reshape(*out.shape, -1), (2,), out, value)


@rule("CIRCULAR_BUFFER", only_moves=True)
def circular_buffer(node: Node) -> Iterator[Task]:
    """Lower CIRCULAR_BUFFER to a shift of its slots, and a copy of them to the output.

    A buffer may take an input, or update its output, only once in so many runs. Then it counts the runs of both
    periods, and selects between the new values and the old.
    """
    slots, last_output, counters = map(whole, node.state)
    out = whole(node.outputs[0])
    input_period, output_period = node.op.periods
    new_slots = temporary(slots.shape, slots.dtype)
    yield from _shift_in(new_slots, slots, 1, whole(inputs(node, 1)[0]).at(1, 0))
    if output_period == 1:
        yield assign_all({slots: new_slots, out: new_slots})
        return

    # Each counter goes back to 0 in the run that ends its period.
    incremented = operate("add", counters, literal(1, np.int32))
    is_due = operate("eq", incremented, constant(np.array([input_period, output_period]), np.int32))
    yield assign(counters, apply(formulas.select, is_due, literal(0, np.int32), incremented))

    takes_input = operate("eq", counters.at(0, 0), literal(0, np.int32))
    updates_output = operate("eq", counters.at(0, 1), literal(0, np.int32))
    kept_slots = apply(formulas.select, takes_input, new_slots, slots)
    output = apply(formulas.select, updates_output, new_slots, last_output)
    yield assign_all({slots: kept_slots, last_output: output, out: output})


def _shift_in(new_history: View, history: View, axis: int, newest: Expression) -> Iterator[Task]:
    """The tasks that fill `new_history` with all but the oldest entry of `history` along `axis`, and then `newest`."""
    kept = history.shape[axis] - 1
    yield assign(new_history.cut(axis, 0, kept), history.cut(axis, 1, kept))
    yield assign(new_history.at(axis, kept), newest)
