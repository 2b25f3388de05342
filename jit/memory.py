"""Memory for generated code."""

import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import numpy as np

from flatlite.schema.model import Array, Shape

ALIGNMENT = 64
HUGE_PAGE = 2**21


class Sized(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def nbytes(self) -> int: ...


S = TypeVar("S", bound=Sized)


def aligned_bytes(size: int) -> Array:
    """Do not count on its contents."""
    if mode := guard_mode():
        from flatlite.jit.guard import guarded_bytes

        return guarded_bytes(size, mode)
    if size < HUGE_PAGE // 2 or not hasattr(mmap, "MADV_HUGEPAGE"):
        block, alignment = np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:  # huge pages spare the TLB, and are quicker to fault in
        try:
            pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot map {size:,} bytes") from error
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        block, alignment = np.frombuffer(pages, np.uint8), HUGE_PAGE
    return np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % alignment)


def side_by_side(specs: Sequence[S]) -> dict[S, Array]:
    """Memory for arrays that are all alive together, in their order."""
    *offsets, size = accumulate((-(-spec.nbytes // ALIGNMENT) * ALIGNMENT for spec in specs), initial=0)
    return in_one_block(specs, offsets, aligned_bytes(size))


def in_one_block(specs: Sequence[S], offsets: Sequence[int], block: Array) -> dict[S, Array]:
    if guard_mode():
        return {spec: np.ndarray(spec.shape, spec.dtype, aligned_bytes(spec.nbytes)) for spec in specs}
    return {spec: np.ndarray(spec.shape, spec.dtype, block, at) for spec, at in zip(specs, offsets, strict=True)}


def guard_mode() -> str:
    mode = os.environ.get("FLATLITE_GUARD", "")
    return "" if mode == "0" else mode
