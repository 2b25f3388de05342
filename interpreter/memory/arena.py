"""One aligned block of memory, shared by tensors that are never alive together."""

import mmap
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

import numpy as np

from flatlite.interpreter.memory.planner import ALIGNMENT, Lifetime, Plan, plan
from flatlite.ops.contract import Spec
from flatlite.schema.errors import LimitError
from flatlite.schema.limits import Limits
from flatlite.schema.model import Array

HUGE_PAGE = 2**21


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


def aligned_bytes(size: int) -> Array:
    """Memory for generated code. Do not count on its contents."""
    if mode := guard_mode():
        from flatlite.jit.guard import guarded_bytes

        return guarded_bytes(size, mode)
    if size < HUGE_PAGE // 2 or not hasattr(mmap, "MADV_HUGEPAGE"):
        block, alignment = np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:  # huge pages spare the TLB, and are quicker to fault in
        try:
            pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot map {size:,} bytes") from error
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        block, alignment = np.frombuffer(pages, np.uint8), HUGE_PAGE
    return block[-block.ctypes.data % alignment :][:size]


def allocate(specs: Sequence[Spec], placed: Plan, limits: Limits) -> dict[Spec, Array]:
    """A view for each tensor. Any one of them keeps the whole arena alive."""
    limits.check("arena_bytes", placed.size, "the arena")
    return _views(specs, placed.offsets, placed.size)


def side_by_side(specs: Sequence[Spec]) -> dict[Spec, Array]:
    """Memory for tensors that are all alive together, in their order."""
    *offsets, size = accumulate((-(-spec.nbytes // ALIGNMENT) * ALIGNMENT for spec in specs), initial=0)
    return _views(specs, offsets, size)


def _views(specs: Sequence[Spec], offsets: Sequence[int], size: int) -> dict[Spec, Array]:
    if guard_mode():
        return {spec: np.ndarray(spec.shape, spec.dtype, aligned_bytes(spec.nbytes)) for spec in specs}
    block = aligned_bytes(size)
    return {spec: np.ndarray(spec.shape, spec.dtype, block, at) for spec, at in zip(specs, offsets, strict=True)}


def guard_mode() -> str:
    mode = os.environ.get("FLATLITE_GUARD", "")
    return "" if mode == "0" else mode
