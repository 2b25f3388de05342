"""Resizing images."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Step, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.indexing import gathering
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.builtin.resize import WEIGHT_BITS, Sampling, Taps
from flatlite.ops.graph import Node


def _check_size(out: View) -> None:
    need(max(out.shape[1:3]) <= 2**16 and out.shape[1] * out.shape[2] <= 2**24, "its tables would be too large")


def _corners(rows: list[np.ndarray], columns: list[np.ndarray]) -> View:
    """[height, width, 1, corner, 2], with the row changing fastest from corner to corner."""
    pairs = [np.stack(np.broadcast_arrays(row[:, None], column), axis=-1) for column in columns for row in rows]
    return constant(np.stack(pairs, axis=2)[:, :, None], np.int32)


def _pixels(x: View) -> View:
    return x.transpose((0, 3, 1, 2)).insert(1).insert(1)


@rule("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(node: Node) -> Iterator[Task]:
    x, out = whole(inputs(node, 1)[0]), whole(node.outputs[0])
    _check_size(out)
    down, across = _repeats(node.op.rows), _repeats(node.op.columns)
    if down and across:
        batch, height, width, channels = x.shape
        yield assign(out.reshape(batch, height, down, width, across, channels), x.insert(2).insert(4))
    else:
        yield gathering(_pixels(x), _corners([node.op.rows.nearest()], [node.op.columns.nearest()]), out)


def _repeats(sampling: Sampling) -> int:
    """How many times each pixel is repeated, or 0 if that varies."""
    times = sampling.target // sampling.source
    return times if np.array_equal(sampling.nearest(), np.arange(sampling.source).repeat(times)) else 0


@rule("RESIZE_BILINEAR")
def resize_bilinear(node: Node) -> Iterator[Task]:
    x, out, op = whole(inputs(node, 1)[0]), whole(node.outputs[0]), node.op
    _check_size(out)
    if x.dtype == np.uint8:
        rows, columns = op.rows.taps(), op.columns.taps()
        weights = constant(rows.weight[:, None, None]), constant(columns.weight[:, None])
        blend = apply(quantized.blend_bytes, *map(result, range(4)), *weights)
        yield gathering(_pixels(x), _corners(list(rows[:2]), list(columns[:2])), out, blend)
        return
    # One axis at a time, which is exact for codes. The second pass has whole rows to run along.
    is_float = x.dtype.kind == "f"
    rows, columns = (s.taps() if is_float else s.fixed_point_taps() for s in (op.rows, op.columns))
    one, dtype = (1, "float32") if is_float else (1 << WEIGHT_BITS, "int32" if x.dtype.itemsize == 1 else "int64")
    wide = temporary((*x.shape[:2], *out.shape[2:]), dtype)
    yield gathering(x.transpose((0, 1, 3, 2)).insert(2), _pairs(columns, 1), wide, _blend(columns, 1, one, dtype))
    blend = _blend(rows, 2, one, dtype)
    value = blend if is_float else apply(quantized.shift_rounding, blend, shift=2 * WEIGHT_BITS)
    lines = out.reshape(*out.shape[:2], 1, -1) if out.shape[-1] % 16 else out  # whole vectors, on any target
    yield gathering(
        wide.reshape(*x.shape[:2], *lines.shape[2:]).transpose((0, 2, 3, 1)).insert(1), _pairs(rows, 2), lines, value
    )


def _pairs(taps: Taps, later_axes: int) -> View:
    return constant(np.stack(taps[:2], axis=-1).reshape(-1, *[1] * later_axes, 2, 1), np.int32)


def _blend(taps: Taps, later_axes: int, one: int, dtype: str) -> Step:
    weight = taps.weight.reshape(-1, *[1] * later_axes)
    return apply(formulas.interpolate, result(0), result(1), constant(one - weight, dtype), constant(weight, dtype))
