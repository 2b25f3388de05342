"""Surviving the truncation of a mapped file, on Linux.

Reading a page that was cut off from its file raises SIGBUS, which kills the process. `cp` truncates a file before it
writes it, so that is what a careless update of a model does to a kernel that is reading a table in place.

The handler here maps zeros over the file, and tells its owner. The read is then tried again and succeeds, the run ends,
and the owner refuses its results. Python code is safe in this handler, since the signal is synchronous: it comes from a
load in a kernel, which holds no lock. Any other SIGBUS goes to the handler that was there before.
"""

import ctypes
import mmap
import os
import sys
import weakref
from _thread import allocate_lock  # what `threading.Lock` is, without a millisecond to import that
from functools import cache
from typing import Protocol

SIGBUS = 7
SA_SIGINFO = 4
MAP_FIXED = 0x10


class Mapping(Protocol):
    """The owner of a mapped file."""

    def lose_contents(self) -> None:
        """Take note that the mapping now holds only zeros."""


class _SignalInfo(ctypes.Structure):
    """The start of C's `siginfo_t`, for a fault."""

    _fields_ = (
        ("number", ctypes.c_int),
        ("error", ctypes.c_int),
        ("code", ctypes.c_int),  # positive if the CPU raised the signal, and not a process
        ("address", ctypes.c_size_t),
    )


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_SignalInfo), ctypes.c_void_p)


class _SignalAction(ctypes.Structure):
    """C's `struct sigaction`."""

    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_protected = weakref.WeakKeyDictionary[Mapping, range]()  # the addresses of each
_previous_action = _SignalAction()
_installing = allocate_lock()


def can_protect() -> bool:
    """Whether this system has the structures and numbers that are declared here."""
    return sys.platform == "linux" and sys.maxsize > 2**32 and os.uname().machine in ("x86_64", "aarch64")


def protect(owner: Mapping, addresses: range) -> None:
    """Handle bus errors in a mapping, for as long as its owner lives."""
    _protected[owner] = addresses
    with _installing:
        _install()


@cache
def _install() -> _SignalAction:
    """Set the handler, once. The cache keeps it alive."""
    action = _SignalAction(handler=_Handler(_on_bus_error), flags=SA_SIGINFO)
    _libc().sigaction(SIGBUS, ctypes.byref(action), ctypes.byref(_previous_action))
    return action


def _on_bus_error(number: int, info: "ctypes._Pointer[_SignalInfo]", _context: int) -> None:
    fault = info.contents
    for owner, addresses in list(_protected.items()):
        if fault.code > 0 and fault.address in addresses and _map_zeros(addresses):
            owner.lose_contents()
            return
    _libc().sigaction(number, ctypes.byref(_previous_action), None)
    if fault.code <= 0:  # a fault comes again by itself, when its instruction is tried again
        os.kill(os.getpid(), number)


def _map_zeros(addresses: range) -> bool:
    """Replace a mapping with pages of zeros, and say whether the system did."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
    start = ctypes.c_size_t(addresses.start)
    size = ctypes.c_size_t(len(addresses))
    return bool(_libc().mmap(start, size, mmap.PROT_READ, flags, -1, ctypes.c_long(0)) == addresses.start)


@cache
def _libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None)
    library.mmap.restype = ctypes.c_size_t
    return library
