"""The .tflite format: models as plain data, and reading and writing them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flatlite.schema.model import Model, Operator, Quantization, Signature, Subgraph, Tensor

if TYPE_CHECKING:
    from flatlite.schema.builder import ModelBuilder
    from flatlite.schema.metadata import read_metadata
    from flatlite.schema.reader import read_model
    from flatlite.schema.writer import write_model

__all__ = [
    "Model",
    "ModelBuilder",
    "Operator",
    "Quantization",
    "Signature",
    "Subgraph",
    "Tensor",
    "read_metadata",
    "read_model",
    "write_model",
]

# A warm start needs none of these, so they load on first use.
_LAZY = {"ModelBuilder": ".builder", "read_metadata": ".metadata", "read_model": ".reader", "write_model": ".writer"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)
