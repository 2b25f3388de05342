"""3 × 3 convolutions by Winograd's minimal filtering: 16 products for 2 × 2 outputs, not 36, or 36 for 4 × 4, not 144.

The output is cut into square tiles. With d for a tile's inputs in one channel, and g for a filter, its outputs are

    Aᵀ [Σ (G g Gᵀ) ⊙ (Bᵀ d B)] A

where ⊙ is elementwise and the sum is over the input channels. That makes three steps: the input transform; a matrix
product for each position of a transformed tile, which is here called a *plane*; and the output transform.

Floats take tiles of 4 × 4 or 2 × 2: F(4 × 4, 3 × 3) or F(2 × 2, 3 × 3). Their transforms round, so an output is
computed directly if its tile holds a NaN or an infinity, or over 64 times its window's weighted sum of squares
(`kernels/winograd.py`).

Bytes take both sizes too, as int16, where the CPU's dot product of bytes is not quicker. With G times a whole divisor,
the transforms need only whole numbers, and so are exact. The sums come out too large by that divisor's square, and may
wrap around in 32 bits. The square is an odd number times 2^s. Multiplying by the odd part's inverse modulo 2^32 leaves
the true sum times 2^s, which a shift undoes, provided that it fits 32 bits.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.kinds import WinogradOutput, assign, assign_all, matmul
from flatlite.compiler.ir.task import Step, Task, apply, result, step
from flatlite.compiler.ir.view import View, constant, temporary
from flatlite.compiler.kernels.formulas import combination
from flatlite.compiler.kernels.winograd import Matrix, Stages, output_transform, transform_1d, transform_2d
from flatlite.compiler.lowering.common import image_margins, literal, operate, windows
from flatlite.compiler.selection.formats import Format
from flatlite.compiler.selection.products import staged_input
from flatlite.compiler.tuning import CACHE_LINE_BYTES, Tuning
from flatlite.jit.targets import BFLOAT16, FLOAT_DOT
from flatlite.ops.geometry.window import Window
from flatlite.shapes.sizes import is_symbolic

HALO = 2  # along each axis, a tile has so many more inputs than outputs

_combination = partial(apply, combination)  # the step for a sum of steps times whole numbers


class Transform(NamedTuple):
    """The three matrices of one of Winograd's algorithms, along one axis."""

    input: Stages  # Bᵀ
    weights: Matrix  # G, too large by the divisor
    divisor: int
    output: Stages  # Aᵀ

    @property
    def side(self) -> int:
        """How many outputs a tile has along each axis."""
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
# The same for integers. A factor of 4 is moved from G's last row to Aᵀ, so that transformed weights fit 16 bits.
LARGE_INTEGER = LARGE._replace(
    weights=(*LARGE.weights[:-1], (0, 0, 6)),
    output=(LARGE.output[0], (*LARGE.output[1][:-1], (0, 0, 1, 0, 8, 4))),
)


def best_transform(tuning: Tuning, form: Format, window: Window, weights: View) -> Transform | None:
    """The largest transform that suits a convolution and would repay its cost, if there is one."""
    channels = weights.shape[0]
    depth = weights.shape[-1]
    is_plain_3x3 = (window.kernel, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1))
    if not is_plain_3x3 or depth % form.dot.group:
        return None
    if depth * channels / (depth + channels) < tuning.min_winograd_width:
        return None

    rows, columns = window.output
    for transform in _allowed_transforms(tuning, form):
        has_small_weights = channels * depth <= tuning.max_small_winograd_weights
        min_tiles = tuning.min_winograd_tiles if has_small_weights else tuning.min_winograd_tiles_if_large
        min_extent = tuning.min_winograd_tiles_across * transform.side
        tiles = ceil_div(rows, transform.side) * ceil_div(columns, transform.side)
        is_large_enough = tiles >= min_tiles and rows >= min_extent and columns >= min_extent
        if is_large_enough and (form.dot.total == "float32" or _is_exact(transform, form, weights)):
            return transform
    return None


def _allowed_transforms(tuning: Tuning, form: Format) -> list[Transform]:
    """The transforms that can beat a direct convolution in a number format, largest first.

    Transformed numbers are float32 or int16. Against a format that multiplies twice as quickly as those, only the
    larger transform saves enough.
    """
    if form.dot == FLOAT_DOT:
        return [LARGE, SMALL]
    if form.dot.x == BFLOAT16:
        return [LARGE]
    if form.has_byte_operands and form.dot == tuning.target.word_dot:
        return [LARGE_INTEGER, SMALL]
    if form.dot == tuning.target.paired_dot:
        return [LARGE_INTEGER]
    return []


