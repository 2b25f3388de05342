"""Reading and writing a checkpoint on disk, for the ops of `checkpoints.py`. A path is never taken as a pattern."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError, OpError
from flatlite.base.files import atomic_write
from flatlite.base.limits import Limits
from flatlite.ops.contract import require
from flatlite.schema.checkpoint import Checkpoint, least_bytes, write_checkpoint
from flatlite.schema.wire.sorted_table import MAGIC


@contextmanager
def naming_file(verb: str, path: Path) -> Iterator[None]:
    """Turn a failure of the system, or a fault in the format, into an `OpError` that names the checkpoint."""
    try:
        yield
    except OSError as error:
        raise OpError(f"cannot {verb} the checkpoint {str(path)!r}: {error.strerror or error}") from None
    except ModelError as error:
        raise OpError(f"cannot {verb} the checkpoint {str(path)!r}: {error}") from None


def load(path: Path, limits: Limits) -> Checkpoint:
    """Read a checkpoint whole. A file of another kind, or one past the limit, is refused before it is read."""
    with naming_file("read", path), _open_regular_file(path) as file:
        size = file.seek(0, os.SEEK_END)
        limits.check("checkpoint_bytes", size, f"the checkpoint {str(path)!r}")
        if not _ends_as_checkpoint(file):
            raise ModelError("it is cut short, or is not a file that tf.raw_ops.Save wrote")
        file.seek(0)
        return Checkpoint(file.read(size), limits)


def store(path: Path, tensors: Mapping[bytes, Array], limits: Limits) -> None:
    """Write a checkpoint, whole or not at all. It replaces nothing but another checkpoint, or an empty file."""
    subject = f"the checkpoint {str(path)!r}"
    limits.check("checkpoint_bytes", sum(map(least_bytes, tensors.values())), subject)
    with naming_file("write", path):
        mode = _mode_of_replaced_file(path)
        target = Path(os.path.realpath(path))  # a symbolic link stays one
        with atomic_write(target) as draft, draft.open("xb") as file:
            if mode is not None:
                draft.chmod(mode)
            for piece in write_checkpoint(tensors):
                limits.check("checkpoint_bytes", file.tell() + len(piece), subject)
                file.write(piece)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave neither the old checkpoint nor the new one


def _mode_of_replaced_file(path: Path) -> int | None:
    """The permissions of the file at `path`, or None if there is none. Refuses a file that must not be replaced."""
    if not path.exists():
        return None
    with _open_regular_file(path) as file:
        status = os.fstat(file.fileno())
        require(
            status.st_size == 0 or _ends_as_checkpoint(file),
            f"{str(path)!r} exists and is not a checkpoint, so it is not replaced: delete it, or give another path",
        )
        return status.st_mode & 0o777


def _open_regular_file(path: Path) -> BinaryIO:
    """Open a file to read. Anything else is refused unopened, since a pipe or a device could block for ever."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise ModelError("it is not a regular file")
    return path.open("rb")


def _ends_as_checkpoint(file: BinaryIO) -> bool:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - len(MAGIC), 0))
    return file.read(len(MAGIC)) == MAGIC
