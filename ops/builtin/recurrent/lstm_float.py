"""The LSTM cell on float activations, with float or 8-bit weights."""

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
    required,
    sigmoid,
)
from flatlite.ops.builtin.recurrent.lstm_tensors import GateFunction, GateTensors, LstmTensors
from flatlite.ops.contract import Spec, require
from flatlite.ops.numerics.tabulate import Function

NORM_EPSILON = 1e-8


class FloatGate(NamedTuple):
    """One gate of a float LSTM: how each of its terms is multiplied. The fields match those of `GateTensors`."""

    weights: Product
    recurrent: Product
    peephole: Product | None
    aux: Product | None
    normalised: bool

    def bind(self, tensors: GateTensors, xs: Array, aux: Array | None, activation: Function) -> GateFunction:
        """The gate for one sequence. The terms that need no state are worked out here, for all time steps at once."""
        early_bias = 0 if self.normalised else tensors.bias  # layer normalisation adds the bias afterwards
        from_inputs = self.weights.bind(tensors.weights)(xs) + early_bias
        if self.aux and aux is not None:
            from_inputs += self.aux.bind(tensors.aux)(aux)
        recurrent = self.recurrent.bind(tensors.recurrent)
        peephole = self.peephole.bind(tensors.peephole) if self.peephole else None

        def gate(step: int, output: Array, cell: Array) -> Array:
            total = from_inputs[step] + recurrent(output)
            if peephole:
                total += peephole(cell)
            if self.normalised:
                total -= total.mean(axis=-1, keepdims=True)
                deviation = np.sqrt((total * total).mean(axis=-1, keepdims=True) + NORM_EPSILON)
                total = total / deviation * tensors.norm + tensors.bias
            return activation(total)

        return gate


class FloatCell(NamedTuple):
    """An LSTM cell on float32 activations. `lstm_tensors` gives the equations."""

    gates: tuple[FloatGate | None, ...]  # input (None if coupled to the forget gate), forget, cell and output
    projection: Product | None
    activation: str  # of the cell gate and of the cell state
    cell_clip: float  # 0 for none
    projection_clip: float

    def run(self, xs: Array, layer: LstmTensors, aux: Array | None = None) -> Array:
        """Map [time, batch, depth] to [time, batch, outputs], and update the state."""
        activate = ACTIVATIONS[self.activation]
        activations = sigmoid, sigmoid, activate, sigmoid
        gates = []
        for gate, tensors, activation in zip(self.gates, layer.gates, activations, strict=True):
            if gate:
                gates.append(gate.bind(tensors, xs, aux, activation))
        forget_gate, cell_gate, output_gate = gates[-3:]  # the input gate comes first, if there is one
        project = self.projection.bind(layer.projection) if self.projection else None

        output, cell = layer.states(xs.shape[1])
        results = np.empty((len(xs), *output.shape), np.float32)
        for step in range(len(xs)):
            check_time()
            kept = forget_gate(step, output, cell)
            admitted = 1 - kept if layer.is_coupled else gates[0](step, output, cell)
            candidate = cell_gate(step, output, cell)
            cell[...] = _clipped(kept * cell + admitted * candidate, self.cell_clip)
            hidden = output_gate(step, output, cell) * activate(cell)  # its peephole sees the new cell state
            if project:
                bias = 0 if layer.projection_bias is None else layer.projection_bias
                hidden = _clipped(project(hidden) + bias, self.projection_clip)
            results[step] = output[...] = hidden
        return results


def float_cell(
    x: Spec,
    layer: LstmTensors,
    batch: int,
    *,
    activation: str,
    cell_clip: float,
    projection_clip: float,
    asymmetric: bool,
    aux: Spec | None = None,
) -> FloatCell:
    """Check a float layer's tensors, and make its cell. `asymmetric` says how inputs meet 8-bit weights."""
    cells, outputs = layer.sizes()
    gates: list[FloatGate | None] = [None] * 4
    for number, name, gate in layer.named_gates():
        is_diagonal = required(gate.recurrent, f"{name}'s recurrent weights").ndim == 1
        require(cells == outputs or not is_diagonal, f"diagonal weights cannot map {outputs} outputs to {cells} cells")
        recurrent_shape = (cells,) if is_diagonal else (cells, outputs)
        expect(gate.bias, f"{name}'s bias", (cells,), np.float32)
        if gate.norm:
            expect(gate.norm, f"{name}'s norm", (cells,), np.float32)
        aux_depth = required(aux, "auxiliary input").shape[-1] if gate.aux else 0
        gates[number] = FloatGate(
            Product.of(gate.weights, f"{name}'s weights", (cells, x.shape[-1]), asymmetric),
            Product.of(gate.recurrent, f"{name}'s recurrent weights", recurrent_shape, asymmetric),
            Product.optional(gate.peephole, f"{name}'s peephole", (cells,)),
            Product.optional(gate.aux, f"{name}'s auxiliary weights", (cells, aux_depth), asymmetric),
            normalised=gate.norm is not None,
        )
    if layer.projection_bias:
        expect(layer.projection_bias, "projection bias", (outputs,), np.float32)
    expect_state(layer.output_state, "output state", batch, outputs, np.float32)
    expect_state(layer.cell_state, "cell state", batch, cells, np.float32)
    projection = Product.optional(layer.projection, "projection", (outputs, cells), asymmetric)
    return FloatCell(tuple(gates), projection, known_activation(activation), cell_clip, projection_clip)


def _clipped(x: Array, limit: float) -> Array:
    """x within ±limit. A limit of 0 is none."""
    return np.clip(x, -limit, limit) if limit > 0 else x
