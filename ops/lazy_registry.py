"""A registry that imports a module only when one of the names that it registers is asked for.

Importing every op and lowering rule would add about 80 ms to each start. So a generated index says which module
registers each name. `make generate` writes the indexes, and a test keeps them current.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Generic, TypeVar

T = TypeVar("T")


class LazyRegistry(Generic[T]):
    """Items by name, each imported when it is first asked for.

    `index` maps each module to the names that importing it registers, separated by spaces.
    """

    def __init__(self, index: Mapping[str, str]) -> None:
        self.modules = {name: module for module, names in index.items() for name in names.split()}
        self._items: dict[str, T] = {}

    def add(self, name: str, item: T) -> None:
        """Register an item, as its module is imported.

        A name may be added twice, since an import that Ctrl-C cut short is run again.
        """
        self._items[name] = item

    def find(self, name: str) -> T | None:
        if name not in self._items and name in self.modules:
            import_module(self.modules[name])
        return self._items.get(name)

    def __iter__(self) -> Iterator[T]:
        """Every item in the index, which imports all the modules."""
        return filter(None, map(self.find, self.modules))
