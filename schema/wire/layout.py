"""A parser of FlatBuffers schemas (.fbs files), whose result drives the decoder and the encoder.

It knows only the syntax that this package's own schemas use.
"""

import os
import re
from typing import Any, NamedTuple

# A table's contents: the fields that the file holds, by schema name. Enums are integers, strings are bytes,
# [int] is a tuple, [ubyte] a memoryview, another numeric vector an array, and a vector of strings or tables a list.
Record = dict[str, Any]

SCALARS = {  # as format characters of `struct` and NumPy
    "bool": "?", "byte": "b", "ubyte": "B", "ushort": "H", "int": "i", "uint": "I", "long": "q", "ulong": "Q",
    "float": "f",
}  # fmt: skip


class Field(NamedTuple):
    """One field of a table, as its schema declares it."""

    name: str
    kind: str  # "scalar", "string", "table", "union", "vector" (of scalars), "strings" or "tables"
    type: str  # the declared type, or that of a vector's elements
    format: str  # of a scalar, or of a vector's scalars
    default: Any
    alignment: int  # in bytes, that `force_align` asks for a vector
    retired: bool  # it keeps its slot, but is not one of an op's options


class Layout:
    """The declarations of one schema in this package. Each is parsed on first use, since a model needs few of them."""

    def __init__(self, file_name: str) -> None:
        with open(os.path.join(os.path.dirname(__file__), os.pardir, file_name), encoding="utf-8") as file:
            text = re.sub("//.*", "", file.read())
        # As in "enum Padding : byte { SAME, VALID }", where the base type is byte.
        declarations = re.findall(r"(table|enum|union) (\w+)(?: : (\w+))? {([^}]*)}", text)
        self._declarations: dict[str, tuple[str, str, str]] = {
            name: (keyword, base, body) for keyword, name, base, body in declarations
        }
        self._fields: dict[str, tuple[Field, ...]] = {}
        self._members: dict[str, tuple[str, ...]] = {}

    def is_enum(self, name: str) -> bool:
        if name in SCALARS or name == "string":
            return False
        keyword, _, _ = self._declarations[name]
        return keyword == "enum"

    def members(self, name: str) -> tuple[str, ...]:
        """An enum's names or a union's tables, indexed by their number."""
        if name not in self._members:
            keyword, _, body = self._declarations[name]
            names = tuple(member.split()[0] for member in body.split(","))
            self._members[name] = ("NONE", *names) if keyword == "union" else names
        return self._members[name]

    def attributes(self, enum: str) -> dict[str, str]:
        """The quoted attribute of each of the enum's values that has one, by the value's name."""
        _, _, body = self._declarations[enum]
        found = {}
        for member in body.split(","):
            if '"' in member:
                name = member.split()[0]
                found[name] = member.split('"')[1]
        return found

    def fields(self, table: str) -> tuple[Field, ...]:
        """A table's fields, indexed by their slot. A union takes two: its tag, then its table."""
        if table not in self._fields:
            _, _, body = self._declarations[table]
            fields = []
            for declaration in body.split(";")[:-1]:
                field = self._field(declaration)
                if field.kind == "union":
                    tag = Field(f"{field.name}_type", "scalar", "ubyte", "B", default=0, alignment=1, retired=False)
                    fields.append(tag)
                fields.append(field)
            self._fields[table] = tuple(fields)
        return self._fields[table]

    def _field(self, declaration: str) -> Field:
        """Parse `name: type = default (attribute)`, where the last two are optional and `[type]` is a vector."""
        declaration, _, attribute = declaration.rstrip(")").partition("(")
        name, declared, *assignment = declaration.replace(":", " ").split()
        type = declared.strip("[]")
        stored_type = type
        if self.is_enum(type):
            _, stored_type, _ = self._declarations[type]
        format = SCALARS.get(stored_type, "")

        if declared == "[string]":
            kind = "strings"
        elif declared.startswith("["):
            kind = "vector" if format else "tables"
        elif format:
            kind = "scalar"
        elif type == "string":
            kind = "string"
        else:
            kind, _, _ = self._declarations[type]  # "table" or "union"

        default = self._default(type, assignment[-1]) if assignment else 0
        alignment = int(attribute.split()[1]) if attribute.startswith("force_align") else 1
        return Field(name, kind, type, format, default, alignment, retired=attribute == "retired")

    def _default(self, type: str, text: str) -> int:
        """The number that a field's default stands for: it is an enum's name, `true` or an integer."""
        if text.isupper():
            return self.members(type).index(text)
        if text == "true":
            return 1
        return int(text)


MODEL = Layout("model.fbs")
