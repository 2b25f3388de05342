"""One aligned block of memory, shared by tensors that are never alive together."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import LimitError
from flatlite.base.limits import Limits
from flatlite.interpreter.memory.planner import Lifetime, Plan, plan
from flatlite.jit.memory import address_space_left, aligned_bytes, in_one_block
from flatlite.ops.contract import Spec

# An arena that grows reserves spare room, so that larger shapes seldom move it. Pages that nothing touches cost only
# address space. Where that is capped, the rest of the process needs it more.
SPARE_BYTES_PER_BYTE = 15
MAX_SPARE_BYTES = 2**28
MAX_SPARE_SHARE = 1 / 16  # of the address space that a cap leaves


@contextmanager
def enough_memory() -> Iterator[None]:
    """Turn a `MemoryError` into our own `LimitError`."""
    try:
        yield
    except MemoryError as error:
        raise LimitError(f"there is not enough memory for the model: {error}") from None


def plan_arena(
    time_steps: Sequence[Collection[Spec]], planner: Callable[[Sequence[Lifetime]], Plan] = plan
) -> tuple[list[Spec], Plan]:
    """The tensors that a run touches, and their places. Each is alive from its first time step to its last."""
    first: dict[Spec, int] = {}
    last: dict[Spec, int] = {}
    for time, specs in enumerate(time_steps):
        for spec in specs:
            first.setdefault(spec, time)
            last[spec] = time
    return list(first), planner([Lifetime(spec.nbytes, first[spec], last[spec]) for spec in first])


class Arena:
    """The block of memory in which planned tensors lie.

    Programs that never run together can share one. When it grows, those that it has served keep the old block.
    """

    def __init__(self, *, grows: bool = False) -> None:
        self.block = np.empty(0, np.uint8)
        self._grows = grows

    def allocate(self, specs: Sequence[Spec], placed: Plan, limits: Limits) -> dict[Spec, Array]:
        """A view for each tensor. Any one of them keeps the whole block alive."""
        limits.check("arena_bytes", placed.size, "the arena")
        if placed.size > len(self.block):
            self.block = _with_spare_room(placed.size) if self._grows else aligned_bytes(placed.size)
        return in_one_block(specs, placed.offsets, self.block)


def _with_spare_room(size: int) -> Array:
    """A block of at least `size` bytes."""
    spare = min(SPARE_BYTES_PER_BYTE * size, MAX_SPARE_BYTES)
    if (left := address_space_left()) is not None:
        spare = min(spare, int(max(left - size, 0) * MAX_SPARE_SHARE))
    with suppress(MemoryError):  # a system that does not overcommit, such as Windows, counts untouched pages too
        return aligned_bytes(size + spare)
    return aligned_bytes(size)
