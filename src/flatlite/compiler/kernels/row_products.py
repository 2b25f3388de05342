"""Dot products with rows of a table that are chosen at run time: the kernel of SPARSE_OUTPUT_FULLY_CONNECTED.

The rows are read where they lie, so nothing is packed, and vectors run along the depth. Each row is used once and comes
from a random place, which the CPU cannot foresee. So the kernel is bound by the memory's latency, and it prefetches the
rows of later candidates while it multiplies those of the present ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from flatlite.compiler.kernels.gather import checked_indices
from flatlite.jit.memref import Index, Lanes
from flatlite.jit.targets import FLOAT_DOT, Dot

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef, Position, Size
    from flatlite.jit.values import Value

TILE_ROWS = 4  # they share each load of the query, and their sums hide each other's latency
PREFETCH_DISTANCE = 8  # in candidates
MAX_PREFETCHED_BYTES = 512  # of a row; the CPU's own prefetcher follows a longer one
CACHE_LINE_BYTES = 64
SIGN_BIT = 0x80


def row_products(k: Builder, x: MemRef, lookup: MemRef, weights: MemRef, *rest: Any) -> None:
    """Result 0 at [b, c] is x[b] · weights[r], for the row r = lookup[b, c]. Each r is checked.

    Every array starts with the axes [b, c]. `rest` is any tables with a number for each row, such as a bias, and then
    the epilogue. Each table gives one more result: its number for r. Bytes are summed in int32, and floats in float32.
    """
    finish: Epilogue = rest[-1]
    tables = [table.at(0, 0) for table in rest[:-1]]
    weights = weights.at(0, 0)
    dot = FLOAT_DOT if x.dtype.kind == "f" else k.target.byte_dot or k.target.word_dot
    queries, candidates = lookup.shape

    with k.loop(queries) as b:
        query = x.at(b, 0)
        start = _starting_sums(k, dot, query)
        for first, count in k.tiles(candidates, TILE_ROWS):
            rows = []
            for member in range(count):
                rows += checked_indices(k, lookup.part((b, first + member), (1, 1)).at(0), weights.shape[:1])
                _prefetch(k, _later_row(k, lookup, b, first + member), weights, tables)
            results = [_sums(k, dot, start, query, [weights.at(row) for row in rows])]
            results += [[table[row] for row in rows] for table in tables]
            columns = k.span(first, count)
            finish((b, columns), *(k.vector(scalars, columns.width) for scalars in results))


def _sums(k: Builder, dot: Dot, start: Value, query: MemRef, rows: Sequence[MemRef]) -> list[Value]:
    """The dot product of the query with each row, as scalars. Each has one accumulator, which begins as `start`."""
    with k.scope():
        totals = [k.variable(start) for _ in rows]
        for span in _steps(k, dot, query.shape[0]):
            values = _loaded(k, query, span)
            for total, row in zip(totals, rows, strict=True):
                total.value = _multiply_add(k, dot, total.value, _loaded(k, row, span), values)
        return [k.fold(lambda a, b: a + b, total.value) for total in totals]


def _multiply_add(k: Builder, dot: Dot, total: Value, weights: Value, values: Value) -> Value:
    """One step of a sum. Where the instruction wants one operand unsigned, the weights are given to it plus 128."""
    if dot.x == "uint8":
        return k.dot(dot, total, weights.view("uint8") ^ SIGN_BIT, values)
    return k.dot(dot, total, weights.astype(dot.x), values.astype(dot.w))


def _starting_sums(k: Builder, dot: Dot, query: MemRef) -> Value:
    """An accumulator's first value: zeros, or −128 × the query's codes to undo the offset of `_multiply_add`."""
    zeros = k.constant(0, dot.total, k.target.lanes)
    if dot.x != "uint8":
        return zeros
    with k.scope():
        excess = k.variable(zeros)
        for span in _steps(k, dot, query.shape[0]):
            offsets = k.constant(SIGN_BIT, "uint8", span.width)
            excess.value = k.dot(dot, excess.value, offsets, _loaded(k, query, span))
        return -excess.value


def _steps(k: Builder, dot: Dot, depth: Size) -> Iterator[Lanes]:
    """Cover the depth with the operands of one `dot` instruction each. The last may be partly filled."""
    width = k.target.lanes * dot.group
    if isinstance(depth, int):
        for start, count in k.tiles(depth, width):
            yield Lanes(start, count, width)
        return
    whole, rest = k.divmod(depth, width)
    with k.loop(whole) as step:
        yield Lanes(step * width, width, width)
    with k.when(k.number(rest) > 0):
        yield Lanes(whole * width, k.number(rest), width)


def _loaded(k: Builder, row: MemRef, span: Lanes) -> Value:
    """Part of a row, with zeros in the spare lanes. A row of one element may have stride 0, which would fill them."""
    values = row[span]
    is_broadcast = isinstance(row.strides[0], int) and row.strides[0] == 0
    return k.select(k.mask(span), values, 0) if is_broadcast else values


def _later_row(k: Builder, lookup: MemRef, b: Index, c: Position) -> Value:
    """The row of a candidate that comes a little after [b, c]: of this query, or else of the next, if there is one."""
    queries, candidates = map(k.number, lookup.shape)
    ahead = k.number(c + PREFETCH_DISTANCE)
    is_past_end = ahead >= candidates
    later_b = k.select(is_past_end, k.minimum(k.number(b + 1), queries - 1), k.number(b))
    later_c = k.select(is_past_end, k.minimum(ahead - candidates, candidates - 1), ahead)
    return lookup[later_b, later_c].astype("int64")


def _prefetch(k: Builder, row: Value, weights: MemRef, tables: Sequence[MemRef]) -> None:
    """Start to fetch what a candidate needs. Its row has not been checked yet, but a prefetch cannot fault."""
    depth = weights.shape[1]
    item_size = weights.dtype.itemsize
    length = MAX_PREFETCHED_BYTES // item_size
    if isinstance(depth, int):
        length = min(length, depth)
    # A row need not start on a cache line, so its last element may lie in one more.
    for position in *range(0, length - 1, CACHE_LINE_BYTES // item_size), length - 1:
        k.prefetch(weights.pointer(row, position))
    for table in tables:
        k.prefetch(table.pointer(row))
