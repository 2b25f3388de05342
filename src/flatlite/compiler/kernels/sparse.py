"""A matrix product with float32 weights that are mostly zeros, which multiplies only by the others.

Each output channel has its zeros in other places, so the vectors cannot run along the channels, as the GEMM
microkernel's do. They run along the pixels: one weight, broadcast, meets one channel of a *block* of pixels. Tensors
have their channels last, so the kernel transposes a block's inputs onto the stack, and its sums back again. Those cost
by the depth plus the channels, where the product costs by the two multiplied, and no other kernel sees the layout.

The weights pick their inputs at random, so those must be in the L1 cache. The depth is therefore cut into *slices*.
The channels are cut into *panels*, which bounds the sums that wait on the stack from one slice to the next.

A panel's packed weights (`selection/sparse.py`) are a stream of 32-bit words. For each slice, and in that for each
*pair* of channels, it holds:

    a header    the number of steps, at least 1; the two channels, in 16 bits each
    each step   a weight of each channel; the byte offsets of their two rows of inputs, in 16 bits each

Two channels at once give enough independent sums to hide the latency of a multiply-add. The one with fewer weights is
filled up with steps that add −0, from a row of zeros after the slice's inputs.

A kernel takes nearly all its sizes at run time, so the layers of a model share a few kernels.
Each sum takes its terms in the order of the depth, so no result depends on the block that its pixel falls in.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flatlite.jit.memref import Index, Lanes

if TYPE_CHECKING:
    from flatlite.compiler.ir.kinds import Blocking
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder, Local
    from flatlite.jit.memref import MemRef, Position
    from flatlite.jit.values import Value

FLOAT = np.dtype(np.float32)
PAIR = 2
HEADER_WORDS = 2
STEP_WORDS = 3
QUAD = 4  # the floats in 128 bits, within which every CPU shuffles cheaply


def sparse_matmul(
    k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue, *, blocking: Blocking, is_one_slice: bool
) -> None:
    """out[*pixel, n] = bias[n] + Σ x[*pixel, d] × w[n, d], where `w` is packed.

    Every array starts with the axes [*pixel, n], whether it varies along them or not.
    """
    product = _Product(k, x, w, bias, finish, blocking)
    depth = k.number(x.shape[-1])
    for block in product.blocks():
        if is_one_slice:  # all panels share one transposition
            is_finite = product.load_inputs(block, 0, depth)
        for panel in product.panels():
            if is_one_slice:
                product.add_slice(block, panel, depth, is_finite, starts_at_bias=True)
            else:
                product.start_at_bias(panel)
                for first_input, length in _pieces(k, depth, blocking.slice):
                    is_finite = product.load_inputs(block, first_input, length)
                    product.add_slice(block, panel, length, is_finite, starts_at_bias=False)
            product.finish_panel(block, panel)


class _Block(NamedTuple):
    """A run of pixels that go through the weights together. Its spare lanes do the product's last pixel again."""

    pixels: Value
    vectors: Value


class _Panel(NamedTuple):
    """A run of output channels, with the place that has been reached in its stream of weights."""

    first: Value
    channels: Value  # how many
    bias: MemRef
    words: MemRef
    cursor: Local


class _Pair(NamedTuple):
    """The weights of two channels, in one slice."""

    channels: list[Value]  # within their panel
    steps: Value
    words: MemRef  # from the first step on


