"""Matrix products as tasks, with their weights packed for the register tile."""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import MatMul, assign
from flatlite.compiler.ir.task import Operand, Step, Task, result
from flatlite.compiler.ir.view import Deferred, View, dense_strides, temporary, whole
from flatlite.compiler.kernels.matmul import best_tile
from flatlite.compiler.lowering.common import Margins, pad_into, padded
from flatlite.compiler.selection.formats import Format
from flatlite.jit.targets import Dot, Target
from flatlite.schema.model import Array

WIDENED_AT_ROWS = 8  # with fewer rows, a product waits for memory, so int8 weights stay bytes until they are loaded


def staged(
    form: Format, shape: tuple[int, ...], margins: Margins | None = None, depth: int = 0
) -> tuple[View, list[Task]]:
    """The input, of `shape`, as the dot takes it and with margins; and the tasks that make it.

    It is read in runs of `depth`, or of its last axis. A run is filled up to whole groups with what follows it.
    """
    margins = margins or [(0, 0)] * len(shape)
    image = padded(shape, form.dot.x, margins, slack=form.dot.group * ((depth or shape[-1]) % form.dot.group > 0))
    return image, [*form.tasks, *pad_into(image, form.value, form.fill, margins)]


def product(target: Target, form: Format, x: View, weights: View, out: View) -> Iterator[Task]:
    """x is [*pixels, *taps, depth], weights are [*batch, channels, *taps, depth], and out is [*pixels, channels].

    The weights' batch axes broadcast against the pixel axes.
    """
    axes = len(x.shape) - len(out.shape) + 1
    if weights.buffer.value is not None:
        centred = form.centred(weights.array())
        start = form.start(centred, axes)
        yield packed_product(target, form.dot, x, centred, start, out, form.finish(result()))
        return
    # Vectors run along the channels, so those go last. Where they already are, a pass removes this copy.
    order = list(range(len(weights.shape)))
    order.append(order.pop(-axes - 1))
    turned = temporary([weights.shape[axis] for axis in order], form.dot.w).transpose(np.argsort(order).tolist())
    yield assign(turned, form.weight(weights))
    panel = _panel(target, form.dot, out, weights.shape[: -axes - 1])
    yield _task(MatMul(form.dot, panel, packed=False), x, turned, form.start(None, axes), out, form.finish(result()))


def packed_product(target: Target, dot: Dot, x: View, weights: Array, start: View, out: View, value: Operand) -> Task:
    rank = len(out.shape) - 1
    batch = weights.shape[: rank - len(x.shape) - 1]
    if len(x.shape) > rank + 1 and x.shape[-1] % dot.group and x.strides[-2] == x.shape[-1]:
        # Neighbouring taps lie end to end, so the last of them alone needs filling up to a whole group.
        x = x.strided((*x.shape[:-2], x.shape[-2] * x.shape[-1]), (*x.strides[:-2], 1))
    x = x._replace(shape=(*x.shape[:-1], -(-(depth := x.shape[-1]) // dot.group) * dot.group))
    panel = _panel(target, dot, out, batch)
    stays_narrow = weights.dtype == np.int8 and dot.w == "int16" and out.size // out.shape[-1] < WIDENED_AT_ROWS
    rows = weights.reshape(prod(batch), out.shape[-1], prod(x.shape[rank:-1]), depth)
    taps, per_channel = x.shape[rank:-1], prod(x.shape[rank:])  # that stride holds from one panel to the next
    size = -(-out.shape[-1] // panel) * panel * per_channel
    packed = Deferred(prod(batch) * size, np.int8 if stays_narrow else dot.w, partial(_pack, rows, panel, dot.group))
    strides = *dense_strides((*batch, size))[:-1], per_channel, *dense_strides((*taps, x.shape[-1] * panel))[:-1], 1
    view = whole(packed).strided((*batch, out.shape[-1], *x.shape[rank:]), strides)
    return _task(MatMul(dot, panel, packed=True), x, view, start, out, value)


def _pack(weights: Array, panel: int, group: int, packed: Array) -> None:
    """From [batch, channels, taps, depth] to [batch, panels, taps, depth / group, panel, group], filled with zeros."""
    batch, channels, taps, depth = weights.shape
    panels, steps = -(-channels // panel), -(-depth // group)
    if (panels * panel, steps * group) != (channels, depth):
        filled = np.zeros((batch, panels * panel, taps, steps * group), weights.dtype)
        filled[:, :channels, :, :depth] = weights
        weights = filled
    # NumPy moves a whole group at once if it is one element.
    groups = np.ascontiguousarray(weights).view(f"u{group * weights.itemsize}").reshape(batch, panels, panel, -1)
    if weights.dtype == packed.dtype:
        packed.view(groups.dtype).reshape(batch, panels, -1, panel)[...] = groups.swapaxes(2, 3)
    else:
        packed[...] = np.ascontiguousarray(groups.swapaxes(2, 3)).view(weights.dtype).reshape(-1)


def _panel(target: Target, dot: Dot, out: View, batch: tuple[int, ...]) -> int:
    pixels = out.size // out.shape[-1] // prod(batch)
    return best_tile(target, dot, min(pixels, 840), out.shape[-1])[2] * target.lanes  # 840 has many divisors


def _task(core: MatMul, x: View, weights: View, start: View, out: View, value: Operand | Step) -> Task:
    grid, rank = out.shape, len(out.shape) - 1
    sources = x.insert(rank, grid[-1]), weights.broadcast(grid + x.shape[rank:]), start.broadcast(grid)
    return Task(core, grid, [(out, value)], sources)
