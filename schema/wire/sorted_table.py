"""LevelDB's sorted table, a file that maps keys to values. TensorFlow keeps its checkpoints in one.

    file     data blocks, the meta-index block (empty), the index block, the footer
    block    entries, the offset of each restart, the number of restarts; then one byte for its compression, and a CRC
    entry    three varints: the bytes shared with the key before, the other bytes of the key, and the value's bytes;
             then those other bytes, and the value. A *restart* is an entry that shares nothing
    index    for each data block, a key that is no less than its last, and its *handle*: its offset and size as varints
    footer   the handles of the meta-index and the index, zeros up to 40 bytes, and the magic number

The writer makes the same choices as TensorFlow's, and so the same bytes.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from flatlite.base.deadline import check_time
from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.wire import snappy
from flatlite.schema.wire.crc32c import crc32c
from flatlite.schema.wire.protobuf import read_varint
from flatlite.schema.wire.protobuf_writer import varint

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_HANDLES_BYTES = 40
_FOOTER_BYTES = _HANDLES_BYTES + len(MAGIC)
_TRAILER_BYTES = 5
_UNCOMPRESSED, _SNAPPY = 0, 1
_BLOCK_BYTES = 2**18  # a block ends once it has reached this size
_RESTART_INTERVAL = 16
# Keys that share their starts add up to more than their block, but only by the factor of the restart interval.
_MAX_KEY_GROWTH = 4 * _RESTART_INTERVAL

Entry = tuple[bytes, bytes]  # a key and its value


class _Handle(NamedTuple):
    """Where a block lies. The size does not count its trailer."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size + _TRAILER_BYTES

    def encoded(self) -> bytes:
        return varint(self.offset) + varint(self.size)


def block_checksum(block: bytes | memoryview) -> bytes:
    """The stored CRC of a block with its byte of compression. It is rotated and offset, as blocks may hold CRCs."""
    crc = crc32c(block)
    rotated = crc >> 15 | crc << 17
    return struct.pack("<I", (rotated + 0xA282EAD8) % 2**32)


# Reading


def read_table(data: bytes, limits: Limits) -> dict[bytes, bytes]:
    """All of a table's values by their keys, once every block's checksum has been checked."""
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise ModelError("it does not end as a table does")
    footer = data[-_FOOTER_BYTES:]
    meta_index, position = _read_handle(footer, 0)
    index, _ = _read_handle(footer, position)
    blocks = _BlockReader(memoryview(data)[:-_FOOTER_BYTES], limits)
    blocks.read(meta_index)

    table: dict[bytes, bytes] = {}
    last_key = None
    last_end = 0
    for _, encoded_handle in _entries(blocks.read(index)):
        handle, _ = _read_handle(encoded_handle, 0)
        if handle.offset < last_end:  # which also keeps the work in proportion to the file
            raise ModelError("its blocks overlap")
        last_end = handle.end
        for key, value in _entries(blocks.read(handle)):
            if last_key is not None and key <= last_key:
                raise ModelError("its keys are out of order")
            table[key] = value
            last_key = key
    return table


def _read_handle(data: bytes, position: int) -> tuple[_Handle, int]:
    """The handle at `position`, and where it ends."""
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return _Handle(offset, size), position


class _BlockReader:
    """Checks and unpacks the blocks of one table, and counts what they unpack to against the limits."""

    def __init__(self, data: memoryview, limits: Limits) -> None:
        self._data = data
        self._limits = limits
        self._unpacked_bytes = 0

    def read(self, handle: _Handle) -> bytes:
        if handle.end > len(self._data):
            raise ModelError("a block runs past the end")
        stored = self._data[handle.offset : handle.end]
        if block_checksum(stored[:-4]) != stored[-4:]:
            raise ModelError(f"the block at byte {handle.offset:,} has the wrong checksum")
        block = bytes(stored[: handle.size])
        compression = stored[handle.size]
        if compression == _UNCOMPRESSED:
            return block
        if compression != _SNAPPY:
            raise ModelError(f"a block has the unknown compression {compression}")
        self._unpacked_bytes += snappy.unpacked_size(block)
        self._limits.check("checkpoint_bytes", self._unpacked_bytes, "unpacking the checkpoint")
        return snappy.unpack(block)