class _Product:
    """Emits the parts of one sparse product. Its arrays on the stack have a column for each pixel of a block."""

    def __init__(self, k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue, blocking: Blocking) -> None:
        self.k = k
        self.lanes = k.target.lanes
        self.x = x
        self.finish = finish
        self.blocking = blocking
        self.pixel_shape = finish.shape[:-1]
        rank = len(self.pixel_shape)
        self.w = w.at(*(0,) * rank)
        self.bias = bias.at(*(0,) * rank)
        self.max_vectors = blocking.pixels // self.lanes
        self.min_vectors = (self.max_vectors + 1) // 2  # only a product with fewer in all would have a shorter block

        self.inputs = k.stack_array((blocking.slice + 1, blocking.pixels), FLOAT)
        self.inputs[blocking.slice, k.span(0, blocking.pixels)] = 0
        self.totals = k.stack_array((blocking.panel, blocking.pixels), FLOAT)
        self.places = k.stack_array((rank, blocking.pixels), np.dtype(np.int64))  # the positions along each axis
        self.input_offsets = k.stack_array((1, blocking.pixels), np.dtype(np.int64)).at(0)  # in bytes

    def blocks(self) -> Iterator[_Block]:
        """A loop over the fewest blocks that cover the pixels. They are nearly equal, since a short one is slow."""
        k = self.k
        pixels_left = k.variable(k.number(reduce(k.times, self.pixel_shape, Index.of(1))))
        blocks_left = k.variable(_ceil_div(k, pixels_left.value, self.blocking.pixels))
        place = [k.variable(k.number(0)) for _ in self.pixel_shape]
        has_pixels = pixels_left.value > 0  # where sizes vary, a thread's piece may come out empty
        with k.when(has_pixels), k.repeat() as again:
            vectors = k.maximum(_ceil_div(k, pixels_left.value, blocks_left.value * self.lanes), self.min_vectors)
            with _loop(k, vectors * self.lanes) as column:
                self._note_place(column, [position.value for position in place])
                self._advance(place, k.number(column) < pixels_left.value - 1)
            yield _Block(k.minimum(vectors * self.lanes, pixels_left.value), vectors)
            pixels_left.value -= vectors * self.lanes
            blocks_left.value -= 1
            again.value = pixels_left.value > 0

    def _note_place(self, column: Index, place: Sequence[Value]) -> None:
        """Write down where one of the block's pixels lies."""
        for axis, position in enumerate(place):
            self.places[axis, column] = position
        self.input_offsets[column] = self.k.number(self.x.at(*place).offset)

    def _advance(self, place: Sequence[Local], condition: Value) -> None:
        """Move `place` on to the next pixel, if `condition` holds. It counts like an odometer, and so never divides."""
        carry = condition
        for axis in range(len(place) - 1, 0, -1):
            moved = place[axis].value + carry.astype(np.int64)
            carry = moved == self.pixel_shape[axis]
            place[axis].value = self.k.select(carry, 0, moved)
        place[0].value += carry.astype(np.int64)

    def panels(self) -> Iterator[_Panel]:
        """A loop over the panels."""
        k = self.k
        for first, count in _pieces(k, k.number(self.finish.shape[-1]), self.blocking.panel):
            yield _Panel(first, count, self.bias.part([first], (count,)), self.w.at(first), k.variable(k.number(0)))

    def load_inputs(self, block: _Block, first_input: Position, length: Value) -> Value:
        """Transpose one slice of a block's inputs onto the stack. The result is true only if all of them are finite."""
        k = self.k
        with k.scope():
            check = k.variable(k.constant(0, FLOAT, self.lanes))
            with _loop(k, block.vectors) as vector:
                offsets = [self.input_offsets[vector * self.lanes + lane] for lane in range(self.lanes)]
                rows = [k.array(self.x.base, FLOAT, offset=offset).part([first_input], (length,)) for offset in offsets]
                quads, _ = k.divmod(length, QUAD)
                with k.loop(quads) as quad:
                    columns = _transposed(k, [row[Lanes(quad * QUAD, QUAD, QUAD)] for row in rows])
                    for number, column in enumerate(columns):
                        self.inputs[quad * QUAD + number, self._span(vector)] = column
                    check.value += reduce(add, columns)
                with k.loop(quads * QUAD, length) as position:
                    column = k.vector([row[position] for row in rows], self.lanes)
                    self.inputs[position, self._span(vector)] = column
                    check.value += column
            return ~k.any(~(abs(check.value) < np.inf))

    def start_at_bias(self, panel: _Panel) -> None:
        with _loop(self.k, panel.channels) as channel:
            start = panel.bias[channel].spread(self.lanes)
            for vector in range(self.max_vectors):
                self.totals[channel, self._span(vector)] = start

    def add_slice(self, block: _Block, panel: _Panel, length: Value, is_finite: Value, *, starts_at_bias: bool) -> None:
        """Add the products of the slice that is on the stack to a panel's sums, and move its cursor past the slice."""
        k = self.k
        start = panel.cursor.value
        for vectors in range(self.min_vectors, self.max_vectors + 1):
            with k.when(block.vectors == vectors):
                for pair in self._pairs(panel):
                    self._multiply(pair, vectors, panel.bias if starts_at_bias else None)
        with k.when(~is_finite), _loop(k, block.vectors) as vector:
            panel.cursor.value = start
            self._restore_nans(panel, length, vector)

    def _multiply(self, pair: _Pair, vectors: int, bias: MemRef | None) -> None:
        """The microkernel: a register tile of two channels by so many vectors of pixels, through the pair's steps."""
        k = self.k
        spans = [self._span(vector) for vector in range(vectors)]
        tile = []
        for channel in pair.channels:
            if bias:
                starts = [bias[channel].spread(self.lanes)] * vectors
            else:
                starts = [self.totals[channel, span] for span in spans]
            tile.append([k.variable(start) for start in starts])
        for terms in self._steps(pair):
            for totals, (weight, row) in zip(tile, terms, strict=True):
                weights = weight.spread(self.lanes)
                for total, span in zip(totals, spans, strict=True):
                    total.value = k.fma(row[span], weights, total.value)
        for channel, totals in zip(pair.channels, tile, strict=True):
            for total, span in zip(totals, spans, strict=True):
                self.totals[channel, span] = total.value

    def _restore_nans(self, panel: _Panel, length: Value, vector: Index) -> None:
        """Make a NaN of each sum, in one vector of pixels, that skipped a zero times a NaN or an infinity.

        That is each sum whose own weights met fewer such inputs than the slice has.
        """
        k = self.k
        span = self._span(vector)
        zero = k.constant(0, np.int32, self.lanes)

        def count_in(counter: Local, row: MemRef) -> None:
            counter.value = k.select(abs(row[span]) < np.inf, counter.value, counter.value + 1)

        in_slice = k.variable(zero)
        with _loop(k, length) as row:
            count_in(in_slice, self.inputs.at(row))
        for pair in self._pairs(panel):
            counters = [k.variable(zero) for _ in pair.channels]
            for terms in self._steps(pair):
                for counter, (_, inputs) in zip(counters, terms, strict=True):
                    count_in(counter, inputs)
            for channel, met in zip(pair.channels, counters, strict=True):
                self.totals[channel, span] = k.select(met.value < in_slice.value, np.nan, self.totals[channel, span])

    def finish_panel(self, block: _Block, panel: _Panel) -> None:
        """Transpose a panel's sums back, four pixels at a time, and give them to the epilogue."""
        k = self.k
        with _loop(k, _ceil_div(k, block.pixels, QUAD)) as quad:
            own_pixels = Lanes(quad * QUAD, QUAD, QUAD)
            place_of = partial(self._place, own_pixels.start)
            for row in range(QUAD):  # load the places before the loop, whose own loads then reuse them
                place_of(row)
            for columns in k.lanes(panel.channels):
                quads = [self.totals[columns.start + lane, own_pixels] for lane in range(self.lanes)]
                rows = [[row] for row in _transposed(k, quads)]
                self.finish.tile(place_of, columns._replace(start=columns.start + panel.first), rows)

    def _place(self, first: Index, row: Position) -> tuple[Value, ...]:
        """The position along each axis of the block's pixel `first + row`."""
        return tuple(self.places.load((axis, first + row), once=True) for axis in range(len(self.pixel_shape)))

    def _pairs(self, panel: _Panel) -> Iterator[_Pair]:
        """A loop over the pairs of the slice at the panel's cursor, which it moves on."""
        k = self.k
        cursor = panel.cursor
        with _loop(k, _ceil_div(k, panel.channels, PAIR)):
            header = panel.words.part([cursor.value], (HEADER_WORDS,))
            steps = header[0].astype(np.int64)
            yield _Pair(_halves(header[1]), steps, header.part([HEADER_WORDS], (0,)))
            cursor.value += steps * STEP_WORDS + HEADER_WORDS

    def _steps(self, pair: _Pair) -> Iterator[list[tuple[Value, MemRef]]]:
        """A loop over a pair's steps. It gives a weight for each channel, with the row of inputs that it multiplies."""
        k = self.k
        with _loop(k, pair.steps) as step:
            words = pair.words.part([step * STEP_WORDS], (STEP_WORDS,))
            rows = [k.array(self.inputs.base, FLOAT, offset=offset) for offset in _halves(words[PAIR])]
            yield [(words.load(number, FLOAT), row) for number, row in enumerate(rows)]

    def _span(self, vector: Position) -> Lanes:
        """The columns of one of a block's vectors."""
        return self.k.span(vector * self.lanes, self.lanes)


