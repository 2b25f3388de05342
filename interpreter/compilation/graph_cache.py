"""Whole compiled graphs in the disk cache, so that a warm start need not prepare, lower or pack anything.

An entry is a sequence of pieces, each padded to the alignment, so that one read puts every array in its final place:

    int64       the number of further pieces, and then the size of each
    bytes       a pickle of the compiled graph, without its arrays' contents (pickle's out-of-band buffers)
    bytes...    those contents

A pickle is code, but so is every other entry of that cache.
"""

import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from flatlite.base.integers import round_up
from flatlite.interpreter.compilation import cache_keys
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.jit import disk_cache
from flatlite.jit.memory import ALIGNMENT

MAX_BYTES = 2**26  # of an entry, which does not hold the weight store's blocks
WORD_BYTES = 8


def key_of(model_digest: str, delegates: Sequence[Delegate], *settings: object) -> str:
    """The key of a compiled graph's entry. Each setting must have a repr that says all about it."""
    fingerprints = [delegate.fingerprint for delegate in delegates]
    return cache_keys.key_of("graph", model_digest, fingerprints, settings)


def store(key: str, compiled: CompiledGraph, delegates: Sequence[Delegate]) -> None:
    """Write an entry, unless the graph is too large or holds something that cannot be pickled."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return delegates.index(value) if isinstance(value, Delegate) else None

        def reducer_override(self, value: Any) -> Any:
            """Have a dtype come back as NumPy's own object and not a copy, which `set_tensor` compares faster."""
            if isinstance(value, np.dtype) and value.isbuiltin == 1:
                return np.dtype, (value.str,)
            return NotImplemented

    file = io.BytesIO()
    arrays: list[pickle.PickleBuffer] = []
    try:
        Pickler(file, protocol=5, buffer_callback=arrays.append).dump(compiled)
    except pickle.PicklingError:
        return
    pieces = [file.getbuffer(), *(array.raw() for array in arrays)]
    if sum(map(len, pieces)) <= MAX_BYTES:
        disk_cache.write(key, _joined(pieces))


def load(key: str, delegates: Sequence[Delegate]) -> CompiledGraph | None:
    """The compiled graph under a key, or None if it or its weights are not in the cache."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Delegate:
            return delegates[number]

    entry = disk_cache.read(key)
    if entry is None:
        return None
    pickled, *arrays = _split(entry)
    try:
        compiled: CompiledGraph = Unpickler(io.BytesIO(pickled), buffers=arrays).load()
    except pickle.UnpicklingError:
        return None
    return compiled


def _joined(pieces: Sequence[memoryview]) -> bytes:
    """An entry with these pieces."""
    header = np.array([len(pieces), *map(len, pieces)], np.int64).data.cast("B")
    chunks: list[bytes | memoryview] = []
    for piece in header, *pieces:
        chunks += piece, bytes(-len(piece) % ALIGNMENT)
    return b"".join(chunks)


def _split(entry: memoryview) -> Iterator[memoryview]:
    """The pieces of an entry, where they lie."""
    count = entry[:WORD_BYTES].cast("q")[0]
    header_size = WORD_BYTES * (1 + count)
    start = round_up(header_size, ALIGNMENT)
    for size in entry[WORD_BYTES:header_size].cast("q"):
        yield entry[start : start + size]
        start += round_up(size, ALIGNMENT)
