"""Kernels that combine many elements into one: depthwise convolutions, pools and reductions.

There are two ways to use a vector. `depthwise` and `reduce_columns` give each lane an output of its own, and slide a
window over a few pixels at once. `reduce_rows` and `arg_extreme` run the vector along the elements that are combined,
and fold its lanes at the end.

A parameter called `how` is the name of a `combiner`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.jit.narrow import interleaved
from flatlite.jit.targets import Dot, Target

if TYPE_CHECKING:
    from flatlite.base.arrays import Shape
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Size
    from flatlite.jit.values import Value

MAX_UNROLLED_TAPS = 9  # a 3 × 3 window


def identity(how: str, dtype: Any) -> Any:
    """The value that changes nothing when it is combined."""
    dtype = np.dtype(dtype)
    if how == "sum":
        return 0
    if how == "product":
        return 1
    if dtype.kind == "f":
        return np.inf if how == "min" else -np.inf
    if dtype.kind == "b":
        return 1 if how == "min" else 0
    return np.iinfo(dtype).max if how == "min" else np.iinfo(dtype).min


def combiner(k: Builder, how: str) -> Callable[[Value, Value], Value]:
    """The function of two values that `how` names. "greater" is a quicker "max", for where NaNs do not matter."""
    combiners: dict[str, Callable[[Value, Value], Value]] = {
        "sum": lambda a, b: a + b,
        "product": lambda a, b: a * b,
        "max": k.maximum,
        "min": k.minimum,
        "greater": lambda a, b: k.select(a > b, a, b),
    }
    return combiners[how]


def depthwise(k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue, *, pixels: int, width: int) -> None:
    """A depthwise convolution: out[p, c] = bias[c] + Σ x[p, c, row, column] × w[c, row, column].

    Every array starts with the axes [p, c]. The register tile is `pixels` outputs by `width` channels.

    Bytes have two ways. If the weights are bytes too, a paired dot takes two taps at a time. Otherwise four rows of
    the window are interleaved for the byte dot, and each weight is a 32-bit word that holds those of four rows.
    """
    dot = _depthwise_dot(k.target, x, w, bias)

    def start(columns: Lanes) -> Value:
        return bias[0, columns]

    def add(total: Value, values: Sequence[Value], weights: Sequence[Any]) -> Value:
        if dot.group == 1:
            return k.dots(dot, total, values, weights)
        # A byte dot takes one register of each operand, and a tile may be two wide.
        totals = total.split(k.target.lanes)
        inputs = values[0].split(k.target.vector_bytes)
        factors = weights[0].view(dot.w).split(k.target.vector_bytes)
        return k.joined([k.dot(dot, *operands) for operands in zip(totals, inputs, factors, strict=True)])

    def four_rows(pixel: Index, columns: Lanes, group: int, column: int) -> Value:
        rows = range(4 * group, min(4 * group + 4, x.shape[2]))
        return interleaved([x[pixel, columns, row, column].view("uint8") for row in rows])

    read = four_rows if dot.group > 1 else None
    _slide(k, x, w.at(0), finish, start, add, pixels, width, read=read, taps_at_once=dot.steps)


def _depthwise_dot(target: Target, x: MemRef, w: MemRef, bias: MemRef) -> Dot:
    """The dot that selection chose for a depthwise convolution, which the types of its operands tell."""
    if x.dtype.itemsize > 1:
        return Dot(x.dtype.name, w.dtype.name, bias.dtype.name)
    if w.dtype.itemsize == 1:
        assert target.paired_dot
        return target.paired_dot._replace(group=1)
    assert target.byte_dot
    return target.byte_dot


def reduce_columns(k: Builder, x: MemRef, finish: Epilogue, *, how: str, dtype: str, pixels: int, width: int) -> None:
    """A pool or a reduction with vectors along c: out[p, c] combines all of x[p, c, ...], as `dtype`.

    The register tile is `pixels` outputs by `width` channels.
    """

    def start(columns: Lanes) -> Value:
        return k.constant(identity(how, dtype), dtype, columns.width)

    def add(total: Value, values: Sequence[Value], _: Sequence[None]) -> Value:
        return combiner(k, how)(values[0].astype(dtype), total)

    _slide(k, x, None, finish, start, add, pixels, width)


def _slide(
    k: Builder, x: MemRef, w: MemRef | None, finish: Epilogue, start: Callable[[Lanes], Value],
    add: Callable[[Value, Sequence[Value], Sequence[Any]], Value], pixels: int, width: int,
    *, read: Callable[..., Value] | None = None, taps_at_once: int = 1,
) -> None:  # fmt: skip
    """The loop nest of a sliding window over x[pixel, channel, *taps], with weights w[channel, *taps] if there are any.

    Each total begins as `start(columns)`, and up to `taps_at_once` taps make it `add(total, values, weights)`.
    The window's last axes are unrolled, so that an input which the windows of several `pixels` of a tile share is
    loaded once, as is each weight. If `read(pixel, columns, *tap)` is given, it loads in place of `x`, and the whole
    window is unrolled.
    """
    taps = w.shape[1:] if w else x.shape[2:]
    looped = 0 if read else _looped_axes(taps)
    last_tap = tuple(extent - 1 for extent in taps[looped:])
    for first, count in k.tiles(finish.shape[0], pixels):
        loads = _shared_loads(count, x.strides[0], taps[looped:], x.strides[2 + looped :])
        for columns in k.lanes(finish.shape[1], width):
            initial = start(columns)
            totals = [k.variable(initial) for _ in range(count)]
            for outer in k.grid(taps[:looped]):
                weights: dict[Shape, Value | None] = {}
                waiting: list[list[tuple[Value, Value | None]]] = [[] for _ in totals]  # taps that are not yet added
                for uses in loads:
                    pixel, tap = uses[0]
                    place: Any = (first + pixel, columns, *outer, *tap)
                    value = read(*place) if read else x[place]
                    for pixel, tap in uses:
                        if tap not in weights:
                            weights[tap] = w[columns, *outer, *tap] if w else None
                        waiting[pixel].append((value, weights[tap]))
                        if len(waiting[pixel]) == taps_at_once or tap == last_tap:
                            totals[pixel].value = add(totals[pixel].value, *zip(*waiting[pixel], strict=True))
                            waiting[pixel].clear()
            rows = [[total.value] for total in totals]
            is_hot = w is not None and x.dtype.itemsize == 1
            finish.tile(lambda pixel: (first + pixel,), columns, rows, is_hot=is_hot)  # noqa: B023


def _looped_axes(taps: Sequence[Size]) -> int:
    """How many of a window's first axes must be loops, for the others to be constant and small enough to unroll."""
    for looped in range(len(taps)):
        unrolled: Sequence[Any] = taps[looped:]
        if all(isinstance(extent, int) for extent in unrolled) and prod(unrolled) <= MAX_UNROLLED_TAPS:
            return looped
    return len(taps)


