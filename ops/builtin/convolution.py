"""Two-dimensional convolutions: plain or grouped, depthwise, and transposed."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.window import Window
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
    "uint8 uint8 uint8",
    "int16 int8 int16",
)


class Convolution(NamedTuple):
    """Weights are [output channels, *kernel, input channels / groups]."""

    window: Window
    groups: int
    arithmetic: Arithmetic

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x, weights, bias)

    def product(self, x: Array, weights: Array) -> Array:
        channels, depth = weights.shape[0], weights.shape[-1]
        sums = np.zeros((len(x), *self.window.output, channels), x.dtype)
        by_tap = np.moveaxis(weights, 0, -2)
        for tap, outputs, cells in self.window.taps():
            pixels = x[cells].reshape(-1, self.groups, depth).swapaxes(0, 1)
            filters = by_tap[tap].reshape(self.groups, -1, depth).swapaxes(1, 2)
            sums[outputs] += (pixels @ filters).swapaxes(0, 1).reshape(sums[outputs].shape)
        return sums


class DepthwiseConvolution(NamedTuple):
    """Weights are [1, *kernel, output channels]. Output channel c reads input channel c // depth_multiplier."""

    window: Window
    depth_multiplier: int
    arithmetic: Arithmetic

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x, weights, bias)

    def product(self, x: Array, weights: Array) -> Array:
        sums = np.zeros((len(x), *self.window.output, weights.shape[-1]), x.dtype)
        for tap, outputs, cells in self.window.taps():
            pixels = x[cells] if self.depth_multiplier == 1 else np.repeat(x[cells], self.depth_multiplier, axis=-1)
            sums[outputs] += pixels * weights[0][tap]
        return sums


class TransposedConvolution(NamedTuple):
    """Weights are [output channels, *kernel, input channels].

    The window is that of the convolution that this reverses: its `image` is the output, and its `output` the input.
    """

    window: Window
    arithmetic: Arithmetic

    def run(self, _shape: Array | None, weights: Array, x: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x, weights, bias)

    def product(self, x: Array, weights: Array) -> Array:
        sums = np.zeros((len(x), *self.window.image, len(weights)), x.dtype)
        by_tap = np.moveaxis(weights, 0, -2)
        for tap, inputs, cells in self.window.taps():
            pixels = x[inputs].reshape(-1, x.shape[-1])
            sums[cells] += (pixels @ by_tap[tap].T).reshape(sums[cells].shape)
        return sums


@built_in("CONV_2D", version=8, types="float32 int8 uint8 int16")
def conv_2d(x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]) -> Prepared:
    check_shapes(x, weights, 4)
    check_types(x, weights, out, *FORMATS, "float32 uint8 float32")
    groups, leftover = divmod(x.shape[3], weights.shape[3])
    channels = weights.shape[0]
    require(groups and not leftover and channels % groups == 0, f"its input {x} does not fit its weights {weights}")
    # LiteRT quantises a float input symmetrically only where one matrix product with one scale can follow.
    scales = weights.quantization.scales if weights.quantization else np.ones(1)
    asymmetric = groups > 1 or (weights.dtype == np.int8 and scales.min() != scales.max())
    window = Window.from_options(x.shape[1:3], weights.shape[1:3], all_options)
    op = Convolution(window, groups, _arithmetic(x, weights, bias, out, 0, all_options, bool(asymmetric)))
    return Prepared(
        op, [out.shaped((x.shape[0], *window.output, channels))], work=x.shape[0] * prod(window.output) * weights.size
    )


@built_in("DEPTHWISE_CONV_2D", version=7, types="float32 int8 uint8 int16")
def depthwise_conv_2d(
    x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]
) -> Prepared:
    check_shapes(x, weights, 4)
    check_types(x, weights, out, *FORMATS)
    channels = weights.shape[3]
    require(weights.shape[0] == 1 and channels % x.shape[3] == 0, f"its input {x} does not fit its weights {weights}")
    window = Window.from_options(x.shape[1:3], weights.shape[1:3], all_options)
    op = DepthwiseConvolution(window, channels // x.shape[3], _arithmetic(x, weights, bias, out, 3, all_options))
    return Prepared(
        op, [out.shaped((x.shape[0], *window.output, channels))], work=x.shape[0] * prod(window.output) * weights.size
    )


@built_in("TRANSPOSE_CONV", version=5, types="float32 int8 uint8 int16", typed=2)
def transpose_conv(
    shape: Spec, weights: Spec, x: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]
) -> Prepared:
    check_shapes(x, weights, 4)
    check_types(x, weights, out, *FORMATS)
    require(x.shape[3] == weights.shape[3], f"its input {x} does not fit its weights {weights}")
    arithmetic = _arithmetic(x, weights, bias, out, 0, all_options)
    window = reversed_window(shape, x, weights.shape[1:3], weights.shape[0], all_options)
    work = prod(x.shape[:-1]) * weights.size
    return Prepared(TransposedConvolution(window, arithmetic), [out.shaped(shape.constant().tolist())], work=work)


def check_shapes(x: Spec, weights: Spec, rank: int) -> None:
    require(x.ndim == weights.ndim == rank, f"its input is {x} and its weights {weights}, expected rank {rank}")
    require(x.shape[-1] and weights.size, f"its input is {x} and its weights {weights}, expected channels and a kernel")


def reversed_window(shape: Spec, x: Spec, kernel: Shape, channels: int, options: Mapping[str, Any]) -> Window:
    """The window that leads from a transposed convolution's output, of the given shape, to its input."""
    require(shape.dtype == np.int32 and shape.shape == (x.ndim,), f"its shape is {shape}, expected int32[{x.ndim}]")
    sizes = tuple(shape.constant().tolist())
    require(min(sizes) >= 0, f"its output shape is {list(sizes)}, expected no negative sizes")
    window = Window.from_options(sizes[1:-1], kernel, options)
    require(
        (sizes[0], *window.output, sizes[-1]) == (*x.shape[:-1], channels),
        f"its input {x} and {channels} filters of size {list(kernel)} cannot give the output shape {list(sizes)}",
    )
    return window


def _arithmetic(
    x: Spec, weights: Spec, bias: Spec | None, out: Spec, axis: int, options: Mapping[str, Any], asymmetric: bool = True
) -> Arithmetic:
    activation = options["fused_activation_function"]
    depth = weights.size // weights.shape[axis]
    if weights.dtype == np.float32:
        return FloatArithmetic.of(weights, bias, out, axis, activation)
    if x.dtype == np.float32:
        return HybridArithmetic.of(weights, bias, out, axis, activation, depth=depth, asymmetric=asymmetric, row_axes=3)
    has_narrow_bias = bias.dtype == np.int32 if bias else options.get("quantized_bias_type") == "INT32"
    return IntegerArithmetic.of(
        x,
        weights,
        bias,
        out,
        axis,
        activation,
        depth=depth,
        rounding="once" if x.dtype == np.int16 and not has_narrow_bias else "twice",
    )
