"""Combining many elements into one: depthwise convolutions, pools and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.jit.narrow import interleaved

if TYPE_CHECKING:
    from flatlite.base.arrays import Shape
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Size
    from flatlite.jit.values import Value

MAX_UNROLLED_TAPS = 9


def identity(how: str, dtype: Any) -> Any:
    """The value that changes nothing when it is combined."""
    dtype = np.dtype(dtype)
    if how in ("sum", "product"):
        return int(how == "product")
    low, high = (
        (-np.inf, np.inf)
        if dtype.kind == "f"
        else (0, 1)
        if dtype.kind == "b"
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return high if how == "min" else low


def combiner(k: Builder, how: str) -> Callable[[Value, Value], Value]:
    ways: dict[str, Callable[[Value, Value], Value]]
    ways = {"sum": lambda a, b: a + b, "product": lambda a, b: a * b, "max": k.maximum, "min": k.minimum}
    return ways[how] if how != "greater" else lambda a, b: k.select(a > b, a, b)  # quicker, where NaNs do not matter


def depthwise(k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue, *, pixels: int, width: int) -> None:
    """out[p, c] = bias[c] + Σ x[p, c, row, column] × w[c, row, column]. Every array starts with the axes [p, c].

    If x has bytes, each weight is a word with those of four rows.
    """

    def step(total: Value, value: Value, weight: Value) -> Value:
        if not (x.dtype.itemsize == 1 and (dot := k.target.byte_dot)):
            return k.fma(value.astype(total.dtype), weight, total)
        return k.dot(dot, total, value, weight.view(dot.w))

    def four_rows(pixel: Index, columns: Lanes, group: int, column: int) -> Value:
        rows = range(4 * group, min(4 * group + 4, x.shape[2]))
        return interleaved([x[pixel, columns, row, column].view("uint8") for row in rows])

    read = four_rows if x.dtype.itemsize == 1 else None
    _slide(k, x, w.at(0), finish, lambda columns: bias[0, columns], step, pixels, width, read)


def reduce_columns(k: Builder, x: MemRef, finish: Epilogue, *, how: str, dtype: str, pixels: int, width: int) -> None:
    """out[p, c] = the sum, or whatever `how` says, of x[p, c, ...], with neighbouring c in one vector."""

    def step(total: Value, value: Value, _: None) -> Value:
        return combiner(k, how)(value.astype(dtype), total)

    _slide(
        k, x, None, finish, lambda columns: k.constant(identity(how, dtype), dtype, columns.width), step, pixels, width
    )


def _slide(
    k: Builder, x: MemRef, w: MemRef | None, finish: Epilogue, start: Callable[[Lanes], Value],
    step: Callable[[Value, Value, Any], Value], pixels: int, width: int, read: Callable[..., Value] | None = None,
) -> None:  # fmt: skip
    taps = w.shape[1:] if w else x.shape[2:]
    known = [extent if isinstance(extent, int) else MAX_UNROLLED_TAPS + 1 for extent in taps]
    looped = next(n for n in range(len(taps) + 1) if read or prod(known[n:]) <= MAX_UNROLLED_TAPS)
    for first, count in k.tiles(finish.shape[0], pixels):
        cells = _cells(count, x.strides[0], taps[looped:], x.strides[2 + looped :])
        for columns in k.lanes(finish.shape[1], width):
            totals = [k.variable(value) for value in [start(columns)] * count]
            for outer in k.grid(taps[:looped]):
                weights: dict[tuple[int, ...], Value | None] = {}
                for uses in cells:
                    place: Any = first + uses[0][0], columns, *outer, *uses[0][1]
                    value = read(*place) if read else x[place]
                    for pixel, tap in uses:
                        if tap not in weights:
                            weights[tap] = w[columns, *outer, *tap] if w else None
                        totals[pixel].value = step(totals[pixel].value, value, weights[tap])
            rows = [[total.value] for total in totals]
            finish.tile(lambda pixel: (first + pixel,), columns, rows, is_hot=bool(read))  # noqa: B023


def _cells(pixels: int, step: Size, taps: Shape, strides: Sequence[Size]) -> list[list[tuple[int, Shape]]]:
    """For each cell to load, the pixels and taps that use it. A pixel meets its taps in order, whatever the strides."""
    last = max((axis for axis, extent in enumerate(taps) if extent > 1), default=None)
    along = None if last is None else strides[last]
    cells: dict[Shape, list[tuple[int, Shape]]] = {}
    for pixel, tap in product(range(pixels), product(*map(range, taps))):
        if isinstance(step, int) and isinstance(along, int) and along > 0:
            cells.setdefault((*tap[:last], pixel * step + tap[last or 0] * along), []).append((pixel, tap))
        else:
            cells[*tap, pixel] = [(pixel, tap)]
    return [uses for _, uses in sorted(cells.items())]


def reduce_rows(k: Builder, x: MemRef, finish: Epilogue, *, how: str, dtype: str) -> None:
    """out[p] = the sum, or whatever `how` says, of x[p, ...], with vectors along the last axis."""
    _for_each_row(k, finish, dtype, lambda row: reduced(k, x.at(row), how, dtype))


def require_set(k: Builder, flag: MemRef, passed: MemRef) -> None:
    passed[()] = is_set = flag[()] != 0
    k.require(is_set)


def arg_extreme(k: Builder, x: MemRef, finish: Epilogue, *, how: str) -> None:
    _for_each_row(k, finish, np.int32, lambda row: first_extreme(k, x.at(row), how))


def first_extreme(k: Builder, row: MemRef, how: str) -> Value:
    """The first position of the largest, or the smallest. NaNs are passed over, and with nothing else it is 0."""
    dtype, extent = row.dtype if row.dtype.itemsize == 4 else np.dtype(np.int32), k.number(row.shape[0]).astype("int32")

    def without_nans(value: Value, _: Lanes) -> Value:
        return k.select(value == value, value, identity(how, dtype)) if dtype.kind == "f" else value

    def candidates(value: Value, columns: Lanes) -> Value:
        positions = k.iota(value.lanes) + k.number(columns.start).astype(np.int32)
        return k.select(value.astype(dtype) == best, positions, extent)

    best = reduced(k, row, how, dtype, without_nans)
    first = reduced(k, row, "min", np.int32, candidates)
    return k.select(first == extent, 0, first)


def _for_each_row(k: Builder, finish: Epilogue, dtype: Any, result_of: Callable[[Index], Value]) -> None:
    """Collect the rows' results in vectors, so that the epilogue need not run for each."""
    lanes = k.target.lanes
    for rows in k.lanes(finish.shape[0]):
        results = k.variable(k.constant(0, dtype, lanes))
        with k.loop(rows.count) as row:
            result = result_of(rows.start + row)
            results.value = k.select(k.iota(lanes) == k.number(row).astype(np.int32), result, results.value)
        finish((rows,), results.value)


def reduced(k: Builder, x: MemRef, how: str, dtype: Any, each: Callable[[Value, Lanes], Value] | None = None) -> Value:
    """All of `x` combined, or all that `each` makes of its vectors. A run-time extent changes no bit."""
    *outer, extent = x.shape
    combine, neutral, lanes = combiner(k, how), identity(how, dtype), k.target.lanes
    width = lanes if isinstance(extent, int) and extent < 4 * lanes else 4 * lanes  # four totals hide the latency
    with k.scope():
        totals = [k.variable(k.constant(neutral, dtype, lanes)) for _ in range(0, width, lanes)]
        for position in k.grid(outer):
            for columns in k.lanes(extent, width):
                value = x[*position, columns]
                value = (each(value, columns) if each else value).astype(dtype)
                is_whole = isinstance(columns.count, int) and columns.count == width
                value = value if is_whole else k.select(k.mask(columns), value, neutral)
                for number, first in enumerate(range(0, columns.width, lanes)):
                    total = totals[number if is_whole else 0]
                    total.value = combine(value.pick(range(first, first + lanes)), total.value)
        return k.fold(combine, reduce(combine, [total.value for total in totals]))
