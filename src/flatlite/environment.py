"""The `Environment` that a `CompiledModel` is loaded in, as in LiteRT's `environment`.

Its paths are those of C++ plug-ins, so they have no effect.
"""

from dataclasses import dataclass
from typing import Any, Self

from flatlite.base.errors import ArgumentError

__all__ = ["Environment", "EnvironmentOptions"]


@dataclass(frozen=True)
class EnvironmentOptions:
    """Where LiteRT would find its libraries and keep its cache. flatlite uses none of these paths."""

    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""
    compiler_cache_dir: str = ""


@dataclass(frozen=True, eq=False)
class Environment:
    """LiteRT's context for compiled models. Here it only holds its options."""

    options: EnvironmentOptions

    @classmethod
    def create(cls, options: EnvironmentOptions | str | None = None, **paths: Any) -> Self:
        """Make an environment, from options or from single paths.

        `paths` are the fields of `EnvironmentOptions`, and a string is the first of them.
        """
        if isinstance(options, EnvironmentOptions):
            if any(paths.values()):
                raise ArgumentError("give either options or single paths, not both")
            return cls(options)
        if options:
            return cls(EnvironmentOptions(options, **paths))
        return cls(EnvironmentOptions(**paths))

    def close(self) -> None:
        """Do nothing, since an environment holds nothing to release."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
