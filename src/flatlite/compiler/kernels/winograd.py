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
from functools import partial, reduce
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
WINDOW = tuple(product(range(3), repeat=2))  # the pixels that one output depends on

# The limit on a tile's energy over a window's. A uniform tile of 6 × 6 has a ratio of 4, and the rounding error grows
# with the ratio's square root.
MAX_ENERGY_RATIO = 64
MAX_CHAIN = 5  # squares that are summed one after another. The CPU can overlap several short chains.


def transform_1d(stages: Stages, cells: Sequence[T], combine: Callable[..., T]) -> Sequence[T]:
    """A Winograd transform along one axis: M × cells, where M is the product of the `stages`.

    `combine(*cells, factors=...)` makes a `formulas.combination`, so the cells may be a kernel's values or
    an epilogue's steps.
    """

    def combined(factors: Sequence[int], row: Sequence[T]) -> T:
        terms = [(factor, cell) for factor, cell in zip(factors, row, strict=True) if factor]
        terms.sort(key=lambda term: term[0] != 1)  # a combination starts with a factor of 1
        used_factors, used_cells = zip(*terms, strict=True)
        if len(terms) == 1:
            return terms[0][1]
        return combine(*used_cells, factors=used_factors)

    for matrix in stages:
        cells = [combined(factors, cells) for factors in matrix]
    return cells


def transform_2d(stages: Stages, flat: Sequence[T], combine: Callable[..., T]) -> list[Sequence[T]]:
    """`transform_1d` along both axes: M × cells × Mᵀ.

    `flat` has the square of cells row by row, and the result is a list of rows.
    """
    side = len(stages[0][0])
    cells = [flat[first : first + side] for first in range(0, len(flat), side)]
    for _ in range(2):  # transposing after each pass makes the second one work on the columns
        rows = [transform_1d(stages, row, combine) for row in cells]
        cells = list(zip(*rows, strict=True))
    return cells


def output_transform(
    k: Builder, sums: MemRef, cells: MemRef, weights: MemRef, gains: MemRef, finish: Epilogue,
    *, stages: Stages, height: int, width: int,
) -> None:  # fmt: skip
    """Transform one tile's sums to its first `height` × `width` outputs, and give those to `finish`, row by row.

    Every array starts with the output channels, along which vectors run. After that, `sums` has the transform's
    planes, `cells` the tile's inputs as [row, column, depth], `weights` the plain 3 × 3 filter, and `gains` each input
    channel's sum of squared weights. The last three serve only to find the unsafe outputs and to compute them directly.
    """
    tile = cells.at(0)
    lanes = k.target.lanes
    unsafe, costly = _classify_outputs(k, tile, gains.at(0), height, width)
    spilled = k.stack_array((height * width, lanes), FLOAT)
    every = k.span(0, lanes)

    def replace_unsafe(columns: Lanes) -> None:
        """Put direct sums in place of the unsafe outputs in `spilled`. A window of zeros needs no product."""
        with k.loop(height) as row:
            first = row * width
            direct = [k.variable(k.constant(0, FLOAT, lanes)) for _ in range(width)]
            costly_in_row = (costly >> k.number(first).astype(np.int32)) & (2**width - 1)
            with k.when(costly_in_row != 0):
                windows = [_window(tile, row, column) for column in range(width)]
                products = multiply(k, windows, weights, None, columns, FLOAT_DOT, unrolling=1)
                for variable, [total] in zip(direct, products, strict=True):
                    variable.value = total
            bits = (unsafe >> k.number(first).astype(np.int32)).spread(lanes)
            for column, variable in enumerate(direct):
                is_unsafe = (bits & (1 << column)) != 0
                spilled[first + column, every] = k.select(is_unsafe, variable.value, spilled[first + column, every])

    for columns in k.lanes(finish.shape[0]):
        planes = [sums[columns, plane] for plane in range(sums.shape[1])]
        outputs = transform_2d(stages, planes, partial(combination, k))
        totals = [k.variable(outputs[row][column]) for row, column in product(range(height), range(width))]
        with k.when(unsafe != 0):
            for place, total in enumerate(totals):
                spilled[place, every] = total.value
            replace_unsafe(columns)
            for place, total in enumerate(totals):
                total.value = spilled[place, every]
        finish((columns,), *(total.value for total in totals))


def _classify_outputs(k: Builder, tile: MemRef, gains: MemRef, height: int, width: int) -> tuple[Value, Value]:
    """Find a tile's unsafe outputs, and the costly ones among them, whose window is not all zeros.

    Each is a mask with a bit for each output, row by row.

    Four neighbouring windows share a block of 2 × 2 pixels. Nearly always the block alone has enough energy for all
    four, and it is part of the tile's own sum. It must have a little more than a window needs, so that rounding
    cannot make this short cut disagree with the windows' own test.
    """
    span = tile.shape[0]
    corners = list(product(range(1, span - 1, 2), repeat=2))
    blocks = [list(product((row, row + 1), (column, column + 1))) for row, column in corners]
    border = [pixel for pixel in product(range(span), repeat=2) if 0 in pixel or span - 1 in pixel]
    *block_energies, border_energy = _energies(k, tile, gains, [*blocks, border])
    whole = reduce(add, block_energies, border_energy)

    needed = []  # the energies of the blocks that lie in the window of some wanted output
    for energy, (row, column) in zip(block_energies, corners, strict=True):
        if row <= height and column <= width:
            needed.append(energy)
    weakest = reduce(lambda a, b: k.select(a < b, a, b), needed)  # a NaN is in `whole` too
    are_all_safe = _is_enough(whole, weakest * 0.99)

    with k.scope():
        unsafe = k.variable(k.constant(0, np.int32))
        costly = k.variable(k.constant(0, np.int32))
        with k.when(~are_all_safe), k.loop(height * width) as place:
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
    """The energy of each group of pixels of cells[row, column, depth], as scalars."""
    with k.scope():
        totals = [k.variable(k.constant(0, FLOAT, k.target.lanes)) for _ in groups]
        for channels in k.lanes(cells.shape[2]):
            gain = gains[channels]
            for total, pixels in zip(totals, groups, strict=True):
                for first in range(0, len(pixels), MAX_CHAIN):
                    chain = pixels[first : first + MAX_CHAIN]
                    squares = _sum_of_squares(k, [cells[*pixel, channels] for pixel in chain])
                    total.value = k.fma(squares, gain, total.value)
        return [k.fold(add, total.value) for total in totals]


def _sum_of_squares(k: Builder, values: Sequence[Value]) -> Value:
    total = values[0] * values[0]
    for value in values[1:]:
        total = k.fma(value, value, total)
    return total


def _has_nonzero(k: Builder, window: MemRef) -> Value:
    """Whether any input in a window is not zero. Its energy cannot tell, as the squares of tiny numbers are 0."""
    with k.scope():
        bits = k.variable(k.constant(0, np.int32, k.target.lanes))
        for channels in k.lanes(window.shape[2]):
            for pixel in WINDOW:
                bits.value |= window[*pixel, channels].view(np.int32)
        return k.any((bits.value << 1) != 0)  # without the sign


def _window(tile: MemRef, row: Position, column: Position) -> MemRef:
    """The 3 × 3 inputs of the tile's output at `row` and `column`."""
    return tile.part((row, column, 0), (3, 3, tile.shape[2]))
