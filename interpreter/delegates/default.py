"""The delegates that an interpreter uses unless it is told otherwise."""

from ...ops.native import is_usable
from .contract import Delegate


def default_delegates(threads: int) -> list[Delegate]:
    if not is_usable():
        return []
    from ...ops.native.host import chosen_target
    from ...ops.native.threads import usable_cores
    from .native.delegate import NativeDelegate

    return [NativeDelegate(chosen_target(), min(threads, usable_cores()))]  # spinning threads must not share a core
