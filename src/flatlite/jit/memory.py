"""Allocating aligned memory for generated code, and placing arrays in it."""

import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import round_up

ALIGNMENT = 64  # bytes, as in the widest vector
HUGE_PAGE = 2**21


class Sized(Protocol):
    """A description of an array that needs memory, such as a tensor's `Spec`."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def nbytes(self) -> int: ...


S = TypeVar("S", bound=Sized)


def aligned_bytes(size: int) -> Array:
    """A new array of `size` bytes, which starts at a multiple of `ALIGNMENT`. Do not count on its contents.

    In a guard mode it lies against a guard page instead, and need not be aligned.
    """
    if mode := guard_mode():
        from flatlite.jit.guard import guarded_bytes

        return guarded_bytes(size, mode)
    # Huge pages spare the TLB, and are quicker to fault in. They need address space to spare, for their alignment.
    if size >= HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
            with suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
            return _aligned_part(np.frombuffer(pages, np.uint8), size, HUGE_PAGE)
    return _aligned_part(np.zeros(size + ALIGNMENT, np.uint8), size, ALIGNMENT)


def _aligned_part(block: Array, size: int, alignment: int) -> Array:
    """The `size` bytes of a block that start at its first aligned address."""
    padding = -block.ctypes.data % alignment
    return np.frombuffer(block.data, np.uint8, size, padding)


def address_space_left() -> int | None:
    """How many more bytes this process may map under `ulimit -v` and `ulimit -d`. None if it has no such cap."""
    if sys.platform != "linux":
        return None
    import resource

    # Each cap, and the column of /proc/self/statm that counts the pages which it applies to.
    columns = {resource.RLIMIT_AS: 0, resource.RLIMIT_DATA: 5}
    caps = {}
    for kind, column in columns.items():
        soft_limit, _ = resource.getrlimit(kind)
        if soft_limit != resource.RLIM_INFINITY:
            caps[column] = soft_limit
    if not caps:
        return None
    try:
        with open("/proc/self/statm", "rb") as file:
            pages = file.read().split()
    except OSError:
        return 0
    return min(cap - int(pages[column]) * mmap.PAGESIZE for column, cap in caps.items())


def side_by_side(specs: Sequence[S]) -> dict[S, Array]:
    """An array for each spec, one after another in a new block, for arrays that are all alive together."""
    padded_sizes = [round_up(spec.nbytes, ALIGNMENT) for spec in specs]
    *offsets, total = accumulate(padded_sizes, initial=0)
    return in_one_block(specs, offsets, aligned_bytes(total))


def in_one_block(specs: Sequence[S], offsets: Sequence[int], block: Array) -> dict[S, Array]:
    """An array for each spec, at its offset in `block`. In a guard mode each gets guarded memory of its own."""
    if guard_mode():
        return {spec: np.ndarray(spec.shape, spec.dtype, aligned_bytes(spec.nbytes)) for spec in specs}
    return {spec: np.ndarray(spec.shape, spec.dtype, block, at) for spec, at in zip(specs, offsets, strict=True)}


def guard_mode() -> str:
    """The value of FLATLITE_GUARD, which `guard.py` explains. It is empty if guard pages are off."""
    mode = os.environ.get("FLATLITE_GUARD", "")
    return "" if mode == "0" else mode
