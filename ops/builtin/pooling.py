"""Average, max and L2 pooling of images, [batch, height, width, channels].

Padding takes no part in a pool. Codes are pooled directly where the input and the output share a coding.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Op, Prepared, Spec, require
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.quantization import Bounds
from flatlite.ops.registry import built_in


class AveragePool(NamedTuple):
    """The mean of each window's cells inside the image. That of integers is rounded, halves away from zero."""

    window: Window
    bounds: Bounds

    def run(self, x: Array) -> Array:
        cells = self.window.cells_covered()
        if x.dtype == np.float32:
            return self.bounds.apply(self.window.pool(np.add, x) / cells.astype(np.float32))
        sums = self.window.pool(np.add, x.astype(np.int64))
        magnitudes = (np.abs(sums) + cells // 2) // cells
        return self.bounds.apply(np.sign(sums) * magnitudes).astype(x.dtype)


class MaxPool(NamedTuple):
    """The largest of each window's cells inside the image."""

    window: Window
    bounds: Bounds

    def run(self, x: Array) -> Array:
        return self.bounds.apply(self.window.pool(np.maximum, x))


class L2Pool(NamedTuple):
    """The root mean square of each window's cells inside the image."""

    window: Window
    bounds: Bounds

    def run(self, x: Array) -> Array:
        mean_square = self.window.pool(np.add, x * x) / self.window.cells_covered().astype(np.float32)
        return self.bounds.apply(np.sqrt(mean_square))


@built_in("AVERAGE_POOL_2D", version=3, types="float32 int8 uint8 int16")
def average_pool_2d(x: Spec, *, out: Spec, all_options: Mapping[str, Any]) -> Prepared:
    """The mean of each window, channel by channel."""
    return _pool(AveragePool, x, out, all_options)


@built_in("MAX_POOL_2D", version=3, types="float32 int8 uint8 int16")
def max_pool_2d(x: Spec, *, out: Spec, all_options: Mapping[str, Any]) -> Prepared:
    """The maximum of each window, channel by channel."""
    return _pool(MaxPool, x, out, all_options)


@built_in("L2_POOL_2D", version=1, types="float32")
def l2_pool_2d(x: Spec, *, out: Spec, all_options: Mapping[str, Any]) -> Prepared:
    """The root mean square of each window, channel by channel."""
    return _pool(L2Pool, x, out, all_options)


def _pool(record: Callable[[Window, Bounds], Op], x: Spec, out: Spec, options: Mapping[str, Any]) -> Prepared:
    """Prepare any of the pools, given the class of its record."""
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    kernel = (options["filter_height"], options["filter_width"])
    window = Window.from_options(x.shape[1:3], kernel, options)
    op = record(window, Bounds.of(options["fused_activation_function"], out))
    result = x.shaped((x.shape[0], *window.output, x.shape[3]))
    max_cells_per_window = prod(map(min, window.kernel, window.image))
    return Prepared(op, [result], work=result.size * max_cells_per_window)
