"""One copy of each of a model's large constants, for all its shapes, signatures and subgraphs.

A constant is known by its contents, so tied weights are one. Those that a compilation adds lie together on a shelf,
which is one entry of the disk cache if the model came from a file. Processes that map that entry share its memory.
"""

import hashlib
import pickle
import weakref
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.jit import disk_cache
from flatlite.jit.library import source_version
from flatlite.jit.memory import ALIGNMENT, aligned_bytes, guard_mode
from flatlite.ops.memo import once
from flatlite.schema.model import Array

if TYPE_CHECKING:
    from flatlite.compiler.ir.view import View

LEAST_BYTES = 8192  # a smaller constant is made again for each shape


class Packing(NamedTuple):
    panel: int
    dtype: str


class WeightKey(NamedTuple):
    contents: str
    packing: Packing | None


class Filling(NamedTuple):
    size: int  # in bytes
    write: Callable[[Array], None]


class Shelf:
    def __init__(self, block: Array, offsets: Mapping[WeightKey, int], entry: str | None) -> None:
        self.block, self.offsets, self._entry = block, offsets, entry

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._entry:
            raise pickle.PicklingError("the weights are not in the cache")
        return _reopened, (self._entry, self.offsets)


class Shelved(NamedTuple):
    shelf: Shelf
    offset: int

    def array(self) -> Array:
        return self.shelf.block[self.offset :]


class WeightStore:
    """It keeps nothing alive: a shelf goes with the last program that uses it."""

    def __init__(self, *, may_write: bool) -> None:
        self._may_write = may_write
        self._shelves = weakref.WeakValueDictionary[WeightKey, Shelf]()
        self._packings: dict[str, Packing] = {}

    def key_of(self, view: "View", packing: Packing | None = None, *details: object) -> WeightKey | None:
        """None for a constant that stays out of the store. The packing is the first that was asked for."""
        if view.bytes_touched() < LEAST_BYTES or guard_mode():
            return None
        axes = [(int(n), int(stride)) for n, stride in zip(view.shape, view.strides, strict=True) if n > 1]
        contents = f"{_digest(view.buffer.constant())} {view.dtype.str} {view.offset} {axes} {details}"
        return WeightKey(contents, packing and self._packings.setdefault(contents, packing))

    def places(self, wanted: Mapping[WeightKey, Filling]) -> dict[WeightKey, Shelved]:
        shelves = {key: shelf for key in wanted if (shelf := self._shelves.get(key))}
        if missing := {key: filling for key, filling in wanted.items() if key not in shelves}:
            self.adopt([shelf := self._new_shelf(missing)])
            shelves |= dict.fromkeys(missing, shelf)
        return {key: Shelved(shelf, shelf.offsets[key]) for key, shelf in shelves.items()}

    def adopt(self, shelves: Iterable[Shelf]) -> None:
        for shelf in shelves:
            for key in shelf.offsets:
                self._shelves.setdefault(key, shelf)
                if key.packing:
                    self._packings.setdefault(key.contents, key.packing)

    def _new_shelf(self, fillings: Mapping[WeightKey, Filling]) -> Shelf:
        *starts, size = accumulate((-(-each.size // ALIGNMENT) * ALIGNMENT for each in fillings.values()), initial=0)
        offsets = dict(zip(fillings, starts, strict=True))
        entry = hashlib.sha256(repr((source_version("flatlite.compiler.selection"), offsets)).encode()).hexdigest()
        if self._may_write and (shelf := _opened(entry, offsets)):
            return shelf
        block = aligned_bytes(size)
        for start, filling in zip(starts, fillings.values(), strict=True):
            filling.write(block[start : start + filling.size])
        if not (self._may_write and disk_cache.write(entry, block.data)):
            return Shelf(block, offsets, None)
        shared = _opened(entry, offsets) if size >= disk_cache.MAPPED_BYTES else None
        return shared or _open.setdefault(entry, Shelf(block, offsets, entry))


_open = weakref.WeakValueDictionary[str, Shelf]()


def _opened(entry: str, offsets: Mapping[WeightKey, int]) -> Shelf | None:
    if not (shelf := _open.get(entry)) and (content := disk_cache.read(entry)):
        shelf = _open[entry] = Shelf(np.frombuffer(content, np.uint8), offsets, entry)
    return shelf


def _reopened(entry: str, offsets: Mapping[WeightKey, int]) -> Shelf:
    if not (shelf := _opened(entry, offsets)):
        raise pickle.UnpicklingError("the weights have left the cache")
    return shelf


@once
def _digest(values: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()[:32]