def _is_exact(transform: Transform, form: Format, weights: View) -> bool:
    """Whether bytes can take a transform: its weights must fit 16 bits, and its sums times 2^s must fit 32.

    Those sums are of the codes themselves, with their zero point still in them. Transformed codes always fit.
    """
    magnitudes = np.abs(form.centred(weights.array()).astype(np.int16) - np.int16(form.excess))
    growth = int(np.abs(transform.weights).sum(axis=1).max()) ** 2
    largest_sum = 255 * int(magnitudes.sum(axis=(1, 2, 3), dtype=np.int64).max())
    _, shift = _odd_part_and_shift(transform)
    return growth * int(magnitudes.max()) < 2**15 and largest_sum << shift < 2**31


def _odd_part_and_shift(transform: Transform) -> tuple[int, int]:
    """The factor by which integer sums come out too large, as an odd number and a power of two."""
    factor = transform.divisor**2
    shift = (factor & -factor).bit_length() - 1
    return factor >> shift, shift


class _Run(NamedTuple):
    """Consecutive tiles along one axis that all have the same number of outputs."""

    first: int
    tiles: int
    outputs: int  # of each tile


def convolution(
    transform: Transform, form: Format, window: Window, input_shape: Shape, weights: Array, out: View
) -> Iterator[Task]:
    """The tasks of a Winograd convolution: padding, the input transform, the products and the output transform."""
    batch, _, _, depth = input_shape
    channels = out.shape[-1]
    side = transform.side
    span = side + HALO
    tiling = _tiling(window, side)
    image, tasks = staged_input(form, input_shape, image_margins(tiling))
    yield from tasks

    cells = windows(image, tiling)  # [batch, *tiles, span, span, depth]
    transformed = _planes(span**2, (batch, *tiling.output, depth), form.dot.x)
    yield _input_transform(transform, cells, transformed)

    centred = form.centred(weights)
    sums = _planes(span**2, (batch, *tiling.output, channels), form.dot.total)
    filters = constant(_transformed_weights(centred, transform))
    yield matmul(form.dot, transformed, filters, constant(0, form.dot.total), sums, result())

    # The last row or column of tiles may have fewer outputs. Where that is not known, whole ones are cropped.
    axes = zip(window.output, tiling.output, strict=True)
    height, width = (side * tiles if is_symbolic(extent % side) else extent for extent, tiles in axes)
    is_cropped = any(map(is_symbolic, window.output))
    uncropped = temporary((batch, height, width, channels), out.dtype) if is_cropped else out

    start = form.start(centred, 3)
    originals = _originals(cells, centred) if form.dot == FLOAT_DOT else []
    for down, across in product(_runs(height, side), _runs(width, side)):
        if not (down.tiles and across.tiles):
            continue
        places = _output_places(uncropped, side, down, across)
        own_sums = sums.cut(2, down.first, down.tiles).cut(3, across.first, across.tiles)
        if form.dot == FLOAT_DOT:
            own = [view.cut(1, down.first, down.tiles).cut(2, across.first, across.tiles) for view in originals]
            kind = WinogradOutput(
                output_transform, inner=1, stages=transform.output, height=down.outputs, width=across.outputs
            )
            yield _float_output_transform(kind, form, own_sums, own, start, list(places.values()))
        else:
            yield from _integer_output_transform(transform, form, own_sums, start, places)
    if is_cropped:
        yield assign(out, uncropped.cut(1, 0, out.shape[1]).cut(2, 0, out.shape[2]))


def _tiling(window: Window, side: int) -> Window:
    """The window whose positions are the tiles, with enough padding after the image to make the last ones whole."""
    tiles = tuple(ceil_div(extent, side) for extent in window.output)
    axes = zip(tiles, window.before, window.image, strict=True)
    after = tuple(side * count + HALO - before - extent for count, before, extent in axes)
    span = side + HALO
    return window._replace(kernel=(span, span), strides=(side, side), after=after, output=tiles)


def _runs(extent: int, side: int) -> list[_Run]:
    """The whole tiles along an axis, and then the partial one. Either run may have no tiles."""
    whole_tiles, remainder = divmod(extent, side)
    partial_tiles = 1 if remainder > 0 else 0
    return [_Run(0, whole_tiles, side), _Run(whole_tiles, partial_tiles, remainder)]


def _output_places(out: View, side: int, down: _Run, across: _Run) -> dict[tuple[int, int], View]:
    """For each row and column within a tile, that output of all tiles in two runs, as [batch, *tiles, channels]."""
    places = {}
    for row, column in product(range(down.outputs), range(across.outputs)):
        rows = out.cut(1, side * down.first + row, down.tiles, side)
        places[row, column] = rows.cut(2, side * across.first + column, across.tiles, side)
    return places


