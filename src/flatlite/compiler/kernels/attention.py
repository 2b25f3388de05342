"""Fused attention, softmax(scores) × values, by the online softmax of FlashAttention.

The matrix of scores is never stored. A tile of queries meets the keys one block at a time, and each query carries the
largest score so far, the total of its exponentials, and the weighted mean of the values so far. For each block:

    new_maximum = max(maximum, the block's scores)
    kept        = total × exp(maximum − new_maximum)        the earlier keys' total, on the new scale
    weights     = exp(scores − new_maximum)
    total       = kept + Σ weights
    sums        = sums × (kept / total) + Σ (weights / total) × values

So weights are normalised before they meet the values, as a plain softmax would have them, and no division is left for
the end. Keys that a mask rules out at either end, such as the unused part of a KV cache, are not read at all.
"""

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
    from flatlite.jit.memref import Index, Lanes, MemRef, Position, Size
    from flatlite.jit.values import Value

RULED_OUT = -1e30  # a mask of this or less leaves its key a weight of exactly 0
FLOAT = np.dtype(np.float32)
LOWEST = float(np.finfo(FLOAT).min)  # not −∞, so that a block of scores that all are −∞ weighs 0, not NaN
INT32_MAX = 2**31 - 1


def live_keys(k: Builder, mask: MemRef, found: MemRef) -> None:
    """Find the span of keys that one query may see, from its row of the mask.

    `found` gets the first key that is not ruled out, and the one after the last. If all are ruled out, all count.
    """

    def extreme_key(how: str, if_none: int) -> Value:
        def live_positions(value: Value, keys: Lanes) -> Value:
            is_ruled_out = value <= RULED_OUT
            positions = k.iota(value.lanes) + k.number(keys.start).astype("int32")
            return k.select(is_ruled_out, if_none, positions)

        return reduced(k, mask, how, "int32", live_positions)

    lowest = extreme_key("min", INT32_MAX)
    highest = extreme_key("max", -1)
    first = k.select(highest < 0, 0, lowest)
    stop = k.select(highest < 0, INT32_MAX, highest + 1)
    found[0] = first
    found[1] = stop


def attention(
    k: Builder, queries: MemRef, keys: MemRef, values: MemRef, live: MemRef, *rest: Any,
    scoring: Sequence[Instruction], beta: float, rows: int, across: int, block: int,
) -> None:  # fmt: skip
    """out[q, n] = Σ softmax(beta × scoring(Σ queries[q, d] × keys[key, d], masks[q, key]))[key] × values[n, key]

    Every array starts with the axes [q, n]. After those, `queries` has [d], `keys` has [key, d], `values` and each mask
    have [key], and `live` has the two ends of the query's span. `rest` is the masks, and then the epilogue.

    Vectors run along a tile of `across` queries, so the softmax needs no sum over lanes, and keys and values may have
    any layout. The keys come a `block` at a time. Both products use the GEMM microkernel, `rows` rows at a time.

    A tile of queries reads every key that any of them may see. For each query, the keys outside its own span in `live`
    are then left out, and not just weighted by 0, so that a NaN among them does not reach it by way of its neighbours.
    """
    *masks, finish = rest
    length, depth = keys.shape[2:]
    width = finish.shape[1]
    has_one_span = isinstance(live.strides[0], int) and live.strides[0] == 0  # for all queries
    # In each of these, a column belongs to one query of the tile.
    tile_queries = k.stack_array((depth, across), FLOAT)
    sums = k.stack_array((width, across), FLOAT)
    scores = k.stack_array((block, across), FLOAT)

    for tile in k.lanes(finish.shape[0], across):
        every = k.span(0, tile.width)  # the tile's columns, with any spare lanes
        present = tile._replace(start=tile.start * 0)  # only those that hold a query
        with k.loop(depth) as d:
            tile_queries[d, every] = queries[tile, 0, d]
        maximum = k.variable(k.constant(LOWEST, FLOAT, tile.width))
        total = k.variable(k.constant(0, FLOAT, tile.width))

        spans = live_spans(k, live, tile.start, tile.count, length)
        first_block = k.divmod(spans.first, block)[0]
        stop_block = k.divmod(spans.stop + (block - 1), block)[0]
        with k.loop(first_block, stop_block) as number:
            # Blocks end at multiples of `block`, wherever the tile's span starts.
            start = k.maximum(k.number(number * block), spans.first)
            count = k.minimum(k.number(number * block + block), spans.stop) - start

            block_keys = keys.at(0, 0).part((start, 0), (count, depth))
            for key, score in _products(k, block_keys, tile_queries, every, rows):
                scores[key, every] = score
            if len(scoring) > 2:  # it does more than take the product and store it
                windows = [_mask_window(mask, tile, start) for mask in masks]
                with k.loop(count) as key:
                    Epilogue(k, scoring, [*windows, scores])((key, present), scores[key, every])
            if not has_one_span:
                _fill_unseen(k, scores, live, tile, spans, start, count, -np.inf)

            old_maximum = maximum.value
            with k.loop(count) as key:
                maximum.value = combiner(k, "greater")(scores[key, every], maximum.value)
            is_first = total.value == 0  # until a key has weight, the sums are NaN
            kept = total.value * weight_of(k, old_maximum - maximum.value, beta)
            total.value = kept
            with k.loop(count) as key:
                weight = weight_of(k, scores[key, every] - maximum.value, beta)
                scores[key, every] = weight
                total.value += weight
            kept_share = kept / total.value
            inverse = 1 / total.value
            with k.loop(count) as key:
                scores[key, every] = scores[key, every] * inverse
            if not has_one_span:
                _fill_unseen(k, scores, live, tile, spans, start, count, GAP)

            block_values = values.at(0).part((0, start), (width, count))
            for n, added in _products(k, block_values, scores, every, rows, has_gaps=not has_one_span):
                earlier = k.select(is_first, 0, sums[n, every])
                sums[n, every] = k.fma(earlier, kept_share, added)

        with k.loop(tile.count) as query:
            for columns in k.lanes(width):
                finish((tile.start + query, columns), sums[columns, query])


