"""LSTM and RNN, made of dense products and elementwise tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.control import Scan, block
from flatlite.compiler.ir.kinds import assign, assign_all
from flatlite.compiler.ir.task import Expression, Step, Task, apply, need
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, lstm, quantized
from flatlite.compiler.lowering.common import bounded, encoding, factor, inputs, literal, operate
from flatlite.compiler.lowering.matmul.dense import dense
from flatlite.compiler.lowering.rules import rule
from flatlite.compiler.lowering.tables import lookup
from flatlite.jit import functions
from flatlite.ops.builtin.recurrent.common import Product
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE, sigmoid_table, tanh_table
from flatlite.ops.builtin.recurrent.lstm_float import FloatCell
from flatlite.ops.builtin.recurrent.lstm_integer import IntegerCell
from flatlite.ops.builtin.recurrent.lstm_micro import MicroCell, logistic_table, micro_tanh_table
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.ops.numerics.arithmetic import Arithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from flatlite.ops.numerics.quantization import ACTIVATION_RANGES, Bounds, Multiplier

UNBOUNDED = Bounds(-np.inf, np.inf)
INT16 = Bounds(-(2**15), 2**15 - 1)
MAX_ITERATIONS = 100_000

# From the gates' sums and the cell state, to the next state and the output.
Cell = Callable[[Sequence[Step], View], tuple[Step, Step]]


@rule("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def sequence_lstm(node: Node) -> Iterator[Task]:
    """The inputs' share of every gate is one product for all steps. Only the recurrent share is taken in turn."""
    cell: Any = getattr(node.op, "cell", None)
    parts: Any = {FloatCell: _float_cell, IntegerCell: _integer_cell, MicroCell: _micro_cell}.get(type(cell))
    need(parts, "only the full cell, in floats or 16-bit gates, has a native form")
    x, t, out = inputs(node, 1)[0], LstmTensors.of(node.inputs[1:]), whole(node.outputs[0])
    steps = x.shape[:2] if x.ndim == 3 else (1, x.shape[0])
    gates = [gate for _, _, gate in t.named_gates()]
    need(not gates[-1].norm and gates[-1].recurrent.ndim == 2, "it has layer normalisation or diagonal weights")
    need(all(spec.value is not None for gate in gates for spec in gate if spec), "its weights are not constant")
    cells, outputs = t.sizes()
    time = 0 if getattr(node.op, "time_major", True) else 1
    turns, batch = steps[time], steps[1 - time]
    need(turns <= MAX_ITERATIONS, "its sequence is too long")
    driving, recurring, next_step = parts(cell, t, x)

    def joined(role: str) -> View:
        return constant(np.concatenate([getattr(gate, role).constant() for gate in gates]))

    sums = np.float32 if x.dtype.kind == "f" else np.int32
    driven = temporary((*steps, len(gates) * cells), sums)
    yield dense(driving, whole(x), joined("weights"), joined("bias").buffer, driven)

    hidden, state = whole(t.output_state).reshape(batch, outputs), whole(t.cell_state).reshape(batch, cells)
    sequence, recurred = (
        temporary((*steps, outputs), x.dtype, is_variable=True),
        temporary((batch, driven.shape[2]), sums),
    )
    totals = [
        operate("add", *(view.cut(1, gate * cells, cells) for view in (driven.at(time, 0), recurred)))
        for gate in range(len(gates))
    ]
    new_state, output = next_step(totals, state)
    turn = [dense(recurring, hidden, joined("recurrent"), None, recurred)]
    if t.projection:
        turn.append(assign_all({state: new_state, (narrow := temporary(state.shape, np.float32)): output}))
        turn += [_projection(cell, t, narrow, hidden), assign(sequence.at(time, 0), hidden)]
    else:
        turn.append(assign_all({state: new_state, hidden: output, sequence.at(time, 0): output}))
    projecting = [whole(spec) for spec in (t.projection, t.projection_bias) if spec]
    yield _scan(node, turn, time, [driven, sequence], [hidden, state, *projecting])
    yield assign(out, sequence.reshape(*out.shape))


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Node) -> Iterator[Task]:
    (x, weights, recurrent, bias, state), cell, out = inputs(node, 5), node.op.cell, whole(node.outputs[0])
    time = 0 if getattr(node.op, "time_major", True) else 1
    shape = out.shape if x.ndim == 3 else (1, *out.shape)
    need(shape[time] <= MAX_ITERATIONS, "its sequence is too long")
    driven, sequence = temporary(shape, np.float32), temporary(shape, np.float32, is_variable=True)
    yield dense(real_arithmetic([cell.weights], weights.shape), whole(x), whole(weights), bias, driven)

    hidden = whole(state).reshape(-1, shape[2])
    recurred, arithmetic = temporary(hidden.shape, np.float32), real_arithmetic([cell.recurrent], recurrent.shape)
    output = activated(cell.activation, operate("add", driven.at(time, 0), recurred))
    turn = [
        dense(arithmetic, hidden, whole(recurrent), None, recurred),
        assign_all({hidden: output, sequence.at(time, 0): output}),
    ]
    yield _scan(node, turn, time, [driven, sequence], [hidden, whole(recurrent)])
    yield assign(out, sequence.reshape(*out.shape))


