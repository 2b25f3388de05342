"""Keys for the disk cache's entries that hold the library's own objects, and so are of use to no other version."""

import os
import sys
from functools import cache

import numpy as np

from flatlite import base, compiler, jit, ops, schema, shapes
from flatlite.base.digests import digest_of


def key_of(*parts: object) -> str:
    """The key of the entry that `parts` decide. Each must have a repr that says all about it."""
    return digest_of(repr((_library_version(), parts)))


@cache
def _library_version() -> str:
    """A hash that changes with any of the library's files, and with Python and NumPy."""
    packages = base, shapes, jit, schema, ops, compiler
    folders = [folder for package in packages for folder in package.__path__]
    folders.append(os.path.dirname(os.path.dirname(__file__)))  # the interpreter's
    stamps = _file_stamps(folders)
    return digest_of("\0".join([sys.version, np.__version__, *stamps]))


def _file_stamps(folders: list[str]) -> list[str]:
    """The path, size and modification time of each file in these folders and below them, in order.

    Times are in whole seconds, as for Python's own bytecode, since the layers of a container image keep no more.
    """
    stamps = []
    pending = folders.copy()
    while pending:
        with os.scandir(pending.pop()) as listing:
            for entry in listing:
                if entry.is_file():
                    status = entry.stat()
                    stamps.append(f"{entry.path} {status.st_size} {int(status.st_mtime)}")
                elif entry.name != "__pycache__":
                    pending.append(entry.path)
    return sorted(stamps)
