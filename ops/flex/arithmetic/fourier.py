"""Fourier transforms of the last one, two or three axes, at any length. They are worked out in float64."""

from collections.abc import Callable

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.renamed import COMPLEX, FLOATS
from flatlite.ops.geometry.indexing import sizes
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


def _transformed(transform: Callable[..., Array], x: Spec, lengths: Shape, result: Spec) -> Prepared:
    def run(x: Array, *_lengths: Array) -> Array:
        if not (x.size and result.size):
            return np.zeros(result.shape, result.dtype)
        return transform(x.astype(np.promote_types(x.dtype, np.float64)), lengths, range(-len(lengths), 0))

    return Prepared(Formula(run), [result])


def _last_axes(x: Spec, rank: int) -> Shape:
    require(x.ndim >= rank, f"its input is {x}, expected at least {rank} axes")
    return x.shape[-rank:]


def _bins(lengths: Shape) -> Shape:
    """A real signal's spectrum is symmetric, so only half of its last axis is kept."""
    return *lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1


def _require_enough(x: Spec, needed: Shape) -> None:
    enough = all(not have or have >= need for have, need in zip(_last_axes(x, len(needed)), needed, strict=True))
    require(enough, f"its input is {x}, but its lengths need last axes of at least {list(needed)}")


def _define(rank: int, forward: str, inverse: str, real_forward: str, real_inverse: str) -> None:
    @foreign_op(forward, types=COMPLEX)
    def fft(x: Spec) -> Prepared:
        return _transformed(np.fft.fftn, x, _last_axes(x, rank), x.shaped(x.shape))

    @foreign_op(inverse, types=COMPLEX)
    def ifft(x: Spec) -> Prepared:
        return _transformed(np.fft.ifftn, x, _last_axes(x, rank), x.shaped(x.shape))

    @foreign_op(real_forward, types=FLOATS)
    def rfft(x: Spec, fft_length: Spec, *, context: Context) -> Prepared:
        lengths = sizes(fft_length, "lengths", rank)
        _require_enough(x, lengths)
        result = Spec(x.shape[:-rank] + _bins(lengths), np.promote_types(x.dtype, np.complex64))
        if rank == 3 or x.dtype != np.float32 or not (x.size and result.size):
            return _transformed(np.fft.rfftn, x, lengths, result)
        s = DecompositionBuilder(context, x, fft_length)
        if rank == 2:
            return s.finish(s.op("RFFT2D", x, np.array(lengths, np.int32)))
        spectra = s.op("RFFT2D", s.op("EXPAND_DIMS", x, np.int32(-2)), np.array([1, *lengths], np.int32))
        return s.finish(s.op("SQUEEZE", spectra, squeeze_dims=[x.ndim - 1]))

    @foreign_op(real_inverse, types=COMPLEX)
    def irfft(x: Spec, fft_length: Spec) -> Prepared:
        lengths = sizes(fft_length, "lengths", rank)
        _require_enough(x, _bins(lengths))
        return _transformed(np.fft.irfftn, x, lengths, Spec(x.shape[:-rank] + lengths, np.finfo(x.dtype).dtype))


_define(1, "FlexFFT", "FlexIFFT", "FlexRFFT", "FlexIRFFT")
_define(2, "FlexFFT2D", "FlexIFFT2D", "FlexRFFT2D", "FlexIRFFT2D")
_define(3, "FlexFFT3D", "FlexIFFT3D", "FlexRFFT3D", "FlexIRFFT3D")
