"""Transposed convolutions. Each phase of the strides is a plain convolution with some of the taps, in reverse."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.contractions import Factors, Transposed
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import constant, temporary
from flatlite.compiler.lowering.common import image_margins, is_mostly_padding, windows
from flatlite.compiler.selection.formats import format_of
from flatlite.compiler.selection.products import staged
from flatlite.compiler.tuning import Tuning
from flatlite.ops.geometry.window import Window


def transposed(tuning: Tuning, kind: Transposed, factors: Factors) -> Iterator[Task]:
    x, weights, _, out = factors
    need(weights.buffer.value is not None, "its weights are not constant")
    window, (channels, *_, depth) = kind.window, weights.shape
    need(max(window.strides) <= 32, "its strides are too long")
    kernel = tuple(ceil_div(taps, stride) for taps, stride in zip(window.kernel, window.strides, strict=True))
    output = tuple(ceil_div(b + n, s) for b, n, s in zip(window.before, out.shape[1:3], window.strides, strict=True))
    after = tuple(max(wanted - given, 0) for wanted, given in zip(output, x.shape[1:3], strict=True))
    plain = Window(x.shape[1:3], kernel, (1, 1), (1, 1), tuple(taps - 1 for taps in kernel), after, output)
    need(not is_mostly_padding(plain), "it is mostly padding")

    form = format_of(tuning, kind.arithmetic, factors)
    image, tasks = staged(form, x.shape, image_margins(plain))
    yield from tasks
    form.insert_axis(2)
    centred, (down, across) = form.centred(weights.array()), window.strides
    sums = temporary((x.shape[0], output[0], down, output[1], across * channels), out.dtype)
    # Phases with as many taps as each other make one product, in which those along a row count as channels.
    for rows, columns in product(*map(_phases, window.kernel, window.strides)):
        (height, tall), (width, wide) = rows.shape, columns.shape
        cells = windows(image, plain).cut(3, kernel[0] - tall, tall).cut(4, kernel[1] - wide, wide)
        taps = centred[:, rows % window.kernel[0]][:, :, :, columns % window.kernel[1]].transpose(1, 3, 0, 2, 4, 5)
        if rows.max() >= window.kernel[0] or columns.max() >= window.kernel[1]:  # no tap reaches these phases
            cells = constant(np.zeros(depth + 4, form.dot.x)).cut(0, 0, depth).broadcast(cells.shape)
            taps = np.zeros_like(taps)
        taps = taps.reshape(height, 1, width * channels, tall, wide, depth)
        part = sums.cut(2, int(rows.min()), height).cut(4, int(columns.min()) * channels, width * channels)
        start, value = form.start(taps, 3, width), form.finish(result(), width)
        yield matmul(form.dot, cells.insert(2, height), constant(taps), start, part, value)
    full = sums.reshape(x.shape[0], output[0] * down, -1, channels)
    yield assign(out, full.cut(1, window.before[0], out.shape[1]).cut(2, window.before[1], out.shape[2]))


def _phases(taps: int, stride: int) -> Iterator[np.ndarray]:
    """For the phases with more taps, and then those with fewer: [phase, tap] in the order of the input's cells."""
    count, longer = divmod(taps, stride)
    for phases, each in (np.arange(longer), count + 1), (np.arange(longer, stride), max(count, 1)):
        if len(phases):
            yield phases[:, None] + stride * np.arange(each)[::-1]
