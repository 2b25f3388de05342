"""A hook for progress bars: `progress` holds the function that is told how many kernels are compiled, of how many.

It may be called from any thread.
"""

from collections.abc import Callable
from contextvars import ContextVar

progress: ContextVar[Callable[[int, int], None]] = ContextVar("progress", default=lambda done, total: None)
