"""Real functions of quantised tensors, as tables filled the way LiteRT fills them."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.numerics.elementwise import require_symmetric_int16, scale32, zero_point
from flatlite.ops.numerics.quantization import round_half_away, saturate

Function = Callable[[Array], Array]

SEGMENTS = 512  # of an int16 table, each 128 codes long


class ByteTable(NamedTuple):
    """A function of 8-bit codes."""

    entries: Array  # [256], indexed by the input's byte

    def run(self, x: Array) -> Array:
        return np.asarray(self.entries[x.view(np.uint8)])


class InterpolatedTable(NamedTuple):
    """A function of int16 codes, as straight segments."""

    knots: Array  # int64 [SEGMENTS + 1]

    @classmethod
    def through(cls, ends: Array, midpoints: Array, last: Array) -> "InterpolatedTable":
        """From a function's values, in codes, at the segments' ends and midpoints, and at the last input."""
        starts = round_half_away(ends[:-1])
        # Each knot moves by half of its chord's error at the midpoint, which halves the largest error.
        error = round_half_away((starts + ends[1:]) / 2) - round_half_away(midpoints)
        knots = np.append(starts - round_half_away(error / 2), round_half_away(last))
        return cls(saturate(knots, np.int16).astype(np.int64))

    def run(self, x: Array) -> Array:
        segment = (x >> 7) + SEGMENTS // 2
        start, end = self.knots[segment], self.knots[segment + 1]
        return np.asarray(start + (((end - start) * (x & 127) + 64) >> 7), np.int16)


def byte_codes(x: Spec) -> Array:
    """Every code of an 8-bit tensor less its zero point, in the order of a `ByteTable`."""
    return np.arange(256, dtype=np.uint8).view(x.dtype).astype(np.int64) - zero_point(x)


def in_c(name: str, x: Array) -> Array:
    """A float32 function of the C library. LiteRT fills its tables with those, and their last bit can move an entry."""
    function = _c_function(name)
    return np.array([function(value) for value in x.tolist()], np.float32)


@cache
def _c_function(name: str) -> Callable[[float], float]:
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)  # None is the process, which has libm
    return ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library))


def tabulated(function: Function, x: Spec, out: Spec) -> Prepared:
    """Prepare an op that applies `function`, from float32 to float32, to the real values of `x`."""
    if x.dtype != np.int16:
        return Prepared(_table(function, x, out), [x])
    require_symmetric_int16(x, out)
    return Prepared(interpolated(function, scale32(x), 0, scale32(out)), [x])


def _table(function: Function, x: Spec, out: Spec) -> ByteTable:
    real = function(scale32(x) * byte_codes(x).astype(np.float32))
    return ByteTable(saturate(round_half_away(real * (1 / scale32(out))) + zero_point(out), out.dtype))


def interpolated(function: Function, scale: np.float32, zero: int, out_scale: np.float32) -> InterpolatedTable:
    low, high = np.float32(-32768), np.float32(32767)
    first, last = scale * (low - np.float32(zero)), scale * (high - np.float32(zero))
    step = (last - first) / np.float32(SEGMENTS)
    codes_per_unit = np.float32(65536) / (out_scale * high - out_scale * low)

    def sample(at: Array) -> Array:
        return np.asarray(np.clip(function(at) * codes_per_unit, -1e30, 1e30))  # an infinity would spoil the chord

    grid = first + np.arange(SEGMENTS + 1, dtype=np.float32) * step
    return InterpolatedTable.through(sample(grid), sample(grid[:-1] + step / 2), sample(np.array([last])))
