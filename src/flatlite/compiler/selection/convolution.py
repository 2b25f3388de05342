"""Convolutions. Each reads windows of a padded image, in which no tap needs a test."""

from collections.abc import Iterator
from math import gcd, prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.contractions import Conv, Depthwise, Factors
from flatlite.compiler.ir.kinds import Reduce, assign, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels.matmul import GAP
from flatlite.compiler.lowering.common import image_margins, is_mostly_padding, windows
from flatlite.compiler.selection import winograd
from flatlite.compiler.selection.formats import Format, format_of
from flatlite.compiler.selection.products import product, staged
from flatlite.compiler.tuning import Tuning, best_tile
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.geometry.window import Window
from flatlite.shapes.sizes import sym_max, varies


def convolution(tuning: Tuning, kind: Conv, factors: Factors) -> Iterator[Task]:
    x, weights, _, out = factors
    is_grouped = weights.shape[-1] != x.shape[-1]
    form = format_of(tuning, kind.arithmetic, factors, "product" if is_grouped else "whole product")
    if not is_grouped:
        return _convolution(tuning, form, kind.window, x.shape, weights, out)
    need(weights.buffer.value is not None, "its weights are not constant")
    return _grouped(form, kind.window, x.shape, weights.array(), out)


def _convolution(
    tuning: Tuning, form: Format, window: Window, shape: tuple[int, ...], weights: View, out: View
) -> Iterator[Task]:
    need(not is_mostly_padding(window), "it is mostly padding")
    if weights.buffer.value is not None and (form.bias is None or form.bias.value is not None) and len(shape) == 4:
        if transform := winograd.best(tuning, form, window, weights):
            yield from winograd.convolution(transform, form, window, shape, weights.array(), out)
            return
        if (together := _pixels_together(tuning, form, window, out.shape[-1])) > 1:
            yield from _side_by_side(form, window, shape, weights.array(), out, together)
            return
    image, tasks = staged(form, shape, image_margins(window))
    yield from tasks
    yield from product(form, windows(image, window), weights, out)


def _pixels_together(tuning: Tuning, form: Format, window: Window, channels: int) -> int:
    """How many neighbouring pixels to treat as the channels of one, so that few channels still fill a tile."""

    def cost(count: int) -> float:
        taps, columns = window.kernel[1] + (count - 1) * window.strides[1], ceil_div(window.output[1], count)
        cycles = best_tile(tuning, form.dot, 24, count * channels).cycles
        return taps * columns * cycles * (1 + (count > 1) / max(prod(window.kernel), 10))  # a copy may follow

    is_large = (
        form.dot != FLOAT_DOT or prod(window.output) * prod(window.kernel) * channels >= tuning.narrow_float_least_work
    )
    is_narrow = is_large and channels < tuning.narrow_channels and window.dilations[1] == 1
    return min((1, 2, 4, 8, 16, 32), key=cost) if is_narrow else 1


def _side_by_side(
    form: Format, window: Window, shape: tuple[int, ...], weights: Array, out: View, count: int
) -> Iterator[Task]:
    """`count` neighbouring pixels as the channels of one, whose wider filter has gaps around each pixel's taps."""
    (rows, taps), (down, across) = window.kernel, window.strides
    channels, columns = out.shape[-1], ceil_div(out.shape[2], count)
    centred = form.centred(weights)
    spread: Array = np.zeros((count, channels, rows, taps + (count - 1) * across, shape[-1]), centred.dtype)
    if is_float := form.dot == FLOAT_DOT:
        spread[...] = GAP
        centred = np.where(centred == 0, np.float32(0), centred)  # a real weight must not look like a gap
    for pixel in range(count):
        spread[pixel, :, :, pixel * across : pixel * across + taps] = centred
    spread = spread.reshape(-1, *spread.shape[2:])
    missing = (columns * count - 1) * across + taps - window.before[1] - shape[2]
    wide = window._replace(
        kernel=spread.shape[1:3], strides=(down, count * across), after=(window.after[0], sym_max(missing, 0)),
        output=(window.output[0], columns),
    )  # fmt: skip
    image, tasks = staged(form, shape, image_margins(wide))
    yield from tasks
    sums = temporary((*out.shape[:2], columns, count * channels), out.dtype)
    start, value = form.start(spread, 3, count), form.finish(result(), count)
    yield matmul(form.dot, windows(image, wide), constant(spread), start, sums, value, has_gaps=is_float)
    yield assign(out, sums.reshape(*out.shape[:2], -1, channels).cut(2, 0, out.shape[2]))