def _scan(
    node: Node, turn: Sequence[Task], time: int, sequences: Sequence[View], others: Sequence[View | None]
) -> Task:
    """`turn` is written for the first step of the sequences, along their axis `time`."""
    advances = {view.buffer: view.strides[time] * view.dtype.itemsize for view in sequences}
    return block(node, [Scan(turn, sequences[0].shape[time], advances)], [*sequences, *others])


def _projection(cell: FloatCell, t: LstmTensors, x: View, out: View) -> Task:
    assert cell.projection
    bounds = Bounds(-cell.projection_clip, cell.projection_clip) if cell.projection_clip else UNBOUNDED
    arithmetic = real_arithmetic([cell.projection], t.projection.shape)._replace(bounds=bounds)
    return dense(arithmetic, x, whole(t.projection), t.projection_bias, out)


def real_arithmetic(products: Sequence[Product], shape: tuple[int, ...]) -> Arithmetic:
    """For weights of `shape` for each product, one after another."""
    need(len({product.scale is None for product in products}) == 1, "only some of its weights are quantised")
    if products[0].scale is None:
        return FloatArithmetic(UNBOUNDED)
    scales = np.array([product.scale for product in products], np.float32).repeat(shape[0])
    return HybridArithmetic(products[0].asymmetric, 1, scales, 0, UNBOUNDED, shape[1] * 255 * 128)


def integer_arithmetic(
    multipliers: Sequence[Multiplier], weights: Spec, x: Spec, zero_point: int, bounds: Bounds
) -> IntegerArithmetic:
    mantissa, shift = (np.array(part).repeat(weights.shape[0]) for part in zip(*multipliers, strict=True))
    need(abs(zero_point) <= (128 if x.dtype == np.int8 else 0), "a zero point is out of range")
    rounding: Any = "twice" if x.dtype == np.int8 else "once"
    reach = weights.shape[1] * 128 << 8 * x.dtype.itemsize
    real = np.ldexp(mantissa.astype(np.float64), (shift - 31).astype(np.int32))
    return IntegerArithmetic(
        zero_point,
        0,
        0,
        real,
        Multiplier(mantissa, shift),
        rounding,
        bounds,
        np.dtype(np.int16),
        reach,
        x.dtype == np.int8,
    )


def activated(name: str, value: Expression) -> Step:
    need(name in (*ACTIVATION_RANGES, "TANH"), f"its activation is {name}")
    return (
        apply(functions.tanh, value) if name == "TANH" else bounded(value, Bounds(*map(float, ACTIVATION_RANGES[name])))
    )


