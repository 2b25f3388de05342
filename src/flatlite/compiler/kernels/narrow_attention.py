"""Fused attention for a few queries, as in a decode step, which would leave most lanes of `attention.py` empty.

The online softmax is the same, but vectors run along the keys or along the head. Both products multiply a few rows on
the stack with a matrix of the KV cache, and their vectors follow whichever axis of that matrix is contiguous.

Every sum has one order, whatever the layout. Term t goes to partial sum t mod lanes, and the partial sums are then
folded in halves. Rotating the partial sums does not change that fold, so neither does a run of zeros before the first
term. A query's result is therefore the same in any tile, wherever the other queries' spans start.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.integers import round_up
from flatlite.compiler.kernels.attention import FLOAT, LOWEST, live_spans, weight_of
from flatlite.compiler.kernels.epilogue import Epilogue, Instruction
from flatlite.compiler.kernels.reduce import combiner

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, Lanes, MemRef, Size
    from flatlite.jit.values import Value

PREFETCH_DISTANCE = 8  # in contiguous runs of a matrix, which the CPU's own prefetcher is too slow to pick up
CACHE_LINE_FLOATS = 16


class _Tile(NamedTuple):
    """What the queries of one tile attend to. Each array but the keys and values has a row for each query."""

    queries: MemRef  # [query, depth], on the stack
    keys: MemRef  # [key, depth]
    values: MemRef  # [width, key]
    live: MemRef  # [query, 1, 2]
    masks: list[MemRef]  # [query, key]


def narrow_attention(
    k: Builder, queries: MemRef, keys: MemRef, values: MemRef, live: MemRef, *rest: Any,
    scoring: Sequence[Instruction], beta: float, rows: int, block: int,
) -> None:  # fmt: skip
    """`attention.attention`, with the same arrays, for tiles of `rows` queries that take the keys a `block` at a time.

    A tile reads every key that any of its queries may see, and each query weighs those outside its own span by 0.
    That would let a NaN or an infinity there reach it. So a query whose result has a NaN is done again on its own span.
    """
    *masks, finish = rest
    length, depth = keys.shape[2:]
    width = finish.shape[1]
    has_one_span = isinstance(live.strides[0], int) and live.strides[0] == 0  # for all queries

    for first, count in k.tiles(finish.shape[0], rows):
        tile = _Tile(
            queries=_stack_rows(k, count, depth),
            keys=keys.at(0, 0),
            values=values.at(0),
            live=live.part((first, 0, 0), (count, 1, 2)),
            masks=[mask.at(first).strided(mask.strides[::2]) for mask in masks],
        )
        with k.loop(count) as query:
            for part in k.lanes(depth):
                tile.queries[query, part] = queries[first + query, 0, part]

        results = _stack_rows(k, count, width)
        retries = 0 if has_one_span or count == 1 else count
        with k.loop(1 + retries) as attempt:
            # Attempt 0 is for all the queries, and attempt 1 + q for query q.
            is_for_all = k.number(attempt) == 0
            own = k.maximum(k.number(attempt - 1), 0)
            served = k.select(is_for_all, k.number(count), 1)
            needed = k.variable(is_for_all)
            with k.when(~is_for_all):
                for part in k.lanes(width):
                    needed.value |= k.any(results[own, part] != results[own, part])
            with k.when(needed.value):
                spans = live_spans(k, tile.live, own, served, length)
                sums = _attend(k, tile, spans.first, spans.stop, scoring, beta, block)
                with k.loop(own, own + served) as query:
                    for part in k.lanes(width):
                        results[query, part] = sums[query, part]

        with k.loop(count) as query:
            for part in k.lanes(width):
                finish((first + query, part), results[query, part])


def _attend(
    k: Builder, tile: _Tile, first: Value, stop: Value, scoring: Sequence[Instruction], beta: float, block: int
) -> MemRef:
    """[query, width]: the attention of a tile's queries to the keys from `first` to `stop`."""
    queries, depth = tile.queries.shape
    width = tile.values.shape[0]
    scores = _stack_rows(k, queries, block)
    sums = _stack_rows(k, queries, width)
    added = _stack_rows(k, queries, width)
    maximum, total, kept_share = (_stack_rows(k, queries, k.target.lanes) for _ in range(3))  # alike in every lane
    every = k.span(0, k.target.lanes)
    with k.loop(queries) as query:
        maximum[query, every] = LOWEST
        total[query, every] = 0

    with k.loop(k.divmod(first, block)[0], k.divmod(stop + (block - 1), block)[0]) as number:
        # Blocks end at multiples of `block`, wherever the span starts.
        start = k.maximum(k.number(number * block), first)
        count = k.minimum(k.number(number * block + block), stop) - start
        _multiply(k, tile.queries, tile.keys.part((start, 0), (count, depth)), scores)

        with k.loop(queries) as query:
            row = scores.at(query)
            if len(scoring) > 2:  # it does more than take the product and store it
                windows = [mask.at(query).part((start,), (count,)) for mask in tile.masks]
                for part in k.lanes(count):
                    Epilogue(k, scoring, [*windows, row])((part,), row[part])
            own_first = tile.live[query, 0, 0].astype("int64") - start
            own_stop = k.minimum(tile.live[query, 0, 1].astype("int64") - start, count)
            old_maximum = maximum[query, every]
            new_maximum = _largest_seen(k, row, count, own_first, own_stop, old_maximum)
            kept = total[query, every] * weight_of(k, old_maximum - new_maximum, beta)
            new_total = _normalise(k, row, count, new_maximum, kept, beta)
            # Until a key has weight, the sums are NaN or unset.
            with k.when(total[query, 0] == 0):
                for part in k.lanes(width):
                    sums[query, part] = 0
            maximum[query, every] = new_maximum
            total[query, every] = new_total
            kept_share[query, every] = kept / new_total

        _multiply(k, scores, tile.values.part((0, start), (width, count)), added)
        with k.loop(queries) as query:
            for part in k.lanes(width):
                sums[query, part] = k.fma(sums[query, part], kept_share[query, every], added[query, part])
    return sums