def _products(
    k: Builder, left: MemRef, right: MemRef, columns: Lanes, rows: int, *, has_gaps: bool = False
) -> Iterator[tuple[Index, Value]]:
    """A loop over the rows of the matrix product `left` × `right`, which gives each row's number and its `columns`.

    `right` is a stack array. With `has_gaps`, an element of it that is `GAP` is no term of its sum.
    """
    height, depth = left.shape
    across = right.shape[1]
    weights = k.array(right.base, FLOAT, (across, depth), (1, across))  # transposed, as `multiply` takes them
    for first, count in k.tiles(height, rows):
        inputs = [left.at(first + row) for row in range(count)]
        tile = multiply(k, inputs, weights, None, columns, FLOAT_DOT)
        if has_gaps:
            tile = without_gaps(k, tile, left.part((first, 0), left.shape).at, weights, None, columns)
        for row, totals in enumerate(tile):
            yield first + row, k.joined(totals)


def _mask_window(mask: MemRef, tile: Lanes, start: Value) -> MemRef:
    """The mask from the key `start` and the tile's first query on, as [key, query] like the scores."""
    query_stride, _, key_stride = mask.strides
    return mask.at(tile.start, 0, start).strided((key_stride, query_stride))


def weight_of(k: Builder, difference: Value, beta: float) -> Value:
    """exp(beta × difference), where `difference` is a score less the maximum."""
    return exp_negative(k, difference if beta == 1 else difference * beta)


class Spans(NamedTuple):
    """Two ranges of keys: those that some query of a tile may see, and the shared ones, which all of them may."""

    first: Value
    stop: Value
    shared_first: Value
    shared_stop: Value


def live_spans(k: Builder, live: MemRef, start: Position, count: Size, length: Size) -> Spans:
    """The union and the intersection of the spans of `count` queries from `start`, among `length` keys."""
    with k.scope():
        first = k.variable(k.number(length))
        shared_stop = k.variable(k.number(length))
        stop = k.variable(k.number(0))
        shared_first = k.variable(k.number(0))
        with k.loop(start, start + count) as query:
            own_first = live[query, 0, 0].astype("int64")
            own_stop = live[query, 0, 1].astype("int64")
            first.value = k.minimum(first.value, own_first)
            stop.value = k.maximum(stop.value, own_stop)
            shared_first.value = k.maximum(shared_first.value, own_first)
            shared_stop.value = k.minimum(shared_stop.value, own_stop)
        return Spans(first.value, k.minimum(stop.value, k.number(length)), shared_first.value, shared_stop.value)


def _fill_unseen(
    k: Builder, scores: MemRef, live: MemRef, tile: Lanes, spans: Spans, start: Value, count: Value, fill: float
) -> None:
    """In a block of `count` keys from `start`, set each query's scores to `fill` for the keys outside its own span."""
    every = k.span(0, tile.width)
    own_first = live[tile, 0, 0]
    own_length = (live[tile, 0, 1] - own_first).view(np.uint32)
    for key in _keys_not_shared(k, spans, start, count):
        position = (start + k.number(key)).astype(np.int32)
        is_seen = (position - own_first).view(np.uint32) < own_length  # an earlier key wraps around
        scores[key, every] = k.select(is_seen, scores[key, every], fill)


def _keys_not_shared(k: Builder, spans: Spans, start: Value, count: Value) -> Iterator[Index]:
    """A loop over the places in a block of `count` keys from `start`, which jumps over those that all queries see."""
    before = k.minimum(k.maximum(spans.shared_first - start, 0), count)
    skipped = k.maximum(k.minimum(spans.shared_stop - start, count) - before, 0)
    with k.loop(count - skipped) as iteration:
        yield iteration + k.select(k.number(iteration) < before, k.number(0), skipped)
