"""Where a model's bytes come from: memory, a file that is read, or a file that is mapped and may change under us."""

import errno
import mmap
import os
import stat
import sys
import time
import weakref
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from blake3 import blake3

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentTypeError, ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.unwrap import unwrapped

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_READ_BYTES = 8 * 2**20  # a larger file is mapped
HASHED_PIECE_BYTES = 4 * 2**20  # how much of a mapped file is in memory at a time while it is hashed
SETTLED_SECONDS = 2  # a file that changed more recently could change again within one tick of its clock
F_GET_SEALS = 1034  # Linux's number, which some builds of Python do not name


class ModelSource:
    """A model's bytes, in memory of our own, where nobody else can change them.

    So `check`, `watch`, `verify` and `release` have nothing to do here. They matter in a `MappedSource`.
    """

    can_change = False

    def __init__(self, data: memoryview, *, is_named_file: bool = False) -> None:
        self.data = data
        self.member = ""  # of a file that holds several models
        # Whether what is made from the model may go to the disk cache. Weights that are not on disk must stay off it.
        self.may_cache = is_named_file

    @staticmethod
    def from_content(content: "ReadableBuffer", limits: Limits = Limits()) -> "ModelSource":
        """The source of a model that is in memory. Content that its owner could change is copied."""
        view = byte_view(content)
        if not isinstance(view.obj, bytes):
            view = memoryview(view.tobytes())
        return ModelSource(unwrapped(view, limits))

    @staticmethod
    def from_path(path: str | bytes | os.PathLike[str], limits: Limits = Limits()) -> "ModelSource":
        """The source of a model in a file.

        The path may go on into a file that holds several models, as in "hands.task/detector.tflite".
        """
        try:
            name, member = split_path(os.fsdecode(path))
        except TypeError:
            raise ArgumentTypeError(f"a model's path must be a str or a Path, not {type(path).__name__}") from None
        source = open_file(name)
        source.data = unwrapped(source.data, limits, name, member)
        source.member = member
        return source

    @cached_property
    def digest(self) -> str:
        """The hash of the model's contents, which is its identity in the cache."""
        return self.hash_contents()

    def hash_contents(self) -> str:
        """Hash `data` as it is now, whereas `digest` keeps its first answer."""
        return blake3(self.data).hexdigest()

    def offset_of(self, array: Array) -> int | None:
        """Where a dense array lies in `data`, if it does, and if a running program may read it there."""
        offset: int = array.ctypes.data - self._bytes.ctypes.data
        is_inside = array.flags.c_contiguous and 0 <= offset <= len(self.data) - array.nbytes
        return offset if is_inside and self.is_readable_in_runs else None

    def bytes_for_runs(self, offset: int) -> Array:
        """The bytes from a result of `offset_of` on. If the source `can_change`, `check` it around each run."""
        return self._bytes[offset:]

    @property
    def is_readable_in_runs(self) -> bool:
        """Whether a running program may read `data` in place, and so needs no copy."""
        return True

    @cached_property
    def _bytes(self) -> Array:
        return np.frombuffer(self.data, np.uint8)

    def check(self) -> None:
        """Raise a ModelError if a quick look shows that `data` is no longer safe to read."""

    def watch(self) -> None:
        """Call this before reading the weights, so that `verify` can notice every write from now on."""

    def verify(self) -> None:
        """Raise a ModelError unless `data` still has its `digest`. Call this before keeping what was read."""

    def release(self) -> None:
        """Give back the memory that `data` occupies, where it can be read again on demand."""


def byte_view(source: "ReadableBuffer") -> memoryview:
    """A flat, read-only view of the bytes of any contiguous buffer."""
    try:
        view = memoryview(source)
        return view.cast("B").toreadonly() if view.nbytes else memoryview(b"")
    except TypeError:
        raise ArgumentTypeError(f"a model's content must be contiguous bytes, not {type(source).__name__}") from None


def split_path(path: str) -> tuple[str, str]:
    """Split a path into the file that it leads into and the rest. If it leads into no file, it is all the first."""
    name = path
    rest: list[str] = []
    while not os.path.exists(name):
        parent, last = os.path.split(name)
        if parent == name:
            break
        name = parent
        rest.insert(0, last)
    if not os.path.isfile(name):
        return path, ""
    return name, "/".join(rest)


