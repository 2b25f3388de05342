"""Things that modules register by name, found without a list of those modules and without importing them all."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from typing import Generic, TypeVar

T = TypeVar("T")


class Catalogue(Generic[T]):
    """A name is looked for in the source of `packages`, by `pattern`. Only the modules that have it are imported."""

    def __init__(self, pattern: str, *packages: str) -> None:
        self._pattern, self._packages = pattern, packages
        self._items: dict[str, T] = {}
        self._found: dict[str, T | None] = {}

    def add(self, name: str, item: T) -> None:
        self._items[name] = item  # an import that Ctrl-C cut short is run again

    def find(self, name: str) -> T | None:
        if name not in self._found and name in self.modules:
            for module in self.modules[name]:
                import_module(module)
            self._found[name] = self._items.get(name)
        return self._found.get(name)

    def __iter__(self) -> Iterator[T]:
        return filter(None, map(self.find, self.modules))

    @cached_property
    def modules(self) -> dict[str, list[str]]:
        """Those that mention each name."""
        found = defaultdict(list)
        for package in self._packages:
            for module, text in _sources(package, *import_module(package).__path__):
                for name in re.findall(self._pattern, text):
                    found[name].append(module)
        return dict(found)


def _sources(package: str, folder: str) -> Iterator[tuple[str, str]]:
    for name in sorted(os.listdir(folder)):
        stem, suffix = os.path.splitext(name)
        if suffix == ".py" and stem.isidentifier() and stem[0] != "_":
            with open(os.path.join(folder, name), encoding="utf-8") as file:
                yield f"{package}.{stem}", file.read()
        elif os.path.isfile(os.path.join(folder, name, "__init__.py")):
            yield from _sources(f"{package}.{name}", os.path.join(folder, name))
