"""Fourier transforms."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class Rfft2d(NamedTuple):
    """The FFT of real values over the last two axes, in float64, once they are cut or zero-padded to these lengths."""

    height: int
    width: int

    def run(self, x: Array, lengths: Array) -> Array:
        kept = x[..., : self.height, : self.width].astype(np.float64)
        spectrum = np.fft.rfft(kept, self.width)
        is_one_row = self.height == 1 == x.shape[-2]  # a transform of length 1 changes nothing
        if not is_one_row:
            spectrum = np.fft.fft(spectrum, self.height, axis=-2)
        return spectrum.astype(np.complex64)


@built_in("RFFT2D", version=1, types="float32")
def rfft2d(x: Spec, lengths: Spec) -> Prepared:
    """The 2D Fourier transform of a real input. The last axis keeps its width // 2 + 1 non-redundant bins."""
    require(x.ndim >= 2, f"its input is {x}, expected at least 2 dimensions")
    require(lengths.shape == (2,) and lengths.dtype == np.int32, f"its lengths are {lengths}, expected int32[2]")
    height, width = lengths.constant().tolist()
    require(height > 0 and width > 0, f"its lengths are {[height, width]}, expected positive numbers")
    return Prepared(Rfft2d(height, width), [Spec((*x.shape[:-2], height, width // 2 + 1), np.complex64)])
