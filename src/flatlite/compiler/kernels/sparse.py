"""A matrix product with float32 weights that are mostly zeros, which multiplies only by the others.

Each output channel has its zeros in other places, so the vectors cannot run along the channels, as the GEMM
microkernel's do. They run along the pixels: one weight, broadcast, meets one channel of a *block* of pixels. Tensors
have their channels last, so the kernel transposes a block's inputs onto the stack, and its sums back again. Those cost
by the depth plus the channels, where the product costs by the two multiplied, and no other kernel sees the layout.

The weights pick their inputs at random, so those must be in the L1 cache. The depth is therefore cut into *slices*.
The channels are cut into *panels*, which bounds the sums that wait on the stack from one slice to the next.

A panel's packed weights (`selection/sparse.py`) are a stream of 32-bit words. For each slice, and in that for each
*pair* of channels, it holds:

    a header    the number of steps; the two channels, in 16 bits each
    each step   a weight of each channel; the byte offsets of their two rows of inputs, in 16 bits each

Two channels at once give enough independent sums to hide the latency of a multiply-add. The one with fewer weights is
filled up with steps that add −0, from a row of zeros after the slice's inputs.

Each sum takes its terms in the order of the depth, so no result depends on the block that its pixel falls in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flatlite.base.integers import ceil_div
from flatlite.jit.memref import Index, Lanes

if TYPE_CHECKING:
    from flatlite.compiler.ir.kinds import Blocking
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder, Local
    from flatlite.jit.memref import MemRef, Position, Size
    from flatlite.jit.values import Value

FLOAT = np.dtype(np.float32)
PAIR = 2
HEADER_WORDS = 2
STEP_WORDS = 3
QUAD = 4  # the floats in 128 bits, within which every CPU shuffles cheaply


class _Block(NamedTuple):
    """A run of pixels that go through the weights together."""

    first: Value
    vectors: Value  # how many its pixels take; the last may be partly filled


def sparse_matmul(k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue, *, blocking: Blocking) -> None:
    """out[*pixel, n] = bias[n] + Σ x[*pixel, d] × w[n, d], where `w` is packed.

    Every array starts with the axes [*pixel, n], whether it varies along them or not.
    """
    product = _Product(k, x, w, bias, finish, blocking)
    depth = x.shape[-1]
    channels = finish.shape[-1]
    is_one_slice = depth <= blocking.slice
    for block in product.blocks():
        if is_one_slice:  # all panels share one transposition
            is_finite = product.load_inputs(block, 0, depth)
        for first_channel, channel_count in _pieces(k, channels, blocking.panel):
            panel = product.panel(first_channel, channel_count)
            if is_one_slice:
                product.add_slice(block, panel, depth, is_finite, starts_at_bias=True)
            else:
                product.start_at_bias(panel)
                for first_input, length in _pieces(k, depth, blocking.slice):
                    is_finite = product.load_inputs(block, first_input, length)
                    product.add_slice(block, panel, length, is_finite, starts_at_bias=False)
            product.finish_panel(block, panel)


class _Panel(NamedTuple):
    """A run of output channels, with the place that has been reached in its stream of weights."""

    first: Index
    count: Size
    bias: MemRef
    words: MemRef
    cursor: Local


class _Pair(NamedTuple):
    """The weights of two channels, in one slice."""

    channels: list[Value]  # within their panel
    steps: Value
    words: MemRef  # from the first step on


class _Product:
    """Emits the parts of one sparse product. Both of its arrays on the stack have a column for each pixel of a block."""

    def __init__(self, k: Builder, x: MemRef, w: MemRef, bias: MemRef, finish: Epilogue, blocking: Blocking) -> None:
        self.k = k
        self.lanes = k.target.lanes
        self.x = x
        self.finish = finish
        self.pixel_shape = finish.shape[:-1]
        origin = (0,) * len(self.pixel_shape)
        self.w = w.at(*origin)
        self.bias = bias.at(*origin)
        self.pixels = k.number(reduce(k.times, self.pixel_shape, Index.of(1)))
        self.max_vectors = blocking.pixels // self.lanes
        self.inputs = k.stack_array((blocking.slice + 1, blocking.pixels), FLOAT)
        self.totals = k.stack_array((blocking.panel, blocking.pixels), FLOAT)
        self.inputs[blocking.slice, k.span(0, blocking.pixels)] = 0

    def blocks(self) -> Iterator[_Block]:
        """A loop over the fewest blocks that cover the pixels. They are nearly equal, since a short one is slow."""
        k = self.k
        vectors = _ceil_div(k, self.pixels, self.lanes)
        blocks = _ceil_div(k, vectors, self.max_vectors)
        done = k.variable(k.number(0))
        with k.loop(blocks) as number:
            count = _ceil_div(k, vectors - done.value, blocks - k.number(number))
            yield _Block(done.value * self.lanes, count)
            done.value += count

    def panel(self, first: Index, count: Size) -> _Panel:
        k = self.k
        return _Panel(first, count, self.bias.part([first], (count,)), self.w.at(first), k.variable(k.number(0)))

    def load_inputs(self, block: _Block, first_input: Position, length: Size) -> Value:
        """Transpose one slice of a block's inputs onto the stack. The result is true only if all of them are finite."""
        k = self.k
        with k.scope():
            check = k.variable(k.constant(0, FLOAT, self.lanes))
            with k.loop(block.vectors) as vector:
                numbers = [self._clamped(vector * self.lanes + block.first + lane) for lane in range(self.lanes)]
                rows = [self._input_of(number) for number in numbers]
                for start, count in k.tiles(length, QUAD):
                    quads = [row[Lanes(start + first_input, count, QUAD)] for row in rows]
                    columns = _transposed(k, quads)[:count]
                    for offset, column in enumerate(columns):
                        self.inputs[start + offset, self._span(vector)] = column
                    check.value += reduce(add, columns)
            return ~k.any(~(abs(check.value) < np.inf))

    def start_at_bias(self, panel: _Panel) -> None:
        with self.k.loop(panel.count) as channel:
            start = panel.bias[channel].spread(self.lanes)
            for vector in range(self.max_vectors):
                self.totals[channel, self._span(vector)] = start

    def add_slice(self, block: _Block, panel: _Panel, length: Size, is_finite: Value, *, starts_at_bias: bool) -> None:
        """Add the products of the slice that is on the stack to a panel's sums, and move its cursor past the slice."""
        k = self.k
        start = panel.cursor.value
        for vectors in range(1, self.max_vectors + 1):
            with k.when(block.vectors == vectors):
                for pair in self._pairs(panel):
                    self._multiply(pair, vectors, panel.bias if starts_at_bias else None)
        with k.when(~is_finite), k.loop(block.vectors) as vector:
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

    def _restore_nans(self, panel: _Panel, length: Size, vector: Index) -> None:
        """Make a NaN of each sum, in one vector of pixels, that skipped a zero times a NaN or an infinity.

        That is each sum whose own weights met fewer such inputs than the slice has.
        """
        k = self.k
        span = self._span(vector)
        zero = k.constant(0, np.int32, self.lanes)

        def count_in(counter: Local, row: MemRef) -> None:
            counter.value = k.select(abs(row[span]) < np.inf, counter.value, counter.value + 1)

        in_slice = k.variable(zero)
        with k.loop(length) as row:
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
        filled = k.minimum(self.pixels - block.first, block.vectors * self.lanes)
        with k.loop(_ceil_div(k, filled, QUAD)) as quad:
            own_pixels = Lanes(quad * QUAD, QUAD, QUAD)
            place = self._places(quad * QUAD + block.first)
            for columns in k.lanes(panel.count):
                quads = [self.totals[columns.start + lane, own_pixels] for lane in range(self.lanes)]
                rows = [[row] for row in _transposed(k, quads)]
                self.finish.tile(place, columns._replace(start=columns.start + panel.first), rows)

    def _places(self, first: Index) -> Callable[[Position], tuple[Position, ...]]:
        """The function from a row of a quad to its pixel's place. The four are worked out here, outside any loop."""
        known = [self._unravel(self._clamped(first + row)) for row in range(QUAD)]

        def place(row: Position) -> tuple[Position, ...]:
            return known[row] if isinstance(row, int) else self._unravel(self._clamped(first + row))

        return place

    def _pairs(self, panel: _Panel) -> Iterator[_Pair]:
        """A loop over the pairs of the slice at the panel's cursor, which it moves on."""
        k = self.k
        cursor = panel.cursor
        with k.loop(_ceil_div(k, k.number(panel.count), PAIR)):
            header = panel.words.part([cursor.value], (HEADER_WORDS,))
            steps = header[0].astype(np.int64)
            yield _Pair(_halves(header[1]), steps, header.part([HEADER_WORDS], (0,)))
            cursor.value += steps * STEP_WORDS + HEADER_WORDS

    def _steps(self, pair: _Pair) -> Iterator[list[tuple[Value, MemRef]]]:
        """A loop over a pair's steps. It gives a weight for each channel, with the row of inputs that it multiplies."""
        k = self.k
        with k.loop(pair.steps) as step:
            words = pair.words.part([step * STEP_WORDS], (STEP_WORDS,))
            rows = [k.array(self.inputs.base, FLOAT, offset=offset) for offset in _halves(words[PAIR])]
            yield [(words.load(number, FLOAT), row) for number, row in enumerate(rows)]

    def _span(self, vector: Position) -> Lanes:
        """The columns of one of a block's vectors."""
        return self.k.span(vector * self.lanes, self.lanes)

    def _clamped(self, pixel: Index) -> Value:
        """A pixel's number, or the last pixel's if it lies past the end. Spare lanes thus do the last pixel again."""
        return self.k.minimum(self.k.number(pixel), self.pixels - 1)

    def _unravel(self, pixel: Position) -> tuple[Position, ...]:
        """A pixel's position along each axis, from its number."""
        inner: list[Position] = []
        for extent in self.pixel_shape[:0:-1]:
            pixel, position = self.k.divmod(pixel, extent)
            inner.insert(0, position)
        return pixel, *inner

    def _input_of(self, pixel: Value) -> MemRef:
        """A pixel's inputs. If all pixels are evenly spaced, as most often, finding them takes no division."""
        rank = len(self.pixel_shape)
        strides = self.x.strides[:rank]
        extents = self.pixel_shape[1:]
        is_known = all(isinstance(size, int) for size in (*strides, *extents))
        if is_known and all(strides[axis] == strides[axis + 1] * extent for axis, extent in enumerate(extents)):
            return self.x.at(*(0,) * (rank - 1), pixel, 0)
        return self.x.at(*self._unravel(pixel), 0)


def _pieces(k: Builder, extent: int, size: int) -> Iterator[tuple[Index, Size]]:
    """One loop over pieces of `size`, as their starts and lengths. Unless all are equal, the length is a value."""
    size = min(size, extent)
    with k.loop(ceil_div(extent, size)) as number:
        start = number * size
        yield start, size if extent % size == 0 else k.minimum(extent - k.number(start), size)


def _ceil_div(k: Builder, number: Value, divisor: Size) -> Value:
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
