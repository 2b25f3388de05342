"""TFLite Micro's CIRCULAR_BUFFER: the memory of a streaming convolution."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import require_same_coding
from flatlite.ops.graph import Context
from flatlite.ops.micro.checks import MAX_INT32, whole_number
from flatlite.ops.registry import foreign_op
from flatlite.schema.model import Operator, Subgraph

NAME = "CIRCULAR_BUFFER"
MAX_BUFFERS = 256  # in one model
SLOT_COUNTS_WITH_STRIDE_1 = 5, 13, 25  # where no stride is given
STATEFUL_OPS = {
    "ASSIGN_VARIABLE",
    "SignalDelay",
    "SignalFramer",
    "SignalOverlapAdd",
    "SignalStacker",
    "SignalFilterBankSpectralSubtraction",
}


class CircularBuffer(NamedTuple):
    """The record of a queue of the last inputs: the oldest slot drops out, and `x` becomes the newest.

    With a stride, a device skips the rest of the graph in most runs. Here the whole graph always runs, so a buffer
    counts runs, and stands still in those that a device would skip.
    """

    periods: tuple[int, int]  # the runs from taking one input to the next, and from one new output to the next

    def run(self, x: Array, *, state: list[Array]) -> Array:
        slots, output, counters = state
        counters[...] = (counters + 1) % self.periods
        if counters[0] == 0:
            slots[:, :-1] = slots[:, 1:]
            slots[:, -1:] = x
        if counters[1] == 0:
            output[...] = slots
        return output.copy()


@foreign_op(NAME, types="int8")
def circular_buffer(
    x: Spec, *, out: Spec, context: Context, all_options: Mapping[str, Any], cycles_max: int = 0
) -> Prepared:
    """Keeps the inputs of the last runs, for a streaming convolution.

    A device gets past this op only once in `cycles_max` runs, and ends the others here, with a status of its own. Here
    those runs finish too, but later ops see the slots as they last were, and later buffers take no input. So the runs
    that a device finishes give its results, and in between, what depends only on the slots stands still. Slots that
    are an output of the model show each input at once, as on a device. Any other op with state after such a buffer
    is refused.

    x: int8 `[batch, 1, width, depth]`
    -> slots: int8 `[batch, slots, width, depth]`, as the model declares it. Oldest first, and the zero point at first
    cycles_max: The stride in time. As on a device, 0 means 1 for 5, 13 or 25 slots, and otherwise 2
    """
    require(x.ndim == 4 and x.shape[1] == 1, f"its input is {x}, expected [batch, 1, width, depth]")
    require(out.ndim == 4 and out.shape[1] and out.shape[2:] == x.shape[2:], f"its output {out} does not fit {x}")
    require_same_coding(x, out)
    slots = out.shaped((x.shape[0], *out.shape[1:]))
    graph, operator = _find_operator(context, all_options)
    input_period = _input_period(graph, operator)
    is_graph_output = operator.outputs[0] in graph.outputs
    output_period = input_period if is_graph_output else input_period * _stride(cycles_max, out.shape)
    require(output_period <= MAX_INT32, "its stride, with those of the buffers before it, is too long")
    counters = Spec((2,), np.int32)
    return Prepared(CircularBuffer((input_period, output_period)), [slots], state=[slots, slots, counters])


def _stride(cycles_max: int, output_shape: tuple[int, ...]) -> int:
    """A buffer's stride in time: its option if that is positive, or else a device's default for its number of slots."""
    stride = whole_number("cycles_max", cycles_max, -MAX_INT32)
    if stride > 0:
        return stride
    # The shape may be another buffer's, which has not been checked yet.
    if len(output_shape) > 1 and output_shape[1] in SLOT_COUNTS_WITH_STRIDE_1:
        return 1
    return 2


def _find_operator(context: Context, options: Mapping[str, Any]) -> tuple[Subgraph, Operator]:
    """The model's operator that is being prepared, and its subgraph.

    It is known by the identity of its mapping of options, which no two operators share.
    """
    buffers = [(graph, op) for graph in context.model.subgraphs for op in graph.operators if op.name == NAME]
    require(len(buffers) <= MAX_BUFFERS, f"the model has over {MAX_BUFFERS} circular buffers")
    return next((graph, op) for graph, op in buffers if op.options is options)


def _input_period(graph: Subgraph, buffer: Operator) -> int:
    """Once in how many runs a device gets as far as `buffer`: the product of the strides of the buffers before it.

    It also refuses any other op with state that follows a strided buffer, since that would not stand still.
    """
    period = 1  # of the operator at hand
    buffer_period = 1
    written: set[int] = set()
    for op in graph.operators:
        if op is buffer:
            buffer_period = period
        if op.name == NAME:
            period *= _stride(op.options.get("cycles_max", 0), graph.tensors[op.outputs[0]].shape)
        elif period > 1:
            require(not _has_state(op, graph, written), f"{op.name} has state, so it cannot follow a strided buffer")
        written.update(op.outputs)
    return buffer_period


def _has_state(op: Operator, graph: Subgraph, written: set[int]) -> bool:
    """Whether an op keeps state between runs: of its own, or in a variable input that no earlier op has `written`."""
    variables = (index for index in op.inputs if index >= 0 and graph.tensors[index].is_variable)
    return op.name in STATEFUL_OPS or not written.issuperset(variables)