def _largest_seen(k: Builder, scores: MemRef, count: Value, first: Value, stop: Value, earlier: Value) -> Value:
    """The largest of `earlier` and the scores from `first` to `stop`. The others, to a whole vector, become −∞."""
    lanes = k.target.lanes
    greater = combiner(k, "greater")
    with k.scope():
        largest = k.variable(earlier)
        with k.loop(_vectors(k, count)) as vector:
            part = k.span(vector * lanes, lanes)
            positions = k.iota(lanes) + k.number(part.start).astype("int32")
            is_seen = (positions >= first.astype("int32")) & (positions < stop.astype("int32"))
            seen = k.select(is_seen, scores[part], -np.inf)
            scores[part] = seen
            largest.value = greater(seen, largest.value)
        return k.fold(greater, largest.value).spread(lanes)


def _normalise(k: Builder, scores: MemRef, count: Value, maximum: Value, kept: Value, beta: float) -> Value:
    """Turn scores into their shares of a total that includes `kept`, and give that total."""
    lanes = k.target.lanes
    with k.scope():
        partial_sums = k.variable(k.constant(0, FLOAT, lanes))
        with k.loop(_vectors(k, count)) as vector:
            part = k.span(vector * lanes, lanes)
            weights = weight_of(k, scores[part] - maximum, beta)
            scores[part] = weights
            partial_sums.value += weights
        total = kept + k.fold(combiner(k, "sum"), partial_sums.value)
    inverse = 1 / total
    with k.loop(_vectors(k, count)) as vector:
        part = k.span(vector * lanes, lanes)
        scores[part] = scores[part] * inverse
    return total


def _multiply(k: Builder, factors: MemRef, matrix: MemRef, out: MemRef) -> None:
    """out[q, r] = Σ factors[q, t] × matrix[r, t], for a few q. The matrix gives the ranges of r and t."""
    term_stride = matrix.strides[1]
    if isinstance(term_stride, int) and term_stride == 1:
        _multiply_along_terms(k, factors, matrix, out)
    else:
        _multiply_along_rows(k, factors, matrix, out)


