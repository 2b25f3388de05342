"""The LSTM cell in integers: 8-bit weights, 8- or 16-bit activations, and 16-bit gates and cell state.

`lstm_tensors` gives the equations. All the 16-bit values are fixed point: a gate's sum has 3 integer bits, its value
has none, and the cell state has as many as its scale says, which is therefore a power of two.
"""

from collections.abc import Sequence
from math import log2
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import expect, expect_state, expect_symmetric, integer_product, rescaling
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE, sigmoid_table, tanh_table
from flatlite.ops.builtin.recurrent.lstm_tensors import GateFunction, GateTensors, LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.assumptions import require_sum_coding, require_symmetric
from flatlite.ops.numerics.fixed_point import inverse_sqrt
from flatlite.ops.numerics.quantization import Multiplier, clip16, rounding_shift, saturate

GATE_SCALE = 2.0 ** (GATE_BITS - 15)  # of a gate's sum
Q15 = 2.0**-15  # the scale of a gate's value
NORM_BITS = 10  # the fractional bits of the mean and of the normalised values, in layer normalisation


class LayerNorm(NamedTuple):
    """Layer normalisation of a gate's 16-bit sums, in integers: (x − mean) / √variance × weights + bias."""

    multiplier: Multiplier  # from the weighted, normalised values to GATE_SCALE
    min_variance: int  # stands in for a variance that rounds to 0

    @classmethod
    def of(cls, weights: Spec) -> "LayerNorm":
        min_variance = max(1, int(np.float32(10000) * np.float32(weights.scale)))  # the reference's choice
        return cls(Multiplier.of(weights.scale / GATE_SCALE), min_variance)

    def run(self, x: Array, weights: Array, bias: Array) -> Array:
        x = x.astype(np.int64)
        cells = x.shape[-1]
        mean = _divide(x.sum(axis=-1, keepdims=True) << NORM_BITS, cells)
        # The variance is the mean square less the squared mean, which both have twice the fractional bits.
        mean_square = (x * x).sum(axis=-1, keepdims=True) * (2 ** (2 * NORM_BITS) // cells)
        variance = (mean_square - mean * mean) >> (2 * NORM_BITS)
        variance = np.where(variance < 1, self.min_variance, variance)
        normalised = inverse_sqrt(variance).apply((x << NORM_BITS) - mean)
        weighted = rounding_shift(normalised * weights + bias, NORM_BITS)
        return saturate(self.multiplier.apply(weighted), np.int16)


class IntegerGate(NamedTuple):
    """One gate of an integer LSTM, as a multiplier for each term of its sum.

    The sum is saturated to 16 bits after every term.
    """

    weights: Multiplier
    recurrent: Multiplier
    peephole: Multiplier | None
    norm: LayerNorm | None


class IntegerCell(NamedTuple):
    """An LSTM cell in integers, with the multipliers and zero points that its prepare step worked out."""

    gates: tuple[IntegerGate | None, ...]  # input (None if coupled to the forget gate), forget, cell and output
    input_zero_point: int
    output_zero_point: int
    cell_bits: int  # the integer bits of the cell state
    cell_clip: int  # in codes; 0 for none
    hidden: Multiplier  # for the output gate times the cell state's tanh
    hidden_zero_point: int
    projection: Multiplier | None
    projection_clip: int
    is_wide: bool  # activations have 16 bits, so sums of products are rescaled from 64

    def run(self, xs: Array, layer: LstmTensors) -> Array:
        """Map [time, batch, depth] to [time, batch, outputs], and update the state."""
        output, cell = layer.states(xs.shape[1])
        tables = sigmoid_table(), sigmoid_table(), tanh_table(GATE_BITS), sigmoid_table()
        gates = []
        for gate, tensors, table in zip(self.gates, layer.gates, tables, strict=True):
            if gate:
                gates.append(self._bind(gate, tensors, xs, table))
        forget_gate, cell_gate, output_gate = gates[-3:]  # the input gate comes first, if there is one
        project = integer_product(layer.projection, self.hidden_zero_point) if self.projection else None

        results = np.empty((len(xs), *output.shape), xs.dtype)
        for step in range(len(xs)):
            check_time()
            kept = forget_gate(step, output, cell)
            admitted = ONE - kept if layer.is_coupled else gates[0](step, output, cell)
            candidate = cell_gate(step, output, cell)
            cell[...] = next_cell(cell, kept, admitted, candidate, self.cell_bits, self.cell_clip)
            hidden = self.hidden.apply(output_gate(step, output, cell) * tanh_table(self.cell_bits)[cell])
            hidden = saturate(hidden + self.hidden_zero_point, xs.dtype)
            if project and self.projection:
                bias = 0 if layer.projection_bias is None else layer.projection_bias
                projected = self._rescale(project(hidden) + bias, self.projection)
                hidden = saturate(projected + self.output_zero_point, xs.dtype)
                hidden = clipped_around(hidden, self.output_zero_point, self.projection_clip)
            results[step] = output[...] = hidden
        return results

    def _rescale(self, total: Array, multiplier: Multiplier) -> Array:
        """A sum of products, rescaled from 32 or 64 bits as the activations need."""
        return multiplier.apply_wide(total) if self.is_wide else multiplier.apply(total)

    def _bind(self, gate: IntegerGate, tensors: GateTensors, xs: Array, table: Array) -> GateFunction:
        """A gate for one sequence, with `table` as its activation. The input's term is worked out here, all at once."""
        early_bias = 0 if gate.norm else tensors.bias  # layer normalisation adds the bias afterwards
        products = integer_product(tensors.weights, self.input_zero_point)(xs) + early_bias
        from_input = saturate(self._rescale(products, gate.weights), np.int16)
        recurrent = integer_product(tensors.recurrent, self.output_zero_point)
        peephole = tensors.peephole.astype(np.int64) if gate.peephole else None

        def value(step: int, output: Array, cell: Array) -> Array:
            total = clip16(from_input[step] + self._rescale(recurrent(output), gate.recurrent))
            if gate.peephole:
                total = clip16(total + gate.peephole.apply(peephole * cell))
            if gate.norm:
                total = gate.norm.run(total, tensors.norm, tensors.bias)
            return np.asarray(table[total], np.int64)

        return value


def next_cell(cell: Array, kept: Array, admitted: Array, candidate: Array, cell_bits: int, clip: int) -> Array:
    """The new cell state, kept × cell + admitted × candidate, from the forget, input and cell gates.

    The gates have 15 fractional bits and the state has 15 − cell_bits. Each shift takes a product to the latter.
    """
    total = rounding_shift(kept * cell, 15) + rounding_shift(admitted * candidate, 15 + cell_bits)
    return clipped(clip16(total), clip)


def clipped(codes: Array, limit: int) -> Array:
    """Codes within ±limit. A limit of 0 is none."""
    return np.clip(codes, -limit, limit) if limit else codes


def clipped_around(codes: Array, zero_point: int, limit: int) -> Array:
    """Codes held within `limit` steps of the zero point. A limit of 0 is none."""
    return np.asarray(clipped(codes.astype(np.int64) - zero_point, limit) + zero_point, codes.dtype)


def clip_code(limit: float, spec: Spec) -> int:
    """A clip in steps of the tensor's scale, and no wider than its codes reach from the zero point."""
    codes = np.iinfo(spec.dtype)
    farthest = codes.max + abs(spec.zero_point)
    return int(min(float(np.float32(limit) / np.float32(spec.scale)), farthest))


def integer_bits(cell_state: Spec) -> int:
    """The integer bits of a 16-bit cell state, whose scale must be a power of two."""
    exponent = log2(cell_state.scale)
    require(
        abs(exponent - round(exponent)) < 1e-3 and -15 <= round(exponent) <= -9,
        f"its cell state has scale {cell_state.scale}, expected a power of two from 2^-15 to 2^-9",
    )
    return 15 + round(exponent)


def require_tanh(activation: str) -> None:
    """Refuse any fused activation but TANH, for a cell that has it built in."""
    require(activation == "TANH", f"its activation is {activation}, but this kind of cell has only TANH")


def check_integer_tensors(x: Spec, layer: LstmTensors, batch: int) -> None:
    """Check the shapes, types and quantisation of an integer layer's tensors, for its input `x`."""
    cells, outputs = layer.sizes()

    def check_bias(bias: Spec | None, name: str, size: int) -> None:
        is_wide = bias and bias.dtype == np.int64 and x.dtype == np.int16
        expect(bias, name, (size,), np.int64 if is_wide else np.int32)

    for _, name, gate in layer.named_gates():
        expect_symmetric(gate.weights, f"{name}'s weights", (cells, x.shape[-1]), np.int8)
        expect_symmetric(gate.recurrent, f"{name}'s recurrent weights", (cells, outputs), np.int8)
        check_bias(gate.bias, f"{name}'s bias", cells)
        if gate.peephole:
            expect_symmetric(gate.peephole, f"{name}'s peephole", (cells,), np.int16)
        if gate.norm:
            expect_symmetric(gate.norm, f"{name}'s norm", (cells,), np.int16)
        # With normalisation, the bias is added to the normalised values times their weights.
        sum_scale = gate.norm.scale / 2**NORM_BITS if gate.norm else x.scale * gate.weights.scale
        require_sum_coding(gate.bias, f"{name}'s bias", sum_scale, GATE_SCALE)
    if layer.projection:
        expect_symmetric(layer.projection, "projection", (outputs, cells), np.int8)
    if layer.projection_bias:
        check_bias(layer.projection_bias, "projection bias", outputs)
    expect_state(layer.output_state, "output state", batch, outputs, x.dtype)
    expect_state(layer.cell_state, "cell state", batch, cells, np.int16)
    require_symmetric(layer.cell_state, "cell state")


def integer_cell(
    x: Spec,
    layer: LstmTensors,
    batch: int,
    *,
    out: Spec,
    intermediates: Sequence[Spec],
    cell_clip: float,
    projection_clip: float,
) -> IntegerCell:
    """Check an integer layer's tensors, and make its cell.

    The five intermediates give the scales of the four gates' sums before normalisation, and of the hidden value, which
    is the output before any projection.
    """
    check_integer_tensors(x, layer, batch)
    require(len(intermediates) == 5, f"it has {len(intermediates)} intermediate tensors, expected 5")
    cell_bits = integer_bits(layer.cell_state)
    cell_scale = 2.0 ** (cell_bits - 15)
    state = layer.output_state
    hidden = intermediates[4]
    if layer.projection:
        require_sum_coding(layer.projection_bias, "projection bias", layer.projection.scale * hidden.scale, state.scale)
    gates: list[IntegerGate | None] = [None] * 4
    for number, _, gate in layer.named_gates():
        scale = intermediates[number].scale if gate.norm else GATE_SCALE
        gates[number] = IntegerGate(
            weights=rescaling(gate.weights.scale, x.scale, scale),
            recurrent=rescaling(gate.recurrent.scale, state.scale, scale),
            peephole=rescaling(gate.peephole.scale, cell_scale, scale) if gate.peephole else None,
            norm=LayerNorm.of(gate.norm) if gate.norm else None,
        )
    return IntegerCell(
        gates=tuple(gates),
        input_zero_point=x.zero_point,
        output_zero_point=state.zero_point,
        cell_bits=cell_bits,
        cell_clip=clip_code(cell_clip, layer.cell_state),
        hidden=rescaling(Q15, Q15, hidden.scale),
        # The reference negates this zero point before a projection.
        hidden_zero_point=-hidden.zero_point if layer.projection else hidden.zero_point,
        projection=rescaling(layer.projection.scale, hidden.scale, state.scale) if layer.projection else None,
        projection_clip=clip_code(projection_clip, out) if projection_clip else 0,
        is_wide=x.dtype == np.int16,
    )


def _divide(x: Array, divisor: int) -> Array:
    """x / divisor, rounded toward zero as in C."""
    return np.asarray(np.sign(x) * (np.abs(x) // divisor))
