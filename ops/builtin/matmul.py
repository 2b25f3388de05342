"""Matrix products: FULLY_CONNECTED and BATCH_MATMUL."""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.arithmetic import (
    Arithmetic,
    FloatArithmetic,
    HybridArithmetic,
    IntegerArithmetic,
    check_types,
)
from flatlite.ops.registry import built_in

FORMATS = (
    "float32 float32 float32",
    "float32 int8 float32",
    "int8 int8 int8",
    "int16 int8 int16",
    "int16 int16 int16",
)
UINT8_FORMATS = ("float32 uint8 float32", "uint8 uint8 uint8", "uint8 uint8 int16")


class FullyConnected(NamedTuple):
    """The input is read as [rows, depth]. Weights are [channels, depth]."""

    rows: int
    depth: int
    shape: Shape  # of the output
    arithmetic: Arithmetic

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x.reshape(self.rows, self.depth), weights, bias).reshape(self.shape)

    def product(self, x: Array, weights: Array) -> Array:
        return np.asarray(x @ weights.T)


class ShuffledFullyConnected(NamedTuple):
    """uint8 weights stored as int8 in tiles of 4 × 16. A second output holds the input, likewise as int8 in tiles."""

    dense: FullyConnected

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> tuple[Array, Array]:
        rows, tiles = self.dense.rows, self.dense.depth // 16
        plain = weights.reshape(len(weights) // 4, tiles, 4, 16).swapaxes(1, 2).reshape(weights.shape) ^ 0x80
        return self.dense.run(x, plain, bias), x.reshape(rows, tiles, 16).swapaxes(0, 1).reshape(x.shape) ^ 0x80


class BatchMatmul(NamedTuple):
    """x @ y, after swapping the last two axes of either. Leading axes broadcast, and y counts as the weights."""

    transpose_x: bool
    transpose_y: bool
    arithmetic: Arithmetic

    def run(self, x: Array, y: Array) -> Array:
        x = x.swapaxes(-1, -2) if self.transpose_x else x
        y = y.swapaxes(-1, -2) if self.transpose_y else y
        return self.arithmetic.apply(np.matmul, x, y, None)


@built_in("FULLY_CONNECTED", version=14, types="float32 int8 uint8 int16")
def fully_connected(
    x: Spec,
    weights: Spec,
    bias: Spec | None = None,
    *,
    outputs: Sequence[Spec],
    sparse_inputs: Collection[int] = (),
    fused_activation_function: str,
    weights_format: str,
    keep_num_dims: bool,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    out, activation, is_shuffled = outputs[0], fused_activation_function, weights_format == "SHUFFLED4x16INT8"
    require(is_shuffled or weights_format == "DEFAULT", f"its weights format {weights_format} is unknown")
    check_types(x, weights, out, *(["uint8 uint8 int16"] if is_shuffled else FORMATS + UINT8_FORMATS))
    require(weights.ndim == 2, f"its weights are {weights}, expected rank 2")
    channels, depth = weights.shape
    rows = x.size // depth if depth else prod(x.shape[:-1])
    fits = x.shape[-1:] == (depth,) if keep_num_dims else x.size == rows * depth
    require(fits, f"its input {x} does not fit its weights {weights}")
    shape = (*x.shape[:-1], channels) if keep_num_dims else (rows, channels)

    arithmetic: Arithmetic
    if weights.dtype == np.float32:
        arithmetic = FloatArithmetic.of(weights, bias, out, 0, activation)
    elif x.dtype == np.float32:
        asymmetric = asymmetric_quantize_inputs or bool(weights.quantization and weights.quantization.block_size)
        arithmetic = HybridArithmetic.of(
            weights, bias, out, 0, activation, depth=depth, asymmetric=asymmetric, row_axes=1
        )
    else:
        is_wide = weights.dtype == np.int16
        is_sparse = 1 in sparse_inputs and x.dtype == np.int8  # LiteRT has another kernel for that
        arithmetic = IntegerArithmetic.of(
            x,
            weights,
            bias,
            out,
            0,
            activation,
            depth=depth,
            rounding="twice" if is_shuffled or is_sparse else "once" if is_wide else "float64",
        )

    op = FullyConnected(rows, depth, shape, arithmetic)
    if not is_shuffled:
        return Prepared(op, [out.shaped(shape)], work=rows * weights.size)
    require(channels % 4 == depth % 16 == 0, f"its shuffled weights {weights} are not whole tiles of 4 × 16")
    require(x.zero_point == weights.zero_point == 128, "with shuffled weights, both inputs must have zero point 128")
    return Prepared(ShuffledFullyConnected(op), [out.shaped(shape), x], work=rows * weights.size)


@built_in("BATCH_MATMUL", version=4, types="float32 int8 int16")
def batch_matmul(
    x: Spec, y: Spec, *, out: Spec, adj_x: bool, adj_y: bool, asymmetric_quantize_inputs: bool
) -> Prepared:
    check_types(x, y, out, *FORMATS, "int8 int8 int32")
    require(min(x.ndim, y.ndim) >= 2, f"its inputs are {x} and {y}, expected rank 2 or more")
    rows, depth = x.shape[:-3:-1] if adj_x else x.shape[-2:]
    y_depth, columns = y.shape[:-3:-1] if adj_y else y.shape[-2:]
    require(depth == y_depth, f"its inputs {x} and {y} do not fit: one has depth {depth}, the other {y_depth}")
    try:
        batches = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        raise OpError(f"the leading axes of its inputs {x} and {y} do not broadcast") from None

    axis = y.ndim - (2 if adj_y else 1)
    arithmetic: Arithmetic
    if y.dtype == np.float32:
        arithmetic = FloatArithmetic.of(y, None, out, axis, "NONE")
    elif x.dtype == np.float32:
        require(not (y.quantization and y.quantization.block_size), "its weights must not be quantised in blocks")
        arithmetic = HybridArithmetic.of(
            y, None, out, axis, "NONE", depth=depth, asymmetric=asymmetric_quantize_inputs, row_axes=1
        )
    elif out.dtype == np.int32:
        arithmetic = IntegerArithmetic.unscaled(x, y, out, axis, depth)
    else:
        arithmetic = IntegerArithmetic.of(
            x,
            y,
            None,
            out,
            axis,
            "NONE",
            depth=depth,
            rounding="once" if x.dtype == np.int16 else "twice",
        )
    result = out.shaped((*batches, rows, columns))
    return Prepared(BatchMatmul(adj_x, adj_y, arithmetic), [result], work=result.size * depth)
