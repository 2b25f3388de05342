"""The rule for RFFT2D, and a Fourier transform of real rows that other rules use too.

Transforms are in float64, as LiteRT's is: in float32 a loud tone's rounding would drown the quiet bins.
`kernels/fourier.py` has the algorithm.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from flatlite.compiler.ir.kinds import Fourier
from flatlite.compiler.ir.task import Step, Task, apply, need, result
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import fourier
from flatlite.compiler.lowering.common import inputs
from flatlite.compiler.lowering.movement import elements
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.graph import Node


@rule("RFFT2D")
def rfft2d(node: Node) -> Iterator[Task]:
    """Lower RFFT2D to an FFT of the rows of its cropped input, and one of the columns unless the height is 1.

    Declines a length that is very long, or has a large prime factor.
    """
    height, width = node.op
    x = whole(inputs(node, 1)[0])
    x = x.cut(-2, 0, min(x.shape[-2], height))
    x = x.cut(-1, 0, min(x.shape[-1], width))
    out = elements(node.outputs[0])
    number = apply(fourier.as_complex64, result(0), result(1))
    if height == 1:
        yield transform_real_rows(x, width, {out: number})
        return

    # The rows that pad the input are zeros, and so are their spectra.
    real, imaginary = (temporary((*x.shape[:-1], width // 2 + 1), np.float64) for _ in range(2))
    yield transform_real_rows(x, width, {real: result(0), imaginary: result(1)})
    yield _transform_complex_rows(_transposed(real), _transposed(imaginary), height, {_transposed(out): number})


def transform_real_rows(x: View, length: int, stores: Mapping[View, Step], window: View | None = None) -> Task:
    """The task of a DFT along the last axis of `x`, which is padded with zeros to `length`.

    The `stores` have length // 2 + 1 bins for each row, and are expressions of a bin's real part, `result(0)`, and its
    imaginary part, `result(1)`. A float64 `window` multiplies each row first, and needs an even `length`.
    """
    if length % 2:
        assert window is None
        return _transform_complex_rows(x, constant(0, x.dtype).broadcast(x.shape), length, stores)
    points = length // 2
    window = window or constant(1, np.float64)
    tables = [_pass_twiddles(points), constant(fourier.bin_twiddles(points))]
    return _task(Fourier(fourier.real_fft, points), [x, window.broadcast(x.shape)], tables, stores)


def _transform_complex_rows(real: View, imaginary: View, length: int, stores: Mapping[View, Step]) -> Task:
    """As `transform_real_rows`, for rows with these parts. The `stores` may have any number of bins up to `length`."""
    bins = int(next(iter(stores)).shape[-1])
    return _task(Fourier(fourier.complex_fft, length, bins=bins), [real, imaginary], [_pass_twiddles(length)], stores)


def _pass_twiddles(points: int) -> View:
    """The table for a complex FFT of so many points. Declines those that the kernel does not take."""
    need(points <= fourier.MAX_POINTS, "it is too long")
    radices = fourier.radices_of(points)
    need(all(radix <= fourier.MAX_RADIX for radix in radices), "its length has a large prime factor")
    return constant(fourier.pass_twiddles(radices))


def _task(kind: Fourier, rows: Sequence[View], tables: Sequence[View], stores: Mapping[View, Step]) -> Task:
    """A transform's task, in which each bin of the grid sees its whole row, and all of the tables."""
    grid = next(iter(stores)).shape
    sources = [row.insert(len(grid) - 1, grid[-1]) for row in rows]
    sources += [table.broadcast((*grid, *table.shape)) for table in tables]
    return Task(kind, grid, stores, sources=sources)


def _transposed(view: View) -> View:
    """The view with its last two axes swapped."""
    *batch, rows, columns = range(len(view.shape))
    return view.transpose([*batch, columns, rows])
