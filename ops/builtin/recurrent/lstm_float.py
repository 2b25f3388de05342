"""The LSTM cell on float activations, with float or 8-bit weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import (
    ACTIVATIONS,
    Product,
    expect,
    expect_state,
    known_activation,
    present,
    sigmoid,
)
from flatlite.ops.builtin.recurrent.lstm_tensors import GateTensors, LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.tabulate import Function

NORM_EPSILON = 1e-8


class FloatGate(NamedTuple):
    weights: Product
    recurrent: Product
    peephole: Product | None
    aux: Product | None
    normalised: bool

    def over(
        self, t: GateTensors, xs: Array, aux: Array | None, activation: Function
    ) -> Callable[[int, Array, Array], Array]:
        """The gate as a function of the time step, the last output and the cell state."""
        driven = self.weights.by(t.weights)(xs) + (0 if self.normalised else t.bias)
        if self.aux and aux is not None:
            driven += self.aux.by(t.aux)(aux)
        recurrent = self.recurrent.by(t.recurrent)
        peephole = self.peephole.by(t.peephole) if self.peephole else None

        def gate(step: int, output: Array, cell: Array) -> Array:
            total = driven[step] + recurrent(output)
            if peephole:
                total += peephole(cell)
            if self.normalised:
                total -= total.mean(axis=-1, keepdims=True)
                spread = np.sqrt((total * total).mean(axis=-1, keepdims=True) + NORM_EPSILON)
                total = total / spread * t.norm + t.bias
            return activation(total)

        return gate


class FloatCell(NamedTuple):
    gates: tuple[FloatGate | None, ...]  # input (None if coupled to the forget gate), forget, cell and output
    projection: Product | None
    activation: str  # of the cell gate and of the cell state
    cell_clip: float  # 0 for none
    projection_clip: float

    def run(self, xs: Array, t: LstmTensors, aux: Array | None = None) -> Array:
        """Map [time, batch, depth] to [time, batch, outputs], and update the state."""
        activate = ACTIVATIONS[self.activation]
        gates = [
            gate.over(tensors, xs, aux, activation)
            for gate, tensors, activation in zip(
                self.gates, t.gates, (sigmoid, sigmoid, activate, sigmoid), strict=True
            )
            if gate
        ]
        forget, propose, reveal = gates[-3:]
        project = self.projection.by(t.projection) if self.projection else None
        output, cell = t.states(xs.shape[1])
        results = np.empty((len(xs), *output.shape), np.float32)
        for step in range(len(xs)):
            check_time()
            kept = forget(step, output, cell)
            admitted = 1 - kept if t.is_coupled else gates[0](step, output, cell)
            cell[...] = _clipped(kept * cell + admitted * propose(step, output, cell), self.cell_clip)
            hidden = reveal(step, output, cell) * activate(cell)
            if project:
                bias = 0 if t.projection_bias is None else t.projection_bias
                hidden = _clipped(project(hidden) + bias, self.projection_clip)
            results[step] = output[...] = hidden
        return results


def float_cell(
    x: Spec,
    t: LstmTensors,
    batch: int,
    *,
    activation: str,
    cell_clip: float,
    projection_clip: float,
    asymmetric: bool,
    aux: Spec | None = None,
) -> FloatCell:
    cells, outputs = t.sizes()
    gates: list[FloatGate | None] = [None] * 4
    for number, name, gate in t.named_gates():
        is_diagonal = present(gate.recurrent, f"{name}'s recurrent weights").ndim == 1
        require(cells == outputs or not is_diagonal, f"diagonal weights cannot map {outputs} outputs to {cells} cells")
        recurrent_shape = (cells,) if is_diagonal else (cells, outputs)
        expect(gate.bias, f"{name}'s bias", (cells,), np.float32)
        if gate.norm:
            expect(gate.norm, f"{name}'s norm", (cells,), np.float32)
        aux_depth = present(aux, "auxiliary input").shape[-1] if gate.aux else 0
        gates[number] = FloatGate(
            Product.of(gate.weights, f"{name}'s weights", (cells, x.shape[-1]), asymmetric),
            Product.of(gate.recurrent, f"{name}'s recurrent weights", recurrent_shape, asymmetric),
            gate.peephole and Product.of(gate.peephole, f"{name}'s peephole", (cells,)),
            gate.aux and Product.of(gate.aux, f"{name}'s auxiliary weights", (cells, aux_depth), asymmetric),
            normalised=gate.norm is not None,
        )
    if t.projection_bias:
        expect(t.projection_bias, "projection bias", (outputs,), np.float32)
    expect_state(t.output_state, "output state", batch, outputs, np.float32)
    expect_state(t.cell_state, "cell state", batch, cells, np.float32)
    projection = t.projection and Product.of(t.projection, "projection", (outputs, cells), asymmetric)
    return FloatCell(tuple(gates), projection, known_activation(activation), cell_clip, projection_clip)


def _clipped(x: Array, limit: float) -> Array:
    return np.clip(x, -limit, limit) if limit > 0 else x