def _input_transform(transform: Transform, cells: View, planes: View) -> Task:
    """The elementwise task that writes Bᵀ d B of each tile to the planes."""
    span = transform.side + HALO
    positions = list(product(range(span), repeat=2))
    inputs = [step(cells.at(3, row).at(3, column)) for row, column in positions]
    values = transform_2d(transform.input, inputs, _combination)
    return assign_all({planes.at(0, plane): values[row][column] for plane, (row, column) in enumerate(positions)})


def _float_output_transform(
    kind: WinogradOutput, form: Format, sums: View, originals: list[View], start: View, places: list[View]
) -> Task:
    """The output transform of floats, as a kernel that gives a result for each of the `places`."""
    bias = step(start)
    stores = {place: form.finish(operate("add", result(number), bias)) for number, place in enumerate(places)}
    planes_last = sums.transpose((1, 2, 3, 4, 0))
    return Task(kind, places[0].shape, stores, sources=[planes_last, *originals])


def _integer_output_transform(
    transform: Transform, form: Format, sums: View, start: View, places: dict[tuple[int, int], View]
) -> Iterator[Task]:
    """The output transform of integers, which is exact, and so needs only elementwise tasks.

    The smaller transform is one task. The larger has too many sums for the registers, and too many copies of the
    epilogue. So one task transforms the columns, and then each row of outputs has a task, all with the same kernel.
    """
    odd_part, shift = _odd_part_and_shift(transform)

    def finished(total: Step, bias: Step) -> Step:
        if odd_part > 1:
            inverse = np.uint32(pow(odd_part, -1, 2**32)).view(np.int32)
            total = operate("mul", total, literal(inverse, np.int32))
        total = operate("rshift", total, literal(shift, np.int32))
        return form.finish(operate("add", total, bias))

    if transform is SMALL:
        bias = step(start)
        planes = [step(sums.at(0, plane)) for plane in range(sums.shape[0])]
        totals = transform_2d(transform.output, planes, _combination)
        yield assign_all({place: finished(totals[row][column], bias) for (row, column), place in places.items()})
        return

    span = transform.side + HALO
    height = max(row for row, _ in places) + 1
    _, *tiles, channels = sums.shape
    by_row = [sums.cut(0, row * span, span).transpose((1, 2, 3, 0, 4)) for row in range(span)]
    halfway = temporary((*tiles, height, span, channels), sums.dtype)
    columns = transform_1d(transform.output, [step(row) for row in by_row], _combination)
    yield assign_all({halfway.at(3, row): columns[row] for row in range(height)})
    for row in range(height):
        bias = step(start)
        cells = [step(halfway.at(3, row).at(3, column)) for column in range(span)]
        outputs = transform_1d(transform.output, cells, _combination)
        yield assign_all({place: finished(outputs[at[1]], bias) for at, place in places.items() if at[0] == row})


def _originals(cells: View, weights: Array) -> list[View]:
    """What the float output transform needs to test a tile and to compute it directly: its cells, weights and gains.

    An input channel's gain is the sum of the squares of its weights.
    """
    channels = len(weights)
    grid = (*cells.shape[:3], channels)
    filters = _channels_last(weights)
    gains = constant(np.einsum("nhwd,nhwd->d", weights, weights))
    return [cells.insert(3, channels), filters.broadcast(grid + filters.shape[1:]), gains.broadcast(grid + gains.shape)]


def _channels_last(weights: Array) -> View:
    """The weights in the same shape, but stored so that vectors can run along the output channels."""
    return constant(np.ascontiguousarray(weights.transpose(1, 2, 3, 0))).transpose((3, 0, 1, 2))


def _planes(count: int, shape: Shape, dtype: str) -> View:
    """A temporary [count, *shape], with each tile's planes together, so that a row of tiles is one piece of memory."""
    *tiles, channels = shape
    is_whole_lines = channels * np.dtype(dtype).itemsize % CACHE_LINE_BYTES == 0
    stored_count = count + 1 if is_whole_lines else count  # a spare plane keeps tiles off each other's cache sets
    return temporary((*tiles, stored_count, channels), dtype).cut(3, 0, count).transpose((3, 0, 1, 2, 4))


def _transformed_weights(weights: Array, transform: Transform) -> Array:
    """G g Gᵀ for each filter: from [channels, 3, 3, depth] to [planes, 1, 1, 1, channels, depth].

    Integers are not divided by the transform's divisor, and become int16.
    """
    channels, _, _, depth = weights.shape
    is_float = weights.dtype.kind == "f"
    divisor = transform.divisor**2 if is_float else 1
    both_axes = np.kron(transform.weights, transform.weights) / divisor  # [planes, 9]
    taps = weights.transpose(1, 2, 0, 3).astype(np.float32, order="C").reshape(9, -1)
    planes = (both_axes.astype(np.float32) @ taps).reshape(-1, 1, 1, 1, channels, depth)
    return np.asarray(planes, np.float32 if is_float else np.int16)
