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
    Rounding,
    check_types,
)
from flatlite.ops.registry import built_in

# The types of the input, the weights and the output that may go together.
FORMATS = (
    "float32 float32 float32",
    "float32 int8 float32",
    "int8 int8 int8",
    "int16 int8 int16",
    "int16 int16 int16",
)
UINT8_FORMATS = ("float32 uint8 float32", "uint8 uint8 uint8", "uint8 uint8 int16")
SHUFFLED_FORMATS = ("uint8 uint8 int16",)

# Shuffled weights are stored in tiles of this many output channels by this many inputs.
TILE_CHANNELS = 4
TILE_DEPTH = 16
SIGN_BIT = 0x80  # flipping it turns a uint8 with zero point 128 into an int8, and back


class FullyConnected(NamedTuple):
    """A dense layer: x @ weights.T + bias. The input is read as [rows, depth]; weights are [channels, depth]."""

    rows: int
    depth: int
    shape: Shape  # of the output
    arithmetic: Arithmetic

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        matrix = x.reshape(self.rows, self.depth)
        return self.arithmetic.apply(self.product, matrix, weights, bias).reshape(self.shape)

    def product(self, x: Array, weights: Array) -> Array:
        """The sums of products alone. `arithmetic` calls this, and does the rest."""
        return np.asarray(x @ weights.T)


class ShuffledFullyConnected(NamedTuple):
    """A dense layer whose uint8 weights are stored as int8, in tiles of 4 × 16.

    A second output holds the input, likewise as int8 in tiles.
    """

    dense: FullyConnected

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> tuple[Array, Array]:
        tiles_across = self.dense.depth // TILE_DEPTH
        tiled_weights = weights.reshape(len(weights) // TILE_CHANNELS, tiles_across, TILE_CHANNELS, TILE_DEPTH)
        plain_weights = tiled_weights.swapaxes(1, 2).reshape(weights.shape) ^ SIGN_BIT
        result = self.dense.run(x, plain_weights, bias)

        tiled_input = x.reshape(self.dense.rows, tiles_across, TILE_DEPTH)
        shuffled_input = tiled_input.swapaxes(0, 1).reshape(x.shape) ^ SIGN_BIT
        return result, shuffled_input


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
    """A dense layer: each row of the input times the transposed weights, plus a bias.

    The output keeps the input's leading axes if `keep_num_dims` is set. Otherwise the input is flattened to rows as
    long as those of the weights.
    """
    out = outputs[0]
    activation = fused_activation_function
    is_shuffled = weights_format == "SHUFFLED4x16INT8"
    require(is_shuffled or weights_format == "DEFAULT", f"its weights format {weights_format} is unknown")
    formats = SHUFFLED_FORMATS if is_shuffled else FORMATS + UINT8_FORMATS
    check_types(x, weights, out, *formats)
    require(weights.ndim == 2, f"its weights are {weights}, expected rank 2")

    channels, depth = weights.shape
    rows = x.size // depth if depth else prod(x.shape[:-1])
    if keep_num_dims:
        fits = x.shape[-1:] == (depth,)
        shape = (*x.shape[:-1], channels)
    else:
        fits = x.size == rows * depth
        shape = (rows, channels)
    require(fits, f"its input {x} does not fit its weights {weights}")

    channel_axis = 0
    arithmetic: Arithmetic
    if weights.dtype == np.float32:
        arithmetic = FloatArithmetic.of(weights, bias, out, channel_axis, activation)
    elif x.dtype == np.float32:
        asymmetric = asymmetric_quantize_inputs or _is_quantized_in_blocks(weights)
        arithmetic = HybridArithmetic.of(
            weights, bias, out, channel_axis, activation, depth=depth, asymmetric=asymmetric, row_axes=1
        )
    else:
        rounding = _dense_rounding(x, weights, is_shuffled=is_shuffled, is_sparse=1 in sparse_inputs)
        arithmetic = IntegerArithmetic.of(
            x, weights, bias, out, channel_axis, activation, depth=depth, rounding=rounding
        )

    op = FullyConnected(rows, depth, shape, arithmetic)
    if not is_shuffled:
        return Prepared(op, [out.shaped(shape)], work=rows * weights.size)
    has_whole_tiles = channels % TILE_CHANNELS == depth % TILE_DEPTH == 0
    require(has_whole_tiles, f"its shuffled weights {weights} are not whole tiles of 4 × 16")
    require(x.zero_point == weights.zero_point == 128, "with shuffled weights, both inputs must have zero point 128")
    return Prepared(ShuffledFullyConnected(op), [out.shaped(shape), x], work=rows * weights.size)


def _dense_rounding(x: Spec, weights: Spec, *, is_shuffled: bool, is_sparse: bool) -> Rounding:
    """How an integer dense layer requantises its sums, which in LiteRT depends on the kernel that its weights pick."""
    if is_shuffled or (is_sparse and x.dtype == np.int8):
        return "twice"
    if weights.dtype == np.int16:
        return "once"
    return "float64"


def _is_quantized_in_blocks(weights: Spec) -> bool:
    return bool(weights.quantization and weights.quantization.block_size)


@built_in("BATCH_MATMUL", version=4, types="float32 int8 int16")
def batch_matmul(
    x: Spec, y: Spec, *, out: Spec, adj_x: bool, adj_y: bool, asymmetric_quantize_inputs: bool
) -> Prepared:
    """The matrix products of x and y over their last two axes. `adj_x` and `adj_y` transpose them first."""
    check_types(x, y, out, *FORMATS, "int8 int8 int32")
    require(min(x.ndim, y.ndim) >= 2, f"its inputs are {x} and {y}, expected rank 2 or more")
    rows, depth = _matrix_shape(x, is_transposed=adj_x)
    y_depth, columns = _matrix_shape(y, is_transposed=adj_y)
    require(depth == y_depth, f"its inputs {x} and {y} do not fit: one has depth {depth}, the other {y_depth}")
    try:
        batches = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    except ValueError:
        raise OpError(f"the leading axes of its inputs {x} and {y} do not broadcast") from None

    axis = y.ndim - 2 if adj_y else y.ndim - 1  # of y's output channels, which are the result's columns
    arithmetic: Arithmetic
    if y.dtype == np.float32:
        arithmetic = FloatArithmetic.of(y, None, out, axis, "NONE")
    elif x.dtype == np.float32:
        require(not _is_quantized_in_blocks(y), "its weights must not be quantised in blocks")
        arithmetic = HybridArithmetic.of(
            y, None, out, axis, "NONE", depth=depth, asymmetric=asymmetric_quantize_inputs, row_axes=1
        )
    elif out.dtype == np.int32:
        arithmetic = IntegerArithmetic.unscaled(x, y, out, axis, depth)
    else:
        rounding: Rounding = "once" if x.dtype == np.int16 else "twice"
        arithmetic = IntegerArithmetic.of(x, y, None, out, axis, "NONE", depth=depth, rounding=rounding)
    result = out.shaped((*batches, rows, columns))
    return Prepared(BatchMatmul(adj_x, adj_y, arithmetic), [result], work=result.size * depth)


def _matrix_shape(x: Spec, *, is_transposed: bool) -> tuple[int, int]:
    """The rows and columns of the matrices in the last two axes, after any transposing."""
    rows, columns = x.shape[-2:]
    return (columns, rows) if is_transposed else (rows, columns)
