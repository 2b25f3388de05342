"""Selection and packing for the sparse product, which skips the zeros among constant float weights.

It serves dense layers and 1 × 1 convolutions. It is chosen by counting the zeros, however the file stores the weights.
`kernels/sparse.py` has the algorithm and the packed layout.
"""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.contractions import Conv, Dense, Factors
from flatlite.compiler.ir.kinds import Blocking, SparseMatMul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import LazyConstant, View, whole
from flatlite.compiler.kernels.sparse import FLOAT, HEADER_WORDS, PAIR, STEP_WORDS
from flatlite.compiler.lowering.common import image_margins, windows
from flatlite.compiler.selection.formats import Format
from flatlite.compiler.selection.products import staged_input
from flatlite.compiler.tuning import Tuning
from flatlite.compiler.weights import WeightStore
from flatlite.ops.numerics.arithmetic import FloatArithmetic
from flatlite.shapes.sizes import is_symbolic

SAMPLED_CHANNELS = 16  # the weights of so many settle it for nearly all layers that are not sparse


def suits(tuning: Tuning, kind: Dense | Conv, factors: Factors) -> bool:
    """Whether the layer is one matrix of constant floats, with zeros and pixels enough to repay the transposing."""
    x, weights, _, out = factors
    buffer = weights.buffer
    is_constant = buffer.value is not None and not buffer.is_variable and not is_symbolic(buffer.value)
    if not isinstance(kind.arithmetic, FloatArithmetic) or not is_constant or out.buffer.is_variable:
        return False
    pixels = prod(out.shape[:-1])
    if not is_symbolic(pixels) and pixels < tuning.min_sparse_pixels:
        return False
    channels, depth = _matrix_shape(kind, weights)
    if not channels * depth or weights.size != channels * depth or x.shape[-1] != depth:
        return False  # it is empty, or has taps, a batch of weights or groups

    # What a pixel costs, in multiply-adds of the dense product.
    saved_if_all_zeros = channels * depth - tuning.sparse_transpose_cost * (channels + depth)
    max_density = saved_if_all_zeros / tuning.sparse_weight_cost / (channels * depth)
    if max_density <= 0:
        return False
    matrix = _matrix(kind, weights).array()
    sample = matrix[:: ceil_div(channels, SAMPLED_CHANNELS)]
    if _density(sample) > (1 + max_density) / 2 or _density(matrix) > max_density:
        return False
    return pixels >= tuning.min_sparse_pixels  # a symbol is compared last, since that adds a guard


def product(tuning: Tuning, kind: Dense | Conv, factors: Factors) -> Iterator[Task]:
    """The tasks of a layer that `suits` the sparse product."""
    x, weights, bias, out = factors
    form = Format(kind.arithmetic, x, bias)
    if isinstance(kind, Conv):
        image, tasks = staged_input(form, x.shape, image_margins(kind.window))
        rows = windows(image, kind.window)
        for _ in kind.window.kernel:
            rows = rows.at(-2, 0)
    else:
        rows, tasks = staged_input(form, x.shape)
    yield from tasks

    grid = out.shape
    matrix = _matrix(kind, weights)
    depth = matrix.shape[-1]
    blocking = Blocking(tuning.sparse_vectors * tuning.target.lanes, tuning.sparse_slice, tuning.sparse_panel)
    sources = [
        rows.broadcast((*grid[:-1], depth)).insert(len(grid) - 1, grid[-1]),
        matrix.broadcast((*grid, depth)),
        form.start(None, 1).broadcast(grid),
    ]
    sparse = SparseMatMul(blocking, _density(matrix.array()))
    yield Task(sparse, grid, {out: form.finish(result())}, sources=sources)


def _matrix_shape(kind: Dense | Conv, weights: View) -> tuple[int, int]:
    """The channels and the depth of a layer's weights."""
    channel_axis = 0 if isinstance(kind, Conv) else -2
    return int(weights.shape[channel_axis]), int(weights.shape[-1])


def _matrix(kind: Dense | Conv, weights: View) -> View:
    """The weights as [channels, depth]. Their other axes have one position each."""
    channel_axis = 0 if isinstance(kind, Conv) else -2
    return weights.strided(_matrix_shape(kind, weights), (weights.strides[channel_axis], weights.strides[-1]))


