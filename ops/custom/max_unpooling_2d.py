"""MediaPipe's MaxUnpooling2D."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import fields, padding_and_strides
from flatlite.ops.registry import built_in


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
    kernel = fields(raw_options, 5)[:2:-1]
    require(min(kernel) > 0, f"its kernel size is {list(kernel)}, expected positive numbers")
    axes = list(zip(x.shape[1:3], kernel, strides, strict=True))
    before = tuple(max((size - 1) * (stride - taps), 0) // 2 for size, taps, stride in axes)
    image = (size * taps for size, taps, _ in axes)
    return Prepared(MaxUnpool(kernel, strides, before), [x.shaped((x.shape[0], *image, x.shape[3]))])
