"""Selection for depthwise convolutions: a sum over each window of a padded image, with vectors along the channels.

Integer ones take four rows' bytes in one byte dot, or else two taps in one paired dot. On a target with neither they
sum in float32, where that is exact.
"""

from collections.abc import Iterator
from math import gcd

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.contractions import Depthwise, Factors
from flatlite.compiler.ir.kinds import Reduce, assign
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import constant, temporary
from flatlite.compiler.lowering.common import image_margins, is_mostly_padding, windows
from flatlite.compiler.selection.convolution import convolution
from flatlite.compiler.selection.formats import Use, format_of
from flatlite.compiler.selection.products import staged_input
from flatlite.compiler.tuning import Tuning
from flatlite.ops.geometry.window import Window
from flatlite.shapes.sizes import varies


def depthwise(tuning: Tuning, kind: Depthwise, factors: Factors) -> Iterator[Task]:
    """The tasks of a depthwise convolution, whose weights are [channels, rows, columns, 1]."""
    x, weights, _, out = factors
    window = kind.window
    if x.shape[-1] == 1:  # one group is a plain convolution
        yield from convolution(tuning, kind, factors)
        return
    use = Use.DEPTHWISE_BY_ROWS if _repays_interleaving(tuning, window) else Use.DEPTHWISE
    form = format_of(tuning, kind.arithmetic, factors, use)
    need(not is_mostly_padding(window), "it is mostly padding")
    image, tasks = staged_input(form, x.shape, image_margins(window))
    yield from tasks

    channels = out.shape[-1]
    multiplier = channels // x.shape[-1]
    if multiplier > 1:  # give each output channel an input channel of its own
        repeated = temporary((*image.shape, multiplier), image.dtype)
        yield assign(repeated, image.insert(4))
        image = repeated.reshape(*image.shape[:3], -1)

    count = _pixels_per_vector(tuning, window, factors)
    channels_last = weights.at(3, 0).transpose((1, 2, 0))
    if weights.buffer.value is None:
        taps = temporary(channels_last.shape, form.dot.w)
        yield assign(taps, form.weight(channels_last))
        start = form.start(None, 2, count)
    else:
        centred = np.tile(form.centred(channels_last.array()), count)
        taps = constant(centred, form.dot.w)
        start = form.start(centred.transpose(2, 0, 1), 2, count)
    if form.dot.group > 1:
        taps = constant(_in_groups_of_rows(taps.array(), form.dot.group))

    # The grid is [batch, height, width / count, count × channels], and the taps come after it.
    out = out.reshape(*out.shape[:2], -1, count * channels)
    grid = out.shape
    cells = windows(image, window)
    batch_stride, row_stride, pixel_stride, *tap_strides, _ = cells.strides
    cells = cells.strided((*grid, *window.kernel), (batch_stride, row_stride, pixel_stride * count, 1, *tap_strides))
    filters = taps.transpose((2, 0, 1)).broadcast((*grid, *taps.shape[:2]))
    sources = [cells, filters, start.broadcast(grid)]
    yield Task(Reduce("dot", form.dot.total), grid, {out: form.finish(result(), count)}, sources=sources)


def _repays_interleaving(tuning: Tuning, window: Window) -> bool:
    """Whether to interleave the bytes of a column's rows for a byte dot. That pays if windows share their columns."""
    height, width = window.kernel
    return 1 < height <= tuning.max_interleaved_rows and window.strides[1] < width <= tuning.max_interleaved_columns


def _pixels_per_vector(tuning: Tuning, window: Window, factors: Factors) -> int:
    """How many neighbouring pixels to treat as one, where there are too few channels to fill a vector.

    That repeats the weights and the bias, so they must be constant, and it must divide the width, which must not vary.
    """
    _, weights, bias, out = factors
    _, _, width, channels = out.shape
    lanes = tuning.target.lanes
    if varies(width):
        return 1
    pixels_in_whole_vectors = lanes // gcd(channels, lanes)
    are_constant = weights.buffer.value is not None and (bias is None or bias.value is not None)
    if are_constant and window.strides[1] == 1 and 2 * channels <= lanes:
        return gcd(pixels_in_whole_vectors, width)
    return 1


def _in_groups_of_rows(taps: Array, group: int) -> Array:
    """From bytes [rows, columns, channels] to words, each with the weights of `group` rows."""
    missing_rows = -len(taps) % group
    filled = np.pad(taps, [(0, missing_rows), (0, 0), (0, 0)]).reshape(-1, group, *taps.shape[1:])
    return np.ascontiguousarray(np.moveaxis(filled, 1, -1)).view(np.int32)[..., 0]
