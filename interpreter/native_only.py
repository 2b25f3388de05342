"""The parts of LiteRT's API that need its C++ runtime. They can be imported, and say why they cannot work."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from typing import Any

from flatlite.base.errors import ArgumentError, DelegateError, FlatliteError
from flatlite.interpreter.interpreter import Interpreter


class MissingLibraryError(FlatliteError, OSError):
    """A delegate's library cannot be opened."""


class Delegate:
    """LiteRT's handle on a plug-in library. flatlite's own delegates are in `flatlite.interpreter.delegates`."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        name = os.fspath(library)
        if not os.path.isfile(name):
            try:
                ctypes.CDLL(name)  # only the system's loader knows where it would look
            except OSError as error:
                raise MissingLibraryError(str(error)) from None
        raise DelegateError(
            f"Failed to load delegate from {name}: it plugs into LiteRT's C++ runtime, which flatlite does not have. "
            "Leave it out to run on the CPU, or write a flatlite.interpreter.delegates.Delegate"
        )


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    """LiteRT's way to load a plug-in, which always fails here.

    It raises OSError if the library is missing, and otherwise the ValueError on which callers fall back to the CPU.
    """
    return Delegate(library, options)


class InterpreterWithCustomOps(Interpreter):
    """LiteRT's interpreter for C++ custom ops. It works as a plain one, and refuses any such op."""

    __module__ = "flatlite.interpreter"  # for pickles, which must name no internal module

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        if custom_op_registerers:
            raise ArgumentError(
                "custom_op_registerers add C++ kernels to LiteRT's runtime, which flatlite does not have. Write each "
                'op as a NumPy function under @flatlite.custom_op("Name"), and pass it in ops=[...]'
            )
        super().__init__(**kwargs)
