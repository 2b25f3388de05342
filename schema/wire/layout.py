"""What a .fbs file declares, as data that drives the decoder and the encoder."""

import os
import re
from typing import Any, NamedTuple

# A table's contents: the fields that the file holds, by schema name. Enums are integers, strings are bytes,
# [int] is a tuple, [ubyte] a memoryview, another numeric vector an array, and a vector of tables a list.
Record = dict[str, Any]

SCALARS = {  # as format characters of `struct` and NumPy
    "bool": "?", "byte": "b", "ubyte": "B", "ushort": "H", "int": "i", "uint": "I", "long": "q", "ulong": "Q",
    "float": "f",
}  # fmt: skip


class Field(NamedTuple):
    name: str
    kind: str  # "scalar", "string", "table", "union", "vector" (of scalars) or "tables"
    type: str  # the declared type, or that of a vector's elements
    format: str  # of a scalar, or of a vector's scalars
    default: Any
    alignment: int
    retired: bool


class Layout:
    """A schema, parsed one declaration at a time, since a model uses few of them."""

    def __init__(self, file_name: str) -> None:
        with open(os.path.join(os.path.dirname(__file__), os.pardir, file_name), encoding="utf-8") as file:
            text = re.sub("//.*", "", file.read())
        declarations = re.findall(r"(table|enum|union) (\w+)(?: : (\w+))? {([^}]*)}", text)
        self._declarations = {name: (keyword, base, body) for keyword, name, base, body in declarations}
        self._fields: dict[str, tuple[Field, ...]] = {}
        self._members: dict[str, tuple[str, ...]] = {}

    def is_enum(self, name: str) -> bool:
        return name not in SCALARS and name != "string" and self._declarations[name][0] == "enum"

    def members(self, name: str) -> tuple[str, ...]:
        """An enum's names or a union's tables, indexed by their number."""
        if name not in self._members:
            keyword, _, body = self._declarations[name]
            names = tuple(member.split()[0] for member in body.split(","))
            self._members[name] = ("NONE", *names) if keyword == "union" else names
        return self._members[name]

    def attributes(self, enum: str) -> dict[str, str]:
        """The quoted attribute of each of the enum's values that has one."""
        members = self._declarations[enum][2].split(",")
        return {member.split()[0]: member.split('"')[1] for member in members if '"' in member}

    def fields(self, table: str) -> tuple[Field, ...]:
        """A table's fields, indexed by their slot. A union takes two: its tag, then its table."""
        if table not in self._fields:
            fields = []
            for declaration in self._declarations[table][2].split(";")[:-1]:
                field = self._field(declaration)
                if field.kind == "union":
                    fields.append(Field(f"{field.name}_type", "scalar", "ubyte", "B", 0, 1, False))
                fields.append(field)
            self._fields[table] = tuple(fields)
        return self._fields[table]

    def _field(self, declaration: str) -> Field:
        """Parse `name: type = default (attribute)`."""
        declaration, _, attribute = declaration.rstrip(")").partition("(")
        name, declared, *assignment = declaration.replace(":", " ").split()
        type = declared.strip("[]")
        format = SCALARS.get(self._declarations[type][1] if self.is_enum(type) else type, "")
        if declared != type:
            kind = "vector" if format else "tables"
        else:
            kind = "scalar" if format else "string" if type == "string" else self._declarations[type][0]
        text = assignment[-1] if assignment else "0"
        default = self.members(type).index(text) if text.isupper() else 1 if text == "true" else int(text)
        alignment = int(attribute.split()[1]) if attribute.startswith("force_align") else 1
        return Field(name, kind, type, format, default, alignment, attribute == "retired")


MODEL = Layout("model.fbs")
