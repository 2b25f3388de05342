"""Printing. Whatever a model or a file says stays text here: no escape codes and no markup."""

import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def printable(text: object) -> str:
    """On one line, with control characters and lone surrogates spelled out."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def prose(text: str) -> str:
    """Keeps lines, tabs and the joiners that scripts need. Other controls, those of direction too, are spelled out."""
    return re.sub("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: printable(found[0]), text)


def say(line: str = "") -> None:
    print(printable(line))


def report(line: str) -> None:
    print(printable(line), file=sys.stderr)


class Reporter:
    """Takes the notes out of a list, and reports each kind once: those that differ only in numbers are one."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()

    def __call__(self, notes: list[str]) -> None:
        for note in notes:
            subject, _, remark = note.rpartition(": ")
            if (kind := subject + re.sub(r"\d", "", remark)) not in self._kinds:
                self._kinds.add(kind)
                report(note)
        notes.clear()


class CompilerProgress:
    """A line on standard error that appears once a compilation has lasted a second, and goes at its end."""

    def __init__(self, patience: float = 1) -> None:
        self._patience, self._began, self._width, self._lock = patience, time.perf_counter(), 0, threading.Lock()

    def __call__(self, done: int, total: int) -> None:
        with self._lock:
            self._began = self._began if done else time.perf_counter()
            is_due = done < total and time.perf_counter() - self._began >= self._patience
            line = f"compiling: {done} of {total} kernels" * is_due
            if line or self._width:
                print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
            self._width = len(line)


@contextmanager
def with_progress(items: Iterable[T], count: int) -> Iterator[Iterable[T]]:
    """The same items, which move a bar on standard error as they are taken."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield progress.track(items, count, description="Running")


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"there is not enough memory: {error}" if isinstance(error, MemoryError) else str(error)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A column whose title starts with > is aligned to the right."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title in columns:
        table.add_column(printable(title.lstrip(">")), justify="right" if title[:1] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else printable(cell) for cell in row))
    is_terminal = sys.stdout.isatty()
    console = Console(markup=False, emoji=False, force_terminal=is_terminal, width=None if is_terminal else 10_000)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def size_text(count: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def time_text(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.{2 if seconds < 10 * size else 1}f} {unit}"
