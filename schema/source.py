"""Where a model's bytes come from."""

import mmap
import os
import stat
import time
import weakref
from typing import TYPE_CHECKING

from flatlite.schema.containers.unwrap import unwrapped
from flatlite.schema.errors import ArgumentTypeError, ModelError
from flatlite.schema.limits import Limits
from flatlite.schema.reader import byte_view

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_MOST_READ_WHOLE = 8 * 2**20


class ModelSource:
    """A model's bytes, in memory of our own."""

    def __init__(self, data: memoryview, name: str = "", status: os.stat_result | None = None) -> None:
        """`status` is that of the file, after `data` was read from it."""
        self.data, self.is_file = data, status is not None
        self._name, self._status, self._opened_at = name, status, time.time()
        self.member = ""  # of a file that holds several models

    @staticmethod
    def from_content(content: "ReadableBuffer", limits: Limits = Limits()) -> "ModelSource":
        """Content that its owner could change is copied."""
        view = byte_view(content)
        return ModelSource(unwrapped(view if isinstance(view.obj, bytes) else memoryview(view.tobytes()), limits))

    @staticmethod
    def from_path(path: str | bytes | os.PathLike[str], limits: Limits = Limits()) -> "ModelSource":
        """The path may go on into a file that holds several models, as in "hands.task/detector.tflite"."""
        try:
            name, member = split_path(os.fsdecode(path))
        except TypeError:
            raise ArgumentTypeError(f"a model's path must be a str or a Path, not {type(path).__name__}") from None
        source = open_file(name)
        source.data = unwrapped(source.data, limits, name, member)
        source.member = member
        return source

    def check(self) -> None:
        """Raise a ModelError if `data` is no longer safe to read."""

    def stamp(self, settled_seconds: float) -> str | None:
        """Text that differs if the contents do, where the system can vouch for that without reading them."""
        status = self._status
        if not status or os.name != "posix":  # elsewhere, ctime is the time of creation
            return None
        if not (stat.S_ISREG(status.st_mode) and status.st_ino) or self._opened_at - status.st_ctime < settled_seconds:
            return None
        times = status.st_mtime_ns, status.st_ctime_ns
        return repr((os.path.realpath(self._name), self.member, status.st_dev, status.st_ino, status.st_size, *times))

    def release(self) -> None:
        """Give back the memory that `data` occupies, where it can be read again on demand."""


def split_path(path: str) -> tuple[str, str]:
    """The file that a path leads into, and the rest of the path."""
    name, rest = path, list[str]()
    while not os.path.exists(name) and (parent := os.path.dirname(name)) != name:
        name, rest = parent, [os.path.basename(name), *rest]
    return (name, "/".join(rest)) if os.path.isfile(name) else (path, "")


def open_file(name: str) -> ModelSource:
    """A small file is read, and a large one is mapped."""
    try:
        with open(name, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > _MOST_READ_WHOLE:
                return _MappedSource(name, file.fileno(), status)
            if stat.S_ISCHR(status.st_mode):
                raise ValueError("it is a device, not a file")
            content, status = file.read(), os.fstat(file.fileno())
    except (OSError, ValueError) as error:
        raise ModelError(f"could not open {name!r}: {getattr(error, 'strerror', error)}") from None
    if not content:
        raise ModelError(f"{name!r} is empty, so it is not a .tflite model")
    return ModelSource(memoryview(content), name, status)


class _MappedSource(ModelSource):
    """A mapping shows later writes to its file, and touching a page that was cut off kills the process."""

    _status: os.stat_result

    def __init__(self, name: str, descriptor: int, status: os.stat_result) -> None:
        self._mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        self._descriptor = os.dup(descriptor)  # follows the file through renaming and deleting
        weakref.finalize(self, os.close, self._descriptor)
        super().__init__(memoryview(self._mapping), name, status)

    def check(self) -> None:
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (self._status.st_size, self._status.st_mtime_ns):
            change = "truncated" if now.st_size < self._status.st_size else "overwritten"
            raise ModelError(
                f"{self._name!r} was {change} while in use; load it again. "
                "To update a model safely, write a new file and rename it over the old one"
            )

    def release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)
