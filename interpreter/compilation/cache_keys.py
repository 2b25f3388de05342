"""Keys for the disk cache's entries that hold the library's own objects, and so are of use to no other version."""

import os
import sys
from collections.abc import Iterator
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
    stamps = [stamp for folder in folders for stamp in _file_stamps(folder)]
    return digest_of(repr((sys.version, np.__version__, stamps)))


def _file_stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    """The path, size and modification time of each file in a folder and below it."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_file():
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.name != "__pycache__":
            yield from _file_stamps(entry.path)
