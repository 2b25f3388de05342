"""Import hooks that answer to LiteRT's module names, so that programs written for it run unchanged.

There are two finders. The first on `sys.meta_path` replaces LiteRT's interpreter modules, even where LiteRT is
installed. The last supplies their parent packages, such as `tensorflow`, where those are not installed.

Each child process runs this file as it starts, so it imports little, and nothing of flatlite until an alias is used.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # type checkers take this name as true, and it saves importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType, ModuleType
    from typing import Any

LITERT_VERSION = "2.4.1"  # the release whose behaviour flatlite follows
# The modules that have the same name in `ai_edge_litert` and in flatlite.
SAME_NAMES = "interpreter", "compiled_model", "environment", "hardware_accelerator", "options", "tensor_buffer"
# For each of LiteRT's modules, the module of flatlite whose public names it gets.
MODULES = {
    "tflite_runtime.interpreter": "interpreter",
    "tensorflow.lite.python.interpreter": "interpreter",
    **{f"ai_edge_litert.{name}": name for name in SAME_NAMES},
    **{f"ai_edge_litert.{name}": "options" for name in ("cpu_kernel_mode", "cpu_options", "gpu_options")},
}

# Where one of these packages is not installed, a stand-in takes its place, with these submodules and names.
PACKAGES: dict[str, tuple[list[str], list[str]]] = {
    "tflite_runtime": (["interpreter"], []),
    "ai_edge_litert": (["interpreter"], []),
    "tensorflow": (["lite"], []),
    "tensorflow.lite": (["experimental", "python"], ["Interpreter"]),
    "tensorflow.lite.experimental": ([], ["OpResolverType", "load_delegate"]),
    "tensorflow.lite.python": (["interpreter"], []),
}


def install_aliases() -> None:
    """Make later imports of LiteRT's interpreter and `CompiledModel`, under any of their names, give flatlite's.

    The rest of a real TensorFlow or LiteRT stays as it is. Child processes of this Python get the aliases too.
    """
    pass_to_children()
    if _AliasFinder not in sys.meta_path:
        sys.meta_path.insert(0, _AliasFinder)
        sys.meta_path.append(_StandInFinder)  # last, so that it is only asked for what is not installed
    for name in MODULES:
        if sys.modules.pop(name, None):  # it was imported earlier, so replace it
            import_module(name)
    # A TensorFlow that is already imported has copied LiteRT's names. One imported later will copy our_module.
    lite = getattr(sys.modules.get("tensorflow"), "lite", None)
    if lite:
        _export(lite, ["Interpreter"])
        _export(lite.experimental, ["OpResolverType", "load_delegate"])


def pass_to_children() -> None:
    """Have `startup/sitecustomize.py` install the aliases in each process of this Python that starts from now on."""
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    others = [entry for entry in inherited if entry != startup]
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *others])
    # The version and the prefix identify this Python. Any other that inherits the path installs no aliases.
    os.environ["FLATLITE_ALIASES"] = str(sys.hexversion) + os.pathsep + os.path.realpath(sys.prefix)


class _AliasFinder:
    """The import finder for `MODULES`. It is asked first, so it hides the real ones."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return _spec(name) if name in MODULES else None


class _StandInFinder:
    """The import finder for `PACKAGES`. It is asked last, so a real package wins."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in PACKAGES:
            return None
        if name == "tensorflow" and _wants_all_of_tensorflow(sys._getframe(1)):
            return None
        return _spec(name)

    @staticmethod
    def find_distributions(context: Any) -> Iterator[Any]:
        """Tell `importlib.metadata` that the ai-edge-litert distribution is installed.

        Some programs ask whether LiteRT is installed, and would otherwise go and install it.
        """
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: ai-edge-litert\nVersion: {LITERT_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        if (context.name or "").lower().replace("-", "_") == "ai_edge_litert":
            yield StandIn()


class _AliasLoader:
    """The import loader of both finders, which fills an empty module with flatlite's names."""

    def create_module(self, spec: ModuleSpec) -> None:
        """Return None, which asks Python for an ordinary empty module."""
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Give an alias all of our module's public names, or a stand-in package what `PACKAGES` lists for it."""
        our_module = MODULES.get(module.__name__, "interpreter")
        public_names = import_module(f"flatlite.{our_module}").__all__
        submodules, names = PACKAGES.get(module.__name__, ([], public_names))
        _export(module, names, our_module)
        for submodule in submodules:
            import_module(f"{module.__name__}.{submodule}")
        if module.__name__ in ("tflite_runtime", "ai_edge_litert"):
            vars(module)["__version__"] = LITERT_VERSION


def _spec(name: str) -> ModuleSpec:
    loader: Any = _AliasLoader()
    return ModuleSpec(name, loader, origin="flatlite", is_package=name in PACKAGES)


def _export(module: ModuleType, names: list[str], our_module: str = "interpreter") -> None:
    """Copy names from one of flatlite's modules into `module`."""
    for name in names:
        setattr(module, name, getattr(import_module(f"flatlite.{our_module}"), name))


def _wants_all_of_tensorflow(frame: FrameType) -> bool:
    """Whether the importer is the top of a library's module that never mentions `lite`.

    Libraries try `import tensorflow` to choose a back end, and a stand-in would make them choose one that is not there.
    """
    while frame.f_back and _is_import_machinery(frame):
        frame = frame.f_back
    is_script = frame.f_globals.get("__name__") in ("__main__", "__mp_main__")  # the second in a spawned worker
    is_library = frame.f_code.co_name == "<module>" and not is_script
    return is_library and not _mentions_lite(frame.f_code)


def _is_import_machinery(frame: FrameType) -> bool:
    module_name: str = frame.f_globals.get("__name__", "")
    return module_name.lstrip("_").startswith(("importlib", "frozen_importlib"))


def _mentions_lite(code: CodeType) -> bool:
    """Whether `lite` is a name, or a part of a dotted string, in this code or in any that it defines."""
    words = [word for word in (*code.co_names, *code.co_consts) if isinstance(word, str)]
    nested = [constant for constant in code.co_consts if isinstance(constant, type(code))]
    return any("lite" in word.split(".") for word in words) or any(map(_mentions_lite, nested))
