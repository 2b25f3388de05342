"""LSTM layers over sequences."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import (
    batch_of,
    both_ways,
    both_ways_outputs,
    present,
    route,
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
    cell: "FloatCell | IntegerCell | MicroCell"
    time_major: bool

    def run(self, x: Array, *tensors: Array | None) -> Array:
        return steps_first(self.cell.run(steps_first(x, self.time_major), LstmTensors.of(tensors)), self.time_major)


class BidirectionalLstm(NamedTuple):
    forward: FloatCell
    backward: FloatCell
    time_major: bool
    merge_outputs: bool

    def run(self, x: Array, *tensors: Array | None) -> list[Array]:
        forward, backward, aux = _directions(tensors)
        layers: list[Callable[..., Array]] = [
            partial(self.forward.run, t=forward),
            partial(self.backward.run, t=backward),
        ]
        return both_ways(layers, route(x, aux, forward.gates[-1].aux), self.time_major, self.merge_outputs)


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
    present(x, "input", rank=3)
    t, batch, clips = LstmTensors.of(tensors), batch_of(x, time_major), checked_clips(cell_clip, proj_clip)
    cell: FloatCell | IntegerCell
    if x.dtype == np.float32:
        cell = float_cell(
            x, t, batch, activation=fused_activation_function, asymmetric=asymmetric_quantize_inputs, **clips
        )
    else:
        require_tanh(fused_activation_function)
        cell = integer_cell(x, t, batch, out=out, intermediates=intermediates, **clips)
    return Prepared(SequenceLstm(cell, time_major), [x.shaped((*x.shape[:2], t.sizes()[1]))], work=work_of(x, *tensors))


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
    most = BIDIRECTIONAL_INPUTS
    require(len(tensors) < most, f"it has {1 + len(tensors)} inputs, expected at most {most}")
    *layers, aux = _directions(tensors)
    outputs = both_ways_outputs(x, aux, [t.sizes()[1] for t in layers], merge_outputs)
    forward, backward = (
        float_cell(
            source,
            t,
            batch_of(x, time_major),
            activation=fused_activation_function,
            asymmetric=asymmetric_quantize_inputs,
            aux=extra,
            **checked_clips(cell_clip, proj_clip),
        )
        for t, (source, extra) in zip(layers, route(x, aux, layers[0].gates[-1].aux), strict=True)
    )
    return Prepared(BidirectionalLstm(forward, backward, time_major, merge_outputs), outputs, work=work_of(x, *tensors))


def _directions(tensors: Sequence[Any]) -> tuple[LstmTensors, LstmTensors, Any]:
    """The forward layer, the backward layer and the auxiliary input."""
    t = [None, *tensors, *[None] * (BIDIRECTIONAL_INPUTS - 1 - len(tensors))]
    return LstmTensors.of(t[1:18] + t[35:37], t[40:44]), LstmTensors.of(t[18:35] + t[37:39], t[44:48]), t[39]


def checked_clips(cell_clip: float, proj_clip: float) -> dict[str, Any]:
    require(cell_clip >= 0 and proj_clip >= 0, f"its clips are {cell_clip} and {proj_clip}, expected 0 or more")
    return {"cell_clip": cell_clip, "projection_clip": proj_clip}
