"""The LSTM op, which takes one time step, and the cells that only it has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import (
    expect,
    expect_state,
    integer_product,
    present,
    rescaling,
    sigmoid,
    work_of,
)
from flatlite.ops.builtin.recurrent.gate_tables import GATE_BITS, ONE, multiply, sigmoid_table, tanh_table
from flatlite.ops.builtin.recurrent.lstm import checked_clips
from flatlite.ops.builtin.recurrent.lstm_float import NORM_EPSILON, FloatCell, float_cell
from flatlite.ops.builtin.recurrent.lstm_integer import (
    GATE_SCALE,
    IntegerCell,
    check_integer_tensors,
    clip_code,
    clipped_around,
    integer_bits,
    integer_cell,
    next_cell,
    require_tanh,
)
from flatlite.ops.builtin.recurrent.lstm_tensors import GateTensors, LstmTensors
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.assumptions import require_sum_coding
from flatlite.ops.numerics.quantization import Multiplier, round_half_away, rounding_shift, saturate
from flatlite.ops.registry import built_in

BASIC_CELL_BITS = 4


class NarrowTerm(NamedTuple):
    """A product with weights that is rounded to 8 bits on its way into a gate's sum."""

    input_zero_point: int
    narrowing: Multiplier
    zero_point: int
    widening: Multiplier

    @classmethod
    def of(cls, x: Spec, weights: Spec, term: Spec, total: Spec) -> "NarrowTerm":
        narrowing = rescaling(weights.scale, x.scale, term.scale)
        return cls(x.zero_point, narrowing, term.zero_point, rescaling(1, term.scale, total.scale))

    def run(self, x: Array, weights: Array) -> Array:
        product = self.narrowing.apply(integer_product(weights, self.input_zero_point)(x))
        return self.widening.apply(np.clip(product, -128 - self.zero_point, 127 - self.zero_point))


class NarrowGate(NamedTuple):
    weights: NarrowTerm
    recurrent: NarrowTerm
    norm_scale: float

    def run(self, t: GateTensors, x: Array, output: Array) -> Array:
        """The gate's input as float64. It is normalised in float32, with sums in the reference's order."""
        total = saturate(self.weights.run(x, t.weights) + self.recurrent.run(output, t.recurrent), np.int16)
        real = total.astype(np.float32)
        mean, mean_square = (np.cumsum(v, axis=-1)[:, -1:] / real.shape[-1] for v in (real, real * real))
        variance = mean_square - mean * mean
        normalised = (real - mean) * (1 / np.sqrt(np.where(variance <= 0, NORM_EPSILON, variance)))
        weighted = normalised * t.norm * self.norm_scale + t.bias.astype(np.float32) * (self.norm_scale / 1024)
        return np.asarray(saturate(round_half_away(weighted / GATE_SCALE), np.int16) * GATE_SCALE)


