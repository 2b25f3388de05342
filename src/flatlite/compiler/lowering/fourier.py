"""RFFT2D. That of single rows is two small matrix products (one step of Cooley and Tukey's split).

They are in float64, as LiteRT's transform is: in float32 a loud tone's rounding would drown the quiet bins.
"""

from collections.abc import Iterator
from math import isqrt, prod

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Step, Task, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.lowering.common import converted, inputs, literal, pad_into
from flatlite.compiler.lowering.rules import rule
from flatlite.jit.targets import DOUBLE_DOT
from flatlite.ops.builtin.fourier import Rfft2d
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node

MAX_WEIGHTS = 2**21
MAX_SIDE = 128  # beyond which NumPy's transform is quicker than a whole product


@rule("RFFT2D")
def rfft2d(node: Node) -> Iterator[Task]:
    x = inputs(node, 1)[0]
    kept = whole(x).cut(-1, 0, min(x.shape[-1], node.op.width))
    if not node.op.height == 1 == x.shape[-2]:
        return _both_ways(kept.cut(-2, 0, min(x.shape[-2], node.op.height)), node.op, node.outputs[0])
    return transform(converted(kept, np.float64), kept.shape, node.op.width, node.outputs[0])


def _both_ways(x: View, op: Rfft2d, spectra: Spec) -> Iterator[Task]:
    """One whole product for each axis."""
    height, width = op
    need(max(height, width) <= MAX_SIDE, "both its axes are transformed, and one is long")
    (*batch, rows, columns), bins, zero = x.shape, width // 2 + 1, constant(0, np.float64)
    yield assign(signal := temporary(x.shape, np.float64), converted(x, np.float64))
    across = _parts(np.exp(-2j * np.pi / width * np.outer(range(bins), range(columns))), axis=1)
    partial = temporary((prod(batch), rows, 2 * bins), np.float64)
    cells = signal.reshape(-1, rows, columns)
    yield matmul(DOUBLE_DOT, cells, constant(across.reshape(-1, columns)), zero, partial, result())
    turns = np.exp(-2j * np.pi / height * np.outer(range(height), range(rows)))
    down = constant(_parts(np.stack([turns, 1j * turns], axis=-1), axis=1).reshape(2 * height, rows, 2))
    turned, cells = temporary((prod(batch), bins, 2 * height), np.float32), partial.reshape(-1, rows, bins, 2)
    yield matmul(DOUBLE_DOT, cells.transpose((0, 2, 1, 3)), down, zero, turned, converted(result(), np.float32))
    out = whole(spectra).reshape(-1, height, bins, 2)
    yield assign(out, turned.reshape(-1, bins, height, 2).transpose((0, 2, 1, 3)))


def transform(samples: Step, shape: Shape, length: int, spectra: Spec) -> Iterator[Task]:
    """With n = a × inner + b and k = c + outer × d, the sum over a needs only c; that over b then gives each d."""
    need(length <= 2**16, "it is too long")
    outer = max(divisor for divisor in range(1, isqrt(length) + 1) if length % divisor == 0)
    inner, rows = length // outer, prod(shape[:-1])
    highs = length // 2 // outer + 1
    need(4 * length * highs <= MAX_WEIGHTS, "its length has no even split")
    a, b, c, d = (np.arange(count) for count in (outer, inner, outer, highs))

    signal, zero = temporary((*shape[:-1], length), np.float64), constant(0, np.float64)
    margins = [*[(0, 0)] * (len(shape) - 1), (0, length - shape[-1])]
    yield from pad_into(signal, samples, literal(0, np.float64), margins)
    partial = temporary((rows, inner, outer, 2), np.float64)
    first = _parts(np.exp(-2j * np.pi / outer * (np.outer(c, a) % outer)), axis=1).reshape(2 * outer, outer)
    columns = signal.reshape(rows, outer, inner).transpose((0, 2, 1))
    yield matmul(DOUBLE_DOT, columns, constant(first), zero, partial.reshape(rows, inner, -1), result())

    turns = np.exp(-2j * np.pi / length * ((c[:, None, None] + outer * d[:, None]) * b % length))
    second = _parts(np.stack([turns, 1j * turns], axis=-1), axis=2).reshape(outer, 1, 2 * highs, inner, 2)
    spectrum, rounded = temporary((outer, rows, 2 * highs), np.float32), converted(result(), np.float32)
    yield matmul(DOUBLE_DOT, partial.transpose((2, 0, 1, 3)), constant(second), zero, spectrum, rounded)

    # In order of frequency, moving each complex number as one element.
    scattered = spectrum._replace(dtype=np.dtype(np.int64)).strided((rows, highs, outer), (highs, 1, rows * highs))
    out, bins = whole(spectra)._replace(dtype=np.dtype(np.int64)), length // 2 + 1
    full, rest = divmod(bins, outer)
    yield assign(out.strided((rows, full, outer), (bins, outer, 1)), scattered.cut(1, 0, full))
    yield assign(out.strided((rows, 1, rest), (bins, 0, 1), full * outer), scattered.cut(1, full, 1).cut(2, 0, rest))


def _parts(weights: Array, axis: int) -> Array:
    return np.stack([weights.real, weights.imag], axis)
