"""Modules that have moved, under the names that released pickles give them."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "flatlite.interpreter.aliases": "flatlite.compat.aliases",
    "flatlite.interpreter.call": "flatlite.interpreter.execute.call",
    "flatlite.interpreter.entry": "flatlite.interpreter.execute.session",
    "flatlite.interpreter.profile": "flatlite.interpreter.execute.profile",
    "flatlite.interpreter.testing": "flatlite.testing",
    "flatlite.interpreter.values": "flatlite.interpreter.execute.arguments",
}


class OldNames:
    """An import finder, and its own loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
