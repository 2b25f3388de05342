"""The memory of a streaming convolution."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import require_same_coding
from flatlite.ops.graph import Context
from flatlite.ops.micro.checks import LARGEST, whole_number
from flatlite.ops.registry import foreign_op
from flatlite.schema.model import Operator, Subgraph

NAME = "CIRCULAR_BUFFER"
MAX_BUFFERS = 256
KEEPING_STATE = """ASSIGN_VARIABLE SignalDelay SignalFramer SignalOverlapAdd SignalStacker
    SignalFilterBankSpectralSubtraction"""


class CircularBuffer(NamedTuple):
    """A device skips the rest of the graph in most runs. Here it all runs, and buffers count runs to stand still."""

    periods: tuple[int, int]  # the runs between taking one input and the next, and between showing the slots

    def run(self, x: Array, *, state: list[Array]) -> Array:
        slots, shown, counts = state
        counts[...] = (counts + 1) % self.periods
        if not counts[0]:
            slots[:, :-1], slots[:, -1:] = slots[:, 1:], x
        if not counts[1]:
            shown[...] = slots
        return shown.copy()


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
    graph, own = _place(context, all_options)
    reached = _runs_to_reach(graph, own)
    shown = reached if own.outputs[0] in graph.outputs else reached * _stride(cycles_max, out.shape)
    require(shown <= LARGEST, "its stride, with those of the buffers before it, is too long")
    return Prepared(CircularBuffer((reached, shown)), [slots], state=[slots, slots, Spec((2,), np.int32)])


def _stride(cycles_max: int, shape: tuple[int, ...]) -> int:
    return max(whole_number("cycles_max", cycles_max, -LARGEST), 0) or (1 if shape[1:2] in ((5,), (13,), (25,)) else 2)


def _place(context: Context, options: Mapping[str, Any]) -> tuple[Subgraph, Operator]:
    """No two operators share their mapping of options."""
    buffers = [(graph, op) for graph in context.model.subgraphs for op in graph.operators if op.name == NAME]
    require(len(buffers) <= MAX_BUFFERS, f"the model has over {MAX_BUFFERS} circular buffers")
    return next((graph, op) for graph, op in buffers if op.options is options)


def _runs_to_reach(graph: Subgraph, own: Operator) -> int:
    """The product of the strides of the buffers before this one."""
    runs, reached, written = 1, 1, set[int]()
    for op in graph.operators:
        if op.name == NAME:
            reached = runs if op is own else reached
            runs *= _stride(op.options.get("cycles_max", 0), graph.tensors[op.outputs[0]].shape)
        elif runs > 1:
            require(not _has_state(op, graph, written), f"{op.name} has state, so it cannot follow a strided buffer")
        written.update(op.outputs)
    return reached


def _has_state(op: Operator, graph: Subgraph, written: set[int]) -> bool:
    variables = (index for index in op.inputs if index >= 0 and graph.tensors[index].is_variable)
    return op.name in KEEPING_STATE.split() or not written.issuperset(variables)
