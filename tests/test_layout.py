"""The source's own rules of form."""

import ast

from guides import DOCS

ROOMS = "flatlite", "schema", "jit", "ops", "compiler", "interpreter", "tools"
SOURCES = {path: ast.parse(path.read_text("utf-8")) for room in ROOMS for path in (DOCS.parent / room).rglob("*.py")}


def type_names(module):
    for statement in module.body:
        if isinstance(statement, ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            yield from [target.id] if target.id[0].isupper() and not target.id.isupper() else []


def test_each_package_says_what_belongs_in_it():
    assert [path for path, module in SOURCES.items() if path.stem == "__init__" and not ast.get_docstring(module)] == []