def open_file(name: str) -> ModelSource:
    """A source for a whole file, which may be a container. A small file is read, and a large one is mapped."""
    try:
        with open(name, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_READ_BYTES:
                return MappedSource(name, file.fileno(), status)
            if stat.S_ISCHR(status.st_mode):
                raise ValueError("it is a device, not a file")
            content = file.read()
    except (OSError, ValueError) as error:
        raise ModelError(f"could not open {name!r}: {getattr(error, 'strerror', error)}") from None
    if not content:
        raise ModelError(f"{name!r} is empty, so it is not a .tflite model")
    return ModelSource(memoryview(content), is_named_file=_is_named_file(status))


class MappedSource(ModelSource):
    """A large model file, mapped into memory.

    A mapping shows later writes to its file, and touching a page that was cut off kills the process. So the digest is
    taken before anything is parsed, and what was read afterwards is trusted only once `verify` has passed.

    Hashing again is the only proof that holds everywhere, since `cp -p` restores the modification time and a write to
    a dirty page of a shared mapping changes no time at all. Linux offers a cheaper proof: once a file has been flushed,
    its pages are write-protected again, and every later write moves its change time (ctime), which nobody can set.
    Only there may a run read the mapping, since only there is a check around each run both quick and sure.
    """

    can_change = True

    def __init__(self, name: str, descriptor: int, status: os.stat_result) -> None:
        self._mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        super().__init__(memoryview(self._mapping), is_named_file=_is_named_file(status))
        self._name = name
        self._descriptor = os.dup(descriptor)  # follows the file through renaming and deleting
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = status  # as it was when the file was opened
        self._checked_ctime = status.st_ctime_ns  # as it was at the last `verify`
        self._is_flushed = False
        self._is_overwritten = False
        self.verified_stamp: str | None = None  # while the file has this stamp, it has this digest

    def stamp(self) -> str | None:
        """Text that identifies a flushed file's contents without reading them, or None where nothing can."""
        status = os.fstat(self._descriptor)
        is_settled = time.time() - status.st_ctime >= SETTLED_SECONDS
        if not (is_settled and status.st_ino and _tracks_mapped_writes(self._descriptor)):
            return None
        place = os.path.realpath(self._name), self.member, status.st_dev, status.st_ino
        return repr((*place, status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    def watch(self) -> None:
        """Flush the file, after which every write moves its change time, on systems where that holds."""
        if not self._is_flushed and _tracks_mapped_writes(self._descriptor):
            try:
                os.fsync(self._descriptor)
                self._is_flushed = True
            except OSError as error:  # a file system that is never written, such as SquashFS, has nothing to flush
                self._is_flushed = error.errno in (errno.EINVAL, errno.EROFS)

    def hash_contents(self) -> str:
        """Hash the file as it is now. If its stamp can stand for that from now on, note the stamp."""
        stamp = self.stamp() if self._is_flushed else None
        hasher = blake3()
        for start in range(0, len(self.data), HASHED_PIECE_BYTES):
            hasher.update(self.data[start : start + HASHED_PIECE_BYTES])
            self.release()
        was_steady = stamp is not None and stamp == self.stamp()
        self.verified_stamp = stamp if was_steady else None
        return hasher.hexdigest()

    @cached_property
    def is_readable_in_runs(self) -> bool:
        """Whether `check` notices every write, and a run survives the file's truncation."""
        from flatlite.schema import bus_errors

        self.watch()
        return self._is_flushed and bus_errors.can_protect()

    def bytes_for_runs(self, offset: int) -> Array:
        from flatlite.schema import bus_errors

        start = np.frombuffer(self._mapping, np.uint8).ctypes.data
        bus_errors.protect(self, range(start, start + len(self._mapping)))
        return super().bytes_for_runs(offset)

    def lose_contents(self) -> None:
        """Take note that a run has read past the file's end, after which the mapping holds only zeros."""
        self._is_overwritten = True

    def check(self) -> None:
        """Raise a ModelError if the file's status shows a change. It hashes only if the change time has moved."""
        if self._unchanged_status().st_ctime_ns != self._checked_ctime:
            self.verify()  # a rename or a chmod moves that time too

    def verify(self) -> None:
        """Raise a ModelError unless the file still has its `digest`. It hashes unless the stamp proves that."""
        status = self._unchanged_status()
        if not self.verified_stamp or self.verified_stamp != self.stamp():
            self._is_overwritten = self.hash_contents() != self.digest
        self._checked_ctime = status.st_ctime_ns
        # The file may have been changed and changed back, which no hash shows.
        if self._unchanged_status().st_ctime_ns != self._opened.st_ctime_ns:
            self.may_cache = False

    def _unchanged_status(self) -> os.stat_result:
        """The file's present status. Raises if that, or an earlier hash, shows that its contents have changed."""
        now = os.fstat(self._descriptor)
        if self._is_overwritten or (now.st_size, now.st_mtime_ns) != (self._opened.st_size, self._opened.st_mtime_ns):
            self._is_overwritten = True
            change = "truncated" if now.st_size < self._opened.st_size else "overwritten"
            raise ModelError(
                f"{self._name!r} was {change} while in use; load it again. "
                "To update a model safely, write a new file and rename it over the old one"
            )
        return now

    def release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)


def _is_named_file(status: os.stat_result) -> bool:
    """Whether this is a regular file that some folder lists. A pipe, a memfd and a deleted file are not."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 0


def _tracks_mapped_writes(descriptor: int) -> bool:
    """Whether a write through a mapping moves the file's times, once it has been flushed."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        fcntl.fcntl(descriptor, F_GET_SEALS)
    except OSError:
        return True
    return False  # only files in memory (tmpfs) have seals, and their pages are never write-protected
