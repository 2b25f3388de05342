"""The one register tile behind convolutions, dense layers and matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from flatlite.base.integers import ceil_div
from flatlite.jit.targets import FLOAT_DOT, Dot

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Position
    from flatlite.jit.values import Value

GAP = -0.0  # marks a place in a matrix that has no weight. Where it is used, real weights of zero are +0.


def matmul(
    k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue,
    *, dot: Dot, rows: int, across: int, panel: int, panels_first: bool, ahead: int, overlaps: bool, is_hot: bool,
    has_gaps: bool,
) -> None:  # fmt: skip
    """out[h, w, n] = bias[n] + Σ x[h, w, *taps, d] × w[n, *taps, d], in tiles of `rows` pixels by `across` channels.

    Every array starts with the axes [h, w, n], whether it varies along them or not. Packed weights hold each `panel` of
    channels as [*taps, d / group, panel, group], and are prefetched `ahead` bytes early; with a panel of 0 they are
    plain. Whichever comes first, panels or pixels, stays in cache. With `overlaps`, the last tile is a whole one too,
    which does some pixels again. With `has_gaps`, a weight of `GAP` is no term of its sum.
    """
    height, width, channels = finish.shape
    is_one_row = isinstance(height, int) and height == 1
    pixels = width if is_one_row else height * width

    depth = x.shape[-1]  # the last tiles unroll no more than the others, which saves much code and costs little
    unrolling = _unrolling(depth // dot.group, rows * across // k.target.lanes) if isinstance(depth, int) else 1

    def pixel(number: Index) -> tuple[Position, Position]:
        return (0, number) if is_one_row else k.divmod(number, width)

    def row_tiles() -> Iterator[tuple[Index, int]]:
        if not overlaps:
            yield from k.tiles(pixels, rows)
            return
        with k.loop(ceil_div(pixels, rows)) as turn:
            yield k.times(k.minimum(k.number(turn * rows), pixels - rows), 1), rows

    def tile(first: Index, count: int, columns: Lanes) -> None:
        def cells(row: Position) -> MemRef:
            return x.at(*pixel(first + row), 0)

        inputs = [cells(row) for row in range(count)]
        totals = multiply(k, inputs, w.at(0, 0), bias.at(0, 0), columns, dot, panel, ahead, unrolling)
        if has_gaps:
            totals = without_gaps(k, totals, cells, w.at(0, 0), bias.at(0, 0), columns, panel)
        finish.tile(lambda row: pixel(first + row), columns, totals, is_hot=is_hot and count == rows)

    if panels_first:
        for columns in k.lanes(channels, across):
            for first, count in row_tiles():
                tile(first, count, columns)
    else:
        for first, count in row_tiles():
            for columns in k.lanes(channels, across):
                tile(first, count, columns)


def multiply(
    k: Builder, inputs: list[MemRef], w: MemRef, bias: MemRef | None, columns: Lanes, dot: Dot, panel: int = 0,
    ahead: int = 0, unrolling: int = 2, *, skips_gaps: bool = False,
) -> list[list[Value]]:  # fmt: skip
    """A tile of sums: for each of the `inputs`, the vectors that cover `columns`."""
    lanes, group, size = k.target.lanes, dot.group, w.dtype.itemsize
    *taps, depth = inputs[0].shape
    vectors = [columns.part(first, lanes) for first in range(0, columns.width, lanes)]
    homes = [k.divmod(vector.start, panel) for vector in vectors] if panel else []  # each one's panel, and its place

    def weights(tap: tuple[Index, ...], step: Index, number: int) -> Value:
        if not panel:
            return w[vectors[number], *tap, step]
        row, start = w.at(homes[number][0] * panel, *tap), (step * panel + homes[number][1]) * group
        for byte in range(-number * lanes * group * size % 64, lanes * group * size, 64) if ahead else ():
            k.prefetch(row.pointer(start + (ahead + byte) // size))
        return row[k.span(start, lanes * group)].astype(dot.w)

    def broadcast(row: MemRef, step: Index) -> Value:
        if group == 1:
            return row[step].spread(lanes)
        return row.load(step * group, dtype=np.int32).spread(lanes).view(dot.x)

    steps = depth if group == 1 else depth // group
    with k.scope():
        starts = [bias[vector] if bias else k.constant(0, dot.total, lanes) for vector in vectors]
        totals = [[k.variable(start) for start in starts] for _ in inputs]
        for tap in k.grid(taps):
            for first, count in k.tiles(steps, unrolling):
                for step in (first + turn for turn in range(count)):
                    ws = [weights(tap, step, number) for number in range(len(vectors))]
                    for row, row_totals in zip(inputs, totals, strict=True):
                        spread = broadcast(row.at(*tap), step)
                        for total, weight in zip(row_totals, ws, strict=True):
                            updated = k.dot(dot, total.value, spread, weight)
                            total.value = _unless_gap(k, weight, updated, total.value) if skips_gaps else updated
        return [[total.value for total in row_totals] for row_totals in totals]


def without_gaps(
    k: Builder, totals: list[list[Value]], inputs: Callable[[Position], MemRef], w: MemRef, bias: MemRef | None,
    columns: Lanes, panel: int = 0,
) -> list[list[Value]]:  # fmt: skip
    """The float sums that `multiply` gave for rows of `inputs`, as if each weight of `GAP` had been left out.

    A zero changes a sum only by meeting a NaN or an infinity, and such an input leaves no sum of its row finite. So
    one sum of each row tells whether the tile must be done again, a row at a time. Its other sums then come out the
    same, so no result depends on the tile.
    """
    lanes = k.target.lanes
    check = reduce(add, [row[0] for row in totals])
    with k.scope():
        mended = [[k.variable(total) for total in row] for row in totals]
        with k.when(~(abs(check[0]) < np.inf)):
            held = k.stack_array((len(totals), columns.width), check.dtype)
            with k.loop(len(totals)) as row:
                [sums] = multiply(k, [inputs(row)], w, bias, columns, FLOAT_DOT, panel, unrolling=1, skips_gaps=True)
                for number, vector in enumerate(sums):
                    held[row, k.span(number * lanes, lanes)] = vector
            for place, variables in enumerate(mended):
                for number, variable in enumerate(variables):
                    variable.value = held[place, k.span(number * lanes, lanes)]
        return [[variable.value for variable in variables] for variables in mended]


def _unless_gap(k: Builder, weight: Value, updated: Value, earlier: Value) -> Value:
    is_gap = weight.view(np.int32) == int(np.float32(GAP).view(np.int32))
    return k.select(is_gap & (updated != updated), earlier, updated)


def _unrolling(steps: int, totals: int) -> int:
    """A divisor of `steps` that hides the loop's own work without making much code."""
    return max(count for count in range(1, max(32 // totals, 1) + 1) if steps % count == 0)
