"""MediaPipe's MaxPoolingWithArgmax2D: max pooling that also says where in its window each maximum was."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import int32_fields, padding_and_strides
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.quantization import Bounds
from flatlite.ops.registry import built_in

ACTIVATIONS = {0: "NONE", 1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
TAP_OFFSET = 0.1  # added to a tap's number, so that truncating the float gives it back


class MaxPoolWithArgmax(NamedTuple):
    """The record of each window's maximum, and the number of the first tap that holds it or a NaN.

    A tap is a position within the window. They are numbered row by row.
    """

    window: Window
    bounds: Bounds

    def run(self, x: Array) -> tuple[Array, Array]:
        largest = self.window.pool(np.maximum, x)
        numbers = np.full(largest.shape, np.inf, np.float32)
        for (row, column), outputs, cells in self.window.taps():
            is_match = (x[cells] == largest[outputs]) | np.isnan(x[cells])
            number = row * self.window.kernel[1] + column
            np.minimum(numbers[outputs], number, out=numbers[outputs], where=is_match)
        return self.bounds.apply(largest), numbers + TAP_OFFSET


@built_in("MaxPoolingWithArgmax2D", types="float32")
def max_pooling_with_argmax_2d(x: Spec, *, raw_options: bytes) -> Prepared:
    """MediaPipe's max pooling, which also tells where each maximum was.

    The options are raw bytes, six little-endian int32: the padding (1 is SAME, 2 is VALID), the stride across,
    the stride down, the window's width, its height, and the activation (0 to 3 are none, RELU, RELU_N1_TO_1, RELU6).

    x: float32 `[batch, height, width, channels]`
    -> y: float32 `[batch, rows, columns, channels]`: each window's maximum, after the activation
    -> numbers: float32, shaped like `y`: `row × the window's width + column + 0.1`, of the window's first maximum
    """
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    padding, strides = padding_and_strides(raw_options)
    *_, width, height, activation = int32_fields(raw_options, 6)
    window = Window.of(x.shape[1:3], (height, width), strides, padding)
    bounds = Bounds.of(ACTIVATIONS.get(activation, str(activation)), x)
    pooled = x.shaped((x.shape[0], *window.output, x.shape[3]))
    return Prepared(MaxPoolWithArgmax(window, bounds), [pooled, pooled])