@memoized_by_array
def _density(weights: Array) -> float:
    """The share of the weights that are not zero."""
    return int(np.count_nonzero(weights != 0)) / weights.size


def pack(store: WeightStore, kind: SparseMatMul, weights: View) -> View:
    """From weights [*grid, depth] to a view [*grid, words] of a packed constant.

    A panel has room for so many words for each of its channels, so that a stride leads from one panel to the next.
    """
    *grid, depth = weights.shape
    channels = int(grid[-1])
    matrix = weights.strided((channels, int(depth)), weights.strides[-2:])
    words = _words_per_channel(matrix.array(), kind.blocking)
    key = store.key_of(matrix, None, kind.blocking)
    packed = LazyConstant(channels * words, np.int32, partial(_write_packed, matrix, kind.blocking), key)
    return whole(packed).strided((grid[-1], words), (words, 1)).broadcast((*grid, words))


def _cut(array: Array, size: int, axis: int) -> list[Array]:
    """An array in pieces of `size` along an axis. The last may be shorter."""
    return np.split(array, range(size, array.shape[axis], size), axis)


def _paired(counts: Array) -> tuple[Array, Array]:
    """The channels in pairs, [pairs, 2], by their `counts` of weights; and how many steps each pair takes.

    In that order a pair needs little filling up, and neighbouring pairs mostly take as many steps, which lets the CPU
    predict the end of their loop. An odd channel is paired with itself.
    """
    order = np.argsort(counts, kind="stable")
    if len(order) % PAIR:
        order = np.append(order, order[-1])
    pairs = order.reshape(-1, PAIR)
    return pairs, np.maximum(counts[pairs[:, -1]], 1)


@memoized_by_array
def _words_per_channel(weights: Array, blocking: Blocking) -> int:
    """The room that each channel needs, for every panel's stream to fit in that of its channels."""
    needed = []
    for panel in _cut(weights, blocking.panel, axis=0):
        words = 0
        for part in _cut(panel, blocking.slice, axis=1):
            _, steps = _paired((part != 0).sum(axis=1))
            words += HEADER_WORDS * len(steps) + STEP_WORDS * int(steps.sum())
        needed.append(ceil_div(words, len(panel)))
    return max(needed)


def _write_packed(matrix: View, blocking: Blocking, packed: Array) -> None:
    """Write each panel's stream at the start of its room."""
    packed[...] = 0
    rooms = _cut(packed.reshape(matrix.shape[0], -1), blocking.panel, axis=0)
    for room, panel in zip(rooms, _cut(matrix.array(), blocking.panel, axis=0), strict=True):
        stream = np.concatenate([_stream(part, blocking) for part in _cut(panel, blocking.slice, axis=1)])
        room.reshape(-1)[: len(stream)] = stream


def _stream(weights: Array, blocking: Blocking) -> Array:
    """The words for one slice of one panel."""
    counts = (weights != 0).sum(axis=1)
    pairs, steps = _paired(counts)
    first_steps = np.cumsum(steps) - steps
    row_bytes = blocking.pixels * FLOAT.itemsize

    # Every step starts as a filler, and then each channel of a pair takes as many as it has weights.
    values = np.full((steps.sum(), PAIR), -0.0, FLOAT)
    offsets = np.full(values.shape, blocking.slice * row_bytes, np.uint16)
    for member, channels in enumerate(pairs.T):
        own_weights = weights[channels].reshape(-1)
        own_counts = counts[channels]
        found = np.flatnonzero(own_weights != 0)
        fillers_before = first_steps - (np.cumsum(own_counts) - own_counts)
        places = np.arange(len(found)) + np.repeat(fillers_before, own_counts)
        values[places, member] = own_weights[found]
        offsets[places, member] = found % weights.shape[1] * row_bytes

    step_words = np.hstack([values.view(np.int32), offsets.view(np.int32)])
    headers = np.hstack([steps.astype(np.int32)[:, None], pairs.astype(np.uint16).view(np.int32)])
    header_places = np.repeat(first_steps * STEP_WORDS, HEADER_WORDS)
    return np.insert(step_words.reshape(-1), header_places, headers.reshape(-1))
