"""Four vector primitives on float32 arrays, as generated SIMD code.

Each has a NumPy twin named `plain_...`, which defines its result and runs where there is no JIT.
"""

import struct
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.jit import is_usable

__all__ = ["add_to", "batch_add_to", "col_max", "decay_l1"]

FLOAT32 = np.dtype(np.float32)


def add_to(a: Array, b: Array) -> None:
    """Add `b` to `a` in place."""
    batch_add_to(a, [b])


def batch_add_to(a: Array, rows: Iterable[Array]) -> None:
    """Add each of the rows to `a`, in their order."""
    shape = _checked(a, "a").shape
    if not a.flags.writeable:
        raise ArgumentError("a is read-only")
    rows = list(rows)
    # The usual row is a float32 array of the right shape that owns its memory, and needs only this quick look.
    unusual = [
        row
        for row in rows
        if type(row) is not np.ndarray
        or row.dtype is not FLOAT32
        or row.shape != shape
        or row.base is not None
        or row is a
    ]
    for row in unusual:
        _checked(row, "a row", shape)
    suspects = unusual if a.base is None else rows  # two arrays that each own their memory cannot overlap
    overlaps = any(np.may_share_memory(a, row) for row in suspects)
    kernel = _kernel("batch_add_to") if a.flags.c_contiguous and not overlaps else None
    if kernel:
        _call(kernel, a.size, len(rows), a, *rows)
    else:
        plain_batch_add_to(a, rows)


def col_max(data: Array) -> Array:
    """The largest value in each column of a matrix with at least one row."""
    if _checked(data, "data").ndim != 2 or not len(data):
        raise ArgumentError(f"data has shape {list(data.shape)}, expected [samples, dim] with at least one sample")
    kernel = _kernel("col_max")
    if not kernel:
        return plain_col_max(data)
    rows, columns = data.shape
    result = np.empty(columns, FLOAT32)
    _call(kernel, columns, rows, result, data)
    return result


def decay_l1(src: Array, lambda_: float, lr: Array | None = None) -> Array:
    """The soft threshold of `src` at `lambda_`, times each element's learning rate if there are any."""
    if not isinstance(lambda_, int | float | np.integer | np.floating):
        raise ArgumentError(f"lambda_ is {type(lambda_).__name__}, expected a number")
    arrays = [_checked(src, "src")]
    if lr is not None:
        arrays.append(_checked(lr, "lr", src.shape))
    kernel = _kernel("decay_l1", has_rates=lr is not None)
    if not kernel:
        return plain_decay_l1(src, lambda_, lr)
    lambda_bits = int(np.float32(lambda_).view(np.int32))
    result = np.empty(src.shape, FLOAT32)
    _call(kernel, src.size, lambda_bits, result, *arrays)
    return result


def plain_add_to(a: Array, b: Array) -> None:
    """`add_to` in NumPy."""
    a += b


def plain_batch_add_to(a: Array, rows: Iterable[Array]) -> None:
    """`batch_add_to` in NumPy."""
    for row in rows:
        plain_add_to(a, row)


def plain_col_max(data: Array) -> Array:
    """`col_max` in NumPy."""
    return np.asarray(data.max(axis=0))


def plain_decay_l1(src: Array, lambda_: float, lr: Array | None = None) -> Array:
    """`decay_l1` in NumPy."""
    from flatlite.ops.custom.decay_l1 import DecayL1

    return DecayL1(lambda_).run(src, lr)


def _checked(array: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """The argument `name`, which must be a float32 array, and of `shape` if that is given."""
    if not isinstance(array, np.ndarray) or array.dtype != FLOAT32:
        given = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise ArgumentError(f"{name} is {given}, expected a float32 array")
    if shape is not None and array.shape != shape:
        raise ArgumentError(f"{name} has shape {list(array.shape)}, expected {list(shape)}")
    return array


def _call(kernel: Callable[..., int], first: int, second: int, *arrays: Array) -> None:
    """Call a kernel with its arguments as 64-bit words: two integers, and the address of each array object.

    In CPython that address is the `id`. The kernel reads the data pointer from the object itself.
    """
    dense = list(map(np.ascontiguousarray, arrays))
    kernel(struct.pack(f"{2 + len(dense)}q", first, second, *map(id, dense)))


@cache
def _kernel(name: str, **parameters: bool) -> Callable[..., int] | None:
    """The compiled kernel of that name in `kernels.py`, or None where the JIT cannot run."""
    if not is_usable():
        return None
    from flatlite.jit.host import chosen_target
    from flatlite.jit.kernel_spec import KernelSpec
    from flatlite.jit.library import function
    from flatlite.ops.simd import kernels

    return function(KernelSpec(getattr(kernels, name), parameters), chosen_target())
