"""Looking ahead in a pipe and seeking in one, for decoders that would otherwise need a file."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

BLOCK_SIZE = 2**16


class Lookahead:
    """A reader that keeps the bytes which have arrived but are not yet taken. It never waits for more than it needs."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = cast(io.BufferedIOBase, file)
        self.data = bytearray()  # what is not yet taken
        self.position = 0  # how many bytes have been taken

    def read_more(self) -> bool:
        """Wait for any further bytes. Returns False at the end of the file."""
        block = self._file.read1(BLOCK_SIZE)
        self.data += block
        return bool(block)

    def peek(self, start: int, count: int) -> bytes:
        """`count` bytes from the offset `start`, or fewer at the end of the file."""
        while len(self.data) < start + count and self.read_more():
            pass
        return bytes(self.data[start : start + count])

    def search(self, pattern: re.Pattern[bytes], start: int, length: int) -> int | None:
        """The offset of the first match from `start` on, of a pattern that matches `length` bytes."""
        while not (match := pattern.search(self.data, start)):
            start = max(start, len(self.data) - length + 1)
            if not self.read_more():
                return None
        return match.start()

    def take(self, count: int) -> bytes:
        """Remove the next `count` bytes, or fewer at the end of the file."""
        taken = self.peek(0, count)
        del self.data[:count]
        self.position += len(taken)
        return taken

    def read(self, count: int = BLOCK_SIZE) -> bytes:
        """Remove up to `count` bytes, and wait only if there are none."""
        if not self.data:
            self.read_more()
        return self.take(min(count, len(self.data)))

    def is_seekable(self) -> bool:
        """Whether this reads a file from its start, and not a pipe."""
        return self._file.seekable() and self._file.tell() == self.position + len(self.data)

    @contextmanager
    def as_file(self, *, on_demand: bool = False) -> Iterator[IO[bytes]]:
        """All the bytes as a seekable file, provided that none has been taken.

        A pipe is copied to a temporary file, so that memory does not grow: at once, or else only as far as it is read.
        """
        if self.is_seekable():
            self._file.seek(0)
            yield cast(IO[bytes], self._file)
            return
        with tempfile.TemporaryFile() as copy:
            if on_demand:
                yield io.BufferedReader(_GrowingCopy(self, copy))
            else:
                shutil.copyfileobj(self, copy)
                copy.seek(0)
                yield copy


class _GrowingCopy(io.RawIOBase):
    """A seekable view of a pipe, which is copied to a file whenever a read reaches the end of the copy."""

    def __init__(self, pipe: Lookahead, copy: IO[bytes]) -> None:
        self._pipe = pipe
        self._copy = copy

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._copy.seek(offset, whence)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        position = self._copy.tell()
        self._copy.seek(0, io.SEEK_END)
        while self._pipe.position <= position and (block := self._pipe.read()):
            self._copy.write(block)
        self._copy.seek(position)
        data = self._copy.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
