"""A builtin op's options: between its table in the file and the keywords that the op receives."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.schema.wire.decoder import text
from flatlite.schema.wire.layout import MODEL, SCALARS, Field, Record

OPTIONS_TABLES = MODEL.attributes("BuiltinOperator")  # by op name, for the ops that have options
UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options_2": "BuiltinOptions2"}
_PYTHON_TYPES = {"bool": bool, "float": float}
_PLACES = {table: (field, tag) for field, union in UNIONS.items() for tag, table in enumerate(MODEL.members(union))}


def read_options(op: str, operator: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of `op`, from an Operator record."""
    if op not in OPTIONS_TABLES:
        return {}
    union, tag = _PLACES[OPTIONS_TABLES[op]]
    table = operator.get(union) if operator.get(f"{union}_type") == tag else None
    # Without its own table, LiteRT gives an op zeros rather than the schema's defaults.
    return {field.name: _keyword(field, table) for field in _fields(op)}


def options_fields(op: str, options: Mapping[str, Any]) -> Record:
    """The fields of an Operator record that hold `options`."""
    fields = {field.name: field for field in _fields(op)}
    if unknown := options.keys() - fields.keys():
        raise ArgumentError(f"{op} has no option {min(unknown)!r}; its options are: {', '.join(fields) or 'none'}")
    if not fields:
        return {}
    union, tag = _PLACES[OPTIONS_TABLES[op]]
    table = {name: _stored(op, fields[name], value) for name, value in options.items()}
    return {f"{union}_type": tag, union: table}


@cache
def _fields(op: str) -> list[Field]:
    return [field for field in MODEL.fields(OPTIONS_TABLES[op]) if not field.retired] if op in OPTIONS_TABLES else []


def _keyword(field: Field, table: Record | None) -> Any:
    if field.kind == "scalar":
        return _scalar_keyword(field, 0 if table is None else table.get(field.name, field.default))
    stored = (table or {}).get(field.name, b"")
    if field.kind == "string":
        return text(stored)
    if field.type == "ubyte":
        return bytes(stored)
    return tuple(_scalar_keyword(field, item) for item in stored)


def _scalar_keyword(field: Field, value: Any) -> Any:
    if field.type in SCALARS:
        return _PYTHON_TYPES.get(field.type, int)(value)
    names = MODEL.members(field.type)
    if not 0 <= value < len(names):
        raise ModelError(f"its option {field.name} is {value}, which is no {field.type}")
    return names[value]


def _stored(op: str, field: Field, value: Any) -> Any:
    if field.kind == "scalar":
        return _stored_scalar(op, field, value)
    if field.kind == "string" and isinstance(value, str):
        return value.encode()
    if field.kind == "vector" and field.type == "ubyte" and isinstance(value, bytes):
        return value
    if field.kind == "vector" and np.ndim(value) == 1:
        return [_stored_scalar(op, field, item) for item in value]
    raise ArgumentError(f"the option {field.name} of {op} takes a {field.kind}, not {value!r}")


def _stored_scalar(op: str, field: Field, value: Any) -> Any:
    if field.type not in SCALARS:
        names = MODEL.members(field.type)
        if isinstance(value, str) and value in names:
            return names.index(value)
        raise ArgumentError(f"the option {field.name} of {op} is one of {', '.join(names)}, not {value!r}")
    number = value.item() if isinstance(value, np.generic) else value
    if field.type == "float":
        valid = isinstance(number, int | float) and not float(np.finfo(np.float32).max) < abs(number) < np.inf
    elif field.type == "bool":
        valid = isinstance(number, int) and number in (0, 1)
    else:
        valid = isinstance(number, int) and np.iinfo(field.format).min <= number <= np.iinfo(field.format).max
    if not valid:
        raise ArgumentError(f"the option {field.name} of {op} has the type {field.type}, which cannot hold {value!r}")
    return number
