"""Memory for testing generated code: a stray access stops the process, and a read of unwritten bytes shows.

With FLATLITE_GUARD=1 each buffer ends at an inaccessible page, and with FLATLITE_GUARD=start it starts at one.
"""

import ctypes
import mmap
import sys

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.integers import ceil_div, round_up

POISON = np.array([0x7FC35AA5], "<u4").view(np.uint8)  # a NaN, a wild index, and unlikely codes


def poison(memory: Array) -> None:
    """Fill an array of bytes with a pattern that spoils any result computed from it."""
    memory[:] = np.tile(POISON, ceil_div(len(memory), len(POISON)))[: len(memory)]


def guarded_bytes(size: int, mode: str) -> Array:
    """Poisoned memory between two guard pages. It touches the first in the mode "start", and the second in "1"."""
    if mode not in ("1", "start"):
        raise ArgumentError(f"FLATLITE_GUARD={mode!r} cannot be used: it is 1 or start")
    page = mmap.PAGESIZE
    mapping = mmap.mmap(-1, round_up(size, page) + 2 * page, access=mmap.ACCESS_COPY)
    block = np.frombuffer(mapping, np.uint8)
    for fence in block[:page], block[-page:]:
        if not _forbid(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page)):
            raise MemoryError("a guard page cannot be made")
    poison(block[page:-page])
    start = page if mode == "start" else len(block) - page - size
    return block[start : start + size]


def _forbid(address: ctypes.c_void_p, size: ctypes.c_size_t) -> bool:
    """Make some pages inaccessible, and say whether the system did."""
    if sys.platform == "win32":
        page_noaccess = 1
        old_protection = ctypes.c_ulong()
        return bool(ctypes.windll.kernel32.VirtualProtect(address, size, page_noaccess, ctypes.byref(old_protection)))
    prot_none = 0
    return not ctypes.CDLL(None).mprotect(address, size, prot_none)
