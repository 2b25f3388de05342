"""Five ops taken from other systems: TensorFlow's contrib, Poplibs, Aidge, Paddle-Lite and PaddlePaddle."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.ops.builtin.matmul import FullyConnected
from flatlite.ops.builtin.pooling import AveragePool
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import FloatArithmetic, exact_type
from flatlite.ops.numerics.hybrid import quantize_symmetric
from flatlite.ops.numerics.quantization import Bounds
from flatlite.ops.resolver import stock
from flatlite.schema.model import Array, Shape


class SparseOutputFullyConnected(NamedTuple):
    """One output channel of a dense layer. The other rows of the weights are never read."""

    def run(self, x: Array, lookup: Array, weights: Array, bias: Array) -> Array:
        row = _checked_row(lookup, weights)
        return np.asarray(x @ weights[row] + bias.flat[row])


class HybridSparseOutputFullyConnected(NamedTuple):
    weight_scale: float

    def run(self, x: Array, lookup: Array, weights: Array, bias: Array, *, scratch: Sequence[Array]) -> Array:
        row = _checked_row(lookup, weights)
        codes, scales = scratch
        codes[...], scales[:, None] = quantize_symmetric(x)
        sums = np.matmul(codes, weights[row].view(np.int8), dtype=exact_type(x.shape[1] * 127 * 128))
        return np.asarray(sums.astype(np.float32) * (scales * self.weight_scale) + bias.flat[row])


def _checked_row(lookup: Array, weights: Array) -> int:
    row = int(lookup.item())
    require(0 <= row < len(weights), f"row {row} is outside 0..{len(weights) - 1}")
    return row


@stock("SPARSE_OUTPUT_FULLY_CONNECTED", types="float32")
def sparse_output_fully_connected(x: Spec, lookup: Spec, weights: Spec, bias: Spec) -> Prepared:
    require(x.ndim == weights.ndim == 2, f"its input is {x} and its weights {weights}, expected rank 2")
    require(x.shape[1] == weights.shape[1], f"its input {x} does not fit its weights {weights}")
    require(lookup.dtype == np.int32 and lookup.size == 1, f"its lookup is {lookup}, expected int32[1]")
    rows = weights.shape[0]
    require(bias.dtype == np.float32 and bias.size == rows, f"its bias is {bias}, expected float32[{rows}]")
    outputs = [Spec(x.shape[:1])]
    if weights.dtype == np.float32:
        return Prepared(SparseOutputFullyConnected(), outputs)
    require(weights.dtype in (np.int8, np.uint8), f"its weights are {weights}, expected float32, int8 or uint8")
    scratch = [Spec(x.shape, np.int8), Spec(x.shape[:1])]
    return Prepared(HybridSparseOutputFullyConnected(weights.scale), outputs, scratch)


class SpatialSoftmax(NamedTuple):
    """Each field's expected position, as (y, x) from −1 to 1."""

    normalised_axes: Shape  # none to leave out the softmax

    def run(self, fields: Array, temperature: Array) -> Array:
        mass = fields * (1 / temperature.reshape(()))
        if axes := self.normalised_axes:
            mass = np.exp(mass - mass.max(axis=axes, keepdims=True, initial=-np.inf))
            mass /= mass.sum(axis=axes, keepdims=True)
        ys, xs = (np.linspace(-1, 1, size, dtype=np.float32) for size in fields.shape[1:])
        return np.stack([mass.sum(axis=2) @ ys, mass.sum(axis=1) @ xs], axis=1)


@stock("SPATIAL_SOFTMAX_2D", types="float32")
def spatial_softmax_2d(
    fields: Spec, temperature: Spec, *, disable_softmax: bool = False, joint: bool = False
) -> Prepared:
    require(fields.ndim == 3, f"its input is {fields}, expected [fields, height, width]")
    is_scalar = temperature.dtype == np.float32 and temperature.size == 1
    require(is_scalar, f"its temperature is {temperature}, expected one float32")
    require(disable_softmax in (0, 1) and joint in (0, 1), "its options disable_softmax and joint must be booleans")
    axes = () if disable_softmax else (0, 1, 2) if joint else (1, 2)
    return Prepared(SpatialSoftmax(axes), [Spec((fields.shape[0], 2))])


class ChannelsFirstAveragePool(NamedTuple):
    pool: AveragePool

    def run(self, x: Array) -> Array:
        return np.moveaxis(self.pool.run(np.moveaxis(x, 1, -1)), -1, 1)


@stock("AVERAGE_POOL_2D_NCHW", types="float32")
def average_pool_2d_nchw(x: Spec, *, kernel: Sequence[int], stride: Sequence[int] = (1, 1)) -> Prepared:
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    window = Window.of(x.shape[2:], _pair(kernel, "kernel"), _pair(stride, "stride"), "VALID")
    op = ChannelsFirstAveragePool(AveragePool(window, Bounds.of("NONE", x)))
    return Prepared(op, [x.shaped((*x.shape[:2], *window.output))])


def _pair(option: Any, name: str) -> Shape:
    is_pair = isinstance(option, list | tuple) and len(option) == 2
    require(
        is_pair and all(isinstance(size, int) and size < 2**31 for size in option),
        f"its {name} is {option!r}, expected [height, width]",
    )
    return tuple(option)


class FlattenFullyConnected(NamedTuple):
    """Weights are [depth, channels]."""

    dense: FullyConnected

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.dense.run(x, weights.T, bias)


@stock("FLATTEN_FULLY_CONNECTED", types="float32")
def flatten_fully_connected(
    x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, in_num_col_dims: int = 1
) -> Prepared:
    """Despite its name, `in_num_col_dims` counts the leading axes that become rows."""
    require(
        isinstance(in_num_col_dims, int) and 0 <= in_num_col_dims < x.ndim,
        f"its in_num_col_dims is {in_num_col_dims!r}, expected a whole number under the rank of its input {x}",
    )
    outer, depth = x.shape[:in_num_col_dims], prod(x.shape[in_num_col_dims:])
    require(weights.ndim == 2 and weights.shape[0] == depth, f"its weights are {weights}, expected [{depth}, channels]")
    shape = (*outer, weights.shape[1])
    dense = FullyConnected(prod(outer), depth, shape, FloatArithmetic.of(weights, bias, out, 1, "NONE"))
    return Prepared(FlattenFullyConnected(dense), [out.shaped(shape)])


class DecayL1(NamedTuple):
    """The soft threshold at `strength`, times each element's learning rate if there is one."""

    strength: float

    def run(self, x: Array, rates: Array | None = None) -> Array:
        threshold = np.float32(self.strength) if rates is None else rates * np.float32(self.strength)
        return np.where(np.abs(x) <= threshold, np.float32(0), np.where(x > 0, x - threshold, x + threshold))


@stock("DECAY_L1", types="float32")
def decay_l1(x: Spec, rates: Spec | None = None, *, lambda_: float) -> Prepared:
    require(isinstance(lambda_, int | float), f"its lambda is {lambda_!r}, expected a number")
    fits = rates is None or (rates.shape, rates.dtype) == (x.shape, x.dtype)
    require(fits, f"its learning rates are {rates}, expected {x}")
    return Prepared(DecayL1(lambda_), [x])
