"""TFLite Micro's integer LSTM cell, which is made of its FULLY_CONNECTED, LOGISTIC, TANH and MUL."""

from functools import cache
from math import log2
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import integer_product
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE
from flatlite.ops.builtin.recurrent.lstm_integer import GATE_SCALE, IntegerGate, check_integer_tensors, clipped
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics import sigmoid_int16
from flatlite.ops.numerics.elementwise import Encoder, zero_point
from flatlite.ops.numerics.quantization import Multiplier, clip16

Q15 = 2.0**-15  # the scale of a gate


class MicroCell(NamedTuple):
    """Every product and every sum is saturated to 16 bits."""

    gates: tuple[IntegerGate, ...]  # input, forget, cell and output
    input_zero_point: int
    keep: Multiplier  # for the forget gate times the cell state
    admit: Multiplier  # for the input gate times the cell gate
    cell_bits: int  # the integer bits of the cell state
    cell_clip: int  # in codes; 0 for none
    output: Encoder  # for the output gate times the cell state's tanh

    @classmethod
    def of(cls, x: Spec, t: LstmTensors, batch: int, cell_clip: float) -> "MicroCell":
        """It takes its scales from the state, and needs no intermediate tensors."""
        check_integer_tensors(x, t, batch)
        hidden, cell_scale = t.output_state, t.cell_state.scale
        require(2**-24 <= cell_scale <= 1, f"its cell state has scale {cell_scale}, expected 2^-24 to 1")

        def to_gate(source: Spec, weights: Spec) -> Multiplier:
            return Multiplier.of(source.scale * weights.scale / GATE_SCALE)

        return cls(
            tuple(IntegerGate(to_gate(x, g.weights), to_gate(hidden, g.recurrent), None, None) for g in t.gates),
            zero_point(x),
            Multiplier.of(Q15),
            Multiplier.of(Q15 * Q15 / cell_scale),
            15 + round(log2(cell_scale)),
            int(min(cell_clip / cell_scale, ONE)) if cell_clip > 0 else 0,
            Encoder.of(Q15 * Q15 / hidden.scale, hidden),
        )

    def run(self, xs: Array, t: LstmTensors) -> Array:
        """Map [time, batch, depth] to [time, batch, outputs], and update the state."""
        output, cell = t.states(xs.shape[1])
        rescale = Multiplier.apply_wide if xs.dtype == np.int16 else Multiplier.apply
        driven = [
            clip16(rescale(gate.weights, integer_product(its.weights, self.input_zero_point)(xs) + its.bias))
            for gate, its in zip(self.gates, t.gates, strict=True)
        ]
        products = [integer_product(its.recurrent, self.output.zero_point) for its in t.gates]
        tables = logistic_table(), logistic_table(), micro_tanh_table(GATE_BITS), logistic_table()
        results = np.empty((len(xs), *output.shape), xs.dtype)
        for step in range(len(xs)):
            check_time()
            admitted, kept, proposed, revealed = (
                table[clip16(sums[step] + clip16(rescale(gate.recurrent, product(output))))].astype(np.int64)
                for gate, sums, product, table in zip(self.gates, driven, products, tables, strict=True)
            )
            total = self.keep.apply(kept * cell) + clip16(self.admit.apply(admitted * proposed))
            cell[...] = clipped(clip16(total), self.cell_clip)
            results[step] = output[...] = self.output.apply(revealed * micro_tanh_table(self.cell_bits)[cell])
        return results


@cache
def logistic_table() -> Array:
    """Indexed as those of `gate_tables` are."""
    return sigmoid_int16.logistic(_arguments(GATE_BITS))


@cache
def micro_tanh_table(integer_bits: int) -> Array:
    return sigmoid_int16.tanh(_arguments(integer_bits))


def _arguments(integer_bits: int) -> Array:
    """Each int16 code in steps of 1 / `sigmoid_int16.UNIT`, with ties upward."""
    codes = np.arange(2**16).astype(np.int16)
    return np.floor(codes * np.float64(sigmoid_int16.UNIT * 2.0 ** (integer_bits - 15)) + 0.5).astype(np.int64)
