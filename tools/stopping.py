"""Ending a command early without losing its finished results.

Signals become exceptions, so every `finally` runs. What was finished then goes to the file that the user named. An
older file of that name may hold complete results, so it stays, and the unfinished ones go beside it. The exception is
a live stream that a signal ends: it has no other way to end, so its results are complete.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from math import inf
from types import FrameType
from typing import IO

from flatlite.base.files import atomic_output
from flatlite.tools.terminal import report

SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
GRACE_SECONDS = 3  # after a signal, during which others do not interrupt the saving; `timeout` sends each one twice


def raise_on_signals() -> None:
    """Make Ctrl-C raise KeyboardInterrupt, and SIGTERM and SIGHUP raise SystemExit. An ignored signal stays so."""
    last_raised = -inf

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal last_raised
        if time.monotonic() - last_raised < GRACE_SECONDS:
            return
        last_raised = time.monotonic()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in signal.Signals:
        if number.name in SIGNALS and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)


def place_for_unfinished(path: str, cause: BaseException, is_live: bool) -> str:
    """Where to keep the results for `path` that were finished when `cause` ended the command."""
    is_usual_end = is_live and isinstance(cause, KeyboardInterrupt | SystemExit)
    has_older_results = os.path.exists(path) and os.path.getsize(path) > 0
    if is_usual_end or not has_older_results:
        return path
    stem, suffix = os.path.splitext(path)
    names = (f"{stem}.partial{suffix}" if number == 1 else f"{stem}.partial-{number}{suffix}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def report_kept(path: str, place: str) -> None:
    """Say where the finished results for `path` were kept."""
    older = "" if place == path else f", and the older {path} is as it was"
    report(f"the results so far are in {place}{older}")


class GrowingFile:
    """A text file of records, which knows where its last whole record ends."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.finished_bytes = 0

    def end_record(self) -> None:
        """Flush what was written, and count it as finished."""
        self.file.flush()
        self.finished_bytes = self.file.tell()


@contextmanager
def growing_output(path: str, is_live: bool = False) -> Iterator[GrowingFile]:
    """Like `atomic_output`, but if the block ends early, the records that it finished are kept."""
    with atomic_output(path) as file:
        growing = GrowingFile(file)
        try:
            yield growing
        except BaseException as cause:
            if growing.finished_bytes:
                with suppress(OSError):  # on a full disk, the rest of a record cannot be flushed
                    file.close()
                os.truncate(file.name, growing.finished_bytes)
                place = place_for_unfinished(path, cause, is_live)
                os.replace(file.name, os.path.realpath(place))
                report_kept(path, place)
            raise
