"""3 × 3 convolutions by Winograd's F(2 × 2, 3 × 3): 16 products for four outputs, not 36.

With its weights doubled along each axis it needs only whole numbers, so it is exact for integers too.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from flatlite.compiler.ir.kinds import assign, assign_all, matmul
from flatlite.compiler.ir.task import Step, Task, apply, result, step
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels.formulas import signed_sum
from flatlite.compiler.lowering.common import image_margins, literal, operate, windows
from flatlite.compiler.selection.formats import Format
from flatlite.compiler.selection.products import staged
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.geometry.window import Window
from flatlite.ops.varying import is_symbolic
from flatlite.schema.model import Array

INPUT = [1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]
OUTPUT = [1, 1, 1, 0], [0, 1, -1, -1]


def pays(tuning: Tuning, form: Format, window: Window, weights: View) -> bool:
    channels, depth = weights.shape[0], weights.shape[-1]
    tiles = -(-window.output[0] // 2) * -(-window.output[1] // 2)
    is_exact = form.dot == tuning.target.word_dot and form.has_byte_operands and 8 * form.reach < 2**31
    return (
        (window.kernel, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1))
        and (form.dot == FLOAT_DOT or is_exact)
        and tiles >= tuning.winograd_least_tiles * (1 if channels * depth <= tuning.winograd_small_weights else 2)
        and all(extent > 3 for extent in window.output)
        and depth % form.dot.group == 0
        and depth * channels / (depth + channels) >= tuning.winograd_least_width
    )


def convolution(form: Format, window: Window, shape: tuple[int, ...], weights: Array, out: View) -> Iterator[Task]:
    tiles = tuple(-(-extent // 2) for extent in window.output)
    after = tuple(2 * t + 2 - b - n for t, b, n in zip(tiles, window.before, window.image, strict=True))
    tiling = window._replace(kernel=(4, 4), strides=(2, 2), after=after, output=tiles)
    image, tasks = staged(form, shape, image_margins(tiling))
    yield from tasks

    cells, turned = windows(image, tiling), _planes((shape[0], *tiles, shape[-1]), form.dot.x)
    values = _both_ways(INPUT, [[step(cells.at(3, row).at(3, column)) for column in range(4)] for row in range(4)])
    yield assign_all(
        {turned.at(0, 4 * row + column): values[row][column] for row, column in product(range(4), repeat=2)}
    )

    centred, sums = form.centred(weights), _planes((shape[0], *tiles, out.shape[-1]), form.dot.total)
    start, zero = form.start(centred, 3), constant(0, form.dot.total)
    yield matmul(form.dot, turned, constant(_turned_weights(centred)), zero, sums, result())

    # An odd size leaves a last row or column of tiles with one output each way. One that may be odd is cropped.
    even = tuple(2 * count if is_symbolic(n % 2) else n for n, count in zip(window.output, tiles, strict=True))
    full = temporary((shape[0], *even, out.shape[-1]), out.dtype) if any(map(is_symbolic, window.output)) else out
    spans = [[(0, extent // 2, 2), (extent // 2, extent % 2, 1)] for extent in even]
    for (top, rows, height), (left, columns, width) in product(*spans):
        part = sums.cut(2, top, rows).cut(3, left, columns)
        totals = _both_ways(OUTPUT, [[step(part.at(0, 4 * row + column)) for column in range(4)] for row in range(4)])
        stores = {}
        for row, column in product(range(height), range(width)):
            total = totals[row][column]
            total = total if form.dot == FLOAT_DOT else operate("rshift", total, literal(2, np.int32))
            place = full.cut(1, 2 * top + row, rows, 2).cut(2, 2 * left + column, columns, 2)
            stores[place] = form.finish(operate("add", total, start))
        yield assign_all(stores)
    if full is not out:
        yield assign(out, full.cut(1, 0, out.shape[1]).cut(2, 0, out.shape[2]))


def _planes(shape: tuple[int, ...], dtype: str) -> View:
    """[16, *shape], with each tile's planes together, so that a row of tiles is one piece of memory."""
    spare = 1 if shape[-1] * np.dtype(dtype).itemsize % 64 == 0 else 0  # keeps tiles off each other's cache sets
    return temporary((*shape[:-1], 16 + spare, shape[-1]), dtype).cut(3, 0, 16).transpose((3, 0, 1, 2, 4))


def _both_ways(matrix: Sequence[Sequence[int]], cells: list[list[Step]]) -> list[list[Step]]:
    """matrix × cells × matrixᵀ"""
    for _ in range(2):
        cells = [[_combined(signs, row) for row in cells] for signs in matrix]
    return cells


def _combined(signs: Sequence[int], steps: Sequence[Step]) -> Step:
    terms = sorted(((sign, step) for sign, step in zip(signs, steps, strict=True) if sign), key=lambda term: -term[0])
    return apply(signed_sum, *(step for _, step in terms), signs=tuple(sign for sign, _ in terms))


def _turned_weights(weights: Array) -> Array:
    """From [channels, 3, 3, depth] to [16, 1, 1, 1, channels, depth]. Integers come out four times too large."""
    turned: Array = weights.transpose(1, 2, 0, 3).astype(
        np.float32 if weights.dtype.kind == "f" else np.int16, order="C"
    )
    for _ in range(2):
        a, b, c = turned.swapaxes(0, 1)
        turned = np.stack([a + a, a + c + b, a + c - b, c + c])
    planes = turned.reshape(16, 1, 1, 1, *turned.shape[2:])
    return planes / 4 if weights.dtype.kind == "f" else planes
