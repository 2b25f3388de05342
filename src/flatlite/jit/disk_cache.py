"""The disk cache. It is only ever a shortcut: whatever goes wrong with it, what it held is made again.

An entry is its content and then a checksum.
"""

import hashlib
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_write
from flatlite.jit.memory import aligned_bytes

DEFAULT_BYTES = 2**33
MAPPED_BYTES = 2**24  # a smaller entry is read, since private memory can have huge pages
SUFFIX = ".flatlite-code"
_CHECK_BYTES = 32
_PAGE = 4096
_SUMMED_BYTES = 2**18
_SWEEPS = 16  # while as many bytes are written as the cache holds


def folder() -> Path | None:
    """Where the entries are. A user with no home folder has no cache, unless FLATLITE_CACHE_DIR names one."""
    if chosen := os.environ.get("FLATLITE_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    try:
        usual = user_cache_path("flatlite", appauthor=False)
    except (RuntimeError, OSError, ValueError):
        return None
    return usual if usual.is_absolute() else None  # older releases of platformdirs leave the "~" in place


def most_bytes() -> int:
    text = os.environ.get("FLATLITE_CACHE_BYTES", "").strip() or str(DEFAULT_BYTES)
    if not (text.isascii() and text.isdigit()):
        raise ArgumentError(f"FLATLITE_CACHE_BYTES={text!r} cannot be used: it is a whole number of bytes, such as 0")
    return int(text)


def read(key: str) -> memoryview | None:
    """The entry, aligned, if it is whole, is the one asked for, and could have been written by nobody else."""
    if (directory := folder()) is None:
        return None
    path = directory / f"{key}{SUFFIX}"
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if not _is_private(status) or status.st_size <= _CHECK_BYTES:
                return None
            if status.st_size >= MAPPED_BYTES:
                entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            else:
                file.readinto(entry := aligned_bytes(status.st_size).data)
    except (OSError, ValueError):  # the latter if it has just been emptied
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by time of last use
    return entry[:-_CHECK_BYTES] if entry[-_CHECK_BYTES:] == _check(key, entry[:-_CHECK_BYTES]) else None


def write(key: str, content: bytes | memoryview) -> bool:
    """Whether the cache now has the entry."""
    size = len(content) + _CHECK_BYTES
    bound = most_bytes()
    if size > bound or (directory := folder()) is None:
        return False
    path = directory / f"{key}{SUFFIX}"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Another process may write a large entry meanwhile, and others map it. They all should share that one.
        with suppress(FileExistsError), atomic_write(path) as draft:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines([content, _check(key, memoryview(content))])
            if size >= MAPPED_BYTES and read(key) is not None:
                raise FileExistsError(path)
    except OSError:
        return False
    # Listing the folder takes long, so a write does it with a chance in proportion to its size.
    if int.from_bytes(os.urandom(8)) % bound < _SWEEPS * max(size, _PAGE):
        _evict(path.parent, bound)
    return True


def _check(key: str, content: memoryview) -> bytes:
    """A large entry is weights, and its pages are summed first: SHA-256 would take as long as packing them."""
    whole = len(content) // _PAGE * _PAGE if len(content) >= _SUMMED_BYTES else 0
    digest = hashlib.sha256(key.encode())
    digest.update(np.frombuffer(content[:whole], np.uint64).reshape(-1, _PAGE // 8).sum(axis=1).data)
    digest.update(content[whole:])
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _evict(directory: Path, bound: int) -> None:
    entries = []
    with suppress(OSError), os.scandir(directory) as listing:
        for entry in listing:
            with suppress(OSError):  # another process may be doing the same
                entries += [(entry.stat(), entry.path)] if entry.name.endswith(SUFFIX) else []
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > bound:
            with suppress(OSError):
                os.unlink(path)
