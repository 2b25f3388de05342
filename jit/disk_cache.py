"""The disk cache of compiled code. It is only ever a shortcut: whatever goes wrong with it, code is compiled again."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 256 * 2**20
SUFFIX = ".flatlite-code"
_CHECK_BYTES = 32


def folder() -> Path:
    if chosen := os.environ.get("FLATLITE_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("flatlite", appauthor=False)


def read(
    key: str, allocate: Callable[[int], memoryview] = lambda size: memoryview(bytearray(size))
) -> memoryview | None:
    """The entry, if it is whole, is the one asked for, and could have been written by nobody else."""
    path = folder() / f"{key}{SUFFIX}"
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if not _is_private(status) or not _CHECK_BYTES < status.st_size <= MOST_BYTES:
                return None
            check = file.read(_CHECK_BYTES)
            file.readinto(content := allocate(status.st_size - _CHECK_BYTES))
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by time of last use
    return content if check == _check(key, [content]) else None


def write(key: str, *chunks: bytes | memoryview) -> None:
    path = folder() / f"{key}{SUFFIX}"
    draft = path.with_stem(os.urandom(16).hex())  # with the suffix, so that one left by a crash is evicted too
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines([_check(key, chunks), *chunks])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _evict(path.parent)


def _check(key: str, chunks: Sequence[bytes | memoryview]) -> bytes:
    digest = hashlib.sha256(key.encode())
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _evict(directory: Path) -> None:
    with os.scandir(directory) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MOST_BYTES:
            os.unlink(path)
