"""FLATTEN_FULLY_CONNECTED, from Paddle-Lite: a dense layer that flattens its input."""

from math import prod
from typing import NamedTuple

from flatlite.base.arrays import Array
from flatlite.ops.builtin.matmul import FullyConnected
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.arithmetic import FloatArithmetic
from flatlite.ops.registry import built_in


class FlattenFullyConnected(NamedTuple):
    """The record of `x.reshape(rows, depth) @ weights + bias`: FULLY_CONNECTED, with weights as [depth, channels]."""

    dense: FullyConnected

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.dense.run(x, weights.T, bias)


@built_in("FLATTEN_FULLY_CONNECTED", types="float32")
def flatten_fully_connected(
    x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, in_num_col_dims: int = 1
) -> Prepared:
    """Paddle-Lite's dense layer, which flattens its input.

    `y = x.reshape(rows, depth) @ weights + bias`

    x: float32, whose first `in_num_col_dims` axes make the rows, and the others the depth
    weights: float32 `[depth, channels]`, the transpose of `FULLY_CONNECTED`'s
    bias: float32 `[channels]` or `[1, channels]`
    -> y: float32 `[*x.shape[:in_num_col_dims], channels]`
    in_num_col_dims: Despite its name, the number of leading axes that become rows
    """
    require(
        isinstance(in_num_col_dims, int) and 0 <= in_num_col_dims < x.ndim,
        f"its in_num_col_dims is {in_num_col_dims!r}, expected a whole number under the rank of its input {x}",
    )
    row_axes = x.shape[:in_num_col_dims]
    depth = prod(x.shape[in_num_col_dims:])
    require(weights.ndim == 2 and weights.shape[0] == depth, f"its weights are {weights}, expected [{depth}, channels]")
    shape = (*row_axes, weights.shape[1])
    dense = FullyConnected(prod(row_axes), depth, shape, FloatArithmetic.of(weights, bias, out, 1, "NONE"))
    return Prepared(FlattenFullyConnected(dense), [out.shaped(shape)])
