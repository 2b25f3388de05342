"""3 × 3 convolutions by Winograd's transforms: 16 products for 2 × 2 outputs, not 36, or 36 for 4 × 4, not 144.

With its weights doubled along each axis the smaller needs only whole numbers, so it is exact for integers too.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from flatlite.compiler.ir.kinds import assign, assign_all, matmul
from flatlite.compiler.ir.task import Step, Task, apply, result, step
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels.formulas import combination
from flatlite.compiler.lowering.common import image_margins, literal, operate, windows
from flatlite.compiler.selection.formats import Format
from flatlite.compiler.selection.products import staged
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.geometry.window import Window
from flatlite.ops.varying import is_symbolic
from flatlite.schema.model import Array

Matrix = tuple[tuple[int, ...], ...]


class Transform(NamedTuple):
    input: Matrix
    weights: Matrix  # too large by the divisor
    divisor: int
    output: Matrix


SMALL = Transform(
    ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
    ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), 2,
    ((1, 1, 1, 0), (0, 1, -1, -1)),
)  # fmt: skip
LARGE = Transform(
    ((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0), (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0),
     (0, 4, 0, -5, 0, 1)),
    ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)), 24,
    ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
)  # fmt: skip


def best(tuning: Tuning, form: Format, window: Window, weights: View) -> Transform | None:
    channels, depth = weights.shape[0], weights.shape[-1]
    is_exact = form.dot == tuning.target.word_dot and form.has_byte_operands and 8 * form.reach < 2**31
    if (window.kernel, window.strides, window.dilations) != ((3, 3), (1, 1), (1, 1)) or depth % form.dot.group:
        return None
    if depth * channels / (depth + channels) < tuning.winograd_least_width:
        return None
    for transform in (LARGE, SMALL) if form.dot == FLOAT_DOT else (SMALL,) * is_exact:
        side, (rows, columns) = len(transform.output), window.output
        least_tiles = tuning.winograd_least_tiles * (1 if channels * depth <= tuning.winograd_small_weights else 2)
        if -(-rows // side) * -(-columns // side) >= least_tiles and rows >= 2 * side <= columns:
            return transform
    return None


def convolution(
    transform: Transform, form: Format, window: Window, shape: tuple[int, ...], weights: Array, out: View
) -> Iterator[Task]:
    side, span = len(transform.output), len(transform.input)
    tiles = tuple(-(-extent // side) for extent in window.output)
    after = tuple(side * t + 2 - b - n for t, b, n in zip(tiles, window.before, window.image, strict=True))
    tiling = window._replace(kernel=(span, span), strides=(side, side), after=after, output=tiles)
    image, tasks = staged(form, shape, image_margins(tiling))
    yield from tasks

    cells, turned = windows(image, tiling), _planes(span**2, (shape[0], *tiles, shape[-1]), form.dot.x)
    values = _both_ways(transform.input, [step(cells.at(3, n // span).at(3, n % span)) for n in range(span**2)])
    yield assign_all({turned.at(0, n): values[n // span][n % span] for n in range(span**2)})

    centred, sums = form.centred(weights), _planes(span**2, (shape[0], *tiles, out.shape[-1]), form.dot.total)
    start, zero = form.start(centred, 3), constant(0, form.dot.total)
    yield matmul(form.dot, turned, constant(_turned_weights(centred, transform)), zero, sums, result())

    # The last row or column of tiles may have fewer outputs. Where that is not known, whole ones are cropped.
    even = tuple(side * count if is_symbolic(n % side) else n for n, count in zip(window.output, tiles, strict=True))
    full = temporary((shape[0], *even, out.shape[-1]), out.dtype) if any(map(is_symbolic, window.output)) else out
    spans = [[(0, extent // side, side), (extent // side, int(extent % side > 0), extent % side)] for extent in even]
    for (top, rows, height), (left, columns, width) in product(*spans):
        part = sums.cut(2, top, rows).cut(3, left, columns)
        totals = _both_ways(transform.output, [step(part.at(0, n)) for n in range(span**2)])
        stores, bias = {}, step(start)
        for row, column in product(range(height), range(width)):
            total = totals[row][column]
            total = total if form.dot == FLOAT_DOT else operate("rshift", total, literal(2, np.int32))
            place = full.cut(1, side * top + row, rows, side).cut(2, side * left + column, columns, side)
            stores[place] = form.finish(operate("add", total, bias))
        yield from [assign_all(stores)] if stores else []
    if full is not out:
        yield assign(out, full.cut(1, 0, out.shape[1]).cut(2, 0, out.shape[2]))


def _planes(count: int, shape: tuple[int, ...], dtype: str) -> View:
    """[count, *shape], with each tile's planes together, so that a row of tiles is one piece of memory."""
    spare = 1 if shape[-1] * np.dtype(dtype).itemsize % 64 == 0 else 0  # keeps tiles off each other's cache sets
    return temporary((*shape[:-1], count + spare, shape[-1]), dtype).cut(3, 0, count).transpose((3, 0, 1, 2, 4))


def _both_ways(matrix: Matrix, flat: Sequence[Step]) -> list[Sequence[Step]]:
    """matrix × cells × matrixᵀ"""
    span = len(matrix[0])
    cells = [flat[first : first + span] for first in range(0, len(flat), span)]
    for _ in range(2):
        cells = [[_combined(factors, row) for row in cells] for factors in matrix]
    return cells


def _combined(factors: Sequence[int], steps: Sequence[Step]) -> Step:
    terms = sorted((term for term in zip(factors, steps, strict=True) if term[0]), key=lambda term: term[0] != 1)
    return apply(combination, *(step for _, step in terms), factors=tuple(factor for factor, _ in terms))


def _turned_weights(weights: Array, transform: Transform) -> Array:
    """From [channels, 3, 3, depth] to [planes, 1, 1, 1, channels, depth]. Integers are not divided."""
    both = np.kron(transform.weights, transform.weights) / (transform.divisor**2 if weights.dtype.kind == "f" else 1)
    taps = weights.transpose(1, 2, 0, 3).astype(np.float32, order="C").reshape(9, -1)
    planes = (both.astype(np.float32) @ taps).reshape(-1, 1, 1, 1, weights.shape[0], weights.shape[3])
    return np.asarray(planes, np.float32 if weights.dtype.kind == "f" else np.int16)
