"""SPARSE_OUTPUT_FULLY_CONNECTED, from TensorFlow's contrib: one chosen output of a dense layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.arithmetic import exact_type
from flatlite.ops.numerics.hybrid import quantize_symmetric
from flatlite.ops.registry import built_in


class SparseOutputFullyConnected(NamedTuple):
    """The record of `x @ weights[row] + bias[row]`, where `lookup` holds the row. Other rows are never read."""

    def run(self, x: Array, lookup: Array, weights: Array, bias: Array) -> Array:
        row = _checked_row(lookup, weights)
        return np.asarray(x @ weights[row] + bias.flat[row])


class HybridSparseOutputFullyConnected(NamedTuple):
    """The record of `(codes @ weights[row]) × scales × weight_scale + bias[row]`, for int8 weights.

    `codes` and `scales` come from quantising each row of the float input symmetrically, at run time.
    """

    weight_scale: float

    def run(self, x: Array, lookup: Array, weights: Array, bias: Array, *, scratch: Sequence[Array]) -> Array:
        row = _checked_row(lookup, weights)
        codes, scales = scratch
        codes[...], scales[:, None] = quantize_symmetric(x)
        largest_sum = x.shape[1] * 127 * 128
        sums = np.matmul(codes, weights[row].view(np.int8), dtype=exact_type(largest_sum))
        return np.asarray(sums.astype(np.float32) * (scales * self.weight_scale) + bias.flat[row])


def _checked_row(lookup: Array, weights: Array) -> int:
    """The row that `lookup` holds, which must be one of the weights'."""
    row = int(lookup.item())
    require(0 <= row < len(weights), f"row {row} is outside 0..{len(weights) - 1}")
    return row


@built_in("SPARSE_OUTPUT_FULLY_CONNECTED", types="float32")
def sparse_output_fully_connected(x: Spec, lookup: Spec, weights: Spec, bias: Spec) -> Prepared:
    """One output of a dense layer, in float, or in hybrid form with int8 weights.

    `y[b] = x[b] · weights[r] + bias[r]`, where `r = lookup[0]`. No other row is read, and there is no activation.

    The hybrid form quantises each row of `x` as it runs: `codes = round(x[b] × 127 / max|x[b]|)`, with ties away
    from zero. It sums in integers, and `y[b] = codes · weights[r] × max|x[b]| / 127 × the weights' scale + bias[r]`.
    A row of zeros gives the bias exactly.

    If `x` is itself quantised, the float form runs on each input's real values, so uint8 weights are then unsigned.

    [`examples/sparse_output.py`](../examples/sparse_output.py) builds and runs both forms.

    x: float32 `[batch, depth]`
    lookup: int32 `[1]`. A row outside the weights is an error
    weights: `[rows, depth]`: float32, or for the hybrid form int8 with one scale and a zero point of 0. They may be
        typed uint8, and their bytes are still int8: 231 is −25
    bias: float32 `[rows]`
    -> y: float32 `[batch]`
    """
    require(x.ndim == weights.ndim == 2, f"its input is {x} and its weights {weights}, expected rank 2")
    require(x.shape[1] == weights.shape[1], f"its input {x} does not fit its weights {weights}")
    require(lookup.dtype == np.int32 and lookup.size == 1, f"its lookup is {lookup}, expected int32[1]")
    rows = weights.shape[0]
    require(bias.dtype == np.float32 and bias.size == rows, f"its bias is {bias}, expected float32[{rows}]")
    outputs = [Spec(x.shape[:1])]
    if weights.dtype == np.float32:
        return Prepared(SparseOutputFullyConnected(), outputs)
    require(weights.dtype in (np.int8, np.uint8), f"its weights are {weights}, expected float32, int8 or uint8")
    require(
        weights.zero_point == 0,
        f"its weights have zero point {weights.zero_point}, expected 0; quantise them symmetrically, as int8",
    )
    scratch = [Spec(x.shape, np.int8), Spec(x.shape[:1])]
    return Prepared(HybridSparseOutputFullyConnected(weights.scale), outputs, scratch)
