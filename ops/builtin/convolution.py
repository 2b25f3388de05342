"""Two-dimensional convolutions: plain or grouped, depthwise, and transposed.

Each is a direct convolution that loops over the kernel's taps (its spatial positions), so there is no im2col buffer,
and padding is never stored. A record's `product` gives only the sums of products. Its `arithmetic` calls that, and
deals with zero points, the bias, requantisation and the activation. Images are [batch, *spatial axes, channels].
"""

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
    Rounding,
    check_types,
)
from flatlite.ops.registry import built_in

# The types of the input, the weights and the output that may go together.
FORMATS = (
    "float32 float32 float32",
    "float32 int8 float32",
    "int8 int8 int8",
    "uint8 uint8 uint8",
    "int16 int8 int16",
)


class Convolution(NamedTuple):
    """A plain or grouped convolution. Weights are [output channels, *kernel, input channels / groups]."""

    window: Window
    groups: int
    arithmetic: Arithmetic

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x, weights, bias)

    def product(self, x: Array, weights: Array) -> Array:
        """The sums of products, as one matrix product for each tap and group."""
        channels = weights.shape[0]
        depth = weights.shape[-1]
        sums = np.zeros((len(x), *self.window.output, channels), x.dtype)
        by_tap = np.moveaxis(weights, 0, -2)  # [*kernel, channels, depth]
        for tap, outputs, cells in self.window.taps():
            pixels = x[cells].reshape(-1, self.groups, depth).swapaxes(0, 1)  # [groups, pixels, depth]
            filters = by_tap[tap].reshape(self.groups, -1, depth).swapaxes(1, 2)  # [groups, depth, a group's channels]
            sums[outputs] += (pixels @ filters).swapaxes(0, 1).reshape(sums[outputs].shape)
        return sums


class DepthwiseConvolution(NamedTuple):
    """A convolution in which output channel c reads only input channel c // depth_multiplier.

    Weights are [1, *kernel, output channels].
    """

    window: Window
    depth_multiplier: int
    arithmetic: Arithmetic

    def run(self, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x, weights, bias)

    def product(self, x: Array, weights: Array) -> Array:
        """The sums of products, as one elementwise product for each tap."""
        sums = np.zeros((len(x), *self.window.output, weights.shape[-1]), x.dtype)
        for tap, outputs, cells in self.window.taps():
            pixels = x[cells]
            if self.depth_multiplier != 1:
                pixels = np.repeat(pixels, self.depth_multiplier, axis=-1)
            sums[outputs] += pixels * weights[0][tap]
        return sums


class TransposedConvolution(NamedTuple):
    """A transposed convolution (deconvolution): each input pixel adds to a window of the output.

    Weights are [output channels, *kernel, input channels]. The window is that of the convolution that this reverses:
    its `image` is the output, and its `output` the input.
    """

    window: Window
    arithmetic: Arithmetic

    def run(self, _shape: Array | None, weights: Array, x: Array, bias: Array | None = None) -> Array:
        return self.arithmetic.apply(self.product, x, weights, bias)

    def product(self, x: Array, weights: Array) -> Array:
        """The sums of products, as one matrix product for each tap."""
        sums = np.zeros((len(x), *self.window.image, len(weights)), x.dtype)
        by_tap = np.moveaxis(weights, 0, -2)
        for tap, inputs, cells in self.window.taps():
            pixels = x[inputs].reshape(-1, x.shape[-1])
            sums[cells] += (pixels @ by_tap[tap].T).reshape(sums[cells].shape)
        return sums


@built_in("CONV_2D", version=8, types="float32 int8 uint8 int16")
def conv_2d(x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]) -> Prepared:
    """Convolve an image with filters, and add a bias. Filters with fewer channels than the image make groups."""
    require_convolution_shapes(x, weights, 4)
    check_types(x, weights, out, *FORMATS, "float32 uint8 float32")
    groups, leftover = divmod(x.shape[3], weights.shape[3])
    channels = weights.shape[0]
    require(groups and not leftover and channels % groups == 0, f"its input {x} does not fit its weights {weights}")
    # LiteRT quantises a float input symmetrically only where one matrix product with one scale can follow.
    scales = weights.quantization.scales if weights.quantization else np.ones(1)
    asymmetric = groups > 1 or (weights.dtype == np.int8 and scales.min() != scales.max())
    window = Window.from_options(x.shape[1:3], weights.shape[1:3], all_options)
    arithmetic = _arithmetic(x, weights, bias, out, all_options, channel_axis=0, asymmetric=bool(asymmetric))
    result = out.shaped((x.shape[0], *window.output, channels))
    work = x.shape[0] * prod(window.output) * weights.size
    return Prepared(Convolution(window, groups, arithmetic), [result], work=work)