def _shared_loads(
    pixels: int, pixel_stride: Size, taps: Shape, tap_strides: Sequence[Size]
) -> list[list[tuple[int, Shape]]]:
    """Plan the loads of a tile of sliding windows: for each input to load, the (pixel, tap) pairs that use it.

    With 3 taps and a stride of 1, for example, tap 2 of pixel 0 is also tap 1 of pixel 1 and tap 0 of pixel 2. Such
    sharing is sought along the last axis that has several taps. Whatever the strides, each pixel meets its taps in
    order, so that a float sum does not depend on the tile.
    """
    last = max((axis for axis, extent in enumerate(taps) if extent > 1), default=None)
    tap_stride = None if last is None else tap_strides[last]
    uses: dict[Shape, list[tuple[int, Shape]]] = {}  # by a key that names the input, and sorts in the order of loading
    for pixel in range(pixels):
        for tap in product(*map(range, taps)):
            if last is not None and isinstance(pixel_stride, int) and isinstance(tap_stride, int) and tap_stride > 0:
                key = (*tap[:last], pixel * pixel_stride + tap[last] * tap_stride)
            else:
                key = (*tap, pixel)
            uses.setdefault(key, []).append((pixel, tap))
    return [uses[key] for key in sorted(uses)]


def reduce_rows(k: Builder, x: MemRef, finish: Epilogue, *, how: str, dtype: str) -> None:
    """A reduction with vectors along the last axis: out[p] combines all of x[p, ...], as `dtype`."""
    _for_each_row(k, finish, dtype, lambda row: reduced(k, x.at(row), how, dtype))


