"""Selection and packing for the sparse product, which skips the zeros among constant float weights.

It serves dense layers and 1 × 1 convolutions. It is chosen by counting the zeros, however the file stores the weights.
`kernels/sparse.py` has the algorithm and the packed layout.
"""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div, round_up
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.contractions import Conv, Dense, Factors
from flatlite.compiler.ir.kinds import Blocking, SparseMatMul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import LazyConstant, View, whole
from flatlite.compiler.kernels.sparse import FLOAT, HEADER_WORDS, PAIR, QUAD, STEP_WORDS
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
    return prod(out.shape[:-1]) >= tuning.min_sparse_pixels  # last, since it adds a guard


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
    channels, depth = matrix.shape
    lanes = tuning.target.lanes
    blocking = Blocking(
        pixels=tuning.sparse_vectors * lanes,
        slice=_equal_piece(depth, tuning.max_sparse_slice, QUAD),
        panel=_equal_piece(channels, tuning.max_sparse_panel, lanes),
    )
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


def _equal_piece(extent: int, max_size: int, multiple: int) -> int:
    """The size, a multiple of `multiple`, that cuts an extent into the fewest and most equal pieces up to `max_size`."""
    pieces = ceil_div(extent, max_size)
    return round_up(ceil_div(extent, pieces), multiple)


def pack(store: WeightStore, kind: SparseMatMul, weights: View) -> View:
    """From weights [*grid, depth] to a view [*grid, words] of a packed constant.

    Every panel has the room of the longest, so that a stride along the channels leads from one to the next.
    """
    *grid, depth = weights.shape
    blocking = kind.blocking
    matrix = weights.strided((int(grid[-1]), int(depth)), weights.strides[-2:])
    channel_words = ceil_div(_longest_panel(matrix.array(), blocking), blocking.panel)
    size = round_up(matrix.shape[0], blocking.panel) * channel_words
    packed = LazyConstant(size, np.int32, partial(_write_packed, matrix, blocking), store.key_of(matrix, None, blocking))
    return whole(packed).strided((grid[-1], channel_words), (channel_words, 1)).broadcast((*grid, channel_words))


def _panels(weights: Array, blocking: Blocking) -> Iterator[list[Array]]:
    """For each panel, the weights [channels, depth] of each of its slices."""
    channels, depth = weights.shape
    for first in range(0, channels, blocking.panel):
        panel = weights[first : first + blocking.panel]
        yield [panel[:, start : start + blocking.slice] for start in range(0, depth, blocking.slice)]


def _paired(counts: Array) -> Array:
    """The channels in pairs, [pairs, 2], in the order of their `counts` of weights. An odd one is paired with itself.

    So a pair's channels need little filling up, and neighbouring pairs mostly take as many steps, which lets the CPU
    predict the end of their loop.
    """
    order = np.argsort(counts, kind="stable")
    if len(order) % PAIR:
        order = np.append(order, order[-1])
    return order.reshape(-1, PAIR)


@memoized_by_array
def _longest_panel(weights: Array, blocking: Blocking) -> int:
    """The most words that a panel's stream takes."""

    def words_of(part: Array) -> int:
        counts = (part != 0).sum(axis=1)
        steps = counts[_paired(counts)[:, -1]]
        return HEADER_WORDS * len(steps) + STEP_WORDS * int(steps.sum())

    return max(sum(map(words_of, slices)) for slices in _panels(weights, blocking))


def _write_packed(matrix: View, blocking: Blocking, packed: Array) -> None:
    """Write each panel's stream at the start of its room."""
    rooms = packed.reshape(ceil_div(matrix.shape[0], blocking.panel), -1)
    for room, slices in zip(rooms, _panels(matrix.array(), blocking), strict=True):
        stream = np.concatenate([_stream(part, blocking) for part in slices])
        room[: len(stream)] = stream
        room[len(stream) :] = 0


def _stream(weights: Array, blocking: Blocking) -> Array:
    """The words for one slice of one panel."""
    counts = (weights != 0).sum(axis=1)
    pairs = _paired(counts)
    steps = counts[pairs[:, -1]]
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