def _entries(block: bytes) -> Iterator[Entry]:
    """A block's entries, in order. The restarts serve only for searching, so they are skipped."""
    restart_count = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restart_count + 1)
    if end < 0:
        raise ModelError("a block is too short for its restarts")
    key = b""
    all_key_bytes = 0
    position = 0
    while position < end:
        check_time()
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        value_start = position + unshared
        value_end = value_start + value_size
        if shared > len(key) or value_end > end:
            raise ModelError("an entry does not fit its block")
        all_key_bytes += shared + unshared
        if all_key_bytes > _MAX_KEY_GROWTH * len(block):
            raise ModelError("a block's keys are far longer than the block")
        key = key[:shared] + block[position:value_start]
        yield key, block[value_start:value_end]
        position = value_end


# Writing


def write_table(entries: Iterable[Entry]) -> Iterator[bytes]:
    """The pieces of a file that holds these entries, whose keys must ascend."""
    index = _BlockBuilder(restart_interval=1)
    offset = 0
    for block, index_key in _data_blocks(entries):
        handle = _Handle(offset, block.size)
        index.add(index_key, handle.encoded())
        offset = handle.end
        yield block.finish()

    handles = b""
    for block in _BlockBuilder(_RESTART_INTERVAL), index:  # the first is the meta-index
        handle = _Handle(offset, block.size)
        handles += handle.encoded()
        offset = handle.end
        yield block.finish()
    yield handles.ljust(_HANDLES_BYTES, b"\0") + MAGIC


class _BlockBuilder:
    """A block that is being filled."""

    def __init__(self, restart_interval: int) -> None:
        self.entry_count = 0
        self.last_key = b""
        self._restart_interval = restart_interval
        self._entries = bytearray()
        self._restarts = [0]

    @property
    def size(self) -> int:
        """Its size if it ended now, without the trailer."""
        return len(self._entries) + 4 * (len(self._restarts) + 1)

    def add(self, key: bytes, value: bytes) -> None:
        shared = 0
        if self.entry_count % self._restart_interval:
            shared = _shared_length(self.last_key, key)
        elif self.entry_count:
            self._restarts.append(len(self._entries))
        self._entries += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:]
        self._entries += value
        self.entry_count += 1
        self.last_key = key

    def finish(self) -> bytes:
        """The block as it is stored, with its trailer."""
        count = len(self._restarts)
        block = b"".join([self._entries, struct.pack(f"<{count + 1}IB", *self._restarts, count, _UNCOMPRESSED)])
        return block + block_checksum(block)


def _data_blocks(entries: Iterable[Entry]) -> Iterator[tuple[_BlockBuilder, bytes]]:
    """The entries in blocks, each with its key in the index. A very large entry gets a block of its own."""
    block = _BlockBuilder(_RESTART_INTERVAL)
    for key, value in entries:
        check_time()
        is_very_large = len(key) + len(value) >= 2 * _BLOCK_BYTES
        if block.entry_count and (block.size >= _BLOCK_BYTES or is_very_large):
            yield block, _key_between(block.last_key, key)
            block = _BlockBuilder(_RESTART_INTERVAL)
        block.add(key, value)
    if block.entry_count:
        yield block, _key_after(block.last_key)


def _shared_length(first: bytes, second: bytes) -> int:
    """The length of the start that two keys have in common."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))


def _key_between(low: bytes, high: bytes) -> bytes:
    """A short key that is no less than `low`, and less than `high`."""
    shared = _shared_length(low, high)
    if shared < len(low) and low[shared] + 1 < high[shared]:
        return low[:shared] + bytes([low[shared] + 1])
    return low


def _key_after(key: bytes) -> bytes:
    """A short key that is no less than `key`."""
    for position, byte in enumerate(key):
        if byte != 0xFF:
            return key[:position] + bytes([byte + 1])
    return key
