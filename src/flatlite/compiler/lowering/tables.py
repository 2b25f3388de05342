"""Lookup tables for functions of one 8- or 16-bit integer."""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Meaning, Step, apply, table
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels.quantized import look_up

BYTE_CODES = 256


def all_codes(dtype: np.dtype[Any]) -> Array:
    """Every value of an integer type, lowest first."""
    limits = np.iinfo(dtype)
    return np.arange(limits.min, limits.max + 1).astype(dtype)


def lookup(entries: Array, code: Step, dtype: np.dtype[Any]) -> Step:
    """A step that looks `code` up in a table. `entries` has the result for each code of `dtype`, lowest first."""
    lowest = int(np.iinfo(dtype).min)
    is_indexed_by_byte = len(entries) == BYTE_CODES
    if is_indexed_by_byte and entries.dtype in (np.int8, np.uint8):
        # A table from bytes to bytes is in the order of the codes' bit patterns.
        stored = constant(np.roll(entries, lowest))
    else:
        # CPUs gather only whole words, so narrow integers are widened, but for the 16-bit ones of a large table.
        min_item_size = 4 if is_indexed_by_byte else 2
        is_widened = entries.dtype.kind in "iu" and entries.itemsize < min_item_size
        # The view starts at the entry for 0, so that negative codes index backwards from it.
        stored = constant(entries, np.int32 if is_widened else None).cut(0, -lowest, 1)
    step = apply(look_up, table(stored), code)
    step.meaning = Meaning(lambda codes: entries[codes.astype(np.intp) - lowest], [dtype])
    return step
