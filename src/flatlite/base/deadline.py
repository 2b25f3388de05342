"""The time limit of the present run, for whatever loops for long."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from flatlite.base.errors import LimitError

T = TypeVar("T")

_limit: ContextVar[tuple[float, float] | None] = ContextVar("limit", default=None)  # when it ends, and its length


def run_within(seconds: float, step: Callable[[], T]) -> T:
    limit = time.perf_counter() + seconds, seconds
    token = _limit.set(min(limit, _limit.get() or limit))
    try:
        return step()
    finally:
        _limit.reset(token)


def check_time() -> None:
    if (limit := _limit.get()) and time.perf_counter() > limit[0]:
        raise LimitError(f"the run was stopped at the limit invoke_seconds={limit[1]}")
