"""The disk cache: an LRU cache of bytes by key, with a file for each entry, which a user's processes share.

It is only ever a shortcut: whatever goes wrong with it, what it held is made again. An entry is its content and then a
checksum. Its modification time is the time of its last use.
"""

import mmap
import os
from contextlib import suppress

import numpy as np
from blake3 import blake3

from flatlite.base.errors import ArgumentError
from flatlite.jit.memory import aligned_bytes

DEFAULT_BYTES = 2**33
MAPPED_BYTES = 2**24  # a smaller entry is read, since private memory can have huge pages
SUFFIX = ".flatlite-code"
MARKER_PREFIX = "origin-"  # of the keys of the entries that describe the rest: see `cache_origins`
_CHECKSUM_BYTES = 32
_PAGE = 4096
_MIN_SUMMED_BYTES = 2**18  # from this size on, the checksum sums each page before hashing
_SWEEPS = 16  # evictions, on average, while as many bytes are written as the cache holds


def folder() -> str | None:
    """Where the entries are. A user with no home folder has no cache, unless FLATLITE_CACHE_DIR names one."""
    if chosen := os.environ.get("FLATLITE_CACHE_DIR"):
        return chosen
    from platformdirs import user_cache_path

    try:
        usual = user_cache_path("flatlite", appauthor=False)
    except (RuntimeError, OSError, ValueError):
        return None
    return str(usual) if usual.is_absolute() else None  # older releases of platformdirs leave the "~" in place


def max_bytes() -> int:
    """The bound on the cache's size, which FLATLITE_CACHE_BYTES may set."""
    text = os.environ.get("FLATLITE_CACHE_BYTES", "").strip() or str(DEFAULT_BYTES)
    if not (text.isascii() and text.isdigit()):
        raise ArgumentError(f"FLATLITE_CACHE_BYTES={text!r} cannot be used: it is a whole number of bytes, such as 0")
    return int(text)


def read(key: str) -> memoryview | None:
    """An entry's content, in aligned memory.

    It is None unless the entry is whole, is the one asked for, and could have been written by nobody else.
    """
    directory = folder()
    if directory is None:
        return None
    path = os.path.join(directory, key + SUFFIX)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not is_private(status) or status.st_size <= _CHECKSUM_BYTES:
                return None
            if status.st_size >= MAPPED_BYTES:
                entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            else:
                entry = aligned_bytes(status.st_size).data
                file.readinto(entry)
    except (OSError, ValueError):  # the latter if it has just been emptied
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by time of last use
    content = entry[:-_CHECKSUM_BYTES]
    if entry[-_CHECKSUM_BYTES:] != _checksum(key, content):
        return None
    return content


def write(key: str, content: bytes | memoryview) -> bool:
    """Store an entry, if it fits and the disk allows. Return whether the cache now has it."""
    from pathlib import Path  # it is slow to import, and a warm start writes nothing

    from flatlite.base.files import atomic_write

    size = len(content) + _CHECKSUM_BYTES
    bound = max_bytes()
    if size > bound:
        return False
    directory = folder()
    if directory is None:
        return False
    path = Path(directory, key + SUFFIX)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Another process may write a large entry meanwhile, and others map it. They all should share that one.
        with suppress(FileExistsError), atomic_write(path) as draft:
            with open(draft, "xb", opener=_open_private) as file:
                file.writelines([content, _checksum(key, memoryview(content))])
            if size >= MAPPED_BYTES and read(key) is not None:
                raise FileExistsError(path)
    except OSError:
        return False
    # Eviction lists the folder, which takes long, so a write does it with a chance in proportion to its size.
    draw = int.from_bytes(os.urandom(8)) % bound
    if draw < _SWEEPS * max(size, _PAGE):
        _evict(directory, bound)
    return True


def _checksum(key: str, content: memoryview) -> bytes:
    """The BLAKE3 hash of an entry's key and content, which shows both damage and a file under the wrong name.

    A large entry is weights, and hashing it all would take as long as packing them. So each of its whole pages is first
    reduced to the sum of its 64-bit words.
    """
    summed_bytes = 0
    if len(content) >= _MIN_SUMMED_BYTES:
        summed_bytes = len(content) // _PAGE * _PAGE
    pages = np.frombuffer(content[:summed_bytes], np.uint64).reshape(-1, _PAGE // 8)
    digest = blake3(key.encode())
    digest.update(pages.sum(axis=1).tobytes())
    digest.update(content[summed_bytes:])
    return digest.digest()


def _open_private(name: str, flags: int) -> int:
    """An opener that creates a file for this user alone."""
    return os.open(name, flags, 0o600)


def is_private(status: os.stat_result) -> bool:
    """Whether this user owns a file and nobody else may write it. Entries hold code that will be run."""
    if os.name != "posix":
        return True
    others_may_write = status.st_mode & 0o022
    return status.st_uid == os.geteuid() and not others_may_write


def _evict(directory: str, bound: int) -> None:
    """Delete the least recently used entries, until the rest fit in `bound` bytes.

    Markers go last, since a warm start uses the kernels that they describe without touching them.
    """
    entries = []
    with suppress(OSError), os.scandir(directory) as listing:
        for entry in listing:
            if entry.name.endswith(SUFFIX):
                with suppress(OSError):  # another process may be doing the same
                    status = entry.stat()
                    is_marker = entry.name.startswith(MARKER_PREFIX)
                    entries.append((is_marker, status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for _, _, size, path in sorted(entries, reverse=True):
        total += size
        if total > bound:
            with suppress(OSError):
                os.unlink(path)
