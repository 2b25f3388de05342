"""Markers in the disk cache, which record the CPU targets and the builds that its kernels were compiled for.

A kernel's key is a hash, so its entry does not tell why nobody asks for it. A marker is a small entry that spells out
what such keys depend on. It is written when a kernel is compiled, and only `cache_notes` looks for it.

A marker depends on nothing that the keys do not. If it did, a change could outdate it while every kernel still came
from the cache, and no compile would ever write the new one.
"""

import os
import re
from typing import NamedTuple

from flatlite.base.digests import digest_of
from flatlite.jit import disk_cache

MAX_BYTES = 1024  # of a marker's file
_FIELD = re.compile(r"[\w.+-]{1,64}", re.ASCII)


class Origin(NamedTuple):
    """What some cached kernels were compiled for, and by what."""

    target: str  # its name
    precision: str
    machine: str
    llvmlite: str  # its version
    compiler_version: str
    package: str  # that defines the kernels, such as flatlite.compiler.kernels
    source_version: str  # of that package


def record(origin: Origin) -> None:
    """Write an origin's marker, unless the cache has it."""
    text = " ".join(origin)
    key = disk_cache.MARKER_PREFIX + digest_of(text)
    if disk_cache.read(key) is None:
        disk_cache.write(key, text.encode())


def read(path: str) -> Origin | None:
    """The origin in a marker's file, or None if the file is anything else.

    The fields are shown to the user, so each must be a short word, with nothing that a terminal or a shell acts on.
    """
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
            return None
    except OSError:
        return None
    content = disk_cache.read(os.path.basename(path).removesuffix(disk_cache.SUFFIX))
    if content is None:
        return None
    fields = bytes(content).decode(errors="replace").split(" ")
    if len(fields) != len(Origin._fields) or not all(map(_FIELD.fullmatch, fields)):
        return None
    return Origin(*fields)
