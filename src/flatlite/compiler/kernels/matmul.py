"""The GEMM microkernel behind convolutions, dense layers and matrix products, and the loops around it.

The microkernel, `multiply`, walks the depth with a *register tile* of sums (`register_tile.py`): a few pixels high, and
a few vectors of output channels wide.

A convolution needs no im2col copy: its input is a strided view with axes for the window's *taps*, which are more
loops around the depth.

Constant weights are *packed* (`selection/packing.py`) so that a tile reads them in order. Each *panel* of channels lies
as [*taps, depth / group, panel, group], where a *group* is the neighbours along the depth that one dot product
instruction takes for each lane: 1 for floats, and up to 8 for integers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from flatlite.base.integers import ceil_div, round_up
from flatlite.compiler.kernels.register_tile import RegisterTile
from flatlite.compiler.kernels.streams import streamed_panels
from flatlite.jit.targets import FLOAT_DOT, Dot

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Position
    from flatlite.jit.values import Value

GAP = -0.0  # marks a place in a matrix that has no weight. Where it is used, real weights of zero are +0.
CACHE_LINE = 64  # bytes
MAX_UNROLLED_DOTS = 32  # in one iteration of the loop over the depth, unless a single step has more


def matmul(
    k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue,
    *, dot: Dot, rows: int, across: int, panel: int, panels_first: bool, ahead: int, overlaps: bool, is_hot: bool,
    has_gaps: bool, streams: int,
) -> None:  # fmt: skip
    """out[h, w, n] = bias[n] + Σ x[h, w, *taps, d] × w[n, *taps, d], in tiles of `rows` pixels by `across` channels.

    Every array starts with the axes [h, w, n], whether it varies along them or not. Pixels are numbered row by row, so
    a tile may span two rows of an image.

    dot: the multiply-add instruction, with its types.
    panel: the channels in a panel of packed weights, or 0 if the weights are a plain array.
    panels_first: whether the outer loop is over channels, and not pixels. What the outer loop picks stays in cache.
    ahead: how many bytes early packed weights are prefetched, or 0 for not at all.
    overlaps: whether the last tile is a whole one too, which does some pixels again but needs no code of its own.
    is_hot: whether the epilogue of a whole tile is always unrolled.
    has_gaps: whether a weight of `GAP` is no term of its sum.
    streams: if over 1, there is one pixel, and a tile takes up to so many whole panels, far apart (`streams.py`).
    """
    height, width, channels = finish.shape
    is_one_row = isinstance(height, int) and height == 1
    pixels = width if is_one_row else height * width

    # The smaller last tiles unroll no more than the whole ones, which saves much code and costs little.
    depth = x.shape[-1]
    unrolling = 1
    if isinstance(depth, int):
        tile_vectors = streams * rows * across // k.target.lanes
        unrolling = _unrolling(depth // dot.group, tile_vectors, k.target.steps_per_load(dot))

    def pixel(number: Index) -> tuple[Position, Position]:
        return (0, number) if is_one_row else k.divmod(number, width)

    def row_tiles() -> Iterator[tuple[Index, int]]:
        if not overlaps:
            yield from k.tiles(pixels, rows)
            return
        with k.loop(ceil_div(pixels, rows)) as number:
            first = k.minimum(k.number(number * rows), pixels - rows)
            yield k.times(first, 1), rows  # as an `Index`

    def tile(first: Index, count: int, columns: Lanes) -> None:
        def input_of(row: Position) -> MemRef:
            return x.at(*pixel(first + row), 0)

        inputs = [input_of(row) for row in range(count)]
        totals = multiply(k, inputs, w.at(0, 0), bias.at(0, 0), columns, dot, panel, ahead, unrolling)
        if has_gaps:
            totals = without_gaps(k, totals, input_of, w.at(0, 0), bias.at(0, 0), columns, panel)
        finish.tile(lambda row: pixel(first + row), columns, totals, is_hot=is_hot and count == rows)

    if streams > 1:
        for panels in streamed_panels(k, channels, panel, streams):
            [totals] = multiply(k, [x.at(0, 0, 0)], w.at(0, 0), bias.at(0, 0), panels, dot, panel, ahead, unrolling)
            finish.scattered((0, 0), panels, totals)
    elif panels_first:
        for columns in k.lanes(channels, across):
            for first, count in row_tiles():
                tile(first, count, columns)
    else:
        for first, count in row_tiles():
            for columns in k.lanes(channels, across):
                tile(first, count, columns)


def multiply(
    k: Builder, inputs: list[MemRef], w: MemRef, bias: MemRef | None, columns: Lanes | list[Lanes], dot: Dot,
    panel: int = 0, ahead: int = 0, unrolling: int = 2, *, skips_gaps: bool = False,
) -> list[list[Value]]:  # fmt: skip
    """The GEMM microkernel. It returns a register tile: for each of the `inputs`, the vectors of sums for `columns`.

    Each input is [*taps, depth], `w` is [channels, *taps, depth], and `bias` is [channels]. `panel` and `ahead` are as
    in `matmul`. One iteration takes `unrolling` steps, each of one group along the depth. With `skips_gaps`, each
    weight is tested for `GAP`, which is slow. If `columns` is a list, each one's vectors follow the last one's.
    """
    lanes = k.target.lanes
    group = dot.group
    run = k.target.steps_per_load(dot)
    *taps, depth = inputs[0].shape
    steps = depth if group == 1 else depth // group
    spans = columns if isinstance(columns, list) else [columns]
    vectors = [span.part(first, lanes) for span in spans for first in range(0, span.width, lanes)]
    vectors_per_span = len(vectors) // len(spans)
    panel_places = [k.divmod(vector.start, panel) for vector in vectors] if panel else []

    def load_weights(tap: tuple[Index, ...], first: Index, offset: int, number: int) -> Value:
        """The weights of step `first + offset`, for the tile's vector `number`."""
        step = first + offset
        if not panel:
            return w[vectors[number], *tap, step]
        panel_number, channel = panel_places[number]
        packed = w.at(panel_number * panel, *tap)
        start = (step * panel + channel) * group
        if ahead:
            # Between them, a span's vectors prefetch once for each cache line's worth of a run's weights.
            vector_bytes = lanes * group * w.dtype.itemsize
            earlier_vectors = offset % run * vectors_per_span + number % vectors_per_span
            to_next_line = -earlier_vectors * vector_bytes % CACHE_LINE
            for byte in range(to_next_line, vector_bytes, CACHE_LINE):
                k.prefetch(packed.pointer(start + (ahead + byte) // w.dtype.itemsize))
        return packed[k.span(start, lanes * group)].astype(dot.w)  # they may be stored in a narrower type

    def starts() -> list[list[Value]]:
        """The first value of each sum."""
        if bias is None:
            return [[k.constant(0, dot.total, lanes)] * len(vectors)] * len(inputs)
        is_contiguous = isinstance(bias.strides[0], int) and bias.strides[0] == 1
        if k.target.copies_for_free or dot.rows > 1 or not is_contiguous:
            return [[bias[vector] for vector in vectors]] * len(inputs)
        # Each row loads the bias for itself, since the units for loads are idle and those for copies are not.
        first = vectors[0].start
        places = [vector._replace(start=vector.start - first) for vector in vectors]
        aliases = [bias.part([first], bias.shape).hidden_alias() for _ in inputs]
        return [[alias[place] for place in places] for alias in aliases]

    def unless_gap(total: Value, x: Sequence[Value], weight: Sequence[Value]) -> Value:
        return _unless_gap(k, weight[0], k.dots(dot, total, x, weight), total)

    with k.scope():
        tile = RegisterTile(k, dot, starts(), unless_gap if skips_gaps else None)
        for tap in k.grid(taps):
            for first, count in k.tiles(steps, unrolling):
                tile.add([row.at(*tap) for row in inputs], first, count, partial(load_weights, tap, first))
        return tile.sums()


def without_gaps(
    k: Builder, totals: list[list[Value]], inputs: Callable[[Position], MemRef], w: MemRef, bias: MemRef | None,
    columns: Lanes, panel: int = 0,
) -> list[list[Value]]:  # fmt: skip
    """Mend a tile of float sums from `multiply`, so that it is as if each weight of `GAP` had been left out.

    `inputs(row)` gives the input of each row of `totals`. A zero changes a sum only by meeting a NaN or an infinity,
    and such an input leaves no sum of its row finite. So one sum of each row tells whether the tile must be done again,
    a row at a time. Its other sums then come out the same, so no result depends on the tile.
    """
    lanes = k.target.lanes
    check = reduce(add, [row[0] for row in totals])
    with k.scope():
        mended = [[k.variable(total) for total in row] for row in totals]
        is_finite = abs(check[0]) < np.inf
        with k.when(~is_finite):
            redone = k.stack_array((len(totals), columns.width), check.dtype)
            with k.loop(len(totals)) as row:
                [sums] = multiply(k, [inputs(row)], w, bias, columns, FLOAT_DOT, panel, unrolling=1, skips_gaps=True)
                for number, vector in enumerate(sums):
                    redone[row, k.span(number * lanes, lanes)] = vector
            for row_number, variables in enumerate(mended):
                for number, variable in enumerate(variables):
                    variable.value = redone[row_number, k.span(number * lanes, lanes)]
        return [[variable.value for variable in variables] for variables in mended]


def _unless_gap(k: Builder, weight: Value, updated: Value, earlier: Value) -> Value:
    """The `updated` sums, but the `earlier` ones in the lanes where a weight of `GAP` gave a NaN."""
    is_gap = weight.view(np.int32) == int(np.float32(GAP).view(np.int32))  # as floats, −0 would equal +0
    is_nan = updated != updated
    return k.select(is_gap & is_nan, earlier, updated)


def _unrolling(steps: int, totals: int, run: int) -> int:
    """How many steps to unroll for a tile of `totals` vectors.

    It is a divisor of `steps`, so there is no remainder, that hides the loop's own work without making much code.
    Where one load serves a `run` of several steps, whole runs matter more than a remainder does.
    """
    max_count = max(MAX_UNROLLED_DOTS // totals, 1)
    if run > 1:
        return steps if steps < 2 * run else round_up(max_count, run)
    return max(count for count in range(1, max_count + 1) if steps % count == 0)
