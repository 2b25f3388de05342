"""One time step of each kind of LSTM cell, as elementwise steps: float, LiteRT's integer, and TFLite Micro's integer.

    state  = forget gate × state + input gate × candidate
    output = output gate × activation(state)

The gates come in the order input, forget, candidate, output. A coupled cell (CIFG) has no input gate, and uses
1 − forget gate, so the gates' sums are counted from the end.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Expression, Step, apply, need
from flatlite.compiler.ir.view import View, constant
from flatlite.compiler.kernels import formulas, lstm, quantized
from flatlite.compiler.lowering.common import bounded, encoding, factor, literal, operate
from flatlite.compiler.lowering.recurrent_common import activated, integer_arithmetic, real_arithmetic
from flatlite.compiler.lowering.tables import lookup
from flatlite.jit import functions
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE, sigmoid_table, tanh_table
from flatlite.ops.builtin.recurrent.lstm_float import FloatCell
from flatlite.ops.builtin.recurrent.lstm_integer import IntegerCell
from flatlite.ops.builtin.recurrent.lstm_micro import MicroCell, logistic_table, micro_tanh_table
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.contract import Spec
from flatlite.ops.numerics.arithmetic import Arithmetic
from flatlite.ops.numerics.quantization import Bounds

INT16 = Bounds(-(2**15), 2**15 - 1)
INPUT_GATE, FORGET_GATE, OUTPUT_GATE = 0, 1, 3  # places in a list of all four gates


class LoweredCell(NamedTuple):
    """What differs between the kinds of LSTM cell."""

    input_arithmetic: Arithmetic  # of the product of the input with all gates' weights
    recurrent_arithmetic: Arithmetic  # of that of the previous output with all gates' recurrent weights
    # From each gate's sum and the cell state, to the next state and the output.
    time_step: Callable[[Sequence[Step], View], tuple[Step, Step]]


def _float_cell(cell: FloatCell, tensors: LstmTensors, x: Spec) -> LoweredCell:
    """The cell whose activations are floats. Its weights may be quantised, and it may have peepholes."""

    def gate_value(number: int, total: Step, state: Expression) -> Step:
        """The sigmoid of a gate's sum, with the state's share added if the gate has a peephole."""
        gate = cell.gates[number]
        if gate and gate.peephole:
            peephole = constant(gate.peephole.real(tensors.gates[number].peephole.constant()))
            total = apply(formulas.multiply_add, state, peephole, total)
        return apply(functions.logistic, total)

    def time_step(sums: Sequence[Step], state: View) -> tuple[Step, Step]:
        forget_sum, candidate_sum, output_sum = sums[-3:]
        forget_gate = gate_value(FORGET_GATE, forget_sum, state)
        if tensors.is_coupled:
            input_gate = operate("sub", literal(1, np.float32), forget_gate)
        else:
            input_gate = gate_value(INPUT_GATE, sums[0], state)
        candidate = activated(cell.activation, candidate_sum)
        new_state = apply(formulas.multiply_add, forget_gate, state, operate("mul", input_gate, candidate))
        if cell.cell_clip:
            new_state = bounded(new_state, Bounds(-cell.cell_clip, cell.cell_clip))
        output_gate = gate_value(OUTPUT_GATE, output_sum, new_state)
        return new_state, operate("mul", output_gate, activated(cell.activation, new_state))

    gates = [gate for gate in cell.gates if gate]
    any_gate = tensors.gates[OUTPUT_GATE]
    return LoweredCell(
        real_arithmetic([gate.weights for gate in gates], any_gate.weights.shape),
        real_arithmetic([gate.recurrent for gate in gates], any_gate.recurrent.shape),
        time_step,
    )


def _integer_cell(cell: IntegerCell, tensors: LstmTensors, x: Spec) -> LoweredCell:
    """LiteRT's quantised cell, with 16-bit gates. Declines a projection or peepholes."""
    any_gate = tensors.gates[OUTPUT_GATE]
    need(not tensors.projection and not any_gate.peephole, "it has a projection or peepholes in integers")

    def time_step(sums: Sequence[Step], state: View) -> tuple[Step, Step]:
        forget_sum, candidate_sum, output_sum = sums[-3:]
        forget_gate = _look_up(sigmoid_table(), forget_sum)
        if tensors.is_coupled:
            input_gate = operate("sub", literal(ONE, np.int32), forget_gate)
        else:
            input_gate = _look_up(sigmoid_table(), sums[0])
        candidate = _look_up(tanh_table(GATE_BITS), candidate_sum)
        new_state = apply(
            lstm.next_cell, state, forget_gate, input_gate, candidate, bits=cell.cell_bits, clip=cell.cell_clip
        )
        output_gate = _look_up(sigmoid_table(), output_sum)
        product = operate("mul", output_gate, _look_up(tanh_table(cell.cell_bits), new_state))
        to_output = quantized.Encoding(factor(cell.hidden), cell.hidden_zero_point, *Bounds.of("NONE", x))
        return new_state, apply(quantized.requantize, product, zero_point=0, to=to_output, reach=2**30)

    input_multipliers = [gate.weights for gate in cell.gates if gate]
    recurrent_multipliers = [gate.recurrent for gate in cell.gates if gate]
    # The recurrent share saturates only once it is added to the input's share. Any value this large saturates that sum.
    recurrent_bounds = Bounds(-(2**17), 2**17)
    return LoweredCell(
        integer_arithmetic(input_multipliers, any_gate.weights, x, cell.input_zero_point, INT16),
        integer_arithmetic(recurrent_multipliers, any_gate.recurrent, x, cell.output_zero_point, recurrent_bounds),
        time_step,
    )


