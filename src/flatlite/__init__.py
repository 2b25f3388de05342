"""Run .tflite models from Python.

`Interpreter` loads and runs a model, and `Predictor` takes it from a picture, a sound or a text to an answer.
`custom_op` adds an op, and `ModelBuilder` writes a model. `install_aliases` makes programs that were written for
LiteRT use flatlite.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from flatlite.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    DelegateError,
    FlatliteError,
    LimitError,
    ModelError,
    OpError,
    StateError,
)
from flatlite.compat.old_pickles import OldModuleFinder

if TYPE_CHECKING:
    from flatlite.base.limits import Limits
    from flatlite.compat.aliases import install_aliases
    from flatlite.interpreter import Interpreter, OpResolverType
    from flatlite.interpreter.api.names import Results
    from flatlite.ops.contract import Prepared, Spec, require
    from flatlite.ops.user import custom_op
    from flatlite.predict.prediction import Prediction
    from flatlite.predict.predictor import Predictor
    from flatlite.schema.builder import ModelBuilder

# Pickles of earlier releases name modules that have since moved.
sys.meta_path.append(OldModuleFinder())

__version__ = "0.2.0"
__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "DelegateError",
    "FlatliteError",
    "Interpreter",
    "LimitError",
    "Limits",
    "ModelBuilder",
    "ModelError",
    "OpError",
    "OpResolverType",
    "Prediction",
    "Predictor",
    "Prepared",
    "Results",
    "Spec",
    "StateError",
    "custom_op",
    "install_aliases",
    "require",
]

# These load on first use, so that each program imports only what it needs, and when it needs it.
_LAZY = {
    "Interpreter": ".interpreter",
    "OpResolverType": ".interpreter",
    "Limits": ".base.limits",
    "Results": ".interpreter.api.names",
    "Prepared": ".ops.contract",
    "Spec": ".ops.contract",
    "require": ".ops.contract",
    "ModelBuilder": ".schema.builder",
    "custom_op": ".ops.user",
    "install_aliases": ".compat.aliases",
    "Prediction": ".predict.prediction",
    "Predictor": ".predict.predictor",
}
_SUBPACKAGES = "interpreter", "ops", "schema"  # which `import flatlite` alone makes available

if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _SUBPACKAGES:
            return import_module(f".{name}", __name__)
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_LAZY[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY, *_SUBPACKAGES})
