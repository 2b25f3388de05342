"""The check, before a command does any work, that it will replace no file that it reads.

Files are compared by device and inode, so no link or other spelling of a path gets past it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from flatlite.base.errors import ArgumentError
from flatlite.data.sources import STANDARD_INPUT, files_in
from flatlite.schema.source import split_path

Identity = tuple[int, int]  # a file's device and inode


def refuse_overwriting(written: Iterable[tuple[str, str | None]], read: Iterable[str | None]) -> None:
    """Raise if a file to write is one to read, or is also another option's. A None in either is an option not given.

    `written` has each path with the option that names it. `read` is as the command line has it: files, folders,
    globs, FILE/NAME for a model in a bundle, and "-". It is gone through only if there is a file to replace.
    """
    claims: dict[Identity | str, tuple[str, str]] = {}
    for option, path in written:
        if not path or "\0" in path:  # opening it says what is wrong
            continue
        place = _identity(os.path.realpath(path)) or os.path.realpath(path)
        other_option, _ = claims.setdefault(place, (option, path))
        if other_option != option:
            raise ArgumentError(
                f"{option} would write over {path}, which is that of {other_option}: name another place"
            )
    if all(isinstance(place, str) for place in claims):
        return

    for name, identity in _files_read(read):
        if identity in claims:
            option, path = claims[identity]
            alias = "" if name == path else f" ({name})"
            raise ArgumentError(f"{option} would write over {path}, which is an input{alias}: name another place")


def _files_read(arguments: Iterable[str | None]) -> Iterator[tuple[str, Identity]]:
    """The name and the identity of each existing file that the arguments stand for."""
    for argument in filter(None, arguments):
        if argument == "-":
            if identity := _identity(0):  # the shell may have redirected it from a file
                yield STANDARD_INPUT, identity
            continue
        with suppress(ArgumentError):  # it matches no file, which its reader will say
            for path in files_in(split_path(argument)[0]):
                if identity := _identity(path):
                    yield path, identity


def _identity(file: str | int) -> Identity | None:
    """What tells a file from all others, by its path or descriptor. None if there is no such file."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):  # it may be a literal, and no path at all
        return None
    return status.st_dev, status.st_ino
