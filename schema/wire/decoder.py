"""A FlatBuffers decoder, from bytes to records, that checks every offset and count as flatc's accessors do not.

The format, in which all numbers are little-endian:

    buffer    uint32 offset to the root table
    table     int32 distance back to its vtable, then its fields
    vtable    uint16 size of itself, uint16 size of the table, then each field's uint16 offset in the table, or 0
    vector    uint32 count, then the items; a string is a vector of bytes

A scalar field lies in its table. Any other is a uint32 offset, which counts from where that offset is stored. Many
tables share a vtable, so each vtable is compiled once into a plan that reads a whole table with one `struct` call.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from flatlite.base.errors import ModelError
from flatlite.schema.wire.layout import Field, Layout, Record

_int32_at = struct.Struct("<i").unpack_from
_uint32_at = struct.Struct("<I").unpack_from

# The work budget, in bytes.
_TABLE_COST = 16  # twice the least that a table and the offset to it can occupy
_FREE_WORK = 2**18  # allowed beyond twice the buffer's size

# A field that holds an offset: its name, its place in the table, the method that reads what it points to, and itself.
_Reference = tuple[str, int, Callable[[Any, int], Any], Field]
# How to read the tables that share a vtable: what unpacks their inline values, those values' names, and the references.
_Plan = tuple[Callable[..., tuple[Any, ...]], list[str], list[_Reference]]


class _DamageError(Exception):
    """A fault in the bytes. As it rises, each level adds its step to `path`, which names the damaged field."""

    path = ""


class FlatBufferDecoder:
    """Decodes one buffer into nested records, as `layout.Record` describes them.

    Offsets may point to the same part many times, so a small file could demand endless work. The decoder therefore has
    a budget in proportion to the buffer's size, and refuses a file that exceeds it.
    """

    def __init__(self, layout: Layout, data: memoryview, check_count: Callable[[str, int], None] | None = None) -> None:
        """`check_count(table, n)` may refuse a vector of n tables before any is decoded."""
        self.data = data
        self.bytes_end = 0  # where the last byte vector ends
        self._layout = layout
        self._check_count = check_count
        self._work_left = 2 * len(data) + _FREE_WORK
        self._plans: dict[tuple[str, int], _Plan] = {}

    def root(self, table: str) -> Record:
        """Decode the whole buffer, whose root is a table of the given type."""
        try:
            return self._table(table, _uint32_at(self.data, 0)[0])
        except (_DamageError, struct.error) as error:
            damage = self._locate(error, table)
            raise ModelError(f"the file is damaged at {damage.path}: {damage}") from None

    def spend(self, size: int) -> None:
        """Charge work on `size` bytes of the file to the budget, and raise a ModelError once that is used up."""
        self._work_left -= size
        if self._work_left < 0:
            raise ModelError("the file is damaged: it refers to the same tables or vectors again and again")

    def span(self, start: int, size: int, subject: str) -> memoryview:
        """A checked view of bytes that are stored after the flatbuffer. `subject` names them in the error."""
        if start + size > len(self.data):
            raise ModelError(f"{subject} ends at byte {start + size:,}, but the file has only {len(self.data):,}")
        self.bytes_end = max(self.bytes_end, start + size)
        return self.data[start : start + size]

    def _table(self, table: str, at: int) -> Record:
        """Decode the table at byte `at`, and all that it refers to. A model has thousands, so this is kept lean."""
        vtable = at - _int32_at(self.data, at)[0]
        unpack, names, references = self._plans.get((table, vtable)) or self._plan(table, vtable)
        record = dict(zip(names, unpack(self.data, at), strict=False))
        # So far each reference holds its offset, which is now replaced by what it points to.
        for name, offset, follow, field in references:
            target = at + offset + record[name]
            try:
                if field.kind == "table":
                    record[name] = follow(field.type, target)
                elif field.kind == "union":
                    members = self._layout.members(field.type)
                    tag = record.get(f"{name}_type", 0)
                    # A member newer than our schema stays as None.
                    record[name] = follow(members[tag], target) if 0 < tag < len(members) else None
                else:
                    record[name] = follow(field, target)
            except (_DamageError, struct.error) as error:
                raise self._locate(error, f".{name}") from None
        return record

    def _plan(self, table: str, vtable: int) -> _Plan:
        """Compile the vtable at byte `vtable` into a plan, and keep that. Fields newer than our schema are left out."""
        if vtable < 0:
            raise _DamageError("an offset points before the start of the file")
        fields = self._layout.fields(table)
        (vtable_size,) = struct.unpack_from("<H", self.data, vtable)
        stored_slots = max(vtable_size // 2 - 2, 0)
        offsets = struct.unpack_from(f"<{min(stored_slots, len(fields))}H", self.data, vtable + 4)
        present = [(offset, field) for offset, field in zip(offsets, fields, strict=False) if offset]
        followers: dict[str, Callable[[Any, int], Any]] = {
            "string": self._string,
            "strings": self._strings,
            "vector": self._vector,
            "tables": self._tables,
            "table": self._table,
            "union": self._table,
        }

        names = []
        references = []
        format = "<4x"  # skips the distance to the vtable
        end = 4
        for offset, field in sorted(present):
            if offset < end:
                raise _DamageError(f"the field {field.name} overlaps another")
            code = field.format if field.kind == "scalar" else "I"
            format += f"{offset - end}x{code}"
            end = offset + struct.calcsize(code)
            names.append(field.name)
            if field.kind != "scalar":
                references.append((field.name, offset, followers[field.kind], field))
        plan = struct.Struct(format).unpack_from, names, references
        self._plans[table, vtable] = plan
        return plan

    def _count(self, at: int, item_size: int) -> int:
        """The length of the vector at byte `at`, whose items are checked to lie within the buffer."""
        count: int = _uint32_at(self.data, at)[0]
        if at + 4 + count * item_size > len(self.data):
            raise _DamageError(
                f"{count:,} items at byte {at:,} run past the end of the file ({len(self.data):,} bytes)"
            )
        return count

    def _string(self, field: Field, at: int) -> bytes:
        count = self._count(at, 1)
        self.spend(count)
        return self.data[at + 4 : at + 4 + count].tobytes()

    def _strings(self, field: Field, at: int) -> list[bytes]:
        """Decode a vector of strings."""
        count = self._count(at, 4)
        self.spend(count * 4)
        offsets = struct.unpack_from(f"<{count}I", self.data, at + 4)
        return [self._string(field, at + 4 + 4 * index + offset) for index, offset in enumerate(offsets)]

    def _vector(self, field: Field, at: int) -> Any:
        """Decode a vector of scalars: bytes as a memoryview, int32 as a tuple, and others as an array."""
        item_size = struct.calcsize(field.format)
        count = self._count(at, item_size)
        if field.name != "data":  # buffers are never walked, so they may be shared freely
            self.spend(count * item_size)
        if field.format == "B":
            self.bytes_end = max(self.bytes_end, at + 4 + count)
            return self.data[at + 4 : at + 4 + count]
        if field.format == "i":
            return struct.unpack_from(f"<{count}i", self.data, at + 4)
        return np.frombuffer(self.data, field.format, count, at + 4)

    def _tables(self, field: Field, at: int) -> list[Record]:
        """Decode a vector of tables."""
        count = self._count(at, 4)
        if self._check_count:
            self._check_count(field.type, count)
        self.spend(count * _TABLE_COST)
        records: list[Record] = []
        try:
            for offset in struct.unpack_from(f"<{count}I", self.data, at + 4):
                at += 4
                records.append(self._table(field.type, at + offset))
        except (_DamageError, struct.error) as error:
            raise self._locate(error, f"[{len(records)}]") from None
        return records

    def _locate(self, error: Exception, step: str) -> _DamageError:
        """The error with `step` added to the front of its path. One from `struct` means a read past the end."""
        if not isinstance(error, _DamageError):
            error = _DamageError(f"an offset points past the end of the file ({len(self.data):,} bytes)")
        error.path = step + error.path
        return error


def text(stored: bytes) -> str:
    """A stored string as a `str`. Bytes that are not UTF-8 are replaced, so that no name stops a model from loading."""
    return stored.decode(errors="replace")
