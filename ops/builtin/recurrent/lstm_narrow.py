"""LiteRT's "8x8_8" integer LSTM cell, whose products are each narrowed to 8 bits. Only the LSTM op has it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import integer_product, rescaling
from flatlite.ops.builtin.recurrent.gate_tables import ONE
from flatlite.ops.builtin.recurrent.lstm_float import NORM_EPSILON
from flatlite.ops.builtin.recurrent.lstm_integer import (
    GATE_SCALE,
    NORM_BITS,
    Q15,
    check_integer_tensors,
    clip_code,
    clipped_around,
    integer_bits,
    next_cell,
)
from flatlite.ops.builtin.recurrent.lstm_tensors import GateTensors, LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.assumptions import require_sum_coding
from flatlite.ops.numerics.quantization import Multiplier, round_half_away, rounding_shift, saturate

NARROW_INTERMEDIATES = 12  # three for each gate; a node that has so many intermediate tensors has this cell


class NarrowTerm(NamedTuple):
    """A product with weights that is rounded to 8 bits on its way into a gate's sum."""

    input_zero_point: int
    narrowing: Multiplier  # from the sum of products to the term's 8 bits
    zero_point: int  # of those 8 bits
    widening: Multiplier  # from them to the gate's sum

    @classmethod
    def of(cls, x: Spec, weights: Spec, term: Spec, total: Spec) -> "NarrowTerm":
        """The term for weights · x. The intermediates `term` and `total` give its own coding and the sum's."""
        narrowing = rescaling(weights.scale, x.scale, term.scale)
        return cls(x.zero_point, narrowing, term.zero_point, rescaling(1, term.scale, total.scale))

    def run(self, x: Array, weights: Array) -> Array:
        product = self.narrowing.apply(integer_product(weights, self.input_zero_point)(x))
        return self.widening.apply(np.clip(product, -128 - self.zero_point, 127 - self.zero_point))


class NarrowGate(NamedTuple):
    """One gate of the cell: two narrowed terms, and layer normalisation of their sum."""

    weights: NarrowTerm
    recurrent: NarrowTerm
    norm_scale: float

    def run(self, tensors: GateTensors, x: Array, output: Array) -> Array:
        """The gate's real value before its activation. It is normalised in float32, and rounded to GATE_SCALE."""
        total = self.weights.run(x, tensors.weights) + self.recurrent.run(output, tensors.recurrent)
        real = saturate(total, np.int16).astype(np.float32)
        mean = _mean_in_order(real)
        variance = _mean_in_order(real * real) - mean * mean
        variance = np.where(variance <= 0, NORM_EPSILON, variance)
        normalised = (real - mean) * (1 / np.sqrt(variance))
        bias = tensors.bias.astype(np.float32) * (self.norm_scale / 2**NORM_BITS)
        weighted = normalised * tensors.norm * self.norm_scale + bias
        return np.asarray(saturate(round_half_away(weighted / GATE_SCALE), np.int16) * GATE_SCALE)


class NarrowCell(NamedTuple):
    """The "8x8_8" cell, which is always coupled, normalised and projected, and takes its activations in floats.

    LiteRT's tanh is the C library's, whose last bit can move the cell state by a code.
    """

    gates: tuple[NarrowGate, ...]  # forget, cell and output
    cell_clip: int  # in codes; 0 for none
    projection: Multiplier
    output_zero_point: int
    projection_clip: int

    @classmethod
    def of(
        cls,
        x: Spec,
        layer: LstmTensors,
        out: Spec,
        intermediates: Sequence[Spec],
        cell_clip: float,
        projection_clip: float,
    ) -> "NarrowCell":
        """Check a layer's tensors, and make its cell. Each gate has three intermediates: its sum and the two terms."""
        check_integer_tensors(x, layer, x.shape[0])
        output_gate = layer.gates[-1]
        state = layer.output_state
        has_its_parts = layer.is_coupled and output_gate.norm and layer.projection and not output_gate.peephole
        require(
            has_its_parts and integer_bits(layer.cell_state) == 0,
            "with 12 intermediates it needs layer normalisation, a projection, a cell state of scale 2^-15, "
            "no input gate and no peepholes",
        )
        gates = []
        for number, _, gate in layer.named_gates():
            total, input_term, recurrent_term = intermediates[3 * number : 3 * number + 3]
            weights = NarrowTerm.of(x, gate.weights, input_term, total)
            recurrent = NarrowTerm.of(state, gate.recurrent, recurrent_term, total)
            gates.append(NarrowGate(weights, recurrent, gate.norm.scale))
        require_sum_coding(layer.projection_bias, "projection bias", layer.projection.scale * Q15, state.scale)
        projection = rescaling(layer.projection.scale, Q15, state.scale)
        cell_limit = clip_code(cell_clip, layer.cell_state)
        projection_limit = clip_code(projection_clip, out)
        return cls(
            gates=tuple(gates),
            cell_clip=cell_limit if cell_clip < 1 else 0,  # the state cannot pass ±1 anyway
            projection=projection,
            output_zero_point=state.zero_point,
            projection_clip=projection_limit,
        )

    def run(self, xs: Array, layer: LstmTensors) -> Array:
        """Map [1, batch, depth] to [1, batch, outputs], and update the state."""
        (x,) = xs
        output, cell = layer.states(len(x))
        forget_gate, cell_gate, output_gate = (
            gate.run(tensors, x, output) for gate, tensors in zip(self.gates, layer.gates[1:], strict=True)
        )
        kept = _sigmoid_code(forget_gate)
        candidate = _q15_code(np.tanh(cell_gate))
        cell[...] = next_cell(cell, kept, ONE - kept, candidate, cell_bits=0, clip=self.cell_clip)
        hidden = rounding_shift(_sigmoid_code(output_gate) * _q15_code(np.tanh(cell / 2**15)), 15)

        bias = 0 if layer.projection_bias is None else layer.projection_bias
        total = integer_product(layer.projection)(hidden) + bias
        codes = saturate(self.projection.apply_wide(total) + self.output_zero_point, np.int8)
        output[...] = clipped_around(codes, self.output_zero_point, self.projection_clip)
        return output[None]


def _mean_in_order(rows: Array) -> Array:
    """The mean of each row, summed from left to right as the reference does. `np.sum` would add pairwise."""
    return np.asarray(np.cumsum(rows, axis=-1)[:, -1:] / rows.shape[-1])


def _sigmoid_code(real: Array) -> Array:
    """The sigmoid with 15 fractional bits. Its exponential is rounded to float32 first."""
    return _q15_code(1 / (1 + np.exp(-real).astype(np.float32)))


def _q15_code(real: Array) -> Array:
    """The code with 15 fractional bits, rounded toward zero."""
    return np.asarray(np.minimum((real.astype(np.float32) * 2**15).astype(np.int64), ONE))
