"""Real functions of quantised tensors, as look-up tables that are filled the way LiteRT fills them.

An 8-bit input has an entry for each code. An int16 input has 513 knots, with linear interpolation between them.
"""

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
    """The record of a function of 8-bit codes, as a table of every result."""

    entries: Array  # [256], indexed by the input's byte

    def run(self, x: Array) -> Array:
        return np.asarray(self.entries[x.view(np.uint8)])


class InterpolatedTable(NamedTuple):
    """The record of a function of int16 codes, as straight segments between knots."""

    knots: Array  # int64 [SEGMENTS + 1]

    @classmethod
    def through(cls, ends: Array, midpoints: Array, last: Array) -> "InterpolatedTable":
        """The table for a function, from its values in codes at the segments' ends and midpoints and at the last input.

        A chord is exact at its ends and furthest off near its middle. Moving each knot by half of that error spreads it
        evenly to both sides, which halves the largest error.
        """
        starts = round_half_away(ends[:-1])
        chord_midpoints = round_half_away((starts + ends[1:]) / 2)
        error = chord_midpoints - round_half_away(midpoints)
        knots = np.append(starts - round_half_away(error / 2), round_half_away(last))
        return cls(saturate(knots, np.int16).astype(np.int64))

    def run(self, x: Array) -> Array:
        # A code's top 9 bits choose the segment, and its low 7 bits say how many 128ths along it lies.
        segment = (x >> 7) + SEGMENTS // 2
        along = x & 127
        start = self.knots[segment]
        end = self.knots[segment + 1]
        return np.asarray(start + (((end - start) * along + 64) >> 7), np.int16)


def byte_codes(x: Spec) -> Array:
    """Every code of an 8-bit tensor less its zero point, in the order of a `ByteTable`."""
    return np.arange(256, dtype=np.uint8).view(x.dtype).astype(np.int64) - zero_point(x)


def apply_libm(name: str, x: Array) -> Array:
    """Apply a float32 function of the C library, such as "expf", to each element.

    LiteRT fills its tables with those, and their last bit can move an entry.
    """
    function = _c_function(name)
    return np.array([function(value) for value in x.tolist()], np.float32)


@cache
def _c_function(name: str) -> Callable[[float], float]:
    """The C library's function of that name, from float to float."""
    library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)  # None is the process, which has libm
    return ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library))


def tabulated(function: Function, x: Spec, out: Spec) -> Prepared:
    """Prepare an op that applies `function`, from float32 to float32, to the real values of `x`."""
    if x.dtype != np.int16:
        return Prepared(_byte_table(function, x, out), [x])
    require_symmetric_int16(x, out)
    return Prepared(interpolated(function, scale32(x), 0, scale32(out)), [x])


def _byte_table(function: Function, x: Spec, out: Spec) -> ByteTable:
    """Dequantise each code of `x`, apply the function, and quantise the result for `out`, all in float32."""
    real = function(scale32(x) * byte_codes(x).astype(np.float32))
    steps = round_half_away(real * (1 / scale32(out)))  # LiteRT multiplies by the inverse
    return ByteTable(saturate(steps + zero_point(out), out.dtype))


def interpolated(function: Function, scale: np.float32, zero: int, out_scale: np.float32) -> InterpolatedTable:
    """The int16 table of `function`, for an input with that scale and zero point, and a symmetric output.

    As in LiteRT, the knots divide the real values from the lowest code to the highest evenly, and the output's real
    range is spread over 65536 steps. Both ranges are really 65535 steps long, so the simpler formula would differ.
    """
    low, high = np.float32(-32768), np.float32(32767)
    first = scale * (low - np.float32(zero))
    last = scale * (high - np.float32(zero))
    step = (last - first) / np.float32(SEGMENTS)
    codes_per_unit = np.float32(65536) / (out_scale * high - out_scale * low)

    def sample(at: Array) -> Array:
        return np.asarray(np.clip(function(at) * codes_per_unit, -1e30, 1e30))  # an infinity would spoil the chord

    grid = first + np.arange(SEGMENTS + 1, dtype=np.float32) * step
    return InterpolatedTable.through(sample(grid), sample(grid[:-1] + step / 2), sample(np.array([last])))
