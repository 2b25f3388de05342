"""One aligned block of memory, shared by tensors that are never alive together."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from flatlite.interpreter.memory.planner import Lifetime, Plan, plan
from flatlite.jit.memory import in_one_block
from flatlite.ops.contract import Spec
from flatlite.schema.errors import LimitError
from flatlite.schema.limits import Limits
from flatlite.schema.model import Array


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


def allocate(specs: Sequence[Spec], placed: Plan, limits: Limits) -> dict[Spec, Array]:
    """A view for each tensor. Any one of them keeps the whole arena alive."""
    limits.check("arena_bytes", placed.size, "the arena")
    return in_one_block(specs, placed.offsets, placed.size)
