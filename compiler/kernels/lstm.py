"""The integer LSTM's formulas, as in `ops.builtin.recurrent.lstm_integer`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import rounding_shift

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value


def next_cell(k: Builder, cell: Value, kept: Value, admitted: Value, proposed: Value, *, bits: int, clip: int) -> Value:
    total = rounding_shift(k, kept * cell, 15) + rounding_shift(k, admitted * proposed, 15 + bits)
    return k.clip(total, -clip, clip) if clip else k.clip(total, -(2**15), 2**15 - 1)
