"""MediaPipe's MaxUnpooling2D, which puts pooled values back where `MaxPoolingWithArgmax2D` found them."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import int32_fields, padding_and_strides
from flatlite.ops.registry import built_in


class MaxUnpool(NamedTuple):
    """The record of a scatter into zeros: `y[position × strides − before + tap] = x[position]`.

    A tap is a position within the window, and `numbers` counts them row by row. A value that falls outside the output
    is dropped. Where windows overlap, the last value stays.
    """

    kernel: Shape
    strides: Shape
    before: Shape  # the padding above, and to the left

    def run(self, x: Array, numbers: Array) -> Array:
        kernel_height, kernel_width = self.kernel
        taps = kernel_height * kernel_width
        require(np.all((numbers > -1) & (numbers < taps)), f"a tap number is outside 0..{taps - 1}")
        tap_row, tap_column = np.divmod(numbers.astype(np.int64), kernel_width)
        batch, row, column, channel = np.broadcast_arrays(*np.indices(x.shape, sparse=True))
        row = row * self.strides[0] - self.before[0] + tap_row
        column = column * self.strides[1] - self.before[1] + tap_column

        batches, height, width, channels = x.shape
        out_height = height * kernel_height
        out_width = width * kernel_width
        inside = (row >= 0) & (row < out_height) & (column >= 0) & (column < out_width)
        result = np.zeros((batches, out_height, out_width, channels), x.dtype)
        result[batch[inside], row[inside], column[inside], channel[inside]] = x[inside]
        return result


@built_in("MaxUnpooling2D", types="float32")
def max_unpooling_2d(x: Spec, numbers: Spec, *, raw_options: bytes) -> Prepared:
    """MediaPipe's reverse of `MaxPoolingWithArgmax2D`.

    Each value goes to the cell of its window that its number names, and all other cells are 0. Where several values
    go to one cell, the last stays.

    The options are raw bytes, the first five int32 of `MaxPoolingWithArgmax2D`. The padding has no effect.

    x: float32 `[batch, height, width, channels]`
    numbers: float32, shaped like `x`: `row × the window's width + column`. A fraction is dropped, and a cell outside
        the window is an error
    -> y: float32 `[batch, height × the window's height, width × its width, channels]`
    """
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    require((numbers.shape, numbers.dtype) == (x.shape, x.dtype), f"its indices are {numbers}, expected {x}")
    _, strides = padding_and_strides(raw_options)
    *_, kernel_width, kernel_height = int32_fields(raw_options, 5)
    kernel = kernel_height, kernel_width
    require(min(kernel) > 0, f"its kernel size is {list(kernel)}, expected positive numbers")

    # Windows that lie further apart than their size span more than the output. Half of the excess comes before it.
    axes = zip(x.shape[1:3], kernel, strides, strict=True)
    before = tuple(max((size - 1) * (stride - taps), 0) // 2 for size, taps, stride in axes)
    batch, height, width, channels = x.shape
    out = x.shaped((batch, height * kernel_height, width * kernel_width, channels))
    return Prepared(MaxUnpool(kernel, strides, before), [out])
