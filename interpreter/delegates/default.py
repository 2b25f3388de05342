"""The delegates that an interpreter uses unless it is told otherwise."""

from flatlite.interpreter.delegates.contract import Delegate
from flatlite.jit import is_usable
from flatlite.schema.source import ModelSource


def default_delegates(threads: int, source: ModelSource, precision: str) -> list[Delegate]:
    """The native compiler for this CPU, or nothing where generated code cannot run."""
    if not is_usable():
        return []
    from flatlite.interpreter.delegates.native import NativeDelegate
    from flatlite.jit.host import chosen_target

    if threads > 1:
        from flatlite.jit.cores import usable_cores

        threads = min(threads, usable_cores())  # spinning threads must not share a core
    return [NativeDelegate(chosen_target(precision), threads, source)]
