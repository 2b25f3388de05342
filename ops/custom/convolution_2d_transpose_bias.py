"""MediaPipe's Convolution2DTransposeBias: a transposed convolution with a bias."""

from math import prod
from typing import NamedTuple

from flatlite.base.arrays import Array
from flatlite.ops.builtin.convolution import TransposedConvolution, require_convolution_shapes
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import padding_and_strides
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import FloatArithmetic
from flatlite.ops.registry import built_in


class TransposedConvolutionWithBias(NamedTuple):
    """The record of `transposed convolution(x, weights) + bias`: TRANSPOSE_CONV, with its inputs in another order."""

    convolution: TransposedConvolution

    def run(self, x: Array, weights: Array, bias: Array) -> Array:
        return self.convolution.run(None, weights, x, bias)  # the output's shape is no input here


@built_in("Convolution2DTransposeBias", types="float32")
def convolution_2d_transpose_bias(x: Spec, weights: Spec, bias: Spec, *, out: Spec, raw_options: bytes) -> Prepared:
    """MediaPipe's transposed convolution with a bias.

    Each pixel adds its products with the weights to a window of the output, and the windows lie a stride apart.
    An axis has `stride × (size − 1) + taps` outputs if the padding is VALID. If it is SAME, `taps` there is at most
    `(size − 1) % stride + 1`.

    The options are raw bytes, three little-endian int32: the padding (1 is SAME, 2 is VALID), the stride across
    and the stride down.

    x: float32 `[batch, height, width, depth]`
    weights: float32 `[channels, taps down, taps across, depth]`
    bias: float32 `[channels]`
    -> y: float32 `[batch, rows, columns, channels]`
    """
    require_convolution_shapes(x, weights, 4)
    require(x.shape[3] == weights.shape[3], f"its input {x} does not fit its weights {weights}")
    require(min(x.shape[1:3]), f"its input {x} has no pixels")
    padding, strides = padding_and_strides(raw_options)
    kernel = weights.shape[1:3]
    axes = zip(x.shape[1:3], kernel, strides, strict=True)
    output_size = tuple(_output_extent(size, taps, stride, padding) for size, taps, stride in axes)
    window = Window.of(output_size, kernel, strides, padding)
    op = TransposedConvolution(window, FloatArithmetic.of(weights, bias, out, 0, "NONE"))
    result = out.shaped((x.shape[0], *output_size, weights.shape[0]))
    return Prepared(TransposedConvolutionWithBias(op), [result], work=prod(x.shape[:-1]) * weights.size)


def _output_extent(size: int, taps: int, stride: int, padding: str) -> int:
    """How many outputs an axis of `size` inputs has."""
    if padding == "SAME":
        taps = min(taps, (size - 1) % stride + 1)
    return stride * (size - 1) + taps