def _multiply_along_terms(k: Builder, factors: MemRef, matrix: MemRef, out: MemRef) -> None:
    """`_multiply` with a vector of partial sums for each result."""
    queries = factors.shape[0]
    height, terms = matrix.shape
    zero = k.constant(0, FLOAT, k.target.lanes)
    for first, count in k.tiles(height, _vectors_per_query(k)):
        with k.scope():
            totals = [[k.variable(zero) for _ in range(count)] for _ in range(queries)]
            for part in k.lanes(terms):
                own_factors = [factors[query, part] for query in range(queries)]
                for row in range(count):
                    k.prefetch(matrix.pointer(first + row + PREFETCH_DISTANCE, part.start))
                    elements = matrix[first + row, part]
                    for own_totals, factor in zip(totals, own_factors, strict=True):
                        own_totals[row].value = k.fma(factor, elements, own_totals[row].value)
            for query, own_totals in enumerate(totals):
                folded = _fold_each(k, [total.value for total in own_totals])
                out[query, k.span(first, count)._replace(width=count)] = _without_negative_zero(folded)


def _fold_each(k: Builder, vectors: Sequence[Value]) -> Value:
    """A vector with the sum of each vector's lanes. Folding them together keeps the registers full."""
    joined = k.joined(vectors)
    half = k.target.lanes // 2
    while half:
        lower = [lane for lane in range(joined.lanes) if not lane & half]
        joined = joined.pick(lower) + joined.pick([lane + half for lane in lower])
        half //= 2
    return joined


def _multiply_along_rows(k: Builder, factors: MemRef, matrix: MemRef, out: MemRef) -> None:
    """`_multiply` with vectors of results, whose partial sums are made one after another."""
    queries = factors.shape[0]
    height, terms = matrix.shape
    lanes = k.target.lanes
    across = _vectors_per_query(k) * lanes
    partial_sums = [k.stack_array((lanes, across), FLOAT) for _ in range(queries)]
    for part in k.lanes(height, across):
        every = k.span(0, part.width)
        with k.loop(lanes) as residue:
            totals = [k.variable(k.constant(0, FLOAT, part.width)) for _ in range(queries)]
            with k.loop(_vectors(k, k.number(terms) - k.number(residue))) as step:
                term = residue + step * lanes
                for offset in range(0, part.width, CACHE_LINE_FLOATS):
                    k.prefetch(matrix.pointer(*_ahead(matrix, part.start + offset, term, across)))
                elements = matrix[part, term]
                for query, total in enumerate(totals):
                    total.value = k.fma(factors[query, term], elements, total.value)
            for own_sums, total in zip(partial_sums, totals, strict=True):
                own_sums[residue, every] = total.value
        for query, own_sums in enumerate(partial_sums):
            folded = _fold_rows(own_sums, every, range(lanes))
            out[query, part] = _without_negative_zero(folded)


def _ahead(matrix: MemRef, row: Index, term: Index, across: int) -> tuple[Index, Index]:
    """The place that `_multiply_along_rows` should prefetch: in the next tile of a long row, or else a later term."""
    height = matrix.shape[0]
    if isinstance(height, int) and height <= across:
        return row, term + 2
    return row + across, term


def _fold_rows(array: MemRef, columns: Lanes, rows: range) -> Value:
    """The sum of some rows, in the order of a fold in halves, whose last step adds the even ones to the odd ones."""
    if len(rows) == 1:
        return array[rows[0], columns]
    return _fold_rows(array, columns, rows[::2]) + _fold_rows(array, columns, rows[1::2])


def _without_negative_zero(sums: Value) -> Value:
    """The sums with +0 for −0, as the sign of a zero would tell whether terms of 0 were added."""
    return sums + 0.0


def _vectors_per_query(k: Builder) -> int:
    """How many accumulators each query has, so that those of four queries take half of the registers."""
    return k.target.registers // 8


def _vectors(k: Builder, count: Size) -> Index:
    """How many vectors hold `count` numbers. A count that is less than 0 by under a vector needs none."""
    return k.divmod(count + (k.target.lanes - 1), k.target.lanes)[0]


def _stack_rows(k: Builder, rows: int, columns: int) -> MemRef:
    """A matrix on the stack whose rows are padded to whole vectors."""
    padded = k.stack_array((rows, round_up(columns, k.target.lanes)), FLOAT)
    return padded.part((0, 0), (rows, columns))