@contextmanager
def _loop(k: Builder, count: Value) -> Iterator[Index]:
    """A loop over `range(count)`, where `count` is at least 1. It needs no test before its first iteration."""
    with k.scope():
        counter = k.variable(k.number(0))
        with k.repeat() as again:
            yield Index.of(counter.value)
            counter.value += 1
            again.value = counter.value != count


def _pieces(k: Builder, extent: Value, size: int) -> Iterator[tuple[Value, Value]]:
    """One loop over pieces of `size`, as their starts and lengths. The last may be shorter."""
    with _loop(k, _ceil_div(k, extent, size)) as number:
        start = k.number(number * size)
        yield start, k.minimum(extent - start, size)


def _ceil_div(k: Builder, number: Value, divisor: Value | int) -> Value:
    quotient, _ = k.divmod(number + divisor - 1, divisor)
    return k.number(quotient)


def _halves(word: Value) -> list[Value]:
    """The low and the high 16 bits of a word."""
    unsigned = word.view(np.uint32)
    return [(unsigned & 0xFFFF).astype(np.int64), (unsigned >> 16).astype(np.int64)]


def _transposed(k: Builder, quads: Sequence[Value]) -> list[Value]:
    """The four columns of a matrix that has a row of four floats for each lane of a vector.

    Every fourth row goes into one vector as it is loaded. What is left is a 4 × 4 transpose within each 128 bits,
    which takes two rounds of interleaving.
    """
    lanes = len(quads)
    a, b, c, d = (k.joined(quads[first::QUAD]) for first in range(QUAD))

    def shuffled(left: Value, right: Value, pattern: tuple[int, ...]) -> Value:
        """The same shuffle in each 128 bits. In the `pattern`, 0 to 3 are lanes of `left`, and 4 to 7 of `right`."""
        order = [base + lane % QUAD + lane // QUAD * lanes for base in range(0, lanes, QUAD) for lane in pattern]
        return left.pick(order, right)

    columns = []
    for pattern in (0, 4, 1, 5), (2, 6, 3, 7):
        upper = shuffled(a, b, pattern)
        lower = shuffled(c, d, pattern)
        columns += [shuffled(upper, lower, (0, 1, 4, 5)), shuffled(upper, lower, (2, 3, 6, 7))]
    return columns
