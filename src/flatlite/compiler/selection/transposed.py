"""Selection for transposed convolutions, by the sub-pixel decomposition.

Along one axis with a stride s, input cell i gives its product with tap k to output i × s + k. So the outputs
j × s + phase, for one *phase* below s, get only the taps phase, phase + s, ..., from the cells j, j − 1, .... That is a
plain convolution with some of the taps, in reverse. The phases' results are stored interleaved, and cropped at the end.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.contractions import Factors, Transposed
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import constant, temporary
from flatlite.compiler.lowering.common import image_margins, is_mostly_padding, windows
from flatlite.compiler.selection.formats import format_of
from flatlite.compiler.selection.products import staged_input
from flatlite.compiler.tuning import Tuning
from flatlite.ops.geometry.window import Window


def transposed(tuning: Tuning, kind: Transposed, factors: Factors) -> Iterator[Task]:
    """The tasks of a 2D transposed convolution: up to four products, and a crop.

    Phases with as many taps as each other make one product. In that, the phases down a column are a batch, and those
    along a row count as channels.
    """
    x, weights, _, out = factors
    window = kind.window
    need(weights.buffer.value is not None, "its weights are not constant")
    need(max(window.strides) <= tuning.max_transposed_stride, "its strides are too long")
    plain = _window_of_a_phase(window, x.shape[1:3], out.shape[1:3])
    need(not is_mostly_padding(plain), "it is mostly padding")

    form = format_of(tuning, kind.arithmetic, factors)
    image, tasks = staged_input(form, x.shape, image_margins(plain))
    yield from tasks

    batch = x.shape[0]
    channels, kernel_height, kernel_width, depth = weights.shape
    stride_down, stride_across = window.strides
    rows, columns = plain.output
    sums = temporary((batch, rows, stride_down, columns, stride_across * channels), out.dtype)
    form.insert_axis(2)  # the phases down a column
    centred = form.centred(weights.array())

    row_sets = _phase_sets(kernel_height, stride_down)
    column_sets = _phase_sets(kernel_width, stride_across)
    for row_taps, column_taps in product(row_sets, column_sets):
        phases_down, taps_down = row_taps.shape
        phases_across, taps_across = column_taps.shape
        joined_channels = phases_across * channels

        # A phase with fewer taps leaves out the window's first cell, which is the furthest back.
        cells = windows(image, plain)
        cells = cells.cut(3, plain.kernel[0] - taps_down, taps_down).cut(4, plain.kernel[1] - taps_across, taps_across)
        filters_shape = (phases_down, 1, joined_channels, taps_down, taps_across, depth)
        if row_taps.max() < kernel_height and column_taps.max() < kernel_width:
            picked = centred[:, row_taps][:, :, :, column_taps]  # [channels, *row_taps, *column_taps, depth]
            filters = picked.transpose(1, 3, 0, 2, 4, 5).reshape(filters_shape)
        else:  # no tap reaches these phases, so they get only the bias
            zeros = np.zeros(depth + form.dot.group, form.dot.x)  # the last group may end past the depth
            cells = constant(zeros).cut(0, 0, depth).broadcast(cells.shape)
            filters = np.zeros(filters_shape, centred.dtype)

        first_phase_down = int(row_taps.min())
        first_phase_across = int(column_taps.min())
        part = sums.cut(2, first_phase_down, phases_down).cut(4, first_phase_across * channels, joined_channels)
        start = form.start(filters, 3, phases_across)
        value = form.finish(result(), phases_across)
        yield matmul(form.dot, cells.insert(2, phases_down), constant(filters), start, part, value)

    uncropped = sums.reshape(batch, rows * stride_down, -1, channels)
    top, left = window.before
    yield assign(out, uncropped.cut(1, top, out.shape[1]).cut(2, left, out.shape[2]))


def _window_of_a_phase(window: Window, image: Shape, output: Shape) -> Window:
    """The window over the input of the plain convolution that computes a phase with the most taps."""
    kernel = tuple(ceil_div(taps, stride) for taps, stride in zip(window.kernel, window.strides, strict=True))
    axes = zip(window.before, output, window.strides, strict=True)
    phase_output = tuple(ceil_div(cropped + extent, stride) for cropped, extent, stride in axes)
    before = tuple(taps - 1 for taps in kernel)
    after = tuple(max(wanted - given, 0) for wanted, given in zip(phase_output, image, strict=True))
    return Window(image, kernel, strides=(1, 1), dilations=(1, 1), before=before, after=after, output=phase_output)


def _phase_sets(taps: int, stride: int) -> list[Array]:
    """The taps of one axis as [phase, tap], in the order of the input's cells: for the phases with more, then fewer.

    A phase that has no tap is given one that lies past the filter's end.
    """
    count, longer_phases = divmod(taps, stride)
    longer = (np.arange(longer_phases), count + 1)
    shorter = (np.arange(longer_phases, stride), max(count, 1))
    sets = []
    for phases, taps_each in (longer, shorter):
        if len(phases):
            sets.append(phases[:, None] + stride * np.arange(taps_each)[::-1])
    return sets
