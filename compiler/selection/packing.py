"""Choosing each matrix product's panel, and packing constant weights for it."""

from functools import partial
from math import prod

import numpy as np

from flatlite.compiler.ir.kinds import MatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import Deferred, View, dense_strides, whole
from flatlite.compiler.tuning import Tuning, best_tile
from flatlite.schema.model import Array, Shape

MANY_ROWS = 840  # it has many divisors


def pack_weights(tuning: Tuning, task: Task) -> Task:
    if not isinstance(task.kind, MatMul):
        return task
    dot, (x, weights, _), (*pixels, channels) = task.kind.dot, task.operands, task.grid
    batch = [extent if stride else 1 for extent, stride in zip(pixels, weights.view.strides, strict=False)]
    panel = best_tile(tuning, dot, min(prod(pixels) // prod(batch), MANY_ROWS), channels).vectors * tuning.target.lanes
    task.kind = MatMul(dot, panel, packed=weights.view.buffer.value is not None and not weights.view.buffer.is_variable)
    if not task.kind.packed:
        return task

    plain, rank = weights.view._replace(shape=(*batch, *weights.view.shape[len(batch) :])), len(task.grid)
    x.view = _in_whole_groups(x.view, rank, dot.group)
    *taps, depth = x.view.shape[rank:]
    stays_narrow = plain.dtype == np.int8 and dot.w == "int16" and prod(pixels) < tuning.widened_at_rows
    per_channel = prod(taps) * depth  # that stride holds from one panel to the next
    size = -(-channels // panel) * panel * per_channel
    write = partial(_pack, plain, (prod(batch), channels, prod(taps), -1), panel, dot.group)
    packed = Deferred(prod(batch) * size, np.int8 if stays_narrow else dot.w, write)
    strides = *dense_strides((*batch, size))[:-1], per_channel, *dense_strides((*taps, depth * panel))[:-1], 1
    weights.view = whole(packed).strided((*batch, channels, *taps, depth), strides).broadcast(x.view.shape)
    return task


def _in_whole_groups(x: View, rank: int, group: int) -> View:
    """Its depth filled up with whatever follows, for which the packed weights hold zeros."""
    if len(x.shape) > rank + 1 and x.shape[-1] % group and x.strides[-2] == x.shape[-1]:
        # Neighbouring taps lie end to end, so the last of them alone needs filling up.
        x = x.strided((*x.shape[:-2], x.shape[-2] * x.shape[-1]), (*x.strides[:-2], 1))
    return x._replace(shape=(*x.shape[:-1], -(-x.shape[-1] // group) * group))


def _pack(plain: View, shape: Shape, panel: int, group: int, packed: Array) -> None:
    """From [batch, channels, taps, depth] to [batch, panels, taps, depth / group, panel, group], filled with zeros."""
    weights = plain.array().reshape(shape)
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