def _float_cell(cell: FloatCell, t: LstmTensors, x: Spec) -> tuple[Arithmetic, Arithmetic, Cell]:
    gates, last = [gate for gate in cell.gates if gate], t.gates[-1]

    def sigmoid(number: int, total: Step, state: Expression) -> Step:
        gate = cell.gates[number]
        if gate and gate.peephole:
            total = apply(
                formulas.multiply_add, state, constant(gate.peephole.real(t.gates[number].peephole.constant())), total
            )
        return apply(functions.logistic, total)

    def next_step(totals: Sequence[Step], state: View) -> tuple[Step, Step]:
        kept = sigmoid(1, totals[-3], state)
        admitted = operate("sub", literal(1, np.float32), kept) if t.is_coupled else sigmoid(0, totals[0], state)
        new = apply(
            formulas.multiply_add, kept, state, operate("mul", admitted, activated(cell.activation, totals[-2]))
        )
        new = bounded(new, Bounds(-cell.cell_clip, cell.cell_clip) if cell.cell_clip else None)
        return new, operate("mul", sigmoid(3, totals[-1], new), activated(cell.activation, new))

    driving = real_arithmetic([gate.weights for gate in gates], last.weights.shape)
    return driving, real_arithmetic([gate.recurrent for gate in gates], last.recurrent.shape), next_step


def _through(table: Array, value: Step) -> Step:
    return lookup(np.roll(table, 2**15), bounded(value, INT16, np.int32), np.dtype(np.int16))


def _micro_cell(cell: MicroCell, t: LstmTensors, x: Spec) -> tuple[Arithmetic, Arithmetic, Cell]:
    def next_step(totals: Sequence[Step], state: View) -> tuple[Step, Step]:
        admitted, kept, revealed = (_through(logistic_table(), totals[gate]) for gate in (0, 1, 3))
        proposed = _through(micro_tanh_table(GATE_BITS), totals[2])
        factors = {"keep": factor(cell.keep), "admit": factor(cell.admit)}
        new = apply(lstm.next_micro_cell, state, kept, admitted, proposed, **factors, clip=cell.cell_clip)
        product = operate("mul", revealed, _through(micro_tanh_table(cell.cell_bits), new))
        return new, apply(quantized.requantize, product, zero_point=0, to=encoding(cell.output), reach=2**30)

    gates, last = cell.gates, t.gates[-1]
    return (
        integer_arithmetic([gate.weights for gate in gates], last.weights, x, cell.input_zero_point, INT16),
        integer_arithmetic([gate.recurrent for gate in gates], last.recurrent, x, cell.output.zero_point, INT16),
        next_step,
    )


def _integer_cell(cell: IntegerCell, t: LstmTensors, x: Spec) -> tuple[Arithmetic, Arithmetic, Cell]:
    gates, last = [gate for gate in cell.gates if gate], t.gates[-1]
    need(not t.projection and not last.peephole, "it has a projection or peepholes in integers")

    def next_step(totals: Sequence[Step], state: View) -> tuple[Step, Step]:
        kept = _through(sigmoid_table(), totals[-3])
        admitted = (
            operate("sub", literal(ONE, np.int32), kept) if t.is_coupled else _through(sigmoid_table(), totals[0])
        )
        proposed = _through(tanh_table(GATE_BITS), totals[-2])
        new = apply(lstm.next_cell, state, kept, admitted, proposed, bits=cell.cell_bits, clip=cell.cell_clip)
        product = operate("mul", _through(sigmoid_table(), totals[-1]), _through(tanh_table(cell.cell_bits), new))
        to = quantized.Encoding(factor(cell.hidden), cell.hidden_zero_point, *Bounds.of("NONE", x))
        return new, apply(quantized.requantize, product, zero_point=0, to=to, reach=2**30)

    return (
        integer_arithmetic([gate.weights for gate in gates], last.weights, x, cell.input_zero_point, INT16),
        integer_arithmetic(
            [gate.recurrent for gate in gates], last.recurrent, x, cell.output_zero_point, Bounds(-(2**17), 2**17)
        ),
        next_step,
    )
