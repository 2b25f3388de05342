"""Reading zips that cannot be trusted, such as MediaPipe's .task bundles."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from flatlite.base.errors import FlatliteError, ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.member import MAX_MEMBERS, Member

_HEAD_BYTES = 32  # enough to tell a model or another zip
_LOCAL_HEADER = struct.Struct("<26x2H")  # before each entry's content; it ends with the sizes of the name and extras

# What `zipfile` may raise on a damaged archive.
_DAMAGE = zipfile.BadZipFile, zlib.error, struct.error, EOFError, OverflowError, RuntimeError, ValueError


@contextmanager
def reading_zip(subject: str) -> Iterator[None]:
    """A block in which any sign of a damaged zip becomes a ModelError that names `subject`."""
    try:
        yield
    except FlatliteError:
        raise
    except _DAMAGE as error:
        raise ModelError(f"{subject} is damaged: {error}") from None


def inflated(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, max_bytes: int) -> bytes:
    """The start of an entry's content, up to `max_bytes`, so that a zip bomb cannot fill the memory."""
    # zipfile bounds what it inflates only for these methods, and only when it is given a size.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{entry.filename!r} is neither stored nor deflated")
    with archive.open(entry) as file:
        return file.read(max_bytes)


def members(data: memoryview, limits: Limits) -> list[Member]:
    """The files in a zip. Reading one that is not compressed gives a view of `data`, and not a copy."""

    def read(entry: zipfile.ZipInfo) -> memoryview:
        with reading_zip("the bundle"):
            if entry.compress_type != zipfile.ZIP_STORED:
                return memoryview(inflated(archive, entry, entry.file_size + 1))
            name_size, extras_size = _LOCAL_HEADER.unpack_from(data, entry.header_offset)
            start = entry.header_offset + _LOCAL_HEADER.size + name_size + extras_size
            return data[start : start + entry.file_size]

    with reading_zip("the bundle"):
        archive = zipfile.ZipFile(_File(data))
        entries = archive.infolist()
        size = sum(entry.file_size for entry in entries)
        limits.check("expanded_bytes", size - len(data), "unpacking the bundle")
        if len(entries) > MAX_MEMBERS:
            raise ModelError(f"the bundle has {len(entries):,} files, and at most {MAX_MEMBERS:,} are read")
        return [(entry.filename, inflated(archive, entry, _HEAD_BYTES), partial(read, entry)) for entry in entries]


class _File(io.RawIOBase):
    """A read-only file over a memoryview, for `zipfile`. BytesIO would copy the whole of a mapped file."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def read(self, size: Any = -1) -> bytes:
        piece = self._data[self._position :]
        if size >= 0:
            piece = piece[:size]
        self._position += len(piece)
        return bytes(piece)
