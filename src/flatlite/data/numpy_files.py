"""Reading .npy and .npz files, whole or a row at a time. Pickled objects are refused."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.data.sources import Source


class NpyHeader(NamedTuple):
    """What a .npy file says of its array."""

    shape: Shape
    is_fortran_order: bool
    dtype: np.dtype[Any]


def read_npy_header(file: IO[bytes] | io.BufferedIOBase) -> NpyHeader:
    """Read the start of a .npy file, which is left at its first value."""
    if npy.read_magic(file) == (1, 0):
        return NpyHeader(*npy.read_array_header_1_0(file))
    return NpyHeader(*npy.read_array_header_2_0(file))


def npy_rows(file: IO[bytes] | io.BufferedIOBase) -> Iterator[Array]:
    """The rows of a .npy file, read one by one. A scalar is one row.

    The file is not mapped, since a map's pages stay in memory, and a pipe or a compressed member of an archive cannot
    be. In Fortran's order no row is contiguous, so the whole array is read first.
    """
    shape, is_fortran_order, dtype = read_npy_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    if is_fortran_order or not shape:
        values = np.frombuffer(file.read(), dtype, prod(shape))
        yield from values.reshape(shape or (1,), order="F")
        return
    row_bytes = prod(shape[1:]) * dtype.itemsize
    for row_number in range(shape[0]):
        data = file.read(row_bytes)
        if len(data) < row_bytes or not row_bytes:
            raise ValueError(f"it ends after {row_number:,} of {shape[0]:,} rows")
        yield np.frombuffer(data, dtype).reshape(shape[1:])


def load_numpy(source: Source) -> dict[str, np.ndarray]:
    """The arrays of an .npz by name, or that of an .npy under "". A plain .npy file is mapped into memory."""
    is_file = source.data is None and os.path.isfile(source.name)
    file = source.name if is_file else io.BytesIO(source.content())
    with reading_numpy():
        loaded = np.load(file, mmap_mode="r" if is_file else None, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {key: np.asarray(array) for key, array in loaded.items()}


@contextmanager
def reading_numpy() -> Iterator[None]:
    """Raise an ArgumentError in place of whatever a bad .npy or .npz file causes in the block."""
    try:
        yield
    except (MemoryError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:  # from zipfile, zlib, or NumPy's header parser
        if re.search("pickle|Python objects", str(error)):  # NumPy's words would advise unpickling it
            raise ArgumentError(
                "it is not an array saved by NumPy, or holds Python objects, which are unsafe"
            ) from None
        raise ArgumentError(f"it is damaged, or not a NumPy file: {error}") from None
