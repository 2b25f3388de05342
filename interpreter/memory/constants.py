"""The constants that a running program reads."""

import numpy as np

from flatlite.base.arrays import Array, read_only
from flatlite.base.memo import memoized_by_array, owner


def private_constant(constant: Array) -> Array:
    """A dense, read-only array that nobody else can change.

    A constant that lies in a mapped file is copied, once, as someone could overwrite the file while the model runs.
    """
    source = owner(constant).base
    is_private = source is None or isinstance(getattr(source, "obj", source), bytes)
    return read_only(constant if is_private else _copy(constant))


@memoized_by_array
def _copy(constant: Array) -> Array:
    return np.array(constant, order="C")
