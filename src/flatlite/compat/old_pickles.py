"""The classes that pickles of earlier releases name in modules which no longer exist.

`pickle` imports a class's module before any code of ours runs, so the only way to serve it is an import finder.
"""

from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By the old module and name, where each class is now.
MOVED = {
    "flatlite.interpreter.entry": {"Snapshot": "flatlite.interpreter.api.migration:Snapshot"},
    "flatlite.interpreter.execute.session": {"Snapshot": "flatlite.interpreter.api.migration:Snapshot"},
    "flatlite.interpreter.call": {"Results": "flatlite:Results"},
    "flatlite.interpreter.profile": {"Timing": "flatlite.interpreter.api.profile:Timing"},
    "flatlite.interpreter.execute.call": {"Results": "flatlite:Results"},
    "flatlite.interpreter.execute.profile": {"Timing": "flatlite.interpreter.api.profile:Timing"},
    "flatlite.schema.limits": {"Limits": "flatlite:Limits"},
    "flatlite.ops.flex.tables": {"LookupTable": "flatlite.ops.flex.state.tables:LookupTable"},
    "flatlite.ops.flex.tensor_arrays": {"TensorArray": "flatlite.ops.flex.state.tensor_arrays:TensorArray"},
}


class OldModuleFinder:
    """An import finder, and its own loader, that makes each old module with nothing in it but those classes."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, which asks Python for an ordinary empty module."""
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Fill an old module with its classes, from where they are now."""
        from pkgutil import resolve_name

        for name, place in MOVED[module.__name__].items():
            setattr(module, name, resolve_name(place))
