"""Fourier transforms."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class Rfft2d(NamedTuple):
    """The last two axes are cut or padded with zeros to these lengths, and transformed in float64."""

    height: int
    width: int

    def run(self, x: Array, lengths: Array) -> Array:
        kept = x[..., : self.height, : self.width].astype(np.float64)
        rows = np.fft.rfft(kept, self.width)
        return (rows if self.height == 1 == x.shape[-2] else np.fft.fft(rows, self.height, -2)).astype(np.complex64)


@built_in("RFFT2D", version=1, types="float32")
def rfft2d(x: Spec, lengths: Spec) -> Prepared:
    require(x.ndim >= 2, f"its input is {x}, expected at least 2 dimensions")
    require(lengths.shape == (2,) and lengths.dtype == np.int32, f"its lengths are {lengths}, expected int32[2]")
    height, width = lengths.constant().tolist()
    require(height > 0 and width > 0, f"its lengths are {[height, width]}, expected positive numbers")
    return Prepared(Rfft2d(height, width), [Spec((*x.shape[:-2], height, width // 2 + 1), np.complex64)])
