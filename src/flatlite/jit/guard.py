"""Memory for testing generated code: a stray access stops the process, and a read of unwritten bytes shows.

With FLATLITE_GUARD=1 each buffer ends at an inaccessible page, and with FLATLITE_GUARD=start it starts at one.
"""

import ctypes
import mmap
import sys

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.integers import ceil_div

POISON = np.array([0x7FC35AA5], "<u4").view(np.uint8)  # a NaN, a wild index, and unlikely codes


def poison(memory: Array) -> None:
    memory[:] = np.tile(POISON, ceil_div(len(memory), len(POISON)))[: len(memory)]


def guarded_bytes(size: int, mode: str) -> Array:
    if mode not in ("1", "start"):
        raise ArgumentError(f"FLATLITE_GUARD={mode!r} cannot be used: it is 1 or start")
    page = mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, (ceil_div(size, page) + 2) * page, access=mmap.ACCESS_COPY), np.uint8)
    for fence in block[:page], block[-page:]:
        if not _forbid(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page)):
            raise MemoryError("a guard page cannot be made")
    poison(block[page:-page])
    start = page if mode == "start" else len(block) - page - size
    return block[start : start + size]


def _forbid(address: ctypes.c_void_p, size: ctypes.c_size_t) -> bool:
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_ulong()
        return bool(ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(before)))
    return not ctypes.CDLL(None).mprotect(address, size, 0)
