"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from flatlite.base.errors import ArgumentError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give the path of a draft, which takes the place of `path` only if the block ends well.

    The draft lies beside `path` and has its suffix. If a crash leaves one behind, whatever sweeps such files finds it.
    """
    draft = path.with_name(f".flatlite-{os.urandom(8).hex()}.partial{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        if os.path.exists(draft):
            draft.unlink()


@contextmanager
def atomic_output(path: str, *, binary: bool = False) -> Iterator[IO[Any]]:
    """Open a file to write atomically: it takes the place of `path` only if the block ends well.

    A symbolic link is followed, and a file that is replaced keeps its permissions.
    """
    if not path or "\0" in path:
        raise ArgumentError(f"cannot write {path!r}: it is not a file's name")
    target = Path(os.path.realpath(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArgumentError(f"cannot write {path}: it is not a plain file")
    draft = None
    try:
        with (
            atomic_write(target) as draft,
            open(draft, "xb") if binary else open(draft, "x", encoding="utf-8", newline="") as file,
        ):
            if os.name == "posix":
                with suppress(OSError):  # there may be no file yet, and some file systems have no permissions
                    os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            yield file
    except OSError as error:
        if error.filename not in (None, str(draft)):  # it is about another file, which the block opened
            raise
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