@built_in("DEPTHWISE_CONV_2D", version=7, types="float32 int8 uint8 int16")
def depthwise_conv_2d(
    x: Spec, weights: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]
) -> Prepared:
    """Convolve each channel of an image with filters of its own, and add a bias."""
    require_convolution_shapes(x, weights, 4)
    check_types(x, weights, out, *FORMATS)
    channels = weights.shape[3]
    require(weights.shape[0] == 1 and channels % x.shape[3] == 0, f"its input {x} does not fit its weights {weights}")
    window = Window.from_options(x.shape[1:3], weights.shape[1:3], all_options)
    depth_multiplier = channels // x.shape[3]
    arithmetic = _arithmetic(x, weights, bias, out, all_options, channel_axis=3)
    result = out.shaped((x.shape[0], *window.output, channels))
    work = x.shape[0] * prod(window.output) * weights.size
    return Prepared(DepthwiseConvolution(window, depth_multiplier, arithmetic), [result], work=work)


@built_in("TRANSPOSE_CONV", version=5, types="float32 int8 uint8 int16", typed=2)
def transpose_conv(
    shape: Spec, weights: Spec, x: Spec, bias: Spec | None = None, *, out: Spec, all_options: Mapping[str, Any]
) -> Prepared:
    """Apply the transpose of a convolution, which gives an image of the given shape, and add a bias."""
    require_convolution_shapes(x, weights, 4)
    check_types(x, weights, out, *FORMATS)
    require(x.shape[3] == weights.shape[3], f"its input {x} does not fit its weights {weights}")
    arithmetic = _arithmetic(x, weights, bias, out, all_options, channel_axis=0)
    window = reversed_window(shape, x, weights.shape[1:3], weights.shape[0], all_options)
    work = prod(x.shape[:-1]) * weights.size
    return Prepared(TransposedConvolution(window, arithmetic), [out.shaped(shape.constant().tolist())], work=work)


def require_convolution_shapes(x: Spec, weights: Spec, rank: int) -> None:
    """Refuse a convolution's input and weights unless both have this rank, some channels and a kernel."""
    require(x.ndim == weights.ndim == rank, f"its input is {x} and its weights {weights}, expected rank {rank}")
    require(x.shape[-1] and weights.size, f"its input is {x} and its weights {weights}, expected channels and a kernel")


def reversed_window(shape: Spec, x: Spec, kernel: Shape, channels: int, options: Mapping[str, Any]) -> Window:
    """The sliding window of the forward convolution of which a transposed convolution is the gradient.

    That convolution takes the op's output to its input `x`. `shape` is the op's constant operand that holds the
    output's shape, [batch, *spatial axes, channels]. It is refused unless the window maps it to the shape of `x`.
    """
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
    x: Spec,
    weights: Spec,
    bias: Spec | None,
    out: Spec,
    options: Mapping[str, Any],
    *,
    channel_axis: int,
    asymmetric: bool = True,
) -> Arithmetic:
    """The float, hybrid or integer arithmetic that the types of a convolution's tensors call for.

    `channel_axis` is that of the weights' output channels. `asymmetric` says whether a hybrid op quantises its float
    input with a zero point.
    """
    activation = options["fused_activation_function"]
    depth = weights.size // weights.shape[channel_axis]
    if weights.dtype == np.float32:
        return FloatArithmetic.of(weights, bias, out, channel_axis, activation)
    if x.dtype == np.float32:
        return HybridArithmetic.of(
            weights, bias, out, channel_axis, activation, depth=depth, asymmetric=asymmetric, row_axes=3
        )
    has_int32_bias = bias.dtype == np.int32 if bias else options.get("quantized_bias_type") == "INT32"
    has_64_bit_sums = x.dtype == np.int16 and not has_int32_bias
    rounding: Rounding = "once" if has_64_bit_sums else "twice"
    return IntegerArithmetic.of(x, weights, bias, out, channel_axis, activation, depth=depth, rounding=rounding)
