"""softmax(scores) × values, where the scores of only a few queries and keys ever exist."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.compiler.kernels.epilogue import Epilogue, Instruction
from flatlite.compiler.kernels.matmul import multiply
from flatlite.compiler.kernels.reduce import combiner, reduced
from flatlite.jit.functions import exp_negative
from flatlite.jit.targets import FLOAT_DOT

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef, Size
    from flatlite.jit.values import Value

RULED_OUT = -1e30  # a mask of this or less leaves its key a weight of exactly 0
FLOAT = np.dtype(np.float32)
LOWEST = float(np.finfo(FLOAT).min)  # not −∞, so that a block of scores that all are −∞ weighs 0, not NaN


def live_keys(k: Builder, mask: MemRef, found: MemRef) -> None:
    """found = the first key that is not ruled out, and the one after the last. If all are, then all count."""

    def extreme(how: str, neither: int) -> Value:
        def place(value: Value, keys: Lanes) -> Value:
            return k.select(value <= RULED_OUT, neither, k.iota(value.lanes) + k.number(keys.start).astype("int32"))

        return reduced(k, mask, how, "int32", place)

    first, last = extreme("min", 2**31 - 1), extreme("max", -1)
    found[0], found[1] = k.select(last < 0, 0, first), k.select(last < 0, 2**31 - 1, last + 1)


def attention(
    k: Builder, queries: MemRef, keys: MemRef, values: MemRef, live: MemRef, *rest: Any,
    scoring: Sequence[Instruction], beta: float, rows: int, across: int, block: int,
) -> None:  # fmt: skip
    """out[q, n] = Σ softmax(scoring(Σ queries[q, d] × keys[key, d], masks[q, key]))[key] × values[n, key]

    Every array starts with the axes [q, n]. Vectors run along the queries, so keys and values may have any layout.
    The keys come a `block` at a time. Weights are normalised before they meet the values, as a softmax would have them,
    so the earlier sums fade to the share of the total that is left to them.
    """
    *masks, finish = rest
    (length, depth), width = keys.shape[2:], finish.shape[1]
    turned, sums, scores = (k.stack_array((count, across), FLOAT) for count in (depth, width, block))

    def products(x: MemRef, count: Size, columns: Lanes, by: MemRef) -> Any:
        """Each row of `x` times the matrix `by`, in tiles."""
        weights = k.array(by.base, FLOAT, (across, x.shape[1]), (1, across))
        for first, height in k.tiles(count, rows):
            inputs = [x.at(first + row) for row in range(height)]
            for row, totals in enumerate(multiply(k, inputs, weights, None, columns, FLOAT_DOT)):
                yield first + row, k.joined(totals)

    for some in k.lanes(finish.shape[0], across):
        every, present = k.span(0, some.width), some._replace(start=some.start * 0)
        with k.loop(depth) as d:
            turned[d, every] = queries[some, 0, d]
        top, total = (k.variable(k.constant(number, FLOAT, some.width)) for number in (LOWEST, 0))
        first, stop = _live_span(k, live, some, length)
        with k.loop(k.divmod(first, block)[0], k.divmod(stop + (block - 1), block)[0]) as turn:
            start = k.maximum(k.number(turn * block), first)
            count = k.minimum(k.number(turn * block + block), stop) - start
            for key, score in products(keys.at(0, 0).part((start, 0), (count, depth)), count, every, turned):
                scores[key, every] = score
            if len(scoring) > 2:
                windows = [mask.at(some.start, 0, start).strided(mask.strides[::-2]) for mask in masks]
                with k.loop(count) as key:
                    Epilogue(k, scoring, [*windows, scores])((key, present), scores[key, every])
            earlier = top.value
            with k.loop(count) as key:
                top.value = combiner(k, "greater")(scores[key, every], top.value)
            is_first = total.value == 0  # until a key has weight, the sums are NaN
            total.value = kept = total.value * _weight(k, earlier - top.value, beta)
            with k.loop(count) as key:
                scores[key, every] = weight = _weight(k, scores[key, every] - top.value, beta)
                total.value += weight
            fading, inverse = kept / total.value, 1 / total.value
            with k.loop(count) as key:
                scores[key, every] = scores[key, every] * inverse
            for n, added in products(values.at(0).part((0, start), (width, count)), width, every, scores):
                sums[n, every] = k.select(is_first, added, k.fma(sums[n, every], fading, added))
        with k.loop(some.count) as query:
            for columns in k.lanes(width):
                finish((some.start + query, columns), sums[columns, query])


def _weight(k: Builder, gap: Value, beta: float) -> Value:
    return exp_negative(k, gap if beta == 1 else gap * beta)


def _live_span(k: Builder, live: MemRef, some: Lanes, length: Size) -> tuple[Value, Value]:
    with k.scope():
        first, stop = k.variable(k.number(length)), k.variable(k.number(0))
        with k.loop(some.start, some.start + some.count) as query:
            first.value = k.minimum(first.value, live[query, 0, 0].astype("int64"))
            stop.value = k.maximum(stop.value, live[query, 0, 1].astype("int64"))
        return first.value, k.minimum(stop.value, k.number(length))
