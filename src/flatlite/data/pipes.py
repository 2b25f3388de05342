"""Reading a pipe as its data arrives, so that each record can be run before the next one is written."""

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

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_lines
from flatlite.data.conversion import Numbers
from flatlite.data.ports import Port
from flatlite.data.sources import Source, read_arrays, table_arrays
from flatlite.data.text import NumberStyle, guess_separator, leaves_json_open, number_styles, read_table, split_rows

MAX_HEADINGS = 20  # lines before a table's first row of numbers


def relayed(pipe: io.BufferedReader) -> IO[bytes]:
    """A new pipe with all of `pipe`'s data, including the bytes that peeking has moved into its buffer.

    A decoder that reads the descriptor itself would miss those. A thread copies the data as it arrives. With no thread
    to spare, the pipe is read to its end first.
    """
    read_end, write_end = os.pipe()
    buffered = pipe.read1()
    rest = os.dup(pipe.fileno())

    def relay() -> None:
        with suppress(OSError), open(rest, "rb", buffering=0) as source, open(write_end, "wb", buffering=0) as sink:
            sink.write(buffered)
            shutil.copyfileobj(source, sink)

    try:
        threading.Thread(target=relay, daemon=True).start()
    except RuntimeError:
        for descriptor in read_end, write_end, rest:
            os.close(descriptor)
        warnings.warn("no thread can start, so the sound is read to its end first", RuntimeWarning, stacklevel=1)
        return io.BytesIO(buffered + pipe.read())
    return open(read_end, "rb", buffering=0)


def arriving_arrays(
    kind: str, pipe: io.BufferedReader, ports: Sequence[Port], notes: list[str]
) -> Iterator[dict[Port, Numbers]]:
    """The arrays of each record in a pipe: a line of CSV or JSON, or for "bin" one tensor's worth of bytes."""

    def read_record(record_kind: str, data: bytes) -> dict[Port, Numbers]:
        return read_arrays(record_kind, Source("", data), ports[0], ports, notes)

    if kind == "bin":
        tensor_bytes = prod(ports[0].shape) * ports[0].dtype.itemsize
        while data := pipe.read(tensor_bytes):
            yield read_record("bin", data)
    elif kind == "csv":
        lines = decode_lines(pipe, lenient=True)  # in a table, only headings can be text
        for header, row in _table_rows(lines, notes):
            yield table_arrays(header, row, ports)
    else:
        lines = decode_lines(pipe)
        for line_number, line in enumerate(lines, 1):
            if line_number == 1 and leaves_json_open(line):  # it is one value over many lines, and not JSON Lines
                whole_text = line + "".join(lines)
                yield read_record("json", whole_text.encode())
            elif line.strip():
                with _on_line(line_number):
                    yield read_record("json", line.strip().encode())


def _table_rows(lines: Iterable[str], notes: list[str]) -> Iterator[tuple[list[str], Array]]:
    """Each row of a table as it arrives: the names of the columns, and the numbers as [1, column].

    `read_table` guesses the separator, the columns and the decimal mark from a whole table, which a pipe never has.
    So each line is read at the end of a short table, the context, which starts as the headings and the first row.
    The first row with each style of number joins the context, since it may settle what a point or a comma means.

    A line that changes how the context is read is refused, since the rows before it have already been run.
    """
    numbered_lines = enumerate(lines, 1)
    context = _read_to_first_row(numbered_lines)
    header, context_rows = read_table(context, notes)
    separator = guess_separator(context)
    for row in context_rows:
        yield header, row[np.newaxis]

    known_styles: set[NumberStyle] = set()
    for line_number, line in numbered_lines:
        with _on_line(line_number):
            new_header, rows = read_table(context + line, notes=[])
            if new_header != header or _differ(context_rows, rows[: len(context_rows)]):
                raise ArgumentError(f"line {line_number} is written otherwise than the rows before it")
        for row in rows[len(context_rows) :]:  # none, for a comment or an empty line
            yield header, row[np.newaxis]

        styles = number_styles(cell for row in split_rows(line, separator) for cell in row.cells)
        if not styles <= known_styles:
            known_styles |= styles
            context += line
            context_rows = rows


def _read_to_first_row(numbered_lines: Iterator[tuple[int, str]]) -> str:
    """Take lines until they make a table with a row of numbers, or until there are MAX_HEADINGS of them."""
    text = ""
    for line_number, line in numbered_lines:
        text += line
        if line_number >= MAX_HEADINGS:
            break
        may_be_numbered_header = line[0] in ",;\t"  # only the next row tells ",0,1,2" from values
        if not may_be_numbered_header and _is_table(text):
            break
    return text


def _is_table(text: str) -> bool:
    try:
        read_table(text, notes=[])
    except ArgumentError:
        return False
    return True


def _differ(before: Array, after: Array) -> bool:
    """Whether any number has changed. A NaN, which never equals itself, is left out."""
    if after.shape != before.shape:
        return True
    changed = after != before
    return bool(changed[~np.isnan(before)].any())


@contextmanager
def _on_line(line_number: int) -> Iterator[None]:
    """Make an error in the block name this line of the pipe, and not one of the text that was parsed."""
    try:
        yield
    except ArgumentError as error:
        message, replacements = re.subn(r"(?<=\bline )\d+", str(line_number), str(error))
        if not replacements:
            message = f"line {line_number}: {message}"
        raise ArgumentError(message) from None
