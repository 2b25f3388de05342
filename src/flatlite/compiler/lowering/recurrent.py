"""Rules for LSTM and RNN, made of matrix products and elementwise tasks.

The input's share of each sum does not depend on the state, so it is one matrix product for all time steps. Only the
recurrent share is computed step by step, in a scan: a block that repeats the tasks of one time step.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flatlite.compiler.ir.control import Scan, block
from flatlite.compiler.ir.kinds import assign, assign_all
from flatlite.compiler.ir.task import Task, need
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.lowering.common import inputs, operate
from flatlite.compiler.lowering.lstm_cells import CELLS
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.recurrent_common import UNBOUNDED, activated, real_arithmetic
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.builtin.recurrent.lstm_float import FloatCell
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.graph import Node
from flatlite.ops.numerics.quantization import Bounds

MAX_ITERATIONS = 100_000


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def sequence_lstm(node: Node) -> Iterator[Task]:
    """Lower an LSTM to a product of its whole input with all gates' weights, and then a scan over time.

    Each time step is a product with all gates' recurrent weights, one elementwise task for the cell, and any
    projection. Declines cells that `lstm_cells` lacks, layer normalisation, diagonal or variable weights, and very long
    sequences.
    """
    record: Any = getattr(node.op, "cell", None)
    need(type(record) in CELLS, "only the full cell, in floats or 16-bit gates, has a native form")
    x = inputs(node, 1)[0]
    tensors = LstmTensors.of(node.inputs[1:])
    out = whole(node.outputs[0])
    gates = [gate for _, _, gate in tensors.named_gates()]
    need(not gates[-1].norm and gates[-1].recurrent.ndim == 2, "it has layer normalisation or diagonal weights")
    need(all(spec.value is not None for gate in gates for spec in gate if spec), "its weights are not constant")

    cells, outputs = tensors.sizes()
    time_and_batch = x.shape[:2] if x.ndim == 3 else (1, x.shape[0])  # in the input's order
    time_axis = _time_axis(node)
    batch = time_and_batch[1 - time_axis]
    need(time_and_batch[time_axis] <= MAX_ITERATIONS, "its sequence is too long")
    cell = CELLS[type(record)](record, tensors, x)

    def stacked(field: str) -> View:
        """One constant that has this tensor of every gate, one after another."""
        return constant(np.concatenate([getattr(gate, field).constant() for gate in gates]))

    sum_type = np.float32 if x.dtype.kind == "f" else np.int32
    input_sums = temporary((*time_and_batch, len(gates) * cells), sum_type)
    yield dense(cell.input_arithmetic, whole(x), stacked("weights"), stacked("bias").buffer, input_sums)

    hidden = whole(tensors.output_state).reshape(batch, outputs)
    state = whole(tensors.cell_state).reshape(batch, cells)
    sequence = temporary((*time_and_batch, outputs), x.dtype, is_variable=True)
    recurrent_sums = temporary((batch, input_sums.shape[2]), sum_type)
    gate_sums = []
    for number in range(len(gates)):
        input_share = input_sums.at(time_axis, 0).cut(1, number * cells, cells)
        recurrent_share = recurrent_sums.cut(1, number * cells, cells)
        gate_sums.append(operate("add", input_share, recurrent_share))
    new_state, output = cell.time_step(gate_sums, state)

    body = [dense(cell.recurrent_arithmetic, hidden, stacked("recurrent"), None, recurrent_sums)]
    if tensors.projection:
        unprojected = temporary(state.shape, np.float32)
        body.append(assign_all({state: new_state, unprojected: output}))
        body.append(_projection(record, tensors, unprojected, hidden))
        body.append(assign(sequence.at(time_axis, 0), hidden))
    else:
        body.append(assign_all({state: new_state, hidden: output, sequence.at(time_axis, 0): output}))

    projection_tensors = [whole(spec) for spec in (tensors.projection, tensors.projection_bias) if spec]
    yield _scan(node, body, time_axis, [input_sums, sequence], [hidden, state, *projection_tensors])
    yield assign(out, sequence.reshape(*out.shape))


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Node) -> Iterator[Task]:
    """Lower an RNN to a product of its whole input with the weights, and then a scan over time.

    Each time step is a product with the recurrent weights, and a task that adds and activates. Declines very long
    sequences, and activations that `activated` lacks.
    """
    cell = node.op.cell
    x, weights, recurrent, bias, state = inputs(node, 5)
    out = whole(node.outputs[0])
    time_axis = _time_axis(node)
    shape = out.shape if x.ndim == 3 else (1, *out.shape)
    need(shape[time_axis] <= MAX_ITERATIONS, "its sequence is too long")
    input_sums = temporary(shape, np.float32)
    sequence = temporary(shape, np.float32, is_variable=True)
    yield dense(real_arithmetic([cell.weights], weights.shape), whole(x), whole(weights), bias, input_sums)

    hidden = whole(state).reshape(-1, shape[2])
    recurrent_sums = temporary(hidden.shape, np.float32)
    arithmetic = real_arithmetic([cell.recurrent], recurrent.shape)
    output = activated(cell.activation, operate("add", input_sums.at(time_axis, 0), recurrent_sums))
    body = [
        dense(arithmetic, hidden, whole(recurrent), None, recurrent_sums),
        assign_all({hidden: output, sequence.at(time_axis, 0): output}),
    ]
    yield _scan(node, body, time_axis, [input_sums, sequence], [hidden, whole(recurrent)])
    yield assign(out, sequence.reshape(*out.shape))


def _time_axis(node: Node) -> int:
    """Which of a sequence's first two axes is time. An op of a single step counts as time-major."""
    return 0 if getattr(node.op, "time_major", True) else 1


def _scan(
    node: Node, body: Sequence[Task], time_axis: int, sequences: Sequence[View], others: Sequence[View | None]
) -> Task:
    """A block that runs `body` once for each time step.

    `body` is written for the first step. After each iteration, its views of the `sequences` advance along `time_axis`.
    `others` are the other buffers that it shares with the tasks around it.
    """
    advances = {view.buffer: view.strides[time_axis] * view.dtype.itemsize for view in sequences}
    iterations = sequences[0].shape[time_axis]
    return block(node, [Scan(body, iterations, advances)], [*sequences, *others])


def _projection(cell: FloatCell, tensors: LstmTensors, x: View, out: View) -> Task:
    """The matrix product that projects a float LSTM's output, and clips it."""
    assert cell.projection
    bounds = Bounds(-cell.projection_clip, cell.projection_clip) if cell.projection_clip else UNBOUNDED
    arithmetic = real_arithmetic([cell.projection], tensors.projection.shape)._replace(bounds=bounds)
    return dense(arithmetic, x, whole(tensors.projection), tensors.projection_bias, out)
