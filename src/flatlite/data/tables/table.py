"""A table, read a row at a time from a file or a pipe."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, tee
from typing import NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.base.text import decode_lines
from flatlite.data.numerals import GROUPED, values_by_mark
from flatlite.data.sources import Opener
from flatlite.data.tables.dialect import BLANKS, COMMENT, ONE_COLUMN, SEPARATORS, Row, find_separator, split_rows
from flatlite.data.tables.header import CellTest, Layout, counts_up, find_layout, is_value

HEAD_LINES = 200  # which settle a file's separator, its header and what each column holds
# What may be skipped among the rows of a table with no header, as NumPy does: a remark in words, or a Markdown fence.
REMARK = re.compile(r"\s*(#+\s+[^\W\d]|```)")


class Expected(NamedTuple):
    """What the caller knows of a table, for the choices that its text leaves open."""

    separators: str = SEPARATORS + BLANKS
    words: bool = False  # it may have no numbers at all
    verbatim: bool = False  # the blanks around a cell are part of it
    pairs: bool = True  # a line such as 1,5 may well be two numbers
    is_title: CellTest | None = None  # of a column that the caller wants, which marks the header
    is_datum: CellTest = is_value  # a cell that no heading would hold


class Table:
    """A table's header and first rows, and a way to read all of its rows.

    A file is opened afresh for each pass over its rows. A pipe, which `is_live`, allows one pass, and its `head` ends
    at its first row of values, as the next may be long in coming.
    """

    def __init__(self, file: Opener, expected: Expected) -> None:
        self._file = file
        self._expected = expected
        self.is_live = file.is_live

        lines = decode_lines(file.open())
        start = self._first_lines(lines)
        self._settle_dialect(start)
        self._unread, rows = tee(self._split(chain(start, lines)))
        first_rows = []
        for row in rows:  # the last may go on past those lines, within quotes
            first_rows.append(row)
            if row.line + row.text.count("\n") > len(start):
                break
        if not self.is_live:
            lines.close()
        self._layout = self._find_layout(first_rows)

        self.header = self._layout.header
        data = [row for row in first_rows if row.line >= self.first_line and not self._is_remark(row)]
        self.width = len(self.header) or max((row.extent for row in data), default=0)
        self.head = [row for row in self._data_rows(first_rows) if not row.is_empty]

    @property
    def first_line(self) -> int:
        """The line at which its data starts."""
        return self._layout.first_line

    @property
    def has_titles(self) -> bool:
        """Whether rows were skipped above its data, although it has no header."""
        return self._layout.has_titles

    @property
    def titles(self) -> list[str]:
        """A name for each column: the header's, or else its number."""
        return self.header or [f"column {column + 1}" for column in range(self.width)]

    def rows(self) -> Iterator[Row]:
        """Each row of data, padded with empty cells to at least `width`."""
        return self._data_rows(self._unread if self.is_live else self._split(decode_lines(self._file.open())))

    def filled_columns(self) -> list[int]:
        """The columns that hold anything in the head."""
        return [column for column in range(self.width) if any(row.cells[column] for row in self.head)]

    def check_width(self, row: Row) -> None:
        """Refuse a row that has cells beyond the table's last column, as they may have been shifted there."""
        if any(row.cells[self.width :]):
            usual = "the header has" if self.header else "the first rows have"
            raise ArgumentError(f"line {row.line} has {row.extent} cells, but {usual} {self.width}")

    def _data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows after the header. An empty one is only a gap, but in a lone column it is a cell with no value.

        Editors leave empty lines at the end of a file, so those are held back until something follows them.
        """
        held_from = None
        for row in rows:
            if row.line < self.first_line or self._is_remark(row):
                continue
            if row.is_empty and self.width > 1:
                continue
            if row.is_empty and '"' not in row.text:
                held_from = held_from or row.line
                continue
            for line in range(held_from or row.line, row.line):
                yield Row(line, [""], "\n")
            held_from = None
            padding = [""] * (self.width - len(row.cells))
            yield Row(row.line, row.cells + padding, row.text)

    def _is_remark(self, row: Row) -> bool:
        if self.header or self._expected.words:
            return row.text.strip() == "```"
        return REMARK.match(row.text) is not None

    def _first_lines(self, lines: Iterator[str]) -> list[str]:
        """The lines that settle the layout. Comments and empty lines do not count towards their number."""
        start = []
        count = 0
        for line in lines:
            start.append(line)
            if not line.strip() or COMMENT.match(line):
                continue
            count += 1
            if count == HEAD_LINES or (self.is_live and self._reaches_data(start)):
                break
        return start

    def _reaches_data(self, start: Sequence[str]) -> bool:
        """Whether a pipe's lines so far include a row that is surely data."""
        self._settle_dialect(start)
        with suppress(ArgumentError):
            rows = list(self._split(start))
            layout = self._find_layout(rows)
            if layout.header or self._expected.words:
                return layout.first_line <= rows[-1].line
            cells = rows[-1].cells or [""]
            may_be_title = not all(is_value(cell) for cell in cells if cell)  # "Take 2"
            may_be_header = not cells[0] and counts_up(cells[1:])  # ",0,1,2"
            return not (may_be_title or may_be_header)
        return False

    def _settle_dialect(self, start: Sequence[str]) -> None:
        """Choose the separator, and whether the blanks after it belong to the cells. In "id, text" they do not."""
        first_line = next((line.strip() for line in start if line.strip()), "")
        self._separator = self._find_separator(start, first_line)
        is_padded = first_line.count(self._separator) == first_line.count(self._separator + " ") > 0
        self._is_verbatim = self._expected.verbatim and not is_padded

    def _find_separator(self, start: Sequence[str], first_line: str) -> str:
        is_title = self._expected.is_title
        if self._expected.verbatim and is_title and is_title(first_line.strip('"')):  # a lone column of text
            return ONE_COLUMN
        separator = find_separator(start, self._expected.separators)
        if separator in ", " and _is_one_column_of_numbers(start, separator, self._expected.pairs):
            return ONE_COLUMN
        return separator

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        return split_rows(lines, self._separator, verbatim=self._is_verbatim)

    def _find_layout(self, rows: Sequence[Row]) -> Layout:
        return find_layout(rows, self._expected.is_title, self._expected.is_datum, self._expected.words)


def _is_one_column_of_numbers(start: Sequence[str], mark: str, may_be_pairs: bool) -> bool:
    """Whether the commas or blanks in a table lie within its numbers, as in 1,5 or 1,204.5, and not between them.

    Each line under the headings must read as one number, and some line or the last heading must lack the mark.
    If the lines may be pairs, some number must also have both grouped digits and a decimal point.
    """
    lines = [line.strip() for line in start if line.strip() and not COMMENT.match(line)]
    first = next((position for position, line in enumerate(lines) if values_by_mark(line)), None)
    if first is None or not all(map(values_by_mark, lines[first:])):
        return False
    if all(mark in line for line in islice(lines, max(first - 1, 0), None)):
        return False
    return not may_be_pairs or any(mark in line and "." in line and GROUPED.fullmatch(line) for line in lines)
