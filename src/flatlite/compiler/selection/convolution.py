"""Selection for convolutions, plain or in groups.

Each is an implicit GEMM: the matrix product reads the windows of a padded image through strides, so there is no im2col
copy, and no tap needs a test. With constant weights and bias, a 2D convolution may do better in one of three ways:

- A 1 × 1 filter whose float weights are mostly zeros may skip those: see `sparse.py`.
- A 3 × 3 filter may use Winograd's transforms: see `winograd.py`.
- A layer with few output channels takes neighbouring pixels as more channels, so that they fill its vectors.
  A float tile that meets a NaN or an infinity is then done again, without the zeros between the pixels' taps.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.contractions import Conv, Factors
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels.matmul import GAP
from flatlite.compiler.lowering.common import image_margins, is_mostly_padding, windows
from flatlite.compiler.selection import sparse, winograd
from flatlite.compiler.selection.formats import Format, Use, format_of
from flatlite.compiler.selection.products import product, staged_input
from flatlite.compiler.tuning import Tuning, best_tile
from flatlite.jit.targets import BFLOAT16, FLOAT_DOT
from flatlite.ops.geometry.window import Window
from flatlite.shapes.sizes import sym_max


def convolution(tuning: Tuning, kind: Conv, factors: Factors) -> Iterator[Task]:
    """The tasks of a convolution, by the best algorithm that suits it."""
    x, weights, bias, out = factors
    window = kind.window
    has_constant_weights = weights.buffer.value is not None
    is_grouped = weights.shape[-1] != x.shape[-1]
    form = format_of(tuning, kind.arithmetic, factors, Use.PRODUCT if is_grouped else Use.WHOLE_PRODUCT)
    need(has_constant_weights or not is_grouped, "its weights are not constant")
    need(not is_mostly_padding(window), "it is mostly padding")
    if is_grouped:
        return _grouped(form, window, x.shape, weights.array(), out)
    if sparse.suits(tuning, kind, factors):
        return sparse.product(tuning, kind, factors)

    has_constant_bias = bias is None or bias.value is not None
    if has_constant_weights and has_constant_bias and len(x.shape) == 4:
        transform = winograd.best_transform(tuning, form, window, weights)
        if transform:
            form = format_of(tuning, kind.arithmetic, factors, Use.WINOGRAD)  # transforms outgrow bytes and bfloat16
            return winograd.convolution(transform, form, window, x.shape, weights.array(), out)
        count = _pixels_to_join(tuning, form, window, out.shape[-1])
        if count > 1:
            return _side_by_side(form, window, x.shape, weights.array(), out, count)
    return _direct(form, window, x.shape, weights, out)


def _direct(form: Format, window: Window, input_shape: Shape, weights: View, out: View) -> Iterator[Task]:
    """The plain algorithm: pad the input, and multiply its windows by the weights."""
    image, tasks = staged_input(form, input_shape, image_margins(window))
    yield from tasks
    yield from product(form, windows(image, window), weights, out)


def _pixels_to_join(tuning: Tuning, form: Format, window: Window, channels: int) -> int:
    """How many neighbouring pixels to treat as the channels of one, so that few channels still fill a tile."""
    if form.dot == FLOAT_DOT and prod(window.output) * prod(window.kernel) * channels < tuning.min_narrow_float_work:
        return 1
    if channels >= tuning.narrow_channels or window.dilations[1] != 1 or form.dot.x == BFLOAT16:
        return 1

    def cost(count: int) -> float:
        """In proportion to the cycles for one row of the output. More pixels need a wider filter, but fewer times."""
        taps = window.kernel[1] + (count - 1) * window.strides[1]
        columns = ceil_div(window.output[1], count)
        cycles = best_tile(tuning, form.dot, tuning.joined_sample_pixels, count * channels).cycles
        copy_share = 1 / max(prod(window.kernel), tuning.min_joined_copy_taps) if count > 1 else 0.0
        return taps * columns * cycles * (1 + copy_share)

    return min(tuning.joined_pixel_counts, key=cost)


def _side_by_side(
    form: Format, window: Window, input_shape: Shape, weights: Array, out: View, count: int
) -> Iterator[Task]:
    """A convolution that takes `count` neighbouring pixels as the channels of one, and then crops the last of a row."""
    batch, height, width, channels = out.shape
    stride_down, stride_across = window.strides
    joined_width = ceil_div(width, count)
    has_gaps = form.dot == FLOAT_DOT
    filters = _joined_filters(form.centred(weights), count, stride_across, has_gaps=has_gaps)

    cells_read = (joined_width * count - 1) * stride_across + window.kernel[1]  # in a padded row
    right_margin = sym_max(cells_read - window.before[1] - input_shape[2], 0)
    joined = window._replace(
        kernel=filters.shape[1:3],
        strides=(stride_down, count * stride_across),
        after=(window.after[0], right_margin),
        output=(window.output[0], joined_width),
    )
    image, tasks = staged_input(form, input_shape, image_margins(joined))
    yield from tasks

    sums = temporary((batch, height, joined_width, count * channels), out.dtype)
    start = form.start(filters, 3, count)
    value = form.finish(result(), count)
    yield matmul(form.dot, windows(image, joined), constant(filters), start, sums, value, has_gaps=has_gaps)
    yield assign(out, sums.reshape(batch, height, -1, channels).cut(2, 0, width))


def _joined_filters(weights: Array, count: int, stride: int, *, has_gaps: bool) -> Array:
    """The wider filters for `count` joined pixels, each of which has the taps one stride further on than the last.

        one pixel    a b c        two pixels, with a stride of 1    a b c 0
                                                                    0 a b c

    With `has_gaps`, those zeros are marked as `GAP`, so that the kernel can keep a NaN from passing through them.
    """
    channels, rows, taps, depth = weights.shape
    joined_taps = taps + (count - 1) * stride
    filters: Array = np.zeros((count, channels, rows, joined_taps, depth), weights.dtype)
    if has_gaps:
        filters[...] = GAP
        weights = np.where(weights == 0, np.float32(0), weights)  # a real weight must not look like a gap
    for pixel in range(count):
        first_tap = pixel * stride
        filters[pixel, :, :, first_tap : first_tap + taps] = weights
    return filters.reshape(count * channels, rows, joined_taps, depth)


def _grouped(form: Format, window: Window, input_shape: Shape, weights: Array, out: View) -> Iterator[Task]:
    """A grouped convolution: one product with the groups as its batch, and then a task that finishes all the sums."""
    depth = weights.shape[-1]  # of a group
    groups = input_shape[-1] // depth
    image, tasks = staged_input(form, input_shape, image_margins(window), depth)
    yield from tasks

    cells = windows(image, window)
    cells_by_group = cells.strided((groups, *cells.shape[:-1], depth), (depth, *cells.strides))
    centred = form.centred(weights)
    per_group = (groups, 1, 1, 1, -1)  # broadcasts against [groups, batch, height, width, channels of a group]
    filters = constant(centred).reshape(*per_group, *weights.shape[1:])
    start = form.start(centred, 3).broadcast(out.shape[-1:]).reshape(*per_group)
    sums = temporary(out.shape, form.dot.total)
    sums_by_group = sums.reshape(*out.shape[:-1], groups, -1).transpose((3, 0, 1, 2, 4))
    yield matmul(form.dot, cells_by_group, filters, start, sums_by_group, result())
    yield assign(out, form.finish(sums))
