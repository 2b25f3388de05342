"""The delegates that an interpreter uses unless it is told otherwise."""

from flatlite.interpreter.delegates.contract import Delegate
from flatlite.ops.native import is_usable


def default_delegates(threads: int) -> list[Delegate]:
    if not is_usable():
        return []
    from flatlite.interpreter.delegates.native.delegate import NativeDelegate
    from flatlite.ops.native.host import chosen_target
    from flatlite.ops.native.threads import usable_cores

    return [NativeDelegate(chosen_target(), min(threads, usable_cores()))]  # spinning threads must not share a core
