"""The output transform of a float Winograd convolution, which also keeps each output to its own window.

The transforms mix all pixels of a tile, and rely on those outside an output's window to cancel. They cancel only to
within their own rounding: a fill of −1e9 leaves hundreds behind, and a NaN or an infinity never cancels. So an output
is taken from the transform only if its window has a fair share of the tile's *energy*: the sum of the squares of its
inputs, each times the sum of the squares of its channel's weights. Any other output is *unsafe*, and is computed
directly. The test is relative, so a tile of values that all are large is safe.

The choice depends on nothing but the tile's inputs. It is made for each output, so it is the same whether or not
the outputs beyond the image's edge are computed too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from flatlite.compiler.kernels.formulas import combination
from flatlite.compiler.kernels.matmul import multiply
from flatlite.jit.targets import FLOAT_DOT

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef, Position
    from flatlite.jit.values import Value

T = TypeVar("T")
Matrix = tuple[tuple[int, ...], ...]
Stages = tuple[Matrix, ...]  # sparse factors of a matrix, in the order of use. Each row of each has a 1.
Pixel = tuple[int, ...]  # a row and a column
FLOAT = np.dtype(np.float32)
WINDOW = tuple(product(range(3), repeat=2))

# Of a tile's energy to a window's. An even tile of 6 × 6 has 4, and the rounding error grows with the square root.
MAX_ENERGY_RATIO = 64


def both_ways(stages: Stages, flat: Sequence[T], combine: Callable[..., T]) -> list[Sequence[T]]:
    """M × cells × Mᵀ for the matrix M of the `stages`. `flat` has the cells by rows; `combine` is a `combination`."""

    def combined(factors: Sequence[int], row: Sequence[T]) -> T:
        terms = [term for term in zip(factors, row, strict=True) if term[0]]
        terms.sort(key=lambda term: term[0] != 1)
        if len(terms) == 1:
            return terms[0][1]
        return combine(*(cell for _, cell in terms), factors=tuple(factor for factor, _ in terms))

    def transformed(row: Sequence[T]) -> Sequence[T]:
        for matrix in stages:
            row = [combined(factors, row) for factors in matrix]
        return row

    span = len(stages[0][0])
    cells = [flat[first : first + span] for first in range(0, len(flat), span)]
    for _ in range(2):
        cells = list(zip(*map(transformed, cells), strict=True))
    return cells


def output_transform(
    k: Builder, sums: MemRef, cells: MemRef, weights: MemRef, gains: MemRef, finish: Epilogue,
    *, stages: Stages, height: int, width: int,
) -> None:  # fmt: skip
    """Give `finish` the first `height` × `width` outputs of one tile, row by row.

    Every array starts with the output channels. After that, `sums` has the transform's planes, `cells` the tile's
    inputs as [row, column, depth], `weights` the plain 3 × 3 filter, and `gains` each input channel's squared weights.
    """
    tile, lanes = cells.at(0), k.target.lanes
    unsafe, costly = _classify_outputs(k, tile, gains.at(0), height, width)
    held = k.stack_array((height * width, lanes), FLOAT)
    every = k.span(0, lanes)

    def replace_unsafe(columns: Lanes) -> None:
        with k.loop(height) as row:
            first = row * width
            direct = [k.variable(k.constant(0, FLOAT, lanes)) for _ in range(width)]
            with k.when((costly >> k.number(first).astype(np.int32)) & (2**width - 1) != 0):
                windows = [_window(tile, row, column) for column in range(width)]
                products = multiply(k, windows, weights, None, columns, FLOAT_DOT, unrolling=1)
                for variable, [total] in zip(direct, products, strict=True):
                    variable.value = total
            bits = (unsafe >> k.number(first).astype(np.int32)).spread(lanes)
            for column, variable in enumerate(direct):
                is_unsafe = bits & (1 << column) != 0
                held[first + column, every] = k.select(is_unsafe, variable.value, held[first + column, every])

    for columns in k.lanes(finish.shape[0]):
        planes = [sums[columns, plane] for plane in range(sums.shape[1])]
        outputs = both_ways(stages, planes, lambda *terms, factors: combination(k, *terms, factors=factors))
        totals = [k.variable(outputs[row][column]) for row, column in product(range(height), range(width))]
        with k.when(unsafe != 0):
            for place, total in enumerate(totals):
                held[place, every] = total.value
            replace_unsafe(columns)
            for place, total in enumerate(totals):
                total.value = held[place, every]
        finish((columns,), *(total.value for total in totals))


def _classify_outputs(k: Builder, tile: MemRef, gains: MemRef, height: int, width: int) -> tuple[Value, Value]:
    """Two masks with a bit for each output: the unsafe ones, and those of them whose window is not all zeros.

    Four neighbouring windows share a block of 2 × 2 pixels. Nearly always the block alone has enough energy for all
    four, and it is part of the tile's own sum. It must have a little more than a window needs, so that rounding
    cannot make this short cut disagree with the windows' own test.
    """
    span = tile.shape[0]
    corners = list(product(range(1, span - 1, 2), repeat=2))
    blocks = [list(product((row, row + 1), (column, column + 1))) for row, column in corners]
    border = [pixel for pixel in product(range(span), repeat=2) if 0 in pixel or span - 1 in pixel]
    *inner, outer = _energies(k, tile, gains, [*blocks, border])
    whole = reduce(add, inner, outer)
    needed = [block for block, (row, column) in zip(inner, corners, strict=True) if row <= height and column <= width]
    weakest = reduce(lambda a, b: k.select(a < b, a, b), needed)  # a NaN is in `whole` too
    is_even = _is_enough(whole, weakest * 0.99)
    with k.scope():
        unsafe = k.variable(k.constant(0, np.int32))
        costly = k.variable(k.constant(0, np.int32))
        with k.when(~is_even), k.loop(height * width) as place:
            window = _window(tile, *k.divmod(place, width))
            [energy] = _energies(k, window, gains, [WINDOW])
            with k.when(~_is_enough(whole, energy)):
                bit = k.constant(1, np.int32) << k.number(place).astype(np.int32)
                unsafe.value |= bit
                costly.value |= k.select(_has_nonzero(k, window) | (energy != 0), bit, 0)
        return unsafe.value, costly.value


def _is_enough(whole: Value, part: Value) -> Value:
    """Whether `part` is a fair share of the energy `whole`. No share of a NaN or an infinity is."""
    return (whole <= part * MAX_ENERGY_RATIO) & (whole < np.inf)


def _energies(k: Builder, cells: MemRef, gains: MemRef, groups: Sequence[Sequence[Pixel]]) -> list[Value]:
    """The energy of each group of pixels."""
    with k.scope():
        totals = [k.variable(k.constant(0, FLOAT, k.target.lanes)) for _ in groups]
        for channels in k.lanes(cells.shape[2]):
            gain = gains[channels]
            for total, pixels in zip(totals, groups, strict=True):
                for first in range(0, len(pixels), 5):  # short chains, which the CPU can overlap
                    squares = _sum_of_squares(k, [cells[*pixel, channels] for pixel in pixels[first : first + 5]])
                    total.value = k.fma(squares, gain, total.value)
        return [k.fold(add, total.value) for total in totals]


def _sum_of_squares(k: Builder, values: Sequence[Value]) -> Value:
    total = values[0] * values[0]
    for value in values[1:]:
        total = k.fma(value, value, total)
    return total


def _has_nonzero(k: Builder, window: MemRef) -> Value:
    """Its energy cannot tell, as the squares of tiny numbers are 0."""
    with k.scope():
        bits = k.variable(k.constant(0, np.int32, k.target.lanes))
        for channels in k.lanes(window.shape[2]):
            for pixel in WINDOW:
                bits.value |= window[*pixel, channels].view(np.int32)
        return k.any(bits.value << 1 != 0)  # without the sign


def _window(tile: MemRef, row: Position, column: Position) -> MemRef:
    return tile.part((row, column, 0), (3, 3, tile.shape[2]))
