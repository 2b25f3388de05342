"""SPARSE_OUTPUT_FULLY_CONNECTED, from TensorFlow's contrib: a few chosen outputs of a dense layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.arithmetic import channel_scales, exact_type
from flatlite.ops.numerics.hybrid import quantize_symmetric
from flatlite.ops.registry import built_in

FLOATS = np.float32, np.float16


class SparseOutputFullyConnected(NamedTuple):
    """The record of `x[b] · weights[r] + bias[r]`, for each row `r` in `lookup[b]`. Other rows are never read."""

    output_shape: Shape

    def run(self, x: Array, lookup: Array, weights: Array, bias: Array | None = None) -> Array:
        rows = _checked_rows(lookup, weights)
        scores = _products(x, weights[rows], np.float32)
        return _with_bias(scores, bias, rows).reshape(self.output_shape)


class HybridSparseOutputFullyConnected(NamedTuple):
    """The record of `(codes[b] · weights[r]) × scales[b] × weight_scales[r] + bias[r]`, for int8 weights.

    `codes` and `scales` come from quantising each row of the float input symmetrically, at run time.
    """

    output_shape: Shape
    weight_scales: Array  # float32: one for each row, or one for all

    def run(
        self, x: Array, lookup: Array, weights: Array, bias: Array | None = None, *, scratch: Sequence[Array]
    ) -> Array:
        rows = _checked_rows(lookup, weights)
        codes, scales = scratch
        codes[...], scales[:, None] = quantize_symmetric(x)
        largest_sum = x.shape[1] * 127 * 128
        sums = _products(codes, weights[rows].view(np.int8), exact_type(largest_sum))
        weight_scales = np.broadcast_to(self.weight_scales, len(weights))[rows]
        scores = sums.astype(np.float32) * (scales[:, None] * weight_scales)
        return _with_bias(scores, bias, rows).reshape(self.output_shape)


def _checked_rows(lookup: Array, weights: Array) -> Array:
    """The lookup as [batch or 1, candidates]. Each of its rows must be one of the weights'."""
    rows = lookup if lookup.ndim == 2 else lookup.reshape(1, 1)
    outside = rows[(rows < 0) | (rows >= len(weights))]
    if outside.size:
        raise OpError(f"row {outside[0]} is outside 0..{len(weights) - 1}")
    return rows


def _products(x: Array, chosen: Array, dtype: type) -> Array:
    """Each query's dot product with its chosen rows: [batch, depth] by [batch or 1, candidates, depth]."""
    products: Array = np.matmul(chosen, x[:, :, None], dtype=dtype)
    return products[:, :, 0]


def _with_bias(scores: Array, bias: Array | None, rows: Array) -> Array:
    if bias is None:
        return scores
    return np.asarray(scores + bias.reshape(-1)[rows])


@built_in("SPARSE_OUTPUT_FULLY_CONNECTED", types="float32")
def sparse_output_fully_connected(
    x: Spec, lookup: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec
) -> Prepared:
    """Chosen outputs of a dense layer, in float, or in hybrid form with int8 weights.

    It re-ranks candidates: `y[b, c] = x[b] · weights[r] + bias[r]`, where `r = lookup[b, c]`. There is no activation.
    No other row is read, so its time does not grow with the number of rows, and a large table
    [stays in its file](limits.md#large-tables). The number of candidates may change with no compile.

    The hybrid form quantises each row of `x` as it runs: `codes = round(x[b] × 127 / max|x[b]|)`, with ties away
    from zero. It sums in integers, and `y[b, c] = codes · weights[r] × max|x[b]| / 127 × scale[r] + bias[r]`.
    A row of zeros gives the bias exactly.

    If `x` is itself quantised, the float form runs on each input's real values, so uint8 weights are then unsigned.

    [`examples/sparse_output.py`](../examples/sparse_output.py) re-ranks candidates in both forms, from Python and
    from the command line.

    x: float32 `[batch, depth]`
    lookup: int32 or int64 `[batch, candidates]`; or `[1, candidates]` for a list that the batch shares; or `[1]` for
        one row. A row outside the weights is an error that names it
    weights: `[rows, depth]`: float32 or float16, or for the hybrid form int8 with a zero point of 0, and one scale or
        a scale for each row. They may be typed uint8, and their bytes are still int8: 231 is −25
    bias: float32 or float16 `[rows]`, optional
    -> y: float32 `[batch, candidates]`, or `[batch]` for a lookup of `[1]`
    """
    require(x.ndim == weights.ndim == 2, f"its input is {x} and its weights {weights}, expected rank 2")
    require(x.shape[1] == weights.shape[1], f"its input {x} does not fit its weights {weights}")
    if bias is not None:
        rows = weights.shape[0]
        require(bias.dtype in FLOATS and bias.size == rows, f"its bias is {bias}, expected float32[{rows}]")
    y = Spec(_output_shape(x, lookup, out))
    work = y.size * x.shape[1]
    if weights.dtype in FLOATS:
        return Prepared(SparseOutputFullyConnected(y.shape), [y], work=work)

    require(weights.dtype in (np.int8, np.uint8), f"its weights are {weights}, expected float32, float16 or int8")
    record = HybridSparseOutputFullyConnected(y.shape, _symmetric_scales(weights))
    scratch = [Spec(x.shape, np.int8), Spec(x.shape[:1])]
    return Prepared(record, [y], scratch, work=work)


def _output_shape(x: Spec, lookup: Spec, declared: Spec) -> Shape:
    """[batch, candidates], or [batch] for one row. A lookup of [1, 1] could be either, so the file's rank decides."""
    batch = x.shape[0]
    expected = f"its lookup is {lookup}, expected int32 [batch, candidates], [1, candidates] or [1]; x is {x}"
    require(lookup.dtype in (np.int32, np.int64), expected)
    if (lookup.ndim != 2 or declared.ndim == 1) and lookup.size == 1:
        return (batch,)
    require(lookup.ndim == 2 and lookup.shape[0] in (batch, 1), expected)
    return batch, lookup.shape[1]


def _symmetric_scales(weights: Spec) -> Array:
    """The scale of each row of quantised weights, or the one for all. Their zero points must be 0."""
    scales = channel_scales(weights, 0)
    assert weights.quantization
    zero_points = weights.quantization.zero_points
    if zero_points.any():
        first = zero_points[zero_points != 0][0]
        raise OpError(f"its weights have zero point {first}, expected 0; quantise them symmetrically, as int8")
    return scales.astype(np.float32, copy=False)