class NarrowCell(NamedTuple):
    """The "8x8_8" cell, which is always coupled, normalised and projected, and takes its activations in floats.

    LiteRT's tanh is the C library's, whose last bit can move the cell state by a code.
    """

    forget: NarrowGate
    propose: NarrowGate
    reveal: NarrowGate
    cell_clip: int
    projection: Multiplier
    output_zero_point: int
    projection_clip: int

    @classmethod
    def of(
        cls, x: Spec, t: LstmTensors, out: Spec, intermediates: Sequence[Spec], cell_clip: float, projection_clip: float
    ) -> "NarrowCell":
        """Each gate has three intermediates: its sum and the two terms."""
        check_integer_tensors(x, t, x.shape[0])
        last, state = t.gates[-1], t.output_state
        require(
            t.is_coupled and last.norm and t.projection and not last.peephole and integer_bits(t.cell_state) == 0,
            "with 12 intermediates it needs layer normalisation, a projection, a cell state of scale 2^-15, "
            "no input gate and no peepholes",
        )
        gates = []
        for number, _, gate in t.named_gates():
            total, driven, recurrent = intermediates[3 * number : 3 * number + 3]
            terms = (
                NarrowTerm.of(x, gate.weights, driven, total),
                NarrowTerm.of(state, gate.recurrent, recurrent, total),
            )
            gates.append(NarrowGate(*terms, gate.norm.scale))
        forget, propose, reveal = gates
        require_sum_coding(t.projection_bias, "projection bias", t.projection.scale * 2.0**-15, state.scale)
        projection = rescaling(t.projection.scale, 2.0**-15, state.scale)
        clips = clip_code(cell_clip, t.cell_state), clip_code(projection_clip, out)
        return cls(forget, propose, reveal, clips[0] if cell_clip < 1 else 0, projection, state.zero_point, clips[1])

    def run(self, xs: Array, t: LstmTensors) -> Array:
        (x,) = xs
        output, cell = t.states(len(x))
        forget, propose, reveal = (
            gate.run(tensors, x, output) for gate, tensors in zip(self[:3], t.gates[1:], strict=True)
        )
        kept, shown = (_fraction(1 / (1 + np.exp(-gate).astype(np.float32))) for gate in (forget, reveal))
        cell[...] = next_cell(cell, kept, ONE - kept, _fraction(np.tanh(propose)), 0, self.cell_clip)
        hidden = rounding_shift(shown * _fraction(np.tanh(cell / 2**15)), 15)
        total = integer_product(t.projection)(hidden) + (0 if t.projection_bias is None else t.projection_bias)
        codes = saturate(self.projection.apply_wide(total) + self.output_zero_point, np.int8)
        output[...] = clipped_around(codes, self.output_zero_point, self.projection_clip)
        return output[None]


class Lstm(NamedTuple):
    cell: FloatCell | IntegerCell | NarrowCell

    def run(self, x: Array, *tensors: Array | None) -> Array:
        return np.asarray(self.cell.run(x[None], LstmTensors.of(tensors))[0])


class BasicLstm(NamedTuple):
    """One matrix makes the input, cell, forget and output gates from the input joined to the last output.

    Gives the output, the cell state, the joined input and the gates' sums.
    """

    rescale: Multiplier | None  # set for uint8, where inputs and output have scale 1/128 and zero point 128
    weights_zero_point: int
    updates: tuple[bool, bool]  # whether the last output and the cell state are variable tensors

    def run(self, x: Array, output: Array, weights: Array, bias: Array, cell: Array) -> list[Array]:
        joined = np.concatenate([x, output], axis=1)
        if self.rescale:
            products = integer_product(weights.astype(np.int16) - self.weights_zero_point, 128)(joined)
            sums = saturate(_rescaled_upward(products + bias, self.rescale), np.int16)
            results = _integer_step(sums, cell)
        else:
            sums = joined @ weights.T + bias
            results = _float_step(sums, cell)
        for state, result, is_variable in zip((output, cell), results, self.updates, strict=True):
            if is_variable:
                state[...] = result
        return [*results, joined, sums]


