"""FlexBuffers, the format of custom options. The `flatbuffers` package's reader bounds neither depth nor work."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.schema.wire.decoder import text

MAX_DEPTH = 32

_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING, _INDIRECT_INT, _INDIRECT_UINT, _INDIRECT_FLOAT, _MAP, _VECTOR = range(11)
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT, 14: _KEY, 15: _KEY, 36: 26}  # old string vectors read as keys
_FIXED_VECTORS = range(16, 25)  # of ints, uints and floats: two of each, then three, then four
_BLOB, _BOOL = 25, 26


class _MalformedError(Exception):
    pass


def read_flexbuffer(data: bytes, *, raw_strings: bool = False) -> Any:
    """The value that `data` holds, or None if it is not a FlexBuffer: custom options may be in any format."""
    if len(data) < 3 or data[-1] not in (1, 2, 4, 8):
        return None
    try:
        return _FlexReader(data, raw_strings).value(len(data) - 2 - data[-1], data[-1], data[-2], 0)
    except _MalformedError:
        return None


def read_flexbuffer_map(data: bytes) -> dict[str, Any]:
    is_map = len(data) >= 3 and data[-2] >> 2 == _MAP
    return (read_flexbuffer(data) if is_map else None) or {}


def write_flexbuffer_map(options: Mapping[str, Any]) -> bytes:
    from flatbuffers import flexbuffers  # slow to import, and running a model does not need it

    try:
        return bytes(flexbuffers.Dumps(_plain(options))) if options else b""
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ArgumentError(
            f"FlexBuffers cannot hold the custom options {options!r}; "
            "use numbers, strings, bytes, lists, and dicts with ASCII keys"
        ) from error


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class _FlexReader:
    def __init__(self, data: bytes, raw_strings: bool) -> None:
        self._data = data
        self._raw_strings = raw_strings
        self._values_left = 2 * len(data)  # maps may share their keys
        self._bytes_left = 64 * len(data)

    def value(self, at: int, slot_width: int, packed_type: int, depth: int) -> Any:
        """Read the slot at `at`, which holds a scalar or the distance back to something larger."""
        kind, width = packed_type >> 2, 1 << (packed_type & 3)
        self._values_left -= 1
        if depth > MAX_DEPTH:
            raise ModelError(f"its custom options nest more than {MAX_DEPTH} deep")
        if self._values_left < 0 or self._bytes_left < 0:
            raise ModelError("its custom options refer to the same values again and again")
        if kind in (_NULL, _INT, _UINT, _FLOAT, _BOOL):
            return self._scalar(at, slot_width, kind)
        at -= self._uint(at, slot_width)
        if kind in (_INDIRECT_INT, _INDIRECT_UINT, _INDIRECT_FLOAT):
            return self._scalar(at, width, kind - _INDIRECT_INT + _INT)
        if kind == _KEY:
            return text(self._bytes(at, self._data.find(0, at) - at))
        if kind in _FIXED_VECTORS:
            extra, item_kind = divmod(kind - _FIXED_VECTORS.start, 3)
            return self._items(at, width, bytes([(_INT + item_kind) << 2]) * (2 + extra), depth)

        count = self._uint(at - width, width)
        if kind in (_STRING, _BLOB):
            content = self._bytes(at, count)
            return content if kind == _BLOB or self._raw_strings else text(content)
        if kind in _TYPED_VECTORS and count <= len(self._data):
            return self._items(at, width, bytes([_TYPED_VECTORS[kind] << 2]) * count, depth)
        if kind not in (_VECTOR, _MAP):
            raise _MalformedError
        items = self._items(at, width, self._bytes(at + count * width, count), depth)
        if kind == _VECTOR:
            return items
        keys_at, key_width = at - 3 * width - self._uint(at - 3 * width, width), self._uint(at - 2 * width, width)
        return dict(zip(self._items(keys_at, key_width, bytes([_KEY << 2]) * count, depth), items, strict=True))

    def _items(self, at: int, width: int, packed_types: bytes, depth: int) -> list[Any]:
        return [self.value(at + i * width, width, packed, depth + 1) for i, packed in enumerate(packed_types)]

    def _scalar(self, at: int, width: int, kind: int) -> Any:
        content = self._bytes(at, width)
        if kind == _FLOAT:
            if width < 4:
                raise _MalformedError
            return struct.unpack("<f" if width == 4 else "<d", content)[0]
        number = int.from_bytes(content, "little", signed=kind == _INT)
        return None if kind == _NULL else bool(number) if kind == _BOOL else number

    def _uint(self, at: int, width: int) -> int:
        return int.from_bytes(self._bytes(at, width), "little")

    def _bytes(self, at: int, size: int) -> bytes:
        if not 0 <= at <= at + size <= len(self._data):
            raise _MalformedError
        self._bytes_left -= size
        return self._data[at : at + size]
