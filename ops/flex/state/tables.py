"""Lookup tables. The converter has builtin ops only for static ones between strings and int64."""

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.builtin.resources import handle_to, resource_of
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.string_arrays import check_text
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

TableItem = tuple[Any, ...]
BYTES_PER_ELEMENT = 96  # with its share of the tuple and the dict


class LookupTable:
    """A key or a value may be a vector, so each is held as a tuple."""

    def __init__(self, types: tuple[str, str], value_shape: Shape, is_mutable: bool, reserved: list[Array]) -> None:
        self.types, self.value_shape, self.is_mutable = types, value_shape, is_mutable
        self.key_shape: Shape = reserved[0].shape if reserved else ()
        self.reserved = {tuple(key.ravel().tolist()) for key in reserved}  # a dense table's marks for unused slots
        self.reset()

    def reset(self) -> None:
        self.entries: dict[TableItem, TableItem] = {}
        self.nbytes = 0
        self.is_ready = self.is_mutable

    def save(self) -> dict[str, Any]:
        return {"entries": dict(self.entries), "is_ready": self.is_ready}

    def restore(self, saved: Mapping[str, Any]) -> None:
        for key, value in saved["entries"].items():
            self.set(key, value)
        self.is_ready = saved["is_ready"]

    def shape_for(self, keys: Spec, values: Spec | None = None) -> Shape:
        """The shape of the keys' values."""
        given = keys.stored_type, values.stored_type if values else self.types[1]
        require(given == self.types, "the table maps {} to {}, not {} to {}".format(*self.types, *given))
        batch = keys.shape[: keys.ndim - len(self.key_shape)]
        require(batch + self.key_shape == keys.shape, f"the keys {keys} must end in the shape {list(self.key_shape)}")
        return batch + self.value_shape

    def keys_in(self, keys: Array) -> list[TableItem]:
        rows = list(_rows(keys, self.key_shape))
        require(self.reserved.isdisjoint(rows), "a key is the table's empty_key or deleted_key")
        return rows

    def set(self, key: TableItem, value: TableItem | None) -> None:
        if (old := self.entries.pop(key, None)) is not None:
            self.nbytes -= _bytes_of(key + old)
        if value is not None:
            self.entries[key] = value
            self.nbytes += _bytes_of(key + value)


def _table(
    is_mutable: bool,
    *reserved: Spec,
    out: Spec,
    context: Context,
    key_dtype: str,
    value_dtype: str,
    value_shape: Shape | None = (),
    container: str = "",
    shared_name: str = "",
) -> Prepared:
    require(shared_name, "the table has no shared_name, so its uses cannot be told from another's")
    require(value_shape is not None and min(value_shape, default=1) > 0, f"a value cannot have the shape {value_shape}")
    require(all(key.size for key in reserved), "its empty_key and deleted_key must have elements")
    table = LookupTable((key_dtype, value_dtype), value_shape or (), is_mutable, [key.constant() for key in reserved])
    return handle_to(out, context.resource(("lookup table", container, shared_name), table), ())


foreign_op("FlexHashTableV2")(partial(_table, False))
foreign_op("FlexMutableHashTableV2", "FlexMutableHashTableOfTensorsV2", "FlexMutableDenseHashTableV2")(
    partial(_table, True)
)


@foreign_op("FlexLookupTableImportV2", "FlexInitializeTableV2")
def table_import(handle: Spec, keys: Spec, values: Spec, *, context: Context) -> Prepared:
    """It replaces a mutable table's entries. A static table keeps those that it was given first."""
    table = _taking(context, handle, keys, values)

    def run(_handle: Array, keys: Array, values: Array) -> None:
        if table.is_ready and not table.is_mutable:
            return
        table.reset()
        for key, value in zip(_rows(keys, table.key_shape), _rows(values, table.value_shape), strict=True):
            require(table.is_mutable or table.entries.get(key, value) == value, "a key has two different values")
            table.set(key, None if key in table.reserved else value)
        table.is_ready = True

    return Prepared(Formula(run), [])


@foreign_op("FlexLookupTableInsertV2", "FlexLookupTableRemoveV2")
def table_update(handle: Spec, keys: Spec, values: Spec | None = None, *, context: Context) -> Prepared:
    table = _taking(context, handle, keys, values)
    require(table.is_mutable, "a static table cannot be changed; use a MutableHashTable")

    def run(_handle: Array, keys: Array, values: Array | None = None, *, state: Any) -> None:
        rows = iter(()) if values is None else _rows(values, table.value_shape)
        for key in table.keys_in(keys):
            table.set(key, next(rows, None))
            context.limits.check("tensor_bytes", table.nbytes, "the table")

    return Prepared(Formula(run), [], state=[Spec(())])  # which says that one run affects the next


@foreign_op("FlexLookupTableFindV2")
def table_find(handle: Spec, keys: Spec, default: Spec, *, context: Context) -> Prepared:
    """There is one default, or one for each key."""
    table = resource_of(handle, LookupTable)
    shape = table.shape_for(keys, default)
    require(default.shape in (table.value_shape, shape), f"the default {default} is not one value, or one for each key")
    check_text(context, 0, (keys.size + prod(shape)) * BYTES_PER_ELEMENT)

    def run(_handle: Array, keys: Array, default: Array) -> Array:
        require(table.is_ready, "the table is searched before it is filled")
        found = map(table.entries.get, table.keys_in(keys), _rows(np.broadcast_to(default, shape), table.value_shape))
        return np.array(list(found), default.dtype).reshape(shape)

    return Prepared(Formula(run), [default.shaped(shape)])


@foreign_op("FlexLookupTableSizeV2")
def table_size(handle: Spec) -> Prepared:
    table = resource_of(handle, LookupTable)
    return Prepared(Formula(lambda _handle: np.int64(len(table.entries))), [Spec((), np.int64)])


@foreign_op("FlexLookupTableExportV2")
def table_export(handle: Spec, *, outputs: list[Spec]) -> Prepared:
    """In the order of insertion, and without a dense table's unused slots."""
    table = resource_of(handle, LookupTable)
    require(tuple(out.stored_type for out in outputs) == table.types, "the table maps {} to {}".format(*table.types))

    def run(_handle: Array) -> list[Array]:
        parts = zip((table.entries, table.entries.values()), outputs, (table.key_shape, table.value_shape), strict=True)
        return [np.array(list(rows), out.dtype).reshape(-1, *shape) for rows, out, shape in parts]

    return Prepared(Formula(run), outputs, dynamic=True)


def _taking(context: Context, handle: Spec, keys: Spec, values: Spec | None) -> LookupTable:
    table = resource_of(handle, LookupTable)
    shape = table.shape_for(keys, values)
    require(not values or values.shape == shape, f"the values {values} must have the shape {list(shape)}")
    context.limits.check("tensor_bytes", (keys.size + prod(shape)) * BYTES_PER_ELEMENT, "the table")
    return table


def _rows(x: Array, shape: Shape) -> Iterator[TableItem]:
    return map(tuple, x.reshape(-1, prod(shape)).tolist())


def _bytes_of(row: TableItem) -> int:
    return sum(BYTES_PER_ELEMENT + (len(item) if isinstance(item, bytes) else 0) for item in row)
