"""The one register tile behind convolutions, dense layers and matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flatlite.jit.targets import Dot

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Position
    from flatlite.jit.values import Value


def matmul(
    k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue,
    *, dot: Dot, rows: int, panel: int, packed: bool, panels_first: bool, ahead: int,
) -> None:  # fmt: skip
    """out[h, w, n] = bias[n] + Σ x[h, w, *taps, d] × w[n, *taps, d], in tiles of `rows` pixels by `panel` channels.

    Every array starts with the axes [h, w, n], whether it varies along them or not. Packed weights hold each panel
    as [*taps, d / group, panel, group]. Whichever comes first, panels or pixels, stays in cache. Weights are
    prefetched `ahead` bytes before they are needed.
    """
    height, width, channels = finish.shape

    def pixel(number: Index) -> tuple[Position, Position]:
        return k.divmod(number, width) if height > 1 else (0, number)

    def tile(first: Index, count: int, columns: Lanes) -> None:
        inputs = [x.at(*pixel(first + row), 0) for row in range(count)]
        totals = _multiply(k, inputs, w.at(0, 0), bias.at(0, 0), columns, dot, panel if packed else 0, ahead)
        finish.tile(lambda row: pixel(first + row), columns, totals)

    if panels_first:
        for columns in k.lanes(channels, panel):
            for first, count in k.tiles(height * width, rows):
                tile(first, count, columns)
    else:
        for first, count in k.tiles(height * width, rows):
            for columns in k.lanes(channels, panel):
                tile(first, count, columns)


def _multiply(
    k: Builder, inputs: list[MemRef], w: MemRef, bias: MemRef, columns: Lanes, dot: Dot, panel: int, ahead: int
) -> list[list[Value]]:
    lanes, group = k.target.lanes, dot.group
    *taps, depth = inputs[0].shape
    vectors = [columns.part(first, lanes) for first in range(0, columns.width, lanes)]

    def weights(tap: tuple[Index, ...], step: Index, vector: int) -> Value:
        if not panel:
            return w[vectors[vector], *tap, step]
        start = step * (panel * group) + vector * lanes * group
        return w.at(columns.start, *tap)[k.span(start, lanes * group)].astype(dot.w)

    def broadcast(row: MemRef, step: Index) -> Value:
        if group == 1:
            return row[step].spread(lanes)
        return row.load(step * group, dtype=np.int32).spread(lanes).view(dot.x)

    with k.scope():
        starts = [bias[vector] for vector in vectors]
        totals = [[k.variable(start) for start in starts] for _ in inputs]
        for tap in k.grid(tuple(taps)):
            for first, count in k.tiles(depth // group, _unrolling(depth // group, len(inputs) * len(vectors))):
                for step in (first + turn for turn in range(count)):
                    for byte in range(0, panel * group * w.dtype.itemsize, 64) if ahead else ():
                        k.prefetch(
                            w.at(columns.start, *tap).pointer(
                                step * (panel * group) + (ahead + byte) // w.dtype.itemsize
                            )
                        )
                    ws = [weights(tap, step, vector) for vector in range(len(vectors))]
                    for row, row_totals in zip(inputs, totals, strict=True):
                        spread = broadcast(row.at(*tap), step)
                        for total, weight in zip(row_totals, ws, strict=True):
                            total.value = k.dot(dot, total.value, spread, weight)
        return [[total.value for total in row_totals] for row_totals in totals]


def _unrolling(steps: int, totals: int) -> int:
    """A divisor of `steps` that hides the loop's own work without making much code."""
    return max(count for count in range(1, max(32 // totals, 1) + 1) if steps % count == 0)
