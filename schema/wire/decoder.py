"""FlatBuffers bytes to records, checking every offset and count. flatc's Python accessors check none."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from flatlite.base.errors import ModelError
from flatlite.schema.wire.layout import Field, Layout, Record

_int32_at = struct.Struct("<i").unpack_from
_uint32_at = struct.Struct("<I").unpack_from

_TABLE_COST = 16  # twice the least that a table and the offset to it can occupy
_FREE_WORK = 2**18

# How to read the tables that share a vtable: their inline values, those values' names, and the offsets to follow.
_Plan = tuple[Callable[..., tuple[Any, ...]], list[str], list[tuple[str, int, Callable[[Any, int], Any], Field]]]


class _DamageError(Exception):
    """Gathers the path to the damaged field as it rises."""

    path = ""


class FlatBufferDecoder:
    """Decodes one buffer, in time proportional to its size however its parts alias each other."""

    def __init__(self, layout: Layout, data: memoryview, check_count: Callable[[str, int], None] | None = None) -> None:
        """`check_count(table, n)` may refuse a vector of n tables before any is decoded."""
        self.data = data
        self.bytes_end = 0  # where the last byte vector ends
        self._layout = layout
        self._check_count = check_count
        self._work_left = 2 * len(data) + _FREE_WORK
        self._plans: dict[tuple[str, int], _Plan] = {}

    def root(self, table: str) -> Record:
        try:
            return self._table(table, _uint32_at(self.data, 0)[0])
        except (_DamageError, struct.error) as error:
            damage = self._locate(error, table)
            raise ModelError(f"the file is damaged at {damage.path}: {damage}") from None

    def spend(self, size: int) -> None:
        """Account for work on `size` bytes of the file."""
        self._work_left -= size
        if self._work_left < 0:
            raise ModelError("the file is damaged: it refers to the same tables or vectors again and again")

    def span(self, start: int, size: int, subject: str) -> memoryview:
        """Bytes stored after the flatbuffer."""
        if start + size > len(self.data):
            raise ModelError(f"{subject} ends at byte {start + size:,}, but the file has only {len(self.data):,}")
        self.bytes_end = max(self.bytes_end, start + size)
        return self.data[start : start + size]

    def _table(self, table: str, at: int) -> Record:
        vtable = at - _int32_at(self.data, at)[0]
        unpack, names, references = self._plans.get((table, vtable)) or self._plan(table, vtable)
        record = dict(zip(names, unpack(self.data, at), strict=False))
        for name, offset, follow, field in references:
            target = at + offset + record[name]
            try:
                if field.kind == "union":
                    # A member newer than our schema stays as None.
                    members, tag = self._layout.members(field.type), record.get(f"{name}_type", 0)
                    record[name] = self._table(members[tag], target) if 0 < tag < len(members) else None
                else:
                    record[name] = follow(field.type if field.kind == "table" else field, target)
            except (_DamageError, struct.error) as error:
                raise self._locate(error, f".{name}") from None
        return record

    def _plan(self, table: str, vtable: int) -> _Plan:
        if vtable < 0:
            raise _DamageError("an offset points before the start of the file")
        fields = self._layout.fields(table)
        slots = min(max(struct.unpack_from("<H", self.data, vtable)[0] // 2 - 2, 0), len(fields))
        offsets = struct.unpack_from(f"<{slots}H", self.data, vtable + 4)
        followers: dict[str, Callable[[Any, int], Any]] = {
            "string": self._string, "vector": self._vector, "tables": self._tables,
        }  # fmt: skip
        names: list[str] = []
        format, end, references = "<", 4, []
        for offset, field in sorted(pair for pair in zip(offsets, fields, strict=False) if pair[0]):
            if offset < end:
                raise _DamageError(f"the field {field.name} overlaps another")
            code = field.format if field.kind == "scalar" else "I"
            format += f"{offset - (end if names else 0)}x{code}"
            end = offset + struct.calcsize(code)
            names.append(field.name)
            if field.kind != "scalar":
                references.append((field.name, offset, followers.get(field.kind, self._table), field))
        plan = self._plans[table, vtable] = struct.Struct(format).unpack_from, names, references
        return plan

    def _count(self, at: int, item_size: int) -> int:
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

    def _vector(self, field: Field, at: int) -> Any:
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
        if not isinstance(error, _DamageError):
            error = _DamageError(f"an offset points past the end of the file ({len(self.data):,} bytes)")
        error.path = step + error.path
        return error


def text(stored: bytes) -> str:
    return stored.decode(errors="replace")
