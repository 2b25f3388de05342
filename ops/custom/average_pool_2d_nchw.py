"""AVERAGE_POOL_2D_NCHW, from Aidge: average pooling with channels first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.builtin.pooling import AveragePool
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.quantization import Bounds
from flatlite.ops.registry import built_in


class ChannelsFirstAveragePool(NamedTuple):
    """The record of each window's mean in an NCHW image: the built-in pool, with the channels moved last and back."""

    pool: AveragePool

    def run(self, x: Array) -> Array:
        channels_last = np.moveaxis(x, 1, -1)
        return np.moveaxis(self.pool.run(channels_last), -1, 1)


@built_in("AVERAGE_POOL_2D_NCHW", types="float32")
def average_pool_2d_nchw(x: Spec, *, kernel: Sequence[int], stride: Sequence[int] = (1, 1)) -> Prepared:
    """Aidge's average pooling, with channels first.

    Each output is the mean of its window. Nothing is padded, so an axis has `(size − kernel) // stride + 1` outputs.

    x: float32 `[batch, channels, height, width]`
    -> y: float32 `[batch, channels, rows, columns]`
    kernel: The window's `[height, width]`
    stride: `[down, across]`
    """
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    window = Window.of(x.shape[2:], _height_and_width(kernel, "kernel"), _height_and_width(stride, "stride"), "VALID")
    op = ChannelsFirstAveragePool(AveragePool(window, Bounds.of("NONE", x)))
    return Prepared(op, [x.shaped((*x.shape[:2], *window.output))])


def _height_and_width(option: Any, name: str) -> Shape:
    """The value of the option `name`, checked to be two integers under 2^31."""
    is_pair = isinstance(option, list | tuple) and len(option) == 2
    require(
        is_pair and all(isinstance(size, int) and size < 2**31 for size in option),
        f"its {name} is {option!r}, expected [height, width]",
    )
    return tuple(option)
