"""Reading zips from strangers, such as MediaPipe's .task bundles."""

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

_DAMAGE = zipfile.BadZipFile, zlib.error, struct.error, EOFError, OverflowError, RuntimeError, ValueError


@contextmanager
def reading_zip(subject: str) -> Iterator[None]:
    try:
        yield
    except FlatliteError:
        raise
    except _DAMAGE as error:
        raise ModelError(f"{subject} is damaged: {error}") from None


def inflated(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, most: int) -> bytes:
    # zipfile bounds what it inflates only for these methods, and only when it is given a size.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{entry.filename!r} is neither stored nor deflated")
    with archive.open(entry) as file:
        return file.read(most)


def members(data: memoryview, limits: Limits) -> list[Member]:
    def read(entry: zipfile.ZipInfo) -> memoryview:
        with reading_zip("the bundle"):
            if entry.compress_type != zipfile.ZIP_STORED:
                return memoryview(inflated(archive, entry, entry.file_size + 1))
            start = entry.header_offset + 30 + sum(struct.unpack_from("<2H", data, entry.header_offset + 26))
            return data[start : start + entry.file_size]  # after the header, the name and its extras; not a copy

    with reading_zip("the bundle"):
        archive = zipfile.ZipFile(_File(data))
        entries = archive.infolist()
        size = sum(entry.file_size for entry in entries)
        limits.check("expanded_bytes", size - len(data), "unpacking the bundle")
        if len(entries) > MAX_MEMBERS:
            raise ModelError(f"the bundle has {len(entries):,} files, and at most {MAX_MEMBERS:,} are read")
        return [(entry.filename, inflated(archive, entry, 32), partial(read, entry)) for entry in entries]


class _File(io.RawIOBase):
    """BytesIO would copy a mapped file."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max((0, self._position, len(self._data))[whence] + offset, 0)
        return self._position

    def read(self, size: Any = -1) -> bytes:
        piece = self._data[self._position :][: size if size >= 0 else None]
        self._position += len(piece)
        return bytes(piece)
