"""Naming a piece of generated code by plain data, so that it can be found in the cache without building it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from flatlite.jit.language import Builder


class KernelSpec(NamedTuple):
    """A function of the kernel language, bound to its compile-time parameters.

    The spec's repr identifies its code in the cache, so the parameters must be plain data with a full repr.
    """

    function: Callable[..., Any]
    parameters: dict[str, Any]

    def __call__(self, k: "Builder", *operands: Any) -> Any:
        return self.function(k, *operands, **self.parameters)

    def __repr__(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}{self.parameters}"


def bind(function: Callable[..., Any], **parameters: Any) -> KernelSpec:
    """Fix the compile-time parameters of a kernel, as `functools.partial` would."""
    return KernelSpec(function, parameters)
