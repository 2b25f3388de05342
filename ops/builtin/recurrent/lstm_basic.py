"""The LSTM op's basic kernel: a cell with no options, in float32 or uint8, whose gates share one matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import expect, expect_state, integer_product, required, sigmoid
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, multiply, sigmoid_table, tanh_table
from flatlite.ops.builtin.recurrent.lstm_integer import GATE_SCALE, integer_bits
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.assumptions import require_sum_coding
from flatlite.ops.numerics.quantization import Multiplier, rounding_shift, saturate

# The uint8 form has fixed codings.
CELL_BITS = 4  # the integer bits of the int16 cell state
SCALE = 2**-7  # of the input and the output
ZERO_POINT = 128


class BasicLstm(NamedTuple):
    """The record of the basic kernel, in which one matrix makes all four gates from the input and the last output.

    The gates are in the order input, cell, forget, output. The op gives the output, the cell state, the input joined
    to the last output, and the gates' sums.
    """

    rescale: Multiplier | None  # from the sums of products to GATE_SCALE; None for float32
    weights_zero_point: int
    updates: tuple[bool, bool]  # whether the last output and the cell state are variable tensors

    def run(self, x: Array, output: Array, weights: Array, bias: Array, cell: Array) -> list[Array]:
        joined = np.concatenate([x, output], axis=1)
        if self.rescale:
            products = integer_product(weights.astype(np.int16) - self.weights_zero_point, ZERO_POINT)(joined)
            sums = saturate(_rescaled_upward(products + bias, self.rescale), np.int16)
            results = _integer_step(sums, cell)
        else:
            sums = joined @ weights.T + bias
            results = _float_step(sums, cell)
        for state, result, is_variable in zip((output, cell), results, self.updates, strict=True):
            if is_variable:
                state[...] = result
        return [*results, joined, sums]


def prepare_basic(
    declared: Sequence[Spec], x: Spec, output: Spec | None, weights: Spec | None, bias: Spec | None, cell: Spec | None
) -> Prepared:
    """Prepare the basic kernel, from the node's outputs as the file declares them, and its five inputs."""
    require(x.dtype != np.int8, "the basic kernel takes float32 or uint8, not int8")
    is_float = x.dtype == np.float32
    cell_type = x.dtype if is_float else np.int16
    bias_type = x.dtype if is_float else np.int32
    batch, depth = x.shape
    cells = required(cell, "cell state", rank=2).shape[1]
    for state, name, dtype in (output, "last output", x.dtype), (cell, "cell state", cell_type):
        if state and state.is_variable:
            expect_state(state, name, batch, cells, dtype)  # which resizes it for a new batch size
    output = expect(output, "last output", (batch, cells), x.dtype)
    cell = expect(cell, "cell state", (batch, cells), cell_type)
    weights = expect(weights, "weights", (4 * cells, depth + cells), x.dtype)
    bias = expect(bias, "bias", (4 * cells,), bias_type)
    updates = output.is_variable, cell.is_variable
    outputs = [output, cell, x.shaped((batch, depth + cells)), cell.shaped((batch, 4 * cells))]
    if is_float:
        return Prepared(BasicLstm(None, 0, updates), outputs)

    require(integer_bits(cell) == CELL_BITS, f"its cell state has scale {cell.scale}, expected 2^-11")
    for spec, name in (x, "input"), (output, "last output"), (declared[0], "output"):
        _require_coding(spec, name, SCALE, ZERO_POINT)
    for spec in cell, *declared[1:2]:
        _require_coding(spec, "cell state", cell.scale, 0)
    require_sum_coding(bias, "bias", SCALE * weights.scale)
    return Prepared(BasicLstm(Multiplier.of(bias.scale / GATE_SCALE), weights.zero_point, updates), outputs)


def _require_coding(spec: Spec, name: str, scale: float, zero_point: int) -> None:
    """Refuse a tensor that states another coding than the one that the basic kernel is made for."""
    if spec.quantization:
        require(
            abs(spec.scale / scale - 1) <= 1e-3 and spec.zero_point == zero_point,
            f"its {name} has scale {spec.scale} and zero point {spec.zero_point}, expected {scale} and {zero_point}",
        )


def _rescaled_upward(x: Array, multiplier: Multiplier) -> Array:
    """As `Multiplier.apply`, but with the ties of both roundings broken upward.

    This kernel has no plain reference, and that is how LiteRT's matrix library rounds.
    """
    right_shift = np.maximum(-multiplier.shift, 0)
    product = multiplier._replace(shift=multiplier.shift + right_shift).apply(x)
    half = (1 << right_shift) >> 1
    return np.asarray((product + half) >> right_shift)


def _float_step(sums: Array, cell: Array) -> tuple[Array, Array]:
    """The new output and cell state, from the gates' sums."""
    input_gate, cell_gate, forget_gate, output_gate = np.split(sums, 4, axis=1)
    cell = sigmoid(input_gate) * np.tanh(cell_gate) + sigmoid(forget_gate) * cell
    return sigmoid(output_gate) * np.tanh(cell), cell


def _integer_step(sums: Array, cell: Array) -> tuple[Array, Array]:
    """`_float_step` in 16-bit fixed point."""
    input_gate, cell_gate, forget_gate, output_gate = np.split(sums, 4, axis=1)
    logistic = sigmoid_table()
    tanh = tanh_table(GATE_BITS)
    added = rounding_shift(multiply(logistic[input_gate], tanh[cell_gate]), CELL_BITS)
    cell = saturate(added + multiply(logistic[forget_gate], cell), np.int16)
    # The table takes GATE_BITS integer bits, which is fewer than the state has.
    narrowed = saturate(cell.astype(np.int32) << (CELL_BITS - GATE_BITS), np.int16)
    hidden = multiply(logistic[output_gate], tanh[narrowed])
    return saturate(rounding_shift(hidden, 8) + ZERO_POINT, np.uint8), cell  # from 15 fractional bits to 7
