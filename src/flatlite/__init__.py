"""Run .tflite models from Python.

`Interpreter` loads and runs a model, and `Predictor` takes it from a picture, a sound or a text to an answer.
`custom_op` adds an op, and `ModelBuilder` writes a model. `install_aliases` makes programs that were written for
LiteRT use flatlite.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from flatlite.base.collector import collector_paused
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

with collector_paused():
    from flatlite.base.limits import Limits
    from flatlite.interpreter import Interpreter, OpResolverType
    from flatlite.interpreter.api.names import Results
    from flatlite.ops.contract import Prepared, Spec, require

if TYPE_CHECKING:
    from flatlite.compat.aliases import install_aliases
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

# Running a model needs none of these, so they load on first use.
_LAZY = {
    "ModelBuilder": ".schema.builder",
    "custom_op": ".ops.user",
    "install_aliases": ".compat.aliases",
    "Prediction": ".predict.prediction",
    "Predictor": ".predict.predictor",
}

if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)
