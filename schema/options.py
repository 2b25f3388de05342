"""Converting a built-in op's options between their table in the file and the keywords that the op receives.

As a keyword an enum is its name, a string is a `str`, a vector of bytes is `bytes`, and another vector is a tuple.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.schema.wire.decoder import text
from flatlite.schema.wire.layout import MODEL, SCALARS, Field, Record

OPTIONS_TABLES = MODEL.attributes("BuiltinOperator")  # by op name, for the ops that have options
# The two fields of an Operator that may hold its options, with their unions.
UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options_2": "BuiltinOptions2"}
_PYTHON_TYPES = {"bool": bool, "float": float}  # any other scalar is an int


def _places() -> dict[str, tuple[str, int]]:
    """For each table of options, the Operator's field that holds it and its tag in that field's union."""
    places = {}
    for field, union in UNIONS.items():
        for tag, table in enumerate(MODEL.members(union)):
            places[table] = field, tag
    return places


_PLACES = _places()


def read_options(op: str, operator: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the built-in `op` as a keyword, from an Operator record."""
    if op not in OPTIONS_TABLES:
        return {}
    union, tag = _PLACES[OPTIONS_TABLES[op]]
    table = operator.get(union) if operator.get(f"{union}_type") == tag else None
    # Without its own table, LiteRT gives an op zeros rather than the schema's defaults.
    return {field.name: _keyword(field, table) for field in _fields(op)}


def options_fields(op: str, options: Mapping[str, Any]) -> Record:
    """The fields of an Operator record that hold `options`, which are checked. It is the inverse of reading."""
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
    """The schema's field for each option of `op`."""
    if op not in OPTIONS_TABLES:
        return []
    return [field for field in MODEL.fields(OPTIONS_TABLES[op]) if not field.retired]


def _keyword(field: Field, table: Record | None) -> Any:
    """One option's value as the op receives it. `table` is None if the op has no table of its own in the file."""
    if field.kind == "scalar":
        number = 0 if table is None else table.get(field.name, field.default)
        return _scalar_keyword(field, number)
    stored = (table or {}).get(field.name, b"")
    if field.kind == "string":
        return text(stored)
    if field.type == "ubyte":
        return bytes(stored)
    return tuple(_scalar_keyword(field, item) for item in stored)


def _scalar_keyword(field: Field, value: Any) -> Any:
    """A stored number as a Python bool, int or float, or as its name if the field is an enum."""
    if field.type in SCALARS:
        return _PYTHON_TYPES.get(field.type, int)(value)
    names = MODEL.members(field.type)
    if not 0 <= value < len(names):
        raise ModelError(f"its option {field.name} is {value}, which is no {field.type}")
    return names[value]


def _stored(op: str, field: Field, value: Any) -> Any:
    """One keyword's value as a record holds it. An ArgumentError says if the field cannot take it."""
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
    """The number to store for a scalar or for an enum's name, checked against the field's type."""
    if field.type not in SCALARS:
        names = MODEL.members(field.type)
        if isinstance(value, str) and value in names:
            return names.index(value)
        raise ArgumentError(f"the option {field.name} of {op} is one of {', '.join(names)}, not {value!r}")
    number = value.item() if isinstance(value, np.generic) else value
    if field.type == "float":
        # Infinities and NaN can be stored, but not a finite number that would overflow.
        max_float = float(np.finfo(np.float32).max)
        valid = isinstance(number, int | float) and not max_float < abs(number) < np.inf
    elif field.type == "bool":
        valid = isinstance(number, int) and number in (0, 1)
    else:
        bounds = np.iinfo(field.format)
        valid = isinstance(number, int) and bounds.min <= number <= bounds.max
    if not valid:
        raise ArgumentError(f"the option {field.name} of {op} has the type {field.type}, which cannot hold {value!r}")
    return number
