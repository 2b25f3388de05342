"""The integer LSTM's cell update, as in `ops.builtin.recurrent.lstm_integer` and `lstm_micro`.

The next cell state is kept × cell + admitted × proposed, where those are the forget, input and cell gates.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import Factor, rescale, rounding_shift

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value

MAX_INT16_PRODUCT = 2**30


def next_cell(k: Builder, cell: Value, kept: Value, admitted: Value, proposed: Value, *, bits: int, clip: int) -> Value:
    """LiteRT's update, by shifts. The gates are Q0.15 fixed point, and the cell state has `bits` integer bits."""
    remembered = rounding_shift(k, kept * cell, 15)
    added = rounding_shift(k, admitted * proposed, 15 + bits)
    return _clipped(k, remembered + added, clip)


def next_micro_cell(k: Builder, cell: Value, *gates: Value, keep: Factor, admit: Factor, clip: int) -> Value:
    """TFLite Micro's update, in which the two products are rescaled by the factors `keep` and `admit`."""
    kept, admitted, proposed = gates
    added = _clipped(k, rescale(k, admitted * proposed, admit, MAX_INT16_PRODUCT), 0)
    remembered = rescale(k, kept * cell, keep, MAX_INT16_PRODUCT)
    return _clipped(k, remembered + added, clip)


def _clipped(k: Builder, x: Value, limit: int) -> Value:
    """`x` held within ±limit, or within the range of int16 if `limit` is 0."""
    return k.clip(x, -limit, limit) if limit else k.clip(x, -(2**15), 2**15 - 1)
