"""The LSTM ops that run over a whole sequence, in one direction or in both."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import (
    batch_of,
    bidirectional_inputs,
    bidirectional_outputs,
    by_input_number,
    required,
    run_bidirectional,
    steps_first,
    work_of,
)
from flatlite.ops.builtin.recurrent.lstm_float import FloatCell, float_cell
from flatlite.ops.builtin.recurrent.lstm_integer import IntegerCell, integer_cell, require_tanh
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in

if TYPE_CHECKING:
    from flatlite.ops.builtin.recurrent.lstm_micro import MicroCell

BIDIRECTIONAL_INPUTS = 48


class SequenceLstm(NamedTuple):
    """The record of UNIDIRECTIONAL_SEQUENCE_LSTM. `time_major` says that time is the first axis, and not the batch."""

    cell: "FloatCell | IntegerCell | MicroCell"
    time_major: bool

    def run(self, x: Array, *tensors: Array | None) -> Array:
        outputs = self.cell.run(steps_first(x, self.time_major), LstmTensors.of(tensors))
        return steps_first(outputs, self.time_major)


class BidirectionalLstm(NamedTuple):
    """The record of BIDIRECTIONAL_SEQUENCE_LSTM: two float layers, whose outputs may be joined along the last axis."""

    forward: FloatCell
    backward: FloatCell
    time_major: bool
    merge_outputs: bool

    def run(self, x: Array, *tensors: Array | None) -> list[Array]:
        forward, backward, aux = _directions(tensors)
        layers: list[Callable[..., Array]] = [
            partial(self.forward.run, layer=forward),
            partial(self.backward.run, layer=backward),
        ]
        inputs = bidirectional_inputs(x, aux, forward.gates[-1].aux)
        return run_bidirectional(layers, inputs, self.time_major, self.merge_outputs)


@built_in("UNIDIRECTIONAL_SEQUENCE_LSTM", version=5, types="float32 int8 int16")
def sequence_lstm(
    x: Spec,
    *tensors: Spec | None,
    out: Spec,
    intermediates: Sequence[Spec],
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    """An LSTM layer over a sequence, in floats or in integers."""
    required(x, "input", rank=3)
    layer = LstmTensors.of(tensors)
    batch = batch_of(x, time_major)
    clips = checked_clips(cell_clip, proj_clip)
    cell: FloatCell | IntegerCell
    if x.dtype == np.float32:
        cell = float_cell(
            x, layer, batch, activation=fused_activation_function, asymmetric=asymmetric_quantize_inputs, **clips
        )
    else:
        require_tanh(fused_activation_function)
        cell = integer_cell(x, layer, batch, out=out, intermediates=intermediates, **clips)
    _, width = layer.sizes()
    return Prepared(SequenceLstm(cell, time_major), [x.shaped((*x.shape[:2], width))], work=work_of(x, *tensors))


@built_in("BIDIRECTIONAL_SEQUENCE_LSTM", version=3, types="float32")
def bidirectional_lstm(
    x: Spec,
    *tensors: Spec | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    merge_outputs: bool,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    """Two LSTM layers over a sequence, one forward in time and one backward."""
    *layers, aux = _directions(tensors)
    outputs = bidirectional_outputs(x, aux, [layer.sizes()[1] for layer in layers], merge_outputs)
    inputs = bidirectional_inputs(x, aux, layers[0].gates[-1].aux)
    cells = []
    for layer, (layer_input, layer_aux) in zip(layers, inputs, strict=True):
        cell = float_cell(
            layer_input,
            layer,
            batch_of(x, time_major),
            activation=fused_activation_function,
            asymmetric=asymmetric_quantize_inputs,
            aux=layer_aux,
            **checked_clips(cell_clip, proj_clip),
        )
        cells.append(cell)
    forward, backward = cells
    return Prepared(BidirectionalLstm(forward, backward, time_major, merge_outputs), outputs, work=work_of(x, *tensors))


def _directions(tensors: Sequence[Any]) -> tuple[LstmTensors, LstmTensors, Any]:
    """The forward layer, the backward layer and the auxiliary input, from the inputs that follow the sequence.

    The node has each layer's 17 weights and biases, then each one's 2 states, then the auxiliary input, and then each
    layer's 4 auxiliary weights.
    """
    numbered = by_input_number(tensors, BIDIRECTIONAL_INPUTS)
    forward = LstmTensors.of(numbered[1:18] + numbered[35:37], aux=numbered[40:44])
    backward = LstmTensors.of(numbered[18:35] + numbered[37:39], aux=numbered[44:48])
    return forward, backward, numbered[39]


def checked_clips(cell_clip: float, proj_clip: float) -> dict[str, Any]:
    """The op's two clips, as keywords for making a cell. 0 stands for none."""
    require(cell_clip >= 0 and proj_clip >= 0, f"its clips are {cell_clip} and {proj_clip}, expected 0 or more")
    return {"cell_clip": cell_clip, "projection_clip": proj_clip}
