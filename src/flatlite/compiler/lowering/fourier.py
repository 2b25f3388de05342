"""The rule for RFFT2D, and a real Fourier transform of rows that other rules use too.

Transforms are matrix products with constant weights. They are in float64, as LiteRT's transform is: in float32 a loud
tone's rounding would drown the quiet bins. A complex number is two reals along an axis of its own.
"""

from collections.abc import Iterator
from math import isqrt, prod

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Step, Task, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.lowering.common import converted, inputs, last_axis_margins, literal, pad_into
from flatlite.compiler.lowering.rules import rule
from flatlite.jit.targets import DOUBLE_DOT
from flatlite.ops.builtin.fourier import Rfft2d
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node

MAX_LENGTH = 2**16  # of a transform of rows
MAX_WEIGHTS = 2**21  # in its second product
MAX_SIDE = 128  # of a 2-D transform, beyond which NumPy's FFT is quicker than a full DFT matrix


@rule("RFFT2D")
def rfft2d(node: Node) -> Iterator[Task]:
    """Lower RFFT2D to two matrix products, on its input cropped to the transform's size. Declines long transforms."""
    op = node.op
    x = inputs(node, 1)[0]
    cropped = whole(x).cut(-1, 0, min(x.shape[-1], op.width))
    if op.height == 1 == x.shape[-2]:
        return transform_rows(converted(cropped, np.float64), cropped.shape, op.width, node.outputs[0])
    cropped = cropped.cut(-2, 0, min(x.shape[-2], op.height))
    return _transform_both_axes(cropped, op, node.outputs[0])


def _transform_both_axes(x: View, op: Rfft2d, spectra: Spec) -> Iterator[Task]:
    """The tasks of a 2-D transform: a product with the DFT matrix along the rows, and then one down the columns.

    The matrices have entries only for the input's own rows and columns, so no zero padding is needed.
    """
    height, width = op
    need(max(height, width) <= MAX_SIDE, "both its axes are transformed, and one is long")
    *batch, rows, columns = x.shape
    bins = width // 2 + 1
    zero = constant(0, np.float64)
    signal = temporary(x.shape, np.float64)
    yield assign(signal, converted(x, np.float64))

    row_twiddles = np.exp(-2j * np.pi / width * np.outer(range(bins), range(columns)))
    row_weights = constant(_weights_for_reals(row_twiddles, axis=1).reshape(-1, columns))
    row_spectra = temporary((prod(batch), rows, 2 * bins), np.float64)
    yield matmul(DOUBLE_DOT, signal.reshape(-1, rows, columns), row_weights, zero, row_spectra, result())

    column_twiddles = np.exp(-2j * np.pi / height * np.outer(range(height), range(rows)))
    column_weights = constant(_weights_for_complex(column_twiddles, axis=1).reshape(2 * height, rows, 2))
    transposed = temporary((prod(batch), bins, 2 * height), np.float32)
    by_bin = row_spectra.reshape(-1, rows, bins, 2).transpose((0, 2, 1, 3))
    yield matmul(DOUBLE_DOT, by_bin, column_weights, zero, transposed, converted(result(), np.float32))

    out = whole(spectra).reshape(-1, height, bins, 2)
    yield assign(out, transposed.reshape(-1, bins, height, 2).transpose((0, 2, 1, 3)))


def transform_rows(samples: Step, shape: Shape, length: int, spectra: Spec) -> Iterator[Task]:
    """The tasks of a real DFT along the last axis of `samples`, which have `shape` and are zero-padded to `length`.

    It is one step of the Cooley–Tukey FFT. Split length = outer × inner as evenly as possible, and write a sample's
    index as n = a × inner + b and a frequency as k = c + outer × d. With w(m) = exp(−2πi / m),

        X[k] = Σ_b w(length)^(k × b) × (Σ_a w(outer)^(c × a) × x[a × inner + b])

    The sum over a needs only c, and is the first matrix product. The sum over b then gives each d, with a matrix for
    each c. Declines a length that is too long, or whose split is so uneven that those matrices would be too large.
    """
    need(length <= MAX_LENGTH, "it is too long")
    outer = max(divisor for divisor in range(1, isqrt(length) + 1) if length % divisor == 0)
    inner = length // outer
    rows = prod(shape[:-1])
    groups = length // 2 // outer + 1  # the values of d that it takes to reach the last bin
    need(4 * length * groups <= MAX_WEIGHTS, "its length has no even split")
    a, b, c, d = (np.arange(count) for count in (outer, inner, outer, groups))
    zero = constant(0, np.float64)

    signal = temporary((*shape[:-1], length), np.float64)
    margins = last_axis_margins(len(shape), 0, length - shape[-1])
    yield from pad_into(signal, samples, literal(0, np.float64), margins)

    # From [row, b, a] to [row, b, c].
    twiddles = np.exp(-2j * np.pi / outer * (np.outer(c, a) % outer))
    weights = constant(_weights_for_reals(twiddles, axis=1).reshape(2 * outer, outer))
    columns = signal.reshape(rows, outer, inner).transpose((0, 2, 1))
    partial = temporary((rows, inner, outer, 2), np.float64)
    yield matmul(DOUBLE_DOT, columns, weights, zero, partial.reshape(rows, inner, -1), result())

    # From [c, row, b] to [c, row, d].
    frequencies = c[:, None, None] + outer * d[:, None]
    twiddles = np.exp(-2j * np.pi / length * (frequencies * b % length))
    weights = constant(_weights_for_complex(twiddles, axis=2).reshape(outer, 1, 2 * groups, inner, 2))
    spectrum = temporary((outer, rows, 2 * groups), np.float32)
    yield matmul(DOUBLE_DOT, partial.transpose((2, 0, 1, 3)), weights, zero, spectrum, converted(result(), np.float32))

    # To [row, d, c], which is the order of frequency, moving each complex number as one int64. The bins end part of
    # the way through a group, which has a copy of its own.
    by_frequency = spectrum.reinterpret(np.int64).strided((rows, groups, outer), (groups, 1, rows * groups))
    out = whole(spectra).reinterpret(np.int64)
    bins = length // 2 + 1
    full_groups, remainder = divmod(bins, outer)
    yield assign(out.strided((rows, full_groups, outer), (bins, outer, 1)), by_frequency.cut(1, 0, full_groups))
    last_bins = out.strided((rows, 1, remainder), (bins, 0, 1), full_groups * outer)
    yield assign(last_bins, by_frequency.cut(1, full_groups, 1).cut(2, 0, remainder))


def _weights_for_reals(twiddles: Array, axis: int) -> Array:
    """Real weights that multiply real inputs by complex `twiddles`. The result's two parts lie along a new `axis`."""
    return np.stack([twiddles.real, twiddles.imag], axis)


def _weights_for_complex(twiddles: Array, axis: int) -> Array:
    """The same for complex inputs, whose two parts lie along a new last axis: t × (x + iy) = t × x + (it) × y."""
    return _weights_for_reals(np.stack([twiddles, 1j * twiddles], axis=-1), axis)
