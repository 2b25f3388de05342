"""One copy of each of a model's large constants, for all its shapes, signatures and subgraphs.

A constant is known by its contents, so tied weights are one. Those that a compilation adds lie together on a shelf,
which becomes one entry of the disk cache if the model came from a file. Processes that map that entry share its
memory. Constants that depend on the input shapes, such as a causal mask, have a shelf apart, which is never saved.
"""

import hashlib
import pickle
import weakref
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from blake3 import blake3

from flatlite.base.arrays import Array
from flatlite.base.integers import round_up
from flatlite.base.memo import memoized_by_array
from flatlite.jit import disk_cache
from flatlite.jit.library import source_version
from flatlite.jit.memory import ALIGNMENT, aligned_bytes, guard_mode
from flatlite.ops.contract import Spec

if TYPE_CHECKING:
    from flatlite.compiler.ir.view import View

MIN_BYTES = 8192  # a smaller constant is made again for each shape


class Packing(NamedTuple):
    panel: int
    dtype: str


class WeightKey(NamedTuple):
    contents: str
    packing: Packing | None
    depends_on_shape: bool


class Packer(NamedTuple):
    size: int  # in bytes
    write: Callable[[Array], None]


class WeightBlock:
    """One block of memory that holds several constants."""

    def __init__(self, block: Array, offsets: Mapping[WeightKey, int], entry: str | None) -> None:
        self.block = block
        self.offsets = offsets
        self.entry = entry  # its key in the disk cache, once it is there

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.entry:
            raise pickle.PicklingError("the weights are not in the cache")
        return _reopened, (self.entry, self.offsets)


class WeightRef(NamedTuple):
    shelf: WeightBlock
    offset: int

    def array(self) -> Array:
        return self.shelf.block[self.offset :]


class WeightStore:
    """It keeps nothing alive: a shelf goes with the last program that uses it."""

    def __init__(self, *, uses_cache: bool) -> None:
        self._uses_cache = uses_cache
        self._shelves = weakref.WeakValueDictionary[WeightKey, WeightBlock]()
        self._packings: dict[str, Packing] = {}
        self._unsaved = weakref.WeakSet[WeightBlock]()
        self.shape_dependent = weakref.WeakSet[Spec]()  # the constants that another input shape would change

    def key_of(self, view: "View", packing: Packing | None = None, *details: object) -> WeightKey | None:
        """None for a constant that stays out of the store. The packing is the first that was asked for."""
        if view.bytes_touched() < MIN_BYTES or guard_mode():
            return None
        axes = [(int(n), int(stride)) for n, stride in zip(view.shape, view.strides, strict=True) if n > 1]
        contents = f"{_digest(view.buffer.constant())} {view.dtype.str} {view.offset} {axes} {details}"
        if view.buffer in self.shape_dependent:
            return WeightKey(contents, packing, depends_on_shape=True)
        return WeightKey(contents, packing and self._packings.setdefault(contents, packing), depends_on_shape=False)

    def places(self, wanted: Mapping[WeightKey, Packer]) -> dict[WeightKey, WeightRef]:
        """Where each constant lies. Those that the store lacks are written to new shelves."""
        shelves = {key: shelf for key in wanted if (shelf := self._shelves.get(key))}
        missing = {key: filling for key, filling in wanted.items() if key not in shelves}
        for depends_on_shape in False, True:
            fillings = {key: filling for key, filling in missing.items() if key.depends_on_shape == depends_on_shape}
            if fillings:
                shelf = self._new_shelf(fillings, uses_cache=self._uses_cache and not depends_on_shape)
                self.adopt([shelf])
                shelves |= dict.fromkeys(fillings, shelf)
        return {key: WeightRef(shelf, shelf.offsets[key]) for key, shelf in shelves.items()}

    def save(self) -> None:
        """Write the new shelves to the disk cache, once it is known that the file did not change while it was read."""
        for shelf in list(self._unsaved):
            self._unsaved.remove(shelf)
            entry = _entry_for(shelf.offsets)
            if not disk_cache.write(entry, shelf.block.data):
                continue
            shelf.entry = entry
            if len(shelf.block) >= disk_cache.MAPPED_BYTES and (mapped := _opened(entry, shelf.offsets)):
                shelf.block = mapped.block  # which other processes share
            _open[entry] = shelf

    def adopt(self, shelves: Iterable[WeightBlock]) -> None:
        for shelf in shelves:
            for key in shelf.offsets:
                self._shelves.setdefault(key, shelf)
                if key.packing and not key.depends_on_shape:
                    self._packings.setdefault(key.contents, key.packing)

    def _new_shelf(self, fillings: Mapping[WeightKey, Packer], *, uses_cache: bool) -> WeightBlock:
        *starts, size = accumulate((round_up(each.size, ALIGNMENT) for each in fillings.values()), initial=0)
        offsets = dict(zip(fillings, starts, strict=True))
        if uses_cache and (shelf := _opened(_entry_for(offsets), offsets)):
            return shelf
        block = aligned_bytes(size)
        for start, filling in zip(starts, fillings.values(), strict=True):
            filling.write(block[start : start + filling.size])
        shelf = WeightBlock(block, offsets, None)
        if uses_cache:
            self._unsaved.add(shelf)
        return shelf


def _entry_for(offsets: Mapping[WeightKey, int]) -> str:
    return hashlib.sha256(repr((source_version("flatlite.compiler.selection"), offsets)).encode()).hexdigest()


_open = weakref.WeakValueDictionary[str, WeightBlock]()


def _opened(entry: str, offsets: Mapping[WeightKey, int]) -> WeightBlock | None:
    if not (shelf := _open.get(entry)) and (content := disk_cache.read(entry)):
        shelf = _open[entry] = WeightBlock(np.frombuffer(content, np.uint8), offsets, entry)
    return shelf


def _reopened(entry: str, offsets: Mapping[WeightKey, int]) -> WeightBlock:
    if not (shelf := _opened(entry, offsets)):
        raise pickle.UnpicklingError("the weights have left the cache")
    return shelf


@memoized_by_array
def _digest(values: Array) -> str:
    return blake3(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()
