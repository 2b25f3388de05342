"""The weight store: one copy of each of a model's large constants, for all its shapes, signatures and subgraphs.

A constant is known by the hash of its contents, so tied weights are stored once. Those that one compilation adds lie
together in a *weight block*, which becomes one entry of the disk cache if the model came from a file. Processes that
map that entry share its memory. Constants that depend on the input shapes, such as a causal mask, go in a block of
their own, which is never saved.

A large table that kernels only look rows up in stays out of all that. It is read where it lies in the model's bytes.
"""

import pickle
import weakref
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from blake3 import blake3

from flatlite.base.arrays import Array
from flatlite.base.digests import digest_of
from flatlite.base.integers import round_up
from flatlite.base.memo import memoized_by_array
from flatlite.jit import disk_cache
from flatlite.jit.library import source_version
from flatlite.jit.memory import ALIGNMENT, aligned_bytes, guard_mode
from flatlite.ops.contract import Spec
from flatlite.schema.source import ModelSource

if TYPE_CHECKING:
    from flatlite.compiler.ir.view import View

MIN_BYTES = 8192  # a smaller constant is made again for each shape
MIN_TABLE_BYTES = 2**20  # a smaller table is copied, which spares each run the checks on the file


class Packing(NamedTuple):
    """How a matrix product's weights are laid out: the output channels in each panel, and the stored type."""

    panel: int
    dtype: str


class WeightKey(NamedTuple):
    """What identifies a constant in the store."""

    contents: str  # the hash of its source, and how that is viewed
    packing: Packing | None
    depends_on_shape: bool


class Packer(NamedTuple):
    """How to make a constant that the store lacks. `write` fills that many bytes in their final place."""

    size: int
    write: Callable[[Array], None]


class WeightBlock:
    """One block of memory that holds several constants, each at its offset."""

    def __init__(self, memory: Array, offsets: Mapping[WeightKey, int], entry: str | None) -> None:
        self.memory = memory
        self.offsets = offsets
        self.entry = entry  # its key in the disk cache, once it is there

    def __reduce__(self) -> tuple[Any, ...]:
        """A cached graph refers to the block's own entry, and does not hold the weights again."""
        if not self.entry:
            raise pickle.PicklingError("the weights are not in the cache")
        return _reopen, (self.entry, self.offsets)


class WeightRef(NamedTuple):
    """Where one constant lies. It keeps its block alive."""

    block: WeightBlock
    offset: int

    def array(self) -> Array:
        """The bytes from the constant's start to the block's end."""
        return self.block.memory[self.offset :]


class TableRef(NamedTuple):
    """Where a table lies in the model's own bytes."""

    offset: int


class VariableRef(NamedTuple):
    """The memory of a resource variable, which kernels may write."""

    array: Array


