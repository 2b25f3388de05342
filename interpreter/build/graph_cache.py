"""Whole compiled graphs in the compile cache, so that a warm start need not prepare, lower or pack anything.

An entry is a pickle followed by its arrays, each aligned, so that one read puts them in their final place.
A pickle is code, but so is every other entry of that cache.
"""

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from flatlite import base, compiler, jit, ops, schema, shapes
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.jit import disk_cache
from flatlite.jit.memory import ALIGNMENT

MAX_BYTES = 2**26  # of an entry, which does not hold the weight store's shelves


def key_of(model_digest: str, delegates: Sequence[Delegate], *settings: object) -> str:
    """Each setting must have a full repr."""
    fingerprints = [delegate.fingerprint for delegate in delegates]
    return hashlib.sha256(repr((_version(), model_digest, fingerprints, settings)).encode()).hexdigest()


def store(key: str, compiled: CompiledGraph, delegates: Sequence[Delegate]) -> None:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return delegates.index(value) if isinstance(value, Delegate) else None

        def reducer_override(self, value: Any) -> Any:
            is_standard = isinstance(value, np.dtype) and value.isbuiltin == 1
            return (np.dtype, (value.str,)) if is_standard else NotImplemented  # NumPy's own object, not a copy

    arrays: list[pickle.PickleBuffer] = []
    try:
        Pickler(file := io.BytesIO(), protocol=5, buffer_callback=arrays.append).dump(compiled)
    except pickle.PicklingError:
        return
    pieces = [file.getbuffer(), *(array.raw() for array in arrays)]
    sizes = np.array([len(pieces), *map(len, pieces)], np.int64)
    if sizes.sum() <= MAX_BYTES:
        padded = [(piece, bytes(-len(piece) % ALIGNMENT)) for piece in (sizes.data.cast("B"), *pieces)]
        disk_cache.write(key, b"".join(chunk for pair in padded for chunk in pair))


def load(key: str, delegates: Sequence[Delegate]) -> CompiledGraph | None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Delegate:
            return delegates[number]

    entry = disk_cache.read(key)
    if entry is None:
        return None
    count = entry[:8].cast("q")[0]
    sizes = [8 + 8 * count, *entry[8 : 8 + 8 * count].cast("q")]
    starts = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    _, pickled, *arrays = (entry[start : start + size] for start, size in zip(starts, sizes, strict=False))
    try:
        compiled: CompiledGraph = Unpickler(io.BytesIO(pickled), buffers=arrays).load()
    except pickle.UnpicklingError:
        return None
    return compiled


@cache
def _version() -> str:
    """Changes with any of the library's files, and with Python and NumPy."""
    packages = base, shapes, jit, schema, ops, compiler
    folders = [folder for package in packages for folder in package.__path__]
    folders.append(os.path.dirname(os.path.dirname(__file__)))  # the interpreter's
    stamps = [stamp for folder in folders for stamp in _stamps(folder)]
    return hashlib.sha256(repr((sys.version, np.__version__, stamps)).encode()).hexdigest()


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_file():
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.name != "__pycache__":
            yield from _stamps(entry.path)