def require_set(k: Builder, flag: MemRef, passed: MemRef) -> None:
    """A run-time assertion: the kernel fails unless the scalar `flag` is not zero. `passed` is told which it was."""
    is_set = flag[()] != 0
    passed[()] = is_set
    k.require(is_set)


def arg_extreme(k: Builder, x: MemRef, finish: Epilogue, *, how: str) -> None:
    """ARG_MAX or ARG_MIN: out[p] is the position of the first extreme of the row x[p]."""
    _for_each_row(k, finish, np.int32, lambda row: first_extreme(k, x.at(row), how))


def first_extreme(k: Builder, row: MemRef, how: str) -> Value:
    """The first position of a row's "max" or "min". NaNs are passed over, and if there is nothing else it is 0.

    It takes two vector passes: one finds the extreme, and the other the least position that holds it.
    """
    dtype = row.dtype if row.dtype.itemsize == 4 else np.dtype(np.int32)
    extent = k.number(row.shape[0]).astype("int32")

    def without_nans(value: Value, _: Lanes) -> Value:
        return k.select(value == value, value, identity(how, dtype)) if dtype.kind == "f" else value

    best = reduced(k, row, how, dtype, without_nans)

    def candidates(value: Value, columns: Lanes) -> Value:
        positions = k.iota(value.lanes) + k.number(columns.start).astype(np.int32)
        return k.select(value.astype(dtype) == best, positions, extent)

    first = reduced(k, row, "min", np.int32, candidates)
    return k.select(first == extent, 0, first)


def _for_each_row(k: Builder, finish: Epilogue, dtype: Any, result_of: Callable[[Index], Value]) -> None:
    """Finish the scalar `result_of(row)` for every row. They are collected in vectors, so the epilogue runs seldom."""
    lanes = k.target.lanes
    for rows in k.lanes(finish.shape[0]):
        results = k.variable(k.constant(0, dtype, lanes))
        with k.loop(rows.count) as row:
            result = result_of(rows.start + row)
            is_own_lane = k.iota(lanes) == k.number(row).astype(np.int32)
            results.value = k.select(is_own_lane, result, results.value)
        finish((rows,), results.value)


def reduced(k: Builder, x: MemRef, how: str, dtype: Any, each: Callable[[Value, Lanes], Value] | None = None) -> Value:
    """All of `x` combined into a scalar of `dtype`. If `each(vector, columns)` is given, it maps each vector first.

    Vectors run along the last axis. A long row has four vectors of totals, which hides the latency of combining.
    Its remainder goes into the first of them, as it must when the extent is known only at run time. So the order of a
    float sum, and every bit of the result, is the same for a constant extent as for a run-time one.
    """
    *outer, extent = x.shape
    combine = combiner(k, how)
    neutral = identity(how, dtype)
    lanes = k.target.lanes
    is_short = isinstance(extent, int) and extent < 4 * lanes
    width = lanes if is_short else 4 * lanes
    with k.scope():
        totals = [k.variable(k.constant(neutral, dtype, lanes)) for _ in range(width // lanes)]
        for position in k.grid(outer):
            for columns in k.lanes(extent, width):
                value = x[*position, columns]
                if each:
                    value = each(value, columns)
                value = value.astype(dtype)
                is_whole = isinstance(columns.count, int) and columns.count == width
                if not is_whole:
                    value = k.select(k.mask(columns), value, neutral)
                for number, first in enumerate(range(0, columns.width, lanes)):
                    total = totals[number if is_whole else 0]
                    total.value = combine(value.pick(range(first, first + lanes)), total.value)
        return k.fold(combine, reduce(combine, [total.value for total in totals]))