@built_in("LSTM", version=4, types="float32 int8 uint8")
def lstm(
    x: Spec,
    *tensors: Spec | None,
    out: Spec,
    outputs: Sequence[Spec],
    intermediates: Sequence[Spec],
    kernel_type: str,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    batch = present(x, "input", rank=2).shape[0]
    if kernel_type == "BASIC" or x.dtype != np.float32:
        require_tanh(fused_activation_function)
    if kernel_type == "BASIC":
        require(cell_clip == proj_clip == 0, f"its clips are {cell_clip} and {proj_clip}, expected none in this kernel")
        require(len(tensors) == 4, f"the basic kernel has 5 inputs, not {1 + len(tensors)}")
        return _basic(outputs, x, *tensors)
    require(x.dtype != np.uint8, "only the basic kernel takes uint8")
    t, clips = LstmTensors.of(tensors), checked_clips(cell_clip, proj_clip)
    cell: FloatCell | IntegerCell | NarrowCell
    if x.dtype == np.float32:
        cell = float_cell(
            x, t, batch, activation=fused_activation_function, asymmetric=asymmetric_quantize_inputs, **clips
        )
    elif len(intermediates) == 12:
        cell = NarrowCell.of(x, t, out, intermediates, **clips)
    else:
        cell = integer_cell(x, t, batch, out=out, intermediates=intermediates, **clips)
    return Prepared(Lstm(cell), [x.shaped((batch, t.sizes()[1]))], work=work_of(x, *tensors))


def _basic(
    declared: Sequence[Spec], x: Spec, output: Spec | None, weights: Spec | None, bias: Spec | None, cell: Spec | None
) -> Prepared:
    require(x.dtype != np.int8, "the basic kernel takes float32 or uint8, not int8")
    is_float = x.dtype == np.float32
    (batch, depth), cells = x.shape, present(cell, "cell state", rank=2).shape[1]
    for state, name, dtype in (output, "last output", x.dtype), (cell, "cell state", x.dtype if is_float else np.int16):
        if state and state.is_variable:
            expect_state(state, name, batch, cells, dtype)
    output = expect(output, "last output", (batch, cells), x.dtype)
    cell = expect(cell, "cell state", (batch, cells), x.dtype if is_float else np.int16)
    weights = expect(weights, "weights", (4 * cells, depth + cells), x.dtype)
    bias = expect(bias, "bias", (4 * cells,), x.dtype if is_float else np.int32)
    updates = output.is_variable, cell.is_variable
    outputs = [output, cell, x.shaped((batch, depth + cells)), cell.shaped((batch, 4 * cells))]
    if is_float:
        return Prepared(BasicLstm(None, 0, updates), outputs)
    require(integer_bits(cell) == BASIC_CELL_BITS, f"its cell state has scale {cell.scale}, expected 2^-11")
    for spec, name in (x, "input"), (output, "last output"), (declared[0], "output"):
        _require_coding(spec, name, 2**-7, 128)
    for spec in cell, *declared[1:2]:
        _require_coding(spec, "cell state", cell.scale, 0)
    require_sum_coding(bias, "bias", 2**-7 * weights.scale)
    return Prepared(BasicLstm(Multiplier.of(bias.scale / GATE_SCALE), weights.zero_point, updates), outputs)


def _require_coding(spec: Spec, name: str, scale: float, zero_point: int) -> None:
    """Refuse a tensor that states another coding than the one that the basic kernel is made for."""
    if spec.quantization:
        require(
            abs(spec.scale / scale - 1) <= 1e-3 and spec.zero_point == zero_point,
            f"its {name} has scale {spec.scale} and zero point {spec.zero_point}, expected {scale} and {zero_point}",
        )


def _rescaled_upward(x: Array, multiplier: Multiplier) -> Array:
    """This kernel has no plain reference, and LiteRT's matrix library breaks the ties of both roundings upward."""
    shift = np.maximum(-multiplier.shift, 0)
    product = multiplier._replace(shift=multiplier.shift + shift).apply(x)
    return np.asarray((product + (1 << shift >> 1)) >> shift)


def _float_step(sums: Array, cell: Array) -> tuple[Array, Array]:
    admit, propose, keep, reveal = np.split(sums, 4, axis=1)
    cell = sigmoid(admit) * np.tanh(propose) + sigmoid(keep) * cell
    return sigmoid(reveal) * np.tanh(cell), cell


def _integer_step(sums: Array, cell: Array) -> tuple[Array, Array]:
    admit, propose, keep, reveal = np.split(sums, 4, axis=1)
    squash, tanh = sigmoid_table(), tanh_table(GATE_BITS)
    added = rounding_shift(multiply(squash[admit], tanh[propose]), BASIC_CELL_BITS)
    cell = saturate(added + multiply(squash[keep], cell), np.int16)
    hidden = multiply(squash[reveal], tanh[saturate(cell.astype(np.int32) << (BASIC_CELL_BITS - GATE_BITS), np.int16)])
    return saturate(rounding_shift(hidden, 8) + 128, np.uint8), cell


def _fraction(real: Array) -> Array:
    """The code with 15 fractional bits, rounded toward zero."""
    return np.asarray(np.minimum((real.astype(np.float32) * 2**15).astype(np.int64), ONE))
