"""Functions of one narrow integer, as tables."""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Meaning, Step, apply, table
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels.quantized import look_up


def all_codes(dtype: np.dtype[Any]) -> Array:
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def lookup(entries: Array, code: Step, dtype: np.dtype[Any]) -> Step:
    """`entries` has the result for each code of `dtype`, lowest first."""
    lowest = int(np.iinfo(dtype).min)
    if len(entries) == 256 and entries.dtype in (np.int8, np.uint8):
        stored = constant(np.roll(entries, lowest))
    else:  # CPUs gather only whole words
        is_small = entries.dtype.kind in "iu" and entries.itemsize < (4 if len(entries) == 256 else 2)
        stored = constant(entries, np.int32 if is_small else None).cut(0, -lowest, 1)
    step = apply(look_up, table(stored), code)
    step.meaning = Meaning(lambda codes: entries[codes.astype(np.intp) - lowest], [dtype])
    return step
