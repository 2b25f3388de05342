"""Writing a file whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from flatlite.base.errors import ArgumentError

ACCESS_LIST = "system.posix_acl_access"  # the extended attribute in which Linux keeps an ACL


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


def copy_permissions(old: Path, new: Path) -> None:
    """Give a file the group, owner, mode and ACL of the one that it will replace, as far as this user may.

    There may be no old file, and some file systems have no permissions.
    """
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
        with suppress(OSError):
            os.chmod(new, old.stat().st_mode & 0o777)
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(new, ACCESS_LIST, os.getxattr(old, ACCESS_LIST))
    if sys.platform != "win32":
        with suppress(OSError):  # last, since only root may give a file away
            os.chown(new, old.stat().st_uid, -1)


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
            copy_permissions(target, draft)
            yield file
    except OSError as error:
        if error.filename not in (None, str(draft)):  # it is about another file, which the block opened
            raise
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None