class WeightStore:
    """Finds or packs one model's constants. It keeps nothing alive: a block goes with the last program that uses it."""

    def __init__(self, source: ModelSource | None = None) -> None:
        self._source = source
        self._uses_cache = source is not None and source.may_cache
        self._blocks = weakref.WeakValueDictionary[WeightKey, WeightBlock]()
        self._first_packings: dict[str, Packing] = {}  # by a key's contents
        self._unsaved = weakref.WeakSet[WeightBlock]()
        self.shape_dependent = weakref.WeakSet[Spec]()  # the constants that another input shape would change

    def in_place(self, table: Spec) -> TableRef | None:
        """Where a table lies in the model's bytes, if it is worth reading there, and may be."""
        values = table.constant()
        if self._source is None or values.nbytes < MIN_TABLE_BYTES or guard_mode():
            return None
        offset = self._source.offset_of(values)
        return None if offset is None else TableRef(offset)

    def key_of(self, view: "View", packing: Packing | None = None, *details: object) -> WeightKey | None:
        """The key for a view of a constant, or None if it stays out of the store.

        `packing` is only a wish. The key has the first that was asked for, so that a new shape packs nothing again.
        `details` are whatever else decides the stored bytes.
        """
        if view.bytes_touched() < MIN_BYTES or guard_mode():
            return None
        axes = zip(view.shape, view.strides, strict=True)
        walk = [(int(extent), int(stride)) for extent, stride in axes if extent > 1]
        contents = f"{_digest(view.buffer.constant())} {view.dtype.str} {view.offset} {walk} {details}"
        depends_on_shape = view.buffer in self.shape_dependent
        if packing and not depends_on_shape:
            packing = self._first_packings.setdefault(contents, packing)
        return WeightKey(contents, packing, depends_on_shape)

    def places(self, wanted: Mapping[WeightKey, Packer]) -> dict[WeightKey, WeightRef]:
        """Where each constant lies. Those that the store lacks are packed into new blocks."""
        blocks = {key: block for key in wanted if (block := self._blocks.get(key))}
        missing = {key: packer for key, packer in wanted.items() if key not in blocks}
        for depends_on_shape in False, True:
            packers = {key: packer for key, packer in missing.items() if key.depends_on_shape == depends_on_shape}
            if packers:
                block = self._new_block(packers, uses_cache=self._uses_cache and not depends_on_shape)
                self.adopt([block])
                blocks |= dict.fromkeys(packers, block)
        return {key: WeightRef(block, block.offsets[key]) for key, block in blocks.items()}

    def adopt(self, blocks: Iterable[WeightBlock]) -> None:
        """Let later compilations find the constants in these blocks."""
        for block in blocks:
            for key in block.offsets:
                self._blocks.setdefault(key, block)
                if key.packing and not key.depends_on_shape:
                    self._first_packings.setdefault(key.contents, key.packing)

    def save(self) -> None:
        """Write the new blocks to the disk cache, once it is known that the file did not change while it was read."""
        for block in list(self._unsaved):
            self._unsaved.remove(block)
            entry = _entry_for(block.offsets)
            if not disk_cache.write(entry, block.memory.data):
                continue
            block.entry = entry
            if len(block.memory) >= disk_cache.MAPPED_BYTES and (mapped := _open(entry, block.offsets)):
                block.memory = mapped.memory  # which other processes share
            _open_blocks[entry] = block

    def _new_block(self, packers: Mapping[WeightKey, Packer], *, uses_cache: bool) -> WeightBlock:
        """A block with these constants: from the disk cache if it has just that block, and otherwise packed now."""
        *starts, size = accumulate((round_up(packer.size, ALIGNMENT) for packer in packers.values()), initial=0)
        offsets = dict(zip(packers, starts, strict=True))
        if uses_cache and (cached := _open(_entry_for(offsets), offsets)):
            return cached
        memory = aligned_bytes(size)
        for start, packer in zip(starts, packers.values(), strict=True):
            packer.write(memory[start : start + packer.size])
        block = WeightBlock(memory, offsets, None)
        if uses_cache:
            self._unsaved.add(block)
        return block


_open_blocks = weakref.WeakValueDictionary[str, WeightBlock]()  # by entry, so that interpreters share them


def _entry_for(offsets: Mapping[WeightKey, int]) -> str:
    """A block's key in the disk cache. It changes with the code that packs weights."""
    return digest_of(repr((source_version("flatlite.compiler.selection"), offsets)))


def _open(entry: str, offsets: Mapping[WeightKey, int]) -> WeightBlock | None:
    """The block that this process already has open, or else the one in the disk cache."""
    if block := _open_blocks.get(entry):
        return block
    content = disk_cache.read(entry)
    if not content:
        return None
    block = WeightBlock(np.frombuffer(content, np.uint8), offsets, entry)
    _open_blocks[entry] = block
    return block


def _reopen(entry: str, offsets: Mapping[WeightKey, int]) -> WeightBlock:
    """Unpickle a block."""
    block = _open(entry, offsets)
    if block is None:
        raise pickle.UnpicklingError("the weights have left the cache")
    return block


@memoized_by_array
def _digest(values: Array) -> str:
    return blake3(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).hexdigest()
