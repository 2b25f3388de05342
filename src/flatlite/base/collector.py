"""Pausing Python's cycle collector while code makes many objects that are no garbage, as imports do."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect nothing inside the block, and count what is alive after it as old.

    Otherwise the collector walks each new object up to three times, as it moves it from one generation to the next.
    A program that has turned the collector off, or has frozen objects of its own, keeps those settings.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, without a walk
        gc.enable()
