"""Answering to LiteRT's import names, so that programs written for it run unchanged.

Each child process runs this file as it starts, so it imports little, and nothing of flatlite until an alias is used.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType, ModuleType
    from typing import Any

LITERT_VERSION = "2.4.1"  # the release whose behaviour flatlite follows
SAME_NAMES = "interpreter", "compiled_model", "environment", "hardware_accelerator", "options", "tensor_buffer"
# The module of ours whose names each one gets.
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
    if _Aliases not in sys.meta_path:
        sys.meta_path.insert(0, _Aliases)
        sys.meta_path.append(_StandIns)  # last, so that it is only asked for what is not installed
    for name in MODULES:
        if sys.modules.pop(name, None):
            import_module(name)
    # A TensorFlow that is already imported has copied LiteRT's names. One imported later will copy ours.
    if lite := getattr(sys.modules.get("tensorflow"), "lite", None):
        _export(lite, ["Interpreter"])
        _export(lite.experimental, ["OpResolverType", "load_delegate"])


def pass_to_children() -> None:
    """Have `startup/sitecustomize.py` install the aliases in each process of this Python that starts from now on."""
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *(entry for entry in inherited if entry != startup)])
    os.environ["FLATLITE_ALIASES"] = str(sys.hexversion) + os.pathsep + os.path.realpath(sys.prefix)


class _Aliases:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return _spec(name) if name in MODULES else None


class _StandIns:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in PACKAGES or (name == "tensorflow" and _wants_all_of_tensorflow(sys._getframe(1))):
            return None
        return _spec(name)

    @staticmethod
    def find_distributions(context: Any) -> Iterator[Any]:
        """Some programs ask whether LiteRT is installed, and would otherwise go and install it."""
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: ai-edge-litert\nVersion: {LITERT_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        if (context.name or "").lower().replace("-", "_") == "ai_edge_litert":
            yield StandIn()


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        ours = MODULES.get(module.__name__, "interpreter")
        submodules, names = PACKAGES.get(module.__name__, ([], import_module(f"flatlite.{ours}").__all__))
        _export(module, names, ours)
        for submodule in submodules:
            import_module(f"{module.__name__}.{submodule}")
        if module.__name__ in ("tflite_runtime", "ai_edge_litert"):
            vars(module)["__version__"] = LITERT_VERSION


def _spec(name: str) -> ModuleSpec:
    loader: Any = _Loader()
    return ModuleSpec(name, loader, origin="flatlite", is_package=name in PACKAGES)


def _export(module: ModuleType, names: list[str], ours: str = "interpreter") -> None:
    for name in names:
        setattr(module, name, getattr(import_module(f"flatlite.{ours}"), name))


def _wants_all_of_tensorflow(frame: FrameType) -> bool:
    """Whether the importer is the top of a library's module that never mentions `lite`.

    Libraries try `import tensorflow` to choose a back end, and a stand-in would make them choose one that is not there.
    """
    while frame.f_back and frame.f_globals.get("__name__", "").lstrip("_").startswith(
        ("importlib", "frozen_importlib")
    ):
        frame = frame.f_back
    is_script = frame.f_globals.get("__name__") in ("__main__", "__mp_main__")  # the second in a spawned worker
    is_library = frame.f_code.co_name == "<module>" and not is_script
    return is_library and not _mentions_lite(frame.f_code)


def _mentions_lite(code: CodeType) -> bool:
    words = [word for word in (*code.co_names, *code.co_consts) if isinstance(word, str)]
    nested = [constant for constant in code.co_consts if isinstance(constant, type(code))]
    return any("lite" in word.split(".") for word in words) or any(map(_mentions_lite, nested))
