"""Choosing each matrix product's panel, and packing constant weights for it."""

from functools import partial
from math import prod

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div, round_up
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.kinds import MatMul, SmallMatMul
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import LazyConstant, View, whole
from flatlite.compiler.selection import small_weights
from flatlite.compiler.tuning import MANY, Tuning, best_tile, typical
from flatlite.compiler.weights import Packing, WeightStore
from flatlite.jit.targets import Dot
from flatlite.ops.geometry.rearrange import dense_strides


def pack_weights(tuning: Tuning, store: WeightStore, task: Task) -> Task:
    if isinstance(task.kind, SmallMatMul):
        task.operands[1].view = small_weights.pack(tuning, store, task.kind, task.operands[1].view)
    if not isinstance(task.kind, MatMul):
        return task
    dot, (x, weights, _), (*pixels, channels) = task.kind.dot, task.operands, task.grid
    strides, lanes = weights.view.strides, tuning.target.lanes
    batch = [extent if stride else 1 for extent, stride in zip(pixels, strides, strict=False)]
    rows = min(typical(prod(n for n, stride in zip(pixels, strides, strict=False) if not stride)), MANY)
    if weights.view.buffer.value is None or weights.view.buffer.is_variable:
        task.kind = MatMul(dot, best_tile(tuning, dot, rows, typical(channels)).vectors * lanes)
        return task

    plain = weights.view._replace(shape=(*batch, *weights.view.shape[len(batch) :]))
    x.view = _in_whole_groups(x.view, len(task.grid), dot.group)
    channels, *taps, depth = map(int, x.view.shape[len(pixels) :])
    shape = int(prod(batch)), channels, prod(taps), -1
    is_narrow = typical(prod(pixels)) < tuning.widened_at_rows or plain.bytes_touched() > tuning.widened_bytes
    stored = _narrowest(tuning, plain, dot) if is_narrow else dot.w
    best = Packing(best_tile(tuning, dot, rows, channels).vectors * lanes, stored)
    key = store.key_of(plain, best, shape, dot)
    panel, dtype = key.packing if key and key.packing else best
    # Weights that were packed for another shape are used as they are, by a tile that divides their panel or spans some.
    fitting = tuple(n for n in range(1, 9) if max(n * lanes, panel) % min(n * lanes, panel) == 0)
    across = panel if panel == best.panel else best_tile(tuning, dot, rows, channels, fitting).vectors * lanes
    task.kind = MatMul(dot, across, panel, has_gaps=task.kind.has_gaps)

    per_channel = prod(taps) * depth  # that stride holds from one panel to the next
    size = round_up(channels, panel) * per_channel
    packed = LazyConstant(shape[0] * size, dtype, partial(_pack, plain, shape, panel, dot.group), key)
    strides = *dense_strides((*batch, size))[:-1], per_channel, *dense_strides((*taps, depth * panel))[:-1], 1
    weights.view = whole(packed).strided((*batch, channels, *taps, depth), strides).broadcast(x.view.shape)
    return task


def _narrowest(tuning: Tuning, weights: View, dot: Dot) -> str:
    """The type that holds the weights exactly, and that one instruction widens."""
    if tuning.target.machine and dot.w == "float32" and _are_halves(weights.buffer.constant()):
        return "float16"
    return "int8" if weights.dtype == np.int8 and dot.w == "int16" else dot.w


@memoized_by_array
def _are_halves(values: Array) -> bool:
    with np.errstate(over="ignore"):  # the first few settle it for nearly all that are not
        return all(np.array_equal(np.float16(some), some) for some in (values.flat[:256], values))


def _in_whole_groups(x: View, rank: int, group: int) -> View:
    """Its depth filled up with whatever follows, for which the packed weights hold zeros."""
    if len(x.shape) > rank + 1 and x.shape[-1] % group and x.strides[-2] == x.shape[-1]:
        # Neighbouring taps lie end to end, so the last of them alone needs filling up.
        x = x.strided((*x.shape[:-2], x.shape[-2] * x.shape[-1]), (*x.strides[:-2], 1))
    return x._replace(shape=(*x.shape[:-1], round_up(x.shape[-1], group)))


def _pack(plain: View, shape: Shape, panel: int, group: int, packed: Array) -> None:
    """From [batch, channels, taps, depth] to [batch, panels, taps, depth / group, panel, group], filled with zeros."""
    weights = plain.array().reshape(shape)
    batch, channels, taps, depth = weights.shape
    panels, steps = ceil_div(channels, panel), ceil_div(depth, group)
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
