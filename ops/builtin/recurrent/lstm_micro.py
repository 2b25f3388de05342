"""TFLite Micro's integer LSTM cell, which is made of its FULLY_CONNECTED, LOGISTIC, TANH and MUL."""

from functools import cache
from math import log2
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import integer_product
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE
from flatlite.ops.builtin.recurrent.lstm_integer import GATE_SCALE, Q15, IntegerGate, check_integer_tensors, clipped
from flatlite.ops.builtin.recurrent.lstm_tensors import GateFunction, GateTensors, LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics import sigmoid_int16
from flatlite.ops.numerics.elementwise import Encoder, zero_point
from flatlite.ops.numerics.quantization import Multiplier, clip16


class MicroCell(NamedTuple):
    """An integer LSTM cell as TFLite Micro computes it, with no coupling, peepholes, normalisation or projection.

    Every product and every sum is saturated to 16 bits.
    """

    gates: tuple[IntegerGate, ...]  # input, forget, cell and output
    input_zero_point: int
    keep: Multiplier  # for the forget gate times the cell state
    admit: Multiplier  # for the input gate times the cell gate
    cell_bits: int  # the integer bits of the cell state
    cell_clip: int  # in codes; 0 for none
    output: Encoder  # for the output gate times the cell state's tanh

    @classmethod
    def of(cls, x: Spec, layer: LstmTensors, batch: int, cell_clip: float) -> "MicroCell":
        """Check a layer's tensors, and make its cell. Its scales come from the state, not from intermediates."""
        check_integer_tensors(x, layer, batch)
        hidden = layer.output_state
        cell_scale = layer.cell_state.scale
        require(2**-24 <= cell_scale <= 1, f"its cell state has scale {cell_scale}, expected 2^-24 to 1")

        def to_gate(source: Spec, weights: Spec) -> Multiplier:
            return Multiplier.of(source.scale * weights.scale / GATE_SCALE)

        gates = [
            IntegerGate(to_gate(x, gate.weights), to_gate(hidden, gate.recurrent), peephole=None, norm=None)
            for gate in layer.gates
        ]
        return cls(
            gates=tuple(gates),
            input_zero_point=zero_point(x),
            keep=Multiplier.of(Q15),
            admit=Multiplier.of(Q15 * Q15 / cell_scale),
            cell_bits=15 + round(log2(cell_scale)),
            cell_clip=int(min(cell_clip / cell_scale, ONE)) if cell_clip > 0 else 0,
            output=Encoder.of(Q15 * Q15 / hidden.scale, hidden),
        )

    def run(self, xs: Array, layer: LstmTensors) -> Array:
        """Map [time, batch, depth] to [time, batch, outputs], and update the state."""
        output, cell = layer.states(xs.shape[1])
        tables = logistic_table(), logistic_table(), micro_tanh_table(GATE_BITS), logistic_table()
        gates = [
            self._bind(gate, tensors, xs, table)
            for gate, tensors, table in zip(self.gates, layer.gates, tables, strict=True)
        ]
        results = np.empty((len(xs), *output.shape), xs.dtype)
        for step in range(len(xs)):
            check_time()
            admitted, kept, candidate, revealed = (gate(step, output, cell) for gate in gates)
            total = self.keep.apply(kept * cell) + clip16(self.admit.apply(admitted * candidate))
            cell[...] = clipped(clip16(total), self.cell_clip)
            results[step] = output[...] = self.output.apply(revealed * micro_tanh_table(self.cell_bits)[cell])
        return results

    def _bind(self, gate: IntegerGate, tensors: GateTensors, xs: Array, table: Array) -> GateFunction:
        """A gate for one sequence, with `table` as its activation. The input's term is worked out here, all at once."""
        rescale = Multiplier.apply_wide if xs.dtype == np.int16 else Multiplier.apply
        products = integer_product(tensors.weights, self.input_zero_point)(xs) + tensors.bias
        from_input = clip16(rescale(gate.weights, products))
        recurrent = integer_product(tensors.recurrent, self.output.zero_point)

        def value(step: int, output: Array, _cell: Array) -> Array:
            from_output = clip16(rescale(gate.recurrent, recurrent(output)))
            return table[clip16(from_input[step] + from_output)].astype(np.int64)

        return value


@cache
def logistic_table() -> Array:
    """Micro's sigmoid of a gate's sum, as a table that is indexed as those of `gate_tables` are."""
    return sigmoid_int16.logistic(_arguments(GATE_BITS))


@cache
def micro_tanh_table(integer_bits: int) -> Array:
    """Micro's tanh of codes with that many integer bits, as a table like `logistic_table`."""
    return sigmoid_int16.tanh(_arguments(integer_bits))


def _arguments(integer_bits: int) -> Array:
    """Each int16 code, in the order of a table, as an argument for `sigmoid_int16`. Ties round upward."""
    codes = np.arange(2**16).astype(np.int16)
    units_per_code = np.float64(sigmoid_int16.UNIT * 2.0 ** (integer_bits - 15))
    return np.floor(codes * units_per_code + 0.5).astype(np.int64)
