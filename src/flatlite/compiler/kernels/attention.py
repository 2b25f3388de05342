"""softmax(scores) × values, where the scores of only a few queries and keys ever exist."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.compiler.kernels.epilogue import Epilogue, Instruction
from flatlite.compiler.kernels.matmul import GAP, multiply, without_gaps
from flatlite.compiler.kernels.reduce import combiner, reduced
from flatlite.jit.functions import exp_negative
from flatlite.jit.targets import FLOAT_DOT

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Size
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

    A tile of queries reads every key that any of them may see. For each query, the keys outside its own span in `live`
    are then left out, and not just weighted by 0, so that a NaN among them does not reach it by way of its neighbours.
    """
    *masks, finish = rest
    (length, depth), width = keys.shape[2:], finish.shape[1]
    spans_differ = not (isinstance(live.strides[0], int) and live.strides[0] == 0)  # from one query to the next
    turned, sums, scores = (k.stack_array((count, across), FLOAT) for count in (depth, width, block))

    def products(x: MemRef, count: Size, columns: Lanes, by: MemRef, *, has_gaps: bool = False) -> Any:
        """Each row of `x` times the matrix `by`, in tiles."""
        weights = k.array(by.base, FLOAT, (across, x.shape[1]), (1, across))
        for first, height in k.tiles(count, rows):
            inputs = [x.at(first + row) for row in range(height)]
            tile = multiply(k, inputs, weights, None, columns, FLOAT_DOT)
            if has_gaps:
                tile = without_gaps(k, tile, x.part((first, 0), x.shape).at, weights, None, columns)
            for row, totals in enumerate(tile):
                yield first + row, k.joined(totals)

    def fill_unseen(some: Lanes, spans: _Spans, start: Value, count: Value, fill: float) -> None:
        """Set the block's scores for the keys outside each query's span."""
        every = k.span(0, some.width)
        own_first = live[some, 0, 0]
        own_length = (live[some, 0, 1] - own_first).view(np.uint32)
        for key in _keys_not_shared(k, spans, start, count):
            place = (start + k.number(key)).astype(np.int32)
            is_seen = (place - own_first).view(np.uint32) < own_length  # an earlier key wraps around
            scores[key, every] = k.select(is_seen, scores[key, every], fill)

    for some in k.lanes(finish.shape[0], across):
        every, present = k.span(0, some.width), some._replace(start=some.start * 0)
        with k.loop(depth) as d:
            turned[d, every] = queries[some, 0, d]
        top, total = (k.variable(k.constant(number, FLOAT, some.width)) for number in (LOWEST, 0))
        spans = _live_spans(k, live, some, length)
        first, stop = spans.first, spans.stop
        with k.loop(k.divmod(first, block)[0], k.divmod(stop + (block - 1), block)[0]) as turn:
            start = k.maximum(k.number(turn * block), first)
            count = k.minimum(k.number(turn * block + block), stop) - start
            for key, score in products(keys.at(0, 0).part((start, 0), (count, depth)), count, every, turned):
                scores[key, every] = score
            if len(scoring) > 2:
                windows = [mask.at(some.start, 0, start).strided(mask.strides[::-2]) for mask in masks]
                with k.loop(count) as key:
                    Epilogue(k, scoring, [*windows, scores])((key, present), scores[key, every])
            if spans_differ:
                fill_unseen(some, spans, start, count, -np.inf)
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
            if spans_differ:
                fill_unseen(some, spans, start, count, GAP)
            seen = values.at(0).part((0, start), (width, count))
            for n, added in products(seen, width, every, scores, has_gaps=spans_differ):
                sums[n, every] = k.fma(k.select(is_first, 0, sums[n, every]), fading, added)
        with k.loop(some.count) as query:
            for columns in k.lanes(width):
                finish((some.start + query, columns), sums[columns, query])


def _weight(k: Builder, gap: Value, beta: float) -> Value:
    return exp_negative(k, gap if beta == 1 else gap * beta)


class _Spans(NamedTuple):
    """The keys that some query of a tile may see, and those that all of them may."""

    first: Value
    stop: Value
    shared_first: Value
    shared_stop: Value


def _live_spans(k: Builder, live: MemRef, some: Lanes, length: Size) -> _Spans:
    with k.scope():
        first, shared_stop = (k.variable(k.number(length)) for _ in range(2))
        stop, shared_first = (k.variable(k.number(0)) for _ in range(2))
        with k.loop(some.start, some.start + some.count) as query:
            own_first, own_stop = (live[query, 0, end].astype("int64") for end in range(2))
            first.value = k.minimum(first.value, own_first)
            stop.value = k.maximum(stop.value, own_stop)
            shared_first.value = k.maximum(shared_first.value, own_first)
            shared_stop.value = k.minimum(shared_stop.value, own_stop)
        return _Spans(first.value, k.minimum(stop.value, k.number(length)), shared_first.value, shared_stop.value)


def _keys_not_shared(k: Builder, spans: _Spans, start: Value, count: Value) -> Iterator[Index]:
    """A loop over the places in a block of `count` keys from `start`, which jumps over those that all queries see."""
    before = k.minimum(k.maximum(spans.shared_first - start, 0), count)
    skipped = k.maximum(k.minimum(spans.shared_stop - start, count) - before, 0)
    with k.loop(count - skipped) as turn:
        yield turn + k.select(k.number(turn) < before, k.number(0), skipped)
