"""Rules for resizing images, as gathers through constant tables of source positions."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Step, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.indexing import gather_task
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.builtin.resize import WEIGHT_BITS, Sampling, Taps
from flatlite.ops.graph import Node

# Of the output. Tables have an entry for each of its rows and columns, or for each of its pixels.
MAX_SIDE = 2**16
MAX_PIXELS = 2**24

MAX_LANES = 16  # a multiple of this many channels is whole vectors, on any target


@rule("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(node: Node) -> Iterator[Task]:
    """Lower nearest-neighbour resizing to a gather, or to a broadcast copy if every pixel is repeated equally often.

    Declines a very large output.
    """
    op = node.op
    x = whole(inputs(node, 1)[0])
    out = whole(node.outputs[0])
    _need_small_tables(out)
    row_repeats = _repeats(op.rows)
    column_repeats = _repeats(op.columns)
    if row_repeats and column_repeats:
        batch, height, width, channels = x.shape
        yield assign(out.reshape(batch, height, row_repeats, width, column_repeats, channels), x.insert(2).insert(4))
    else:
        yield gather_task(_by_pixel(x), _corners([op.rows.nearest()], [op.columns.nearest()]), out)


@rule("RESIZE_BILINEAR")
def resize_bilinear(node: Node) -> Iterator[Task]:
    """Lower bilinear resizing to a gather that blends along each axis. Declines a very large output.

    uint8 is one gather of all four corners, so as to blend them in LiteRT's order of float operations.
    """
    op = node.op
    x = whole(inputs(node, 1)[0])
    out = whole(node.outputs[0])
    _need_small_tables(out)
    if x.dtype != np.uint8:
        yield from _separable_bilinear(op.rows, op.columns, x, out)
        return
    rows = op.rows.taps()
    columns = op.columns.taps()
    weights = constant(rows.weight[:, None, None]), constant(columns.weight[:, None])
    blend = apply(quantized.blend_bytes, *map(result, range(4)), *weights)
    corners = _corners([rows.lower, rows.upper], [columns.lower, columns.upper])
    yield gather_task(_by_pixel(x), corners, out, blend)


def _separable_bilinear(vertical: Sampling, horizontal: Sampling, x: View, out: View) -> Iterator[Task]:
    """The two gathers that resize an image's width, and then its height.

    This is exact for codes, which are rounded only at the end. The height goes second, as it has whole rows to run
    along.
    """
    is_float = x.dtype.kind == "f"
    if is_float:
        rows = vertical.taps()
        columns = horizontal.taps()
        one = 1
        dtype = "float32"
    else:
        rows = vertical.fixed_point_taps()
        columns = horizontal.fixed_point_taps()
        one = 1 << WEIGHT_BITS
        dtype = "int32" if x.dtype.itemsize == 1 else "int64"

    widened = temporary((*x.shape[:2], *out.shape[2:]), dtype)
    by_column = x.transpose((0, 1, 3, 2)).insert(2)
    yield gather_task(by_column, _pairs(columns, later_axes=1), widened, _blend(columns, 1, one, dtype))

    value = _blend(rows, 2, one, dtype)
    if not is_float:
        value = apply(quantized.shift_rounding, value, shift=2 * WEIGHT_BITS)
    if out.shape[-1] % MAX_LANES:  # a pixel's channels would leave part of a vector, so take a row as one pixel
        out = out.reshape(*out.shape[:2], 1, -1)
    by_row = widened.reshape(*x.shape[:2], *out.shape[2:]).transpose((0, 2, 3, 1)).insert(1)
    yield gather_task(by_row, _pairs(rows, later_axes=2), out, value)


def _need_small_tables(out: View) -> None:
    """Decline an output so large that its tables of source positions would be."""
    height, width = out.shape[1:3]
    need(max(height, width) <= MAX_SIDE and height * width <= MAX_PIXELS, "its tables would be too large")


def _repeats(sampling: Sampling) -> int:
    """How many times nearest-neighbour sampling repeats each pixel along an axis, or 0 if that varies."""
    times = sampling.target // sampling.source
    is_uniform = np.array_equal(sampling.nearest(), np.arange(sampling.source).repeat(times))
    return times if is_uniform else 0


def _by_pixel(x: View) -> View:
    """An image as [batch, 1, 1, channels, height, width], for a gather whose indices are a row and a column."""
    return x.transpose((0, 3, 1, 2)).insert(1).insert(1)


def _corners(rows: list[np.ndarray], columns: list[np.ndarray]) -> View:
    """A gather's indices for each pairing of these source rows and columns, as [height, width, 1, corner, 2].

    The row changes fastest from corner to corner.
    """
    corners = []
    for column in columns:
        for row in rows:
            corners.append(np.stack(np.broadcast_arrays(row[:, None], column), axis=-1))
    return constant(np.stack(corners, axis=2)[:, :, None], np.int32)


def _pairs(taps: Taps, later_axes: int) -> View:
    """A gather's indices for the two neighbours of each position along an axis that has `later_axes` after it."""
    pairs = np.stack([taps.lower, taps.upper], axis=-1)
    return constant(pairs.reshape(-1, *[1] * later_axes, 2, 1), np.int32)


def _blend(taps: Taps, later_axes: int, one: int, dtype: str) -> Step:
    """The step that interpolates between the two results of a gather of `_pairs`. Their weights add up to `one`."""
    weight = taps.weight.reshape(-1, *[1] * later_axes)
    return apply(formulas.interpolate, result(0), result(1), constant(one - weight, dtype), constant(weight, dtype))
