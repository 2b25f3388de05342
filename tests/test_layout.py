"""The source's own rules of form."""

import ast

from tests.support.guides import DOCS

ROOMS = "src", "schema", "ops", "interpreter", "tools"
SOURCES = {path: ast.parse(path.read_text("utf-8")) for room in ROOMS for path in (DOCS.parent / room).rglob("*.py")}


def test_each_package_says_what_belongs_in_it():
    assert [path for path, module in SOURCES.items() if path.stem == "__init__" and not ast.get_docstring(module)] == []
