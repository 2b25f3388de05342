"""The types of arrays and shapes, and read-only views."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]

PRECISIONS = ("float32", "bfloat16")  # the types in which products of float32 tensors may take their operands


def read_only(values: Array | np.generic) -> Array:
    """A dense view that cannot be written. The original stays as it is, and is copied only if it is not dense."""
    view = np.asarray(values, order="C").view()
    view.flags.writeable = False
    return view
