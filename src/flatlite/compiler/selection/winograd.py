"""3 × 3 convolutions by Winograd's transforms: 16 products for 2 × 2 outputs, not 36, or 36 for 4 × 4, not 144.

With its weights doubled along each axis the smaller needs only whole numbers, so it is exact for integers too.
In floats they round, so `kernels/winograd.py` computes directly the outputs that a far larger neighbour would spoil.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.kinds import WinogradOutput, assign, assign_all, matmul
from flatlite.compiler.ir.task import Task, apply, result, step
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels.formulas import combination
from flatlite.compiler.kernels.winograd import Matrix, Stages, both_ways, output_transform
from flatlite.compiler.lowering.common import image_margins, literal, operate, windows
from flatlite.compiler.selection.formats import Format
from flatlite.compiler.selection.products import staged
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.geometry.window import Window
from flatlite.shapes.sizes import is_symbolic

_combination = partial(apply, combination)


class Transform(NamedTuple):
    input: Stages
    weights: Matrix  # too large by the divisor
    divisor: int
    output: Stages

    @property
    def side(self) -> int:
        """Of a tile of outputs."""
        return len(self.output[-1])


SMALL = Transform(
    input=(((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),),
    weights=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
    divisor=2,
    output=(((1, 1, 1, 0), (0, 1, -1, -1)),),
)
# Its points are 0, ±1, ±2 and ∞. Opposite points share their even and odd parts, so each transform has two stages.
LARGE = Transform(
    input=(
        ((4, 0, -5, 0, 1, 0), (0, 0, -4, 0, 1, 0), (0, -4, 0, 1, 0, 0), (0, 0, -1, 0, 1, 0), (0, -1, 0, 1, 0, 0),
         (0, 4, 0, -5, 0, 1)),
        ((1, 0, 0, 0, 0, 0), (0, 1, 1, 0, 0, 0), (0, 1, -1, 0, 0, 0), (0, 0, 0, 1, 2, 0), (0, 0, 0, 1, -2, 0),
         (0, 0, 0, 0, 0, 1)),
    ),
    weights=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)),
    divisor=24,
    output=(
        ((1, 0, 0, 0, 0, 0), (0, 1, 1, 0, 0, 0), (0, 1, -1, 0, 0, 0), (0, 0, 0, 1, 1, 0), (0, 0, 0, 1, -1, 0),
         (0, 0, 0, 0, 0, 1)),
        ((1, 1, 0, 1, 0, 0), (0, 0, 1, 0, 2, 0), (0, 1, 0, 4, 0, 0), (0, 0, 1, 0, 8, 1)),
    ),
)  # fmt: skip


def best(tuning: Tuning, form: Format, window: Window, weights: View) -> Transform | None:
    channels, depth = weights.shape[0], weights.shape[-1]
    is_exact = form.dot == tuning.target.word_dot and form.has_byte_operands and 8 * form.reach < 2**31
    if (window.kernel, window.strides, window.dilations) != ((3, 3), (1, 1), (1, 1)) or depth % form.dot.group:
        return None
    if depth * channels / (depth + channels) < tuning.winograd_least_width:
        return None
    for transform in (LARGE, SMALL) if form.dot == FLOAT_DOT else (SMALL,) * is_exact:
        side, (rows, columns) = transform.side, window.output
        least_tiles = tuning.winograd_least_tiles * (1 if channels * depth <= tuning.winograd_small_weights else 2)
        if ceil_div(rows, side) * ceil_div(columns, side) >= least_tiles and rows >= 2 * side <= columns:
            return transform
    return None


def convolution(
    transform: Transform, form: Format, window: Window, shape: tuple[int, ...], weights: Array, out: View
) -> Iterator[Task]:
    side = transform.side
    span = side + 2
    tiles = tuple(ceil_div(extent, side) for extent in window.output)
    after = tuple(side * t + 2 - b - n for t, b, n in zip(tiles, window.before, window.image, strict=True))
    tiling = window._replace(kernel=(span, span), strides=(side, side), after=after, output=tiles)
    image, tasks = staged(form, shape, image_margins(tiling))
    yield from tasks

    cells, turned = windows(image, tiling), _planes(span**2, (shape[0], *tiles, shape[-1]), form.dot.x)
    pixels = [step(cells.at(3, n // span).at(3, n % span)) for n in range(span**2)]
    values = both_ways(transform.input, pixels, _combination)
    yield assign_all({turned.at(0, n): values[n // span][n % span] for n in range(span**2)})

    centred, sums = form.centred(weights), _planes(span**2, (shape[0], *tiles, out.shape[-1]), form.dot.total)
    start, zero = form.start(centred, 3), constant(0, form.dot.total)
    yield matmul(form.dot, turned, constant(_turned_weights(centred, transform)), zero, sums, result())

    # The last row or column of tiles may have fewer outputs. Where that is not known, whole ones are cropped.
    even = tuple(side * count if is_symbolic(n % side) else n for n, count in zip(window.output, tiles, strict=True))
    full = temporary((shape[0], *even, out.shape[-1]), out.dtype) if any(map(is_symbolic, window.output)) else out
    spans = [[(0, extent // side, side), (extent // side, int(extent % side > 0), extent % side)] for extent in even]
    originals = _originals(cells, centred) if form.dot == FLOAT_DOT else None
    for (top, rows, height), (left, columns, width) in product(*spans):
        if not (rows and columns):
            continue
        places = [
            full.cut(1, side * top + row, rows, side).cut(2, side * left + column, columns, side)
            for row, column in product(range(height), range(width))
        ]
        part, bias = sums.cut(2, top, rows).cut(3, left, columns), step(start)
        if originals:
            stores = {place: form.finish(operate("add", result(n), bias)) for n, place in enumerate(places)}
            sources = [part.transpose((1, 2, 3, 4, 0)), *(v.cut(1, top, rows).cut(2, left, columns) for v in originals)]
            kind = WinogradOutput(output_transform, inner=1, stages=transform.output, height=height, width=width)
            yield Task(kind, places[0].shape, stores, sources=sources)
        else:
            totals = both_ways(transform.output, [step(part.at(0, n)) for n in range(span**2)], _combination)
            undoubled = [
                operate("rshift", totals[row][column], literal(2, np.int32))
                for row, column in product(range(height), range(width))
            ]
            codes = [form.finish(operate("add", total, bias)) for total in undoubled]
            yield assign_all(dict(zip(places, codes, strict=True)))
    if full is not out:
        yield assign(out, full.cut(1, 0, out.shape[1]).cut(2, 0, out.shape[2]))


def _originals(cells: View, weights: Array) -> list[View]:
    """What the float output transform needs to test a tile and to compute it directly: its cells, weights and gains."""
    grid = (*cells.shape[:3], len(weights))
    filters = _channels_last(weights)
    gains = constant(np.einsum("nhwd,nhwd->d", weights, weights))
    return [cells.insert(3, grid[-1]), filters.broadcast(grid + filters.shape[1:]), gains.broadcast(grid + gains.shape)]


def _channels_last(weights: Array) -> View:
    """The same shape, but stored so that vectors can run along the output channels."""
    return constant(np.ascontiguousarray(weights.transpose(1, 2, 3, 0))).transpose((3, 0, 1, 2))


def _planes(count: int, shape: tuple[int, ...], dtype: str) -> View:
    """[count, *shape], with each tile's planes together, so that a row of tiles is one piece of memory."""
    spare = 1 if shape[-1] * np.dtype(dtype).itemsize % 64 == 0 else 0  # keeps tiles off each other's cache sets
    return temporary((*shape[:-1], count + spare, shape[-1]), dtype).cut(3, 0, count).transpose((3, 0, 1, 2, 4))


def _turned_weights(weights: Array, transform: Transform) -> Array:
    """From [channels, 3, 3, depth] to [planes, 1, 1, 1, channels, depth]. Integers are not divided."""
    both = np.kron(transform.weights, transform.weights) / (transform.divisor**2 if weights.dtype.kind == "f" else 1)
    taps = weights.transpose(1, 2, 0, 3).astype(np.float32, order="C").reshape(9, -1)
    planes = (both.astype(np.float32) @ taps).reshape(-1, 1, 1, 1, weights.shape[0], weights.shape[3])
    return np.asarray(planes, np.float32 if weights.dtype.kind == "f" else np.int16)
