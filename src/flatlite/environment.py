"""LiteRT's `environment`. Its paths are those of C++ plug-ins, so they have no effect."""

from dataclasses import dataclass
from typing import Any, Self

from flatlite.base.errors import ArgumentError

__all__ = ["Environment", "EnvironmentOptions"]


@dataclass(frozen=True)
class EnvironmentOptions:
    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""
    compiler_cache_dir: str = ""


@dataclass(frozen=True, eq=False)
class Environment:
    options: EnvironmentOptions

    @classmethod
    def create(cls, options: EnvironmentOptions | str | None = None, **paths: Any) -> Self:
        """`paths` are the fields of `EnvironmentOptions`, and a string is the first of them."""
        if isinstance(options, EnvironmentOptions):
            if any(paths.values()):
                raise ArgumentError("give either options or single paths, not both")
            return cls(options)
        return cls(EnvironmentOptions(*filter(None, [options]), **paths))

    def close(self) -> None:
        """It holds nothing to release."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
