"""Reading and writing FlexBuffers, the schemaless format of custom options.

The reader is our own, since that of the `flatbuffers` package bounds neither depth nor work.

A value lies in a slot, which holds a scalar or else the distance back to its content. Its packed type is a byte, `kind
<< 2 | log2(width)`, where the width is that of the content's own slots and length. A buffer ends with the root's slot,
the root's packed type, and that slot's width.
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.schema.wire.decoder import text

MAX_DEPTH = 32

# Kinds of value.
_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING, _INDIRECT_INT, _INDIRECT_UINT, _INDIRECT_FLOAT, _MAP, _VECTOR = range(11)
_BLOB, _BOOL = 25, 26
# The kind of each typed vector's items. Old vectors of strings read as keys.
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT, 14: _KEY, 15: _KEY, 36: _BOOL}
_FIXED_VECTORS = range(16, 25)  # of ints, uints and floats: two of each, then three, then four
_INDIRECT_SCALARS = {_INDIRECT_INT: _INT, _INDIRECT_UINT: _UINT, _INDIRECT_FLOAT: _FLOAT}


class _MalformedError(Exception):
    """The bytes are not a FlexBuffer."""


def read_flexbuffer(data: bytes, *, raw_strings: bool = False) -> Any:
    """The value that `data` holds, or None if it is not a FlexBuffer: custom options may be in any format.

    With `raw_strings`, strings stay bytes.
    """
    if len(data) < 3:
        return None
    packed_type, slot_width = data[-2:]
    if slot_width not in (1, 2, 4, 8):
        return None
    root = len(data) - 2 - slot_width
    try:
        return _FlexReader(data, raw_strings).value(root, slot_width, packed_type, depth=0)
    except _MalformedError:
        return None


def read_flexbuffer_map(data: bytes) -> dict[str, Any]:
    """The map that `data` holds, or an empty one if it holds anything else."""
    is_map = len(data) >= 3 and data[-2] >> 2 == _MAP
    if not is_map:
        return {}
    return read_flexbuffer(data) or {}


def write_flexbuffer_map(options: Mapping[str, Any]) -> bytes:
    """Custom options as a FlexBuffers map. Empty options take no bytes."""
    from flatbuffers import flexbuffers  # slow to import, and running a model does not need it

    try:
        return bytes(flexbuffers.Dumps(_plain(options))) if options else b""
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ArgumentError(
            f"FlexBuffers cannot hold the custom options {options!r}; "
            "use numbers, strings, bytes, lists, and dicts with ASCII keys"
        ) from error


def _plain(value: Any) -> Any:
    """A value with its NumPy arrays and scalars, tuples and mappings turned into Python's lists, numbers and dicts."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _packed_types(kind: int, count: int) -> bytes:
    """The packed types of `count` items of one kind, for the vectors that do not store them."""
    return bytes([kind << 2]) * count


class _FlexReader:
    """Reads the values of one FlexBuffer, with every offset checked.

    Slots may point to the same content many times, so the values and the bytes that are read each have a budget.
    """

    def __init__(self, data: bytes, raw_strings: bool) -> None:
        self._data = data
        self._raw_strings = raw_strings
        self._values_left = 2 * len(data)  # maps may share their keys
        self._bytes_left = 64 * len(data)

    def value(self, at: int, slot_width: int, packed_type: int, depth: int) -> Any:
        """Read the slot at `at`, which holds a scalar or the distance back to something larger."""
        kind = packed_type >> 2
        self._values_left -= 1
        if depth > MAX_DEPTH:
            raise ModelError(f"its custom options nest more than {MAX_DEPTH} deep")
        if self._values_left < 0 or self._bytes_left < 0:
            raise ModelError("its custom options refer to the same values again and again")
        if kind in (_NULL, _INT, _UINT, _FLOAT, _BOOL):
            return self._scalar(at, slot_width, kind)

        start = at - self._uint(at, slot_width)
        width = 1 << (packed_type & 3)
        if kind in _INDIRECT_SCALARS:
            return self._scalar(start, width, _INDIRECT_SCALARS[kind])
        if kind == _KEY:
            end = self._data.find(0, start)
            return text(self._bytes(start, end - start))
        if kind in _FIXED_VECTORS:
            beyond_two, after_int = divmod(kind - _FIXED_VECTORS.start, 3)
            return self._items(start, width, _packed_types(_INT + after_int, 2 + beyond_two), depth)

        # All other kinds have their length just before their content.
        count = self._uint(start - width, width)
        if kind in (_STRING, _BLOB):
            content = self._bytes(start, count)
            return content if kind == _BLOB or self._raw_strings else text(content)
        if kind in _TYPED_VECTORS and count <= len(self._data):
            return self._items(start, width, _packed_types(_TYPED_VECTORS[kind], count), depth)
        if kind not in (_VECTOR, _MAP):
            raise _MalformedError
        packed_types = self._bytes(start + count * width, count)  # they follow the items
        items = self._items(start, width, packed_types, depth)
        if kind == _VECTOR:
            return items

        # A map is a vector of its values. Before the length lie the distance back to its keys, and their width.
        keys_slot = start - 3 * width
        keys_start = keys_slot - self._uint(keys_slot, width)
        key_width = self._uint(start - 2 * width, width)
        keys = self._items(keys_start, key_width, _packed_types(_KEY, count), depth)
        return dict(zip(keys, items, strict=True))

    def _items(self, at: int, width: int, packed_types: bytes, depth: int) -> list[Any]:
        """Read consecutive slots, one for each of the packed types."""
        return [self.value(at + i * width, width, packed, depth + 1) for i, packed in enumerate(packed_types)]

    def _scalar(self, at: int, width: int, kind: int) -> Any:
        """Read a null, a number or a bool of `width` bytes."""
        content = self._bytes(at, width)
        if kind == _FLOAT:
            if width < 4:
                raise _MalformedError
            return struct.unpack("<f" if width == 4 else "<d", content)[0]
        if kind == _NULL:
            return None
        number = int.from_bytes(content, "little", signed=kind == _INT)
        return bool(number) if kind == _BOOL else number

    def _uint(self, at: int, width: int) -> int:
        return int.from_bytes(self._bytes(at, width), "little")

    def _bytes(self, at: int, size: int) -> bytes:
        """A checked slice of the buffer, which is charged to the budget."""
        if not 0 <= at <= at + size <= len(self._data):
            raise _MalformedError
        self._bytes_left -= size
        return self._data[at : at + size]