def _micro_cell(cell: MicroCell, tensors: LstmTensors, x: Spec) -> LoweredCell:
    """TFLite Micro's quantised cell, which always has four gates, and has its own tables and rounding."""

    def time_step(sums: Sequence[Step], state: View) -> tuple[Step, Step]:
        input_sum, forget_sum, candidate_sum, output_sum = sums
        input_gate = _look_up(logistic_table(), input_sum)
        forget_gate = _look_up(logistic_table(), forget_sum)
        output_gate = _look_up(logistic_table(), output_sum)
        candidate = _look_up(micro_tanh_table(GATE_BITS), candidate_sum)
        parameters = {"keep": factor(cell.keep), "admit": factor(cell.admit), "clip": cell.cell_clip}
        new_state = apply(lstm.next_micro_cell, state, forget_gate, input_gate, candidate, **parameters)
        product = operate("mul", output_gate, _look_up(micro_tanh_table(cell.cell_bits), new_state))
        return new_state, apply(quantized.requantize, product, zero_point=0, to=encoding(cell.output), reach=2**30)

    any_gate = tensors.gates[OUTPUT_GATE]
    input_multipliers = [gate.weights for gate in cell.gates]
    recurrent_multipliers = [gate.recurrent for gate in cell.gates]
    return LoweredCell(
        integer_arithmetic(input_multipliers, any_gate.weights, x, cell.input_zero_point, INT16),
        integer_arithmetic(recurrent_multipliers, any_gate.recurrent, x, cell.output.zero_point, INT16),
        time_step,
    )


def _look_up(table: Array, value: Step) -> Step:
    """A step that saturates `value` to int16 and looks it up in a gate's table, whose negative codes come last."""
    lowest_first = np.roll(table, 2**15)
    return lookup(lowest_first, bounded(value, INT16, np.int32), np.dtype(np.int16))


# By the type of the cell's record. Each function takes that record, the op's tensors and its input.
CELLS: dict[type, Callable[[Any, LstmTensors, Spec], LoweredCell]] = {
    FloatCell: _float_cell,
    IntegerCell: _integer_cell,
    MicroCell: _micro_cell,
}
