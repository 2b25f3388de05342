"""The layers that MediaPipe adds for its segmentation models. Their options are C structs of 32-bit integers."""

import struct
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.ops.builtin.convolution import TransposedConvolution, check_shapes
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import FloatArithmetic
from flatlite.ops.numerics.quantization import Bounds
from flatlite.ops.resolver import stock
from flatlite.schema.model import Array, Shape

PADDINGS = {1: "SAME", 2: "VALID"}
ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
TAP_OFFSET = 0.1  # added to a tap's number, so that truncating the float gives it back


class TransposedConvolutionWithBias(NamedTuple):
    convolution: TransposedConvolution

    def run(self, x: Array, weights: Array, bias: Array) -> Array:
        return self.convolution.run(None, weights, x, bias)


class MaxPoolWithArgmax(NamedTuple):
    """The second output numbers the first tap that holds the maximum, row by row in the window."""

    window: Window
    bounds: Bounds

    def run(self, x: Array) -> tuple[Array, Array]:
        largest = self.window.pool(np.maximum, x)
        numbers = np.full(largest.shape, np.inf, np.float32)
        for (row, column), outputs, cells in self.window.taps():
            found = (x[cells] == largest[outputs]) | np.isnan(x[cells])
            np.minimum(numbers[outputs], row * self.window.kernel[1] + column, out=numbers[outputs], where=found)
        return self.bounds.apply(largest), numbers + TAP_OFFSET


class MaxUnpool(NamedTuple):
    """Each value goes to the cell that its tap number names. Where windows overlap, the last value stays."""

    kernel: Shape
    strides: Shape
    before: Shape

    def run(self, x: Array, numbers: Array) -> Array:
        (rows, columns), (batches, height, width, channels) = self.kernel, x.shape
        taps = rows * columns
        require(np.all((numbers > -1) & (numbers < taps)), f"a tap number is outside 0..{taps - 1}")
        tap_row, tap_column = np.divmod(numbers.astype(np.int64), columns)
        batch, row, column, channel = np.broadcast_arrays(*np.indices(x.shape, sparse=True))
        row = row * self.strides[0] - self.before[0] + tap_row
        column = column * self.strides[1] - self.before[1] + tap_column
        inside = (row >= 0) & (row < height * rows) & (column >= 0) & (column < width * columns)
        result = np.zeros((batches, height * rows, width * columns, channels), x.dtype)
        result[batch[inside], row[inside], column[inside], channel[inside]] = x[inside]
        return result


@stock("Convolution2DTransposeBias", types="float32")
def convolution_2d_transpose_bias(x: Spec, weights: Spec, bias: Spec, *, out: Spec, raw_options: bytes) -> Prepared:
    check_shapes(x, weights, 4)
    require(x.shape[3] == weights.shape[3], f"its input {x} does not fit its weights {weights}")
    require(min(x.shape[1:3]), f"its input {x} has no pixels")
    padding, strides = _padding_and_strides(raw_options)
    kernel = weights.shape[1:3]
    image = tuple(
        stride * (size - 1) + (min(taps, (size - 1) % stride + 1) if padding == "SAME" else taps)
        for size, taps, stride in zip(x.shape[1:3], kernel, strides, strict=True)
    )
    window = Window.of(image, kernel, strides, padding)
    op = TransposedConvolution(window, FloatArithmetic.of(weights, bias, out, 0, "NONE"))
    result = out.shaped((x.shape[0], *image, weights.shape[0]))
    return Prepared(TransposedConvolutionWithBias(op), [result], work=prod(x.shape[:-1]) * weights.size)


@stock("MaxPoolingWithArgmax2D", types="float32")
def max_pooling_with_argmax_2d(x: Spec, *, raw_options: bytes) -> Prepared:
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    padding, strides = _padding_and_strides(raw_options)
    *_, width, height, activation = _fields(raw_options, 6)
    window = Window.of(x.shape[1:3], (height, width), strides, padding)
    bounds = Bounds.of(ACTIVATIONS.get(activation, str(activation)), x)
    return Prepared(MaxPoolWithArgmax(window, bounds), [x.shaped((x.shape[0], *window.output, x.shape[3]))] * 2)


@stock("MaxUnpooling2D", types="float32")
def max_unpooling_2d(x: Spec, numbers: Spec, *, raw_options: bytes) -> Prepared:
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    require((numbers.shape, numbers.dtype) == (x.shape, x.dtype), f"its indices are {numbers}, expected {x}")
    _, strides = _padding_and_strides(raw_options)
    kernel = _fields(raw_options, 5)[:2:-1]
    require(min(kernel) > 0, f"its kernel size is {list(kernel)}, expected positive numbers")
    axes = list(zip(x.shape[1:3], kernel, strides, strict=True))
    before = tuple(max((size - 1) * (stride - taps), 0) // 2 for size, taps, stride in axes)
    image = (size * taps for size, taps, _ in axes)
    return Prepared(MaxUnpool(kernel, strides, before), [x.shaped((x.shape[0], *image, x.shape[3]))])


def _padding_and_strides(raw_options: bytes) -> tuple[str, Shape]:
    padding, across, down = _fields(raw_options, 3)
    require(padding in PADDINGS, f"its padding is {padding}, expected 1 (SAME) or 2 (VALID)")
    require(min(down, across) > 0, f"its stride is {[down, across]}, expected positive numbers")
    return PADDINGS[padding], (down, across)


def _fields(raw_options: bytes, count: int) -> tuple[int, ...]:
    require(len(raw_options) >= 4 * count, f"its options are {len(raw_options)} bytes, expected at least {4 * count}")
    return struct.unpack_from(f"<{count}i", raw_options)
