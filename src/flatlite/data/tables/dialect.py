"""A table's dialect, which `csv.Sniffer` finds, and splitting its lines into rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.data.numerals import is_only_numbers

# In order of preference: a comma or a blank may be part of a number.
SEPARATORS = ";|\t,"
BLANKS = " "
ONE_COLUMN = "\x1f"  # for a table that has no separator; no text holds this control character

COMMENT = re.compile(r"\s*\"?(#+(\s|$)|```)")  # or a Markdown fence; neither #N/A nor #ff0000 is one
QUOTED = re.compile(r'(?<![^\s;|,])"(?:[^"]|"")*+"')


class Row(NamedTuple):
    """A row of a table, as text."""

    line: int  # the one that it starts on, counted from 1
    cells: list[str]
    text: str  # as it was written

    @property
    def is_comment(self) -> bool:
        return COMMENT.match(self.text) is not None

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def extent(self) -> int:
        """How many cells it has, without the empty ones at its end."""
        return max((position for position, cell in enumerate(self.cells, 1) if cell), default=0)


def find_separator(lines: Sequence[str], candidates: str) -> str:
    """Which of `candidates` separates the cells in a table's first lines, or ONE_COLUMN."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(candidates)
    try:
        return sniffer.sniff(_sample(lines, candidates), candidates).delimiter
    except csv.Error:
        return ONE_COLUMN


def _sample(lines: Sequence[str], candidates: str) -> str:
    """What the sniffer is shown of a table: the punctuation of its typical rows.

    The sniffer wants a character that is equally frequent in nearly all lines. A title, a short row or aligned columns
    would defeat it, and the mistake in a row could then not be named.
    """
    unquoted = QUOTED.sub("0", "".join(line for line in lines if not COMMENT.match(line)))
    rows = [line.strip(" ") for line in unquoted.split("\n") if line.strip(candidates + BLANKS)]
    ends_in_numbers = any(map(is_only_numbers, rows[len(rows) // 2 :]))
    rows.sort(key=lambda row: sum(map(row.count, SEPARATORS)))
    typical = rows[len(rows) // 3 :]  # titles and footers have the fewest separators
    if ends_in_numbers:  # text may hold any punctuation, so the fullest row of numbers decides
        typical = list(filter(is_only_numbers, rows))[-1:]
    return "\n".join("0" + "".join(mark for mark in candidates if mark in row) for row in typical)


def split_rows(lines: Iterable[str], separator: str, *, verbatim: bool = False) -> Iterator[Row]:
    """Parse lines as CSV, skipping nothing. Cells lose the blanks around them, unless they are wanted `verbatim`."""
    row_lines: list[str] = []

    def recorded_lines() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line.replace("\t", " ").lstrip(" ") if separator == BLANKS else line

    reader = csv.reader(recorded_lines(), delimiter=separator, skipinitialspace=not verbatim, strict=verbatim)
    line_number = 1
    try:
        for cells in reader:
            if any("\n" in cell for cell in cells):
                # A stray quote would swallow the rows after it, so a cell of several lines must be well formed.
                next(csv.reader(row_lines, delimiter=separator, skipinitialspace=not verbatim, strict=True))
            yield Row(line_number, cells if verbatim else [cell.strip() for cell in cells], "".join(row_lines))
            line_number += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise ArgumentError(f"line {line_number} is not CSV, so check its quotes: {error}") from None
