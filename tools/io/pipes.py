"""Reading a pipe as its data arrives."""

import io
import os
import re
import shutil
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import IO

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_lines
from flatlite.tools.io.conversion import Numbers
from flatlite.tools.io.sources import Source, read_arrays, table_arrays
from flatlite.tools.io.text import number_styles, opens_a_value, read_table, separator_of, split_rows
from flatlite.tools.loading import Port

MAX_HEADINGS = 20  # lines before a table's first row of numbers


def relayed(pipe: io.BufferedReader) -> IO[bytes]:
    """The pipe's data for a decoder that reads a descriptor, where it would miss the bytes that were peeked at.

    A thread copies it as it arrives. With no thread to spare, it is read to its end first.
    """
    reading, writing = os.pipe()
    start, rest = pipe.read1(), os.dup(pipe.fileno())

    def relay() -> None:
        with suppress(OSError), open(rest, "rb", 0) as source, open(writing, "wb", 0) as sink:
            sink.write(start)
            shutil.copyfileobj(source, sink)

    try:
        threading.Thread(target=relay, daemon=True).start()
    except RuntimeError:
        for descriptor in reading, writing, rest:
            os.close(descriptor)
        warnings.warn("no thread can start, so the sound is read to its end first", RuntimeWarning, stacklevel=1)
        return io.BytesIO(start + pipe.read())
    return open(reading, "rb", 0)


def arrivals(
    kind: str, pipe: io.BufferedReader, ports: Sequence[Port], notes: list[str]
) -> Iterator[dict[Port, Numbers]]:
    """The arrays of each line of text, or of each tensor's worth of bytes."""
    if kind == "bin":
        while data := pipe.read(prod(ports[0].shape) * ports[0].dtype.itemsize):
            yield read_arrays(kind, Source("", data), ports[0], ports, notes)
        return
    text = decode_lines(pipe, lenient=kind == "csv")  # in a table, only headings can be text
    if kind == "csv":
        yield from (table_arrays(header, row, ports) for header, row in _rows(text, notes))
        return
    for number, line in enumerate(text, 1):
        if number == 1 and opens_a_value(line):
            yield read_arrays("json", Source("", (line + "".join(text)).encode()), ports[0], ports, notes)
        elif line.strip():
            with _on_line(number):
                yield read_arrays("json", Source("", line.strip().encode()), ports[0], ports, notes)


def _rows(text: Iterable[str], notes: list[str]) -> Iterator[tuple[list[str], Array]]:
    """Each line is read under the headings and the first row, which settle the separator and the columns.

    The first row with each style of number joins those, since it may settle what a point or a comma means.
    """
    lines, head = enumerate(text, 1), ""
    for number, line in lines:
        head += line
        with suppress(ArgumentError):
            if number >= MAX_HEADINGS or (line[0] not in ",;\t" and read_table(head, [])):  # or numbered columns
                break
    header, first = read_table(head, notes)
    separator, styles = separator_of(head), set[str]()
    yield from ((header, row[None]) for row in first)
    for number, line in lines:
        with _on_line(number):
            own_header, table = read_table(head + line, [])
            if own_header != header or (table[: len(first)] != first)[first == first].any():
                raise ArgumentError(f"line {number} is written otherwise than the rows before it")
        yield from ((header, row[None]) for row in table[len(first) :])
        if new := number_styles(cell for row in split_rows(line, separator) for cell in row.cells) - styles:
            head, first, styles = head + line, table, styles | new


@contextmanager
def _on_line(number: int) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        problem, count = re.subn(r"(?<=\bline )\d+", str(number), str(error))
        raise ArgumentError(problem if count else f"line {number}: {problem}") from None
