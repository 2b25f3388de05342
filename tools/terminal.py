"""Printing for the commands. Whatever a model or a file says stays text here: no escape codes and no markup."""

import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

# Control characters but for the tab and the line feed, and those that change the direction of text.
UNSAFE_IN_PROSE = "[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
UNWRAPPED_WIDTH = 10_000  # columns, for a table that goes to a file or a pipe


def printable(value: object) -> str:
    """A value's text on one line, with control characters and lone surrogates spelled out as escapes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def prose(text: str) -> str:
    """Generated text made safe to print. Unlike `printable`, it keeps lines, tabs and the joiners that scripts need."""
    return re.sub(UNSAFE_IN_PROSE, lambda found: printable(found[0]), text)


def say(line: str = "") -> None:
    """Print a line of a command's result, on standard output."""
    print(printable(line))


def report(line: str) -> None:
    """Print a note or an error, on standard error."""
    print(printable(line), file=sys.stderr)


class Reporter:
    """A function that empties a list of notes, and reports those of a kind that it has not reported before.

    Notes are of one kind if they differ only in the digits after their last colon.
    """

    def __init__(self) -> None:
        self._kinds: set[str] = set()

    def __call__(self, notes: list[str]) -> None:
        """Report the notes and empty their list. Notes that differ only in their remark's digits are reported once."""
        for note in notes:
            subject, _, remark = note.rpartition(": ")
            kind = subject + re.sub(r"\d", "", remark)
            if kind not in self._kinds:
                self._kinds.add(kind)
                report(note)
        notes.clear()


class CompilerProgress:
    """A line on standard error that appears once a compilation has lasted `patience` seconds, and goes at its end.

    The compiler calls it with the count of finished kernels, starting at 0, and may do so from several threads.
    """

    def __init__(self, patience: float = 1) -> None:
        self._patience = patience
        self._began = time.perf_counter()
        self._shown_width = 0
        self._lock = threading.Lock()

    def __call__(self, done: int, total: int) -> None:
        """Show the count of compiled kernels once compiling has gone on for a while, and wipe it out at the end."""
        with self._lock:
            if done == 0:
                self._began = time.perf_counter()
            is_due = done < total and time.perf_counter() - self._began >= self._patience
            line = f"compiling: {done} of {total} kernels" if is_due else ""
            if line or self._shown_width:  # blanks wipe out the last line
                print(line.ljust(self._shown_width), end="\r", file=sys.stderr, flush=True)
            self._shown_width = len(line)


@contextmanager
def with_progress(items: Iterable[T], count: int | None) -> Iterator[Iterable[T]]:
    """Give the same `count` items, which move a progress bar on standard error as they are taken."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield progress.track(items, count, description="Running")


def describe_error(error: BaseException) -> str:
    """An expected failure in words, for after "error: "."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"there is not enough memory: {error}"
    return str(error)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table with no borders. A column whose title starts with > is aligned to the right, and None is blank."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for title in columns:
        is_amount = title.startswith(">")
        table.add_column(printable(title.lstrip(">")), justify="right" if is_amount else "left", overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else printable(cell) for cell in row))
    is_terminal = sys.stdout.isatty()
    width = None if is_terminal else UNWRAPPED_WIDTH
    console = Console(markup=False, emoji=False, force_terminal=is_terminal, width=width)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def size_text(count: float) -> str:
    """A number of bytes, as "1.5 MiB"."""
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def time_text(seconds: float) -> str:
    """A duration, as "1.25 ms" or "12.5 ms"."""
    if seconds >= 1:
        unit, size = "s", 1.0
    elif seconds >= 1e-3:
        unit, size = "ms", 1e-3
    else:
        unit, size = "us", 1e-6
    decimals = 2 if seconds < 10 * size else 1
    return f"{seconds / size:.{decimals}f} {unit}"
