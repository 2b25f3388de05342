"""The LSTM op, which takes one time step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import required, work_of
from flatlite.ops.builtin.recurrent.lstm import checked_clips
from flatlite.ops.builtin.recurrent.lstm_basic import prepare_basic
from flatlite.ops.builtin.recurrent.lstm_float import FloatCell, float_cell
from flatlite.ops.builtin.recurrent.lstm_integer import IntegerCell, integer_cell, require_tanh
from flatlite.ops.builtin.recurrent.lstm_narrow import NARROW_INTERMEDIATES, NarrowCell
from flatlite.ops.builtin.recurrent.lstm_tensors import LstmTensors
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class Lstm(NamedTuple):
    """The record of LSTM's full kernel, which runs a cell on a sequence of one time step."""

    cell: FloatCell | IntegerCell | NarrowCell

    def run(self, x: Array, *tensors: Array | None) -> Array:
        return np.asarray(self.cell.run(x[None], LstmTensors.of(tensors))[0])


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
    """One time step of an LSTM layer. The kernel type, the input's type and the intermediates choose the cell."""
    batch = required(x, "input", rank=2).shape[0]
    if kernel_type == "BASIC" or x.dtype != np.float32:
        require_tanh(fused_activation_function)
    if kernel_type == "BASIC":
        require(cell_clip == proj_clip == 0, f"its clips are {cell_clip} and {proj_clip}, expected none in this kernel")
        require(len(tensors) == 4, f"the basic kernel has 5 inputs, not {1 + len(tensors)}")
        return prepare_basic(outputs, x, *tensors)
    require(x.dtype != np.uint8, "only the basic kernel takes uint8")
    layer = LstmTensors.of(tensors)
    clips = checked_clips(cell_clip, proj_clip)
    cell: FloatCell | IntegerCell | NarrowCell
    if x.dtype == np.float32:
        cell = float_cell(
            x, layer, batch, activation=fused_activation_function, asymmetric=asymmetric_quantize_inputs, **clips
        )
    elif len(intermediates) == NARROW_INTERMEDIATES:
        cell = NarrowCell.of(x, layer, out, intermediates, **clips)
    else:
        cell = integer_cell(x, layer, batch, out=out, intermediates=intermediates, **clips)
    _, width = layer.sizes()
    return Prepared(Lstm(cell), [x.shaped((batch, width))], work=work_of(x, *tensors))
