"""Loading a model for a command, with the ops and back ends that its options ask for."""

import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from flatlite.base.errors import ArgumentError
from flatlite.base.limits import Limits
from flatlite.schema.containers.unwrap import SUFFIXES
from flatlite.schema.source import split_path

if TYPE_CHECKING:
    from flatlite.interpreter import Interpreter

BUILT_IN_BACKENDS = ("numpy", "native")  # which need no delegate


def names_model(argument: str) -> bool:
    """Whether a word of the command line is a model's path, by its suffix, where it could also be something else."""
    return split_path(argument)[0].lower().endswith(SUFFIXES)


def open_interpreter(
    path: str,
    ops: Sequence[Any] | None = None,
    delegates: Sequence[str] | None = None,
    threads: int = 1,
    timeout: float | None = None,
    keep_tensors: bool = False,
    numerics: str = "litert",
    precision: str = "float32",
) -> "Interpreter":
    """Load a model as the command line's options ask. Each of `ops` is an op, or the path of a file that defines some.

    `delegates` are the names of back ends. "native" is there anyway, and "numpy" leaves it out.
    """
    from flatlite.interpreter import Interpreter, OpResolverType

    found_delegates = []
    resolver_type = OpResolverType.AUTO
    for name in delegates or ():
        if name.lower() == "numpy":
            resolver_type = OpResolverType.BUILTIN_REF
        elif name.lower() not in BUILT_IN_BACKENDS:
            from flatlite.interpreter.delegates import find_delegate

            found_delegates.append(find_delegate(name))
    custom_ops = []
    for given in ops or ():
        custom_ops += load_ops(given) if isinstance(given, str) else [given]
    return Interpreter(
        path,
        experimental_delegates=found_delegates,
        num_threads=threads,
        experimental_op_resolver_type=resolver_type,
        experimental_preserve_all_tensors=keep_tensors,
        ops=custom_ops,
        limits=Limits(invoke_seconds=timeout),
        numerics=numerics,
        precision=precision,
    )


def why_no_bfloat16(delegates: Sequence[str] | None = None) -> str | None:
    """Why a model that is loaded with these back ends cannot multiply in bfloat16, or None if it can."""
    from flatlite.jit import why_unusable

    if "numpy" in map(str.lower, delegates or ()):
        return "the NumPy ops have no bfloat16"
    if why := why_unusable():
        return f"bfloat16 needs native code, but {why}"
    from flatlite.jit.host import chosen_target

    target = chosen_target("bfloat16")
    if target.precision != "bfloat16":
        return f"this CPU, as the target {target.name}, has no bfloat16 dot product"
    return None


def precision_notes(precision: str, delegates: Sequence[str] | None = None) -> list[str]:
    """A note if `--precision` can have no effect, and otherwise none."""
    why = precision == "bfloat16" and why_no_bfloat16(delegates)
    return [f"{why}, so products stay in float32"] if why else []


def load_ops(path: str) -> list[Any]:
    """Run a Python file, and return the custom ops that it defines or imports."""
    from flatlite.ops.user import is_custom_op

    if not os.path.isfile(path):
        raise ArgumentError(f"--ops {path}: there is no such file")
    folder = os.path.dirname(os.path.abspath(path))
    if folder not in sys.path:
        sys.path.append(folder)  # it may import its neighbours, as a script can
    try:
        names = runpy.run_path(path, run_name="flatlite_ops")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f", line {lines[-1]}" if lines else ""
        raise ArgumentError(f"--ops {path}{where}: {type(error).__name__}: {error}") from error
    ops = list(dict.fromkeys(filter(is_custom_op, names.values())))  # an op may have several names
    if not ops:
        raise ArgumentError(f'--ops {path} defines no op: mark each with @flatlite.custom_op("Name")')
    return ops
