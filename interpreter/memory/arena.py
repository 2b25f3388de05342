"""One aligned block of memory, shared by tensors that are never alive together."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from flatlite.interpreter.memory.planner import Lifetime, Plan, plan
from flatlite.jit.memory import aligned_bytes, in_one_block
from flatlite.ops.contract import Spec
from flatlite.schema.errors import LimitError
from flatlite.schema.limits import Limits
from flatlite.schema.model import Array

MOST_SPARE_BYTES = 2**28  # pages that nothing touches cost nothing


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise LimitError(f"there is not enough memory for the model: {error}") from None


def plan_moments(moments: Sequence[Collection[Spec]]) -> tuple[list[Spec], Plan]:
    """Each tensor lives from the first moment that touches it to the last."""
    first: dict[Spec, int] = {}
    last: dict[Spec, int] = {}
    for time, specs in enumerate(moments):
        for spec in specs:
            first.setdefault(spec, time)
            last[spec] = time
    return list(first), plan([Lifetime(spec.nbytes, first[spec], last[spec]) for spec in first])


class Arena:
    """Programs that never run together can share one. When it grows, those that it served keep the old block."""

    def __init__(self, *, grows: bool = False) -> None:
        self.block, self._most_spare = np.empty(0, np.uint8), MOST_SPARE_BYTES * grows

    def allocate(self, specs: Sequence[Spec], placed: Plan, limits: Limits) -> dict[Spec, Array]:
        """A view for each tensor. Any one of them keeps the whole block alive."""
        limits.check("arena_bytes", placed.size, "the arena")
        if placed.size > len(self.block):
            self.block = aligned_bytes(placed.size + min(15 * placed.size, self._most_spare))
        return in_one_block(specs, placed.offsets, self.block)
