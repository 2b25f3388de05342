"""RFFT2D of single rows, as two small matrix products (one step of Cooley and Tukey's split).

They are in float64, as LiteRT's transform is: in float32 a loud tone's rounding would drown the quiet bins.
"""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, need, result
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.lowering.common import converted, inputs, literal, pad_into
from flatlite.compiler.lowering.rules import rule
from flatlite.jit.targets import DOUBLE_DOT
from flatlite.ops.graph import Node
from flatlite.schema.model import Array

MOST_WEIGHTS = 2**21


@rule("RFFT2D")
def rfft2d(node: Node) -> Iterator[Task]:
    """With n = a × inner + b and k = c + outer × d, the sum over a needs only c; that over b then gives each d."""
    x, length = whole(inputs(node, 1)[0]), node.op.width
    need(node.op.height == 1 == x.shape[-2], "it transforms more than one row")
    need(length <= 2**16, "it is too long")
    outer = max(divisor for divisor in range(1, isqrt(length) + 1) if length % divisor == 0)
    inner, rows, given = length // outer, x.size // x.shape[-1], min(x.shape[-1], length)
    highs = length // 2 // outer + 1
    need(4 * length * highs <= MOST_WEIGHTS, "its length has no even split")
    a, b, c, d = (np.arange(count) for count in (outer, inner, outer, highs))

    signal, zero = temporary((rows, length), np.float64), constant(0, np.float64)
    samples = converted(x.reshape(rows, -1).cut(1, 0, given), np.float64)
    yield from pad_into(signal, samples, literal(0, np.float64), [(0, 0), (0, length - given)])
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
    out, bins = whole(node.outputs[0])._replace(dtype=np.dtype(np.int64)), length // 2 + 1
    full, rest = divmod(bins, outer)
    yield assign(out.strided((rows, full, outer), (bins, outer, 1)), scattered.cut(1, 0, full))
    yield assign(out.strided((rows, 1, rest), (bins, 0, 1), full * outer), scattered.cut(1, full, 1).cut(2, 0, rest))


def _parts(weights: Array, axis: int) -> Array:
    return np.stack([weights.real, weights.imag], axis)
