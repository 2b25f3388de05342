"""Who is told, from any thread, how many kernels have been compiled and how many there are."""

from collections.abc import Callable
from contextvars import ContextVar

progress: ContextVar[Callable[[int, int], None]] = ContextVar("progress", default=lambda done, total: None)
