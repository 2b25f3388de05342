"""The integer LSTM's formulas, as in `ops.builtin.recurrent.lstm_integer` and `lstm_micro`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import Factor, rescale, rounding_shift

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value


def next_cell(k: Builder, cell: Value, kept: Value, admitted: Value, proposed: Value, *, bits: int, clip: int) -> Value:
    total = rounding_shift(k, kept * cell, 15) + rounding_shift(k, admitted * proposed, 15 + bits)
    return _clipped(k, total, clip)


def next_micro_cell(k: Builder, cell: Value, *gates: Value, keep: Factor, admit: Factor, clip: int) -> Value:
    kept, admitted, proposed = gates
    news = _clipped(k, rescale(k, admitted * proposed, admit, 2**30), 0)
    return _clipped(k, rescale(k, kept * cell, keep, 2**30) + news, clip)


def _clipped(k: Builder, x: Value, limit: int) -> Value:
    return k.clip(x, -limit, limit) if limit else k.clip(x, -(2**15), 2**15 - 1)
