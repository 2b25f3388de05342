"""The LSTM cell in integers: 8-bit weights, 8- or 16-bit activations, and 16-bit gates and cell state."""

from collections.abc import Callable, Sequence
from math import log2
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import expect, expect_state, expect_symmetric, integer_product, rescaling
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE, sigmoid_table, tanh_table
from flatlite.ops.builtin.recurrent.lstm_tensors import GateTensors, LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.assumptions import require_sum_coding, require_symmetric
from flatlite.ops.numerics.fixed_point import inverse_sqrt
from flatlite.ops.numerics.quantization import Multiplier, clip16, rounding_shift, saturate

GATE_SCALE = 2.0 ** (GATE_BITS - 15)


class LayerNorm(NamedTuple):
    multiplier: Multiplier  # from the weighted, normalised values to GATE_SCALE
    least_variance: int  # stands in for a variance that rounds to 0

    def run(self, x: Array, weights: Array, bias: Array) -> Array:
        """The mean and the normalised values have 10 fractional bits."""
        x, cells = x.astype(np.int64), x.shape[-1]
        mean = _divide(x.sum(axis=-1, keepdims=True) << 10, cells)
        variance = ((x * x).sum(axis=-1, keepdims=True) * (2**20 // cells) - mean * mean) >> 20
        normalised = inverse_sqrt(np.where(variance < 1, self.least_variance, variance)).apply((x << 10) - mean)
        return saturate(self.multiplier.apply(rounding_shift(normalised * weights + bias, 10)), np.int16)


class IntegerGate(NamedTuple):
    """Each multiplier rescales one term of the gate's sum, which is saturated to 16 bits after every term."""

    weights: Multiplier
    recurrent: Multiplier
    peephole: Multiplier | None
    norm: LayerNorm | None


class IntegerCell(NamedTuple):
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

    def run(self, xs: Array, t: LstmTensors) -> Array:
        """Map [time, batch, depth] to [time, batch, outputs], and update the state."""
        output, cell = t.states(xs.shape[1])
        tables = sigmoid_table(), sigmoid_table(), tanh_table(GATE_BITS), sigmoid_table()
        gates = [
            self._gate(gate, tensors, xs, table)
            for gate, tensors, table in zip(self.gates, t.gates, tables, strict=True)
            if gate
        ]
        forget, propose, reveal = gates[-3:]
        project = integer_product(t.projection, self.hidden_zero_point) if self.projection else None
        results = np.empty((len(xs), *output.shape), xs.dtype)
        for step in range(len(xs)):
            check_time()
            kept = forget(step, output, cell)
            admitted = ONE - kept if t.is_coupled else gates[0](step, output, cell)
            cell[...] = next_cell(cell, kept, admitted, propose(step, output, cell), self.cell_bits, self.cell_clip)
            hidden = self.hidden.apply(reveal(step, output, cell) * tanh_table(self.cell_bits)[cell])
            hidden = saturate(hidden + self.hidden_zero_point, xs.dtype)
            if project and self.projection:
                total = project(hidden) + (0 if t.projection_bias is None else t.projection_bias)
                hidden = saturate(self._rescale(total, self.projection) + self.output_zero_point, xs.dtype)
                hidden = clipped_around(hidden, self.output_zero_point, self.projection_clip)
            results[step] = output[...] = hidden
        return results

    def _rescale(self, total: Array, multiplier: Multiplier) -> Array:
        return multiplier.apply_wide(total) if self.is_wide else multiplier.apply(total)

    def _gate(self, gate: IntegerGate, t: GateTensors, xs: Array, table: Array) -> Callable[[int, Array, Array], Array]:
        """The gate as a function of the time step, the last output and the cell state."""
        products = integer_product(t.weights, self.input_zero_point)(xs) + (0 if gate.norm else t.bias)
        driven = saturate(self._rescale(products, gate.weights), np.int16)
        recurrent = integer_product(t.recurrent, self.output_zero_point)
        peephole = t.peephole.astype(np.int64) if gate.peephole else None

        def value(step: int, output: Array, cell: Array) -> Array:
            total = clip16(driven[step] + self._rescale(recurrent(output), gate.recurrent))
            if gate.peephole:
                total = clip16(total + gate.peephole.apply(peephole * cell))
            return np.asarray(table[gate.norm.run(total, t.norm, t.bias) if gate.norm else total], np.int64)

        return value


def next_cell(cell: Array, kept: Array, admitted: Array, proposed: Array, cell_bits: int, clip: int) -> Array:
    total = rounding_shift(kept * cell, 15) + rounding_shift(admitted * proposed, 15 + cell_bits)
    return clipped(clip16(total), clip)


def clipped(codes: Array, limit: int) -> Array:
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
    exponent = log2(cell_state.scale)
    require(
        abs(exponent - round(exponent)) < 1e-3 and -15 <= round(exponent) <= -9,
        f"its cell state has scale {cell_state.scale}, expected a power of two from 2^-15 to 2^-9",
    )
    return 15 + round(exponent)


def require_tanh(activation: str) -> None:
    require(activation == "TANH", f"its activation is {activation}, but this kind of cell has only TANH")


def check_integer_tensors(x: Spec, t: LstmTensors, batch: int) -> None:
    cells, outputs = t.sizes()

    def check_bias(bias: Spec | None, name: str, size: int) -> None:
        is_wide = bias and bias.dtype == np.int64 and x.dtype == np.int16
        expect(bias, name, (size,), np.int64 if is_wide else np.int32)

    for _, name, gate in t.named_gates():
        expect_symmetric(gate.weights, f"{name}'s weights", (cells, x.shape[-1]), np.int8)
        expect_symmetric(gate.recurrent, f"{name}'s recurrent weights", (cells, outputs), np.int8)
        check_bias(gate.bias, f"{name}'s bias", cells)
        if gate.peephole:
            expect_symmetric(gate.peephole, f"{name}'s peephole", (cells,), np.int16)
        if gate.norm:
            expect_symmetric(gate.norm, f"{name}'s norm", (cells,), np.int16)
        # After normalisation, the bias is added to values that have 10 fractional bits.
        sum_scale = gate.norm.scale / 2**10 if gate.norm else x.scale * gate.weights.scale
        require_sum_coding(gate.bias, f"{name}'s bias", sum_scale, GATE_SCALE)
    if t.projection:
        expect_symmetric(t.projection, "projection", (outputs, cells), np.int8)
    if t.projection_bias:
        check_bias(t.projection_bias, "projection bias", outputs)
    expect_state(t.output_state, "output state", batch, outputs, x.dtype)
    expect_state(t.cell_state, "cell state", batch, cells, np.int16)
    require_symmetric(t.cell_state, "cell state")


def integer_cell(
    x: Spec,
    t: LstmTensors,
    batch: int,
    *,
    out: Spec,
    intermediates: Sequence[Spec],
    cell_clip: float,
    projection_clip: float,
) -> IntegerCell:
    """The intermediates give the scales of the four gates before normalisation, and of the hidden value."""
    check_integer_tensors(x, t, batch)
    require(len(intermediates) == 5, f"it has {len(intermediates)} intermediate tensors, expected 5")
    cell_bits, state, hidden = integer_bits(t.cell_state), t.output_state, intermediates[4]
    if t.projection:
        require_sum_coding(t.projection_bias, "projection bias", t.projection.scale * hidden.scale, state.scale)
    gates: list[IntegerGate | None] = [None] * 4
    for number, _, gate in t.named_gates():
        scale = intermediates[number].scale if gate.norm else GATE_SCALE
        gates[number] = IntegerGate(
            rescaling(gate.weights.scale, x.scale, scale),
            rescaling(gate.recurrent.scale, state.scale, scale),
            gate.peephole and rescaling(gate.peephole.scale, 2.0 ** (cell_bits - 15), scale),
            gate.norm and _layer_norm(gate.norm.scale),
        )
    return IntegerCell(
        tuple(gates),
        x.zero_point,
        state.zero_point,
        cell_bits,
        clip_code(cell_clip, t.cell_state),
        rescaling(2.0**-15, 2.0**-15, hidden.scale),
        -hidden.zero_point if t.projection else hidden.zero_point,  # the reference negates it before a projection
        t.projection and rescaling(t.projection.scale, hidden.scale, state.scale),
        clip_code(projection_clip, out) if projection_clip else 0,
        is_wide=x.dtype == np.int16,
    )


def _layer_norm(scale: float) -> LayerNorm:
    return LayerNorm(Multiplier.of(scale / GATE_SCALE), max(1, int(np.float32(10000) * np.float32(scale))))


def _divide(x: Array, divisor: int) -> Array:
    """Rounded toward zero."""
    return np.asarray(np.sign(x) * (np.abs(x) // divisor))