def _grouped(form: Format, window: Window, shape: tuple[int, ...], weights: Array, out: View) -> Iterator[Task]:
    """One product for each group, and then their ends together."""
    need(not is_mostly_padding(window), "it is mostly padding")
    depth = weights.shape[-1]
    groups = shape[-1] // depth
    image, tasks = staged(form, shape, image_margins(window), depth)
    yield from tasks
    x = windows(image, window)
    x = x.strided((groups, *x.shape[:-1], depth), (depth, *x.strides))
    centred = form.centred(weights)
    sums = temporary(out.shape, form.dot.total)
    by_group = sums.reshape(*out.shape[:-1], groups, -1).transpose((3, 0, 1, 2, 4))
    start = form.start(centred, 3).broadcast(out.shape[-1:]).reshape(groups, 1, 1, 1, -1)
    filters = constant(centred).reshape(groups, 1, 1, 1, -1, *weights.shape[1:])
    yield matmul(form.dot, x, filters, start, by_group, result())
    yield assign(out, form.finish(sums))


def depthwise(tuning: Tuning, kind: Depthwise, factors: Factors) -> Iterator[Task]:
    (x, filters, bias, out), window, target = factors, kind.window, tuning.target
    if x.shape[-1] == 1:
        yield from convolution(tuning, kind, factors)
        return
    # Interleaving a column's bytes pays if several windows share the column.
    height, width = window.kernel
    is_shared = 1 < height <= 8 and window.strides[1] < width <= 9 and target.machine == "x86_64"
    form = format_of(tuning, kind.arithmetic, factors, "rows of taps" if is_shared else "taps")
    need(not is_mostly_padding(window), "it is mostly padding")
    image, tasks = staged(form, x.shape, image_margins(window))
    yield from tasks
    if (multiplier := out.shape[-1] // x.shape[-1]) > 1:
        repeated = temporary((*image.shape, multiplier), image.dtype)
        yield assign(repeated, image.insert(4))
        image = repeated.reshape(*image.shape[:3], -1)

    # Neighbouring pixels can share a vector where there are too few channels to fill it.
    channels, given = out.shape[-1], filters.at(3, 0).transpose((1, 2, 0))
    is_constant = filters.buffer.value is not None and (bias is None or bias.value is not None)
    count = 1 if varies(out.shape[2]) else gcd(target.lanes // gcd(channels, target.lanes), out.shape[2])
    count = count if is_constant and window.strides[1] == 1 and 2 * channels <= target.lanes else 1
    centred = None
    if filters.buffer.value is None:
        yield assign(taps := temporary(given.shape, form.dot.w), form.weight(given))
    else:
        taps = constant(centred := np.tile(form.centred(given.array()), count), form.dot.w)
        centred = centred.transpose(2, 0, 1)
    out = out.reshape(*out.shape[:2], -1, count * channels)
    cells = windows(image, window)
    cells = cells.strided(
        (*out.shape, *window.kernel), (*cells.strides[:2], cells.strides[2] * count, 1, *cells.strides[3:5])
    )
    if form.dot.group > 1:
        taps = constant(_in_groups_of_rows(taps.array(), form.dot.group))
    taps = taps.transpose((2, 0, 1))
    sources = cells, taps.broadcast((*out.shape, *taps.shape[1:])), form.start(centred, 2, count).broadcast(out.shape)
    yield Task(Reduce("dot", form.dot.total), out.shape, {out: form.finish(result(), count)}, sources=sources)


def _in_groups_of_rows(taps: Array, group: int) -> Array:
    """From bytes [rows, columns, channels] to words, each with the weights of `group` rows."""
    filled = np.pad(taps, [(0, -len(taps) % group), (0, 0), (0, 0)]).reshape(-1, group, *taps.shape[1:])
    return np.ascontiguousarray(np.moveaxis(filled, 1, -1)).view(np.int32)[..., 0]
