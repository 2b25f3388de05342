"""Finding a table's header, and where its data starts.

The rows above the first row of values are headings. One of them may be the header, and those above it are titles.
Everything below the header is data, whatever it looks like.
"""

import re
from collections.abc import Callable, Sequence
from statistics import median_high
from typing import NamedTuple

from flatlite.base.errors import ArgumentError
from flatlite.data.numerals import values_by_mark
from flatlite.data.tables.dialect import Row

# A value that is mistyped or missing, and so is no heading.
LIKE_A_VALUE = re.compile(
    r"#?[(+\-−$€£]{0,2}[.,]?\d\S*"  # whatever starts as a number does, such as 1.O, $5 or (1.5)
    r"|#?n/?a|#[\w/]+[!?]"  # N/A, and a spreadsheet's errors, such as #DIV/0!
    r"|null|none|-|\?",
    re.I,
)
# A date or a time of day, which describes a row as a word does.
MOMENT = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([T ].*)?|\d\d?:\d\d\S*")
MARKDOWN_RULE = re.compile(r"[\s:|]*--[\s:|-]*")
MAX_TITLES = 20  # rows above a header that is found by its names

CellTest = Callable[[str], object]


class Layout(NamedTuple):
    """How a table starts."""

    header: list[str]  # empty if there is none
    first_line: int  # of the data
    has_titles: bool = False  # whether it has no header, but rows above its data


def is_value(cell: str) -> bool:
    """Whether a cell is a number, or is meant for one."""
    return bool(values_by_mark(cell) or (LIKE_A_VALUE.fullmatch(cell) and not MOMENT.fullmatch(cell)))


def counts_up(cells: Sequence[str], start: int = 0) -> bool:
    """Whether several cells are consecutive integers from `start`."""
    return len(cells) > 1 and all(cell == str(position) for position, cell in enumerate(cells, start))


def find_layout(start: Sequence[Row], is_title: CellTest | None, is_datum: CellTest, of_words: bool) -> Layout:
    """The layout of a table that has these first rows.

    `is_title` knows the title of a column that the caller wants, and `is_datum` a cell that no heading would hold.
    A table `of_words` needs no row of such cells.
    """
    rows = [row for row in start if not row.is_empty and not row.is_comment]
    if not rows:
        raise ArgumentError("it has no rows" if of_words else "it has no row of numbers")
    later_rows = rows[len(rows) // 2 :]  # which are past any titles
    width = median_high(row.extent for row in later_rows)

    heading_count = _count_headings(rows, is_datum)
    if heading_count == len(rows) and not of_words:
        raise ArgumentError(f"it has no row of numbers; it starts with {rows[0].text.strip()[:40]!r}")
    # Without numbers, or in a list where they mix with words, nothing but a known title tells a heading from data.
    values_tell = heading_count < len(rows) and not (of_words and width == 1)

    header = None
    if is_title:
        searched = rows[: heading_count + 1] if values_tell else rows[:MAX_TITLES]
        header = _titled_row(searched, rows, width, is_title)
    if not header and values_tell:
        header = _likeliest_header(rows[:heading_count], width, max(len(row.cells) for row in later_rows))

    if header:
        return Layout(header.cells[: max(header.extent, width)], _line_after(header, start))
    if values_tell and heading_count:
        return Layout([], rows[heading_count].line, has_titles=True)
    return Layout([], rows[0].line)


def _count_headings(rows: Sequence[Row], is_datum: CellTest) -> int:
    """How many rows come before the first row of values. One that has a mistake in it is never taken for a heading."""
    usual_count = max(sum(1 for cell in row.cells if is_datum(cell)) for row in rows[len(rows) // 2 :])
    heading_count = 0
    for position, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        data = [cell for cell in filled if is_datum(cell)]
        is_from_pandas = not row.cells[0] and counts_up(row.cells[1:]) and rows[-1].cells[0]  # ",0,1,2"
        is_names = len(data) < len(filled) and all(map(_is_name_with_a_digit, data))
        if not data or is_from_pandas or (is_names and position < len(rows) - 1):
            heading_count = position + 1
        elif is_datum(filled[0]) or 2 * len(data) > len(filled) or len(data) >= usual_count:
            break
        # Otherwise it may be a title with a number in it, which it is only if a heading follows.
    return heading_count


def _is_name_with_a_digit(cell: str) -> bool:
    """Whether a cell is such as "5min" or "1x2", which among words is a column's name and not a mistyped number."""
    return re.fullmatch(r"\d+[^\W\d]\w*", cell) is not None and not values_by_mark(cell)


def _titled_row(searched: Sequence[Row], rows: Sequence[Row], width: int, is_title: CellTest) -> Row | None:
    """The row that has a known title, which no later row repeats as it would for a class called "y"."""
    for position, row in enumerate(searched):
        follows_full_row = position > 0 and _adjoins(rows[position - 1], row) and rows[position - 1].extent >= width
        if row.extent < width or follows_full_row:
            continue
        titles = {cell for cell in row.cells if is_title(cell.strip())}
        if titles.difference(*(later.cells for later in rows[position + 1 :])):
            return row
    return None


def _likeliest_header(headings: Sequence[Row], width: int, max_width: int) -> Row | None:
    """The heading that names `width` columns, or None if none is so wide.

    Of several, it has the most distinct names, and follows the last empty line. Of adjoining rows that tie, it is the
    first, so that a row of odd values under the header is refused and not skipped.
    """
    best = None
    best_rank = (False, 0, 0)
    paragraph = 0
    for position, row in enumerate(headings):
        if position and not _adjoins(headings[position - 1], row):
            paragraph += 1
        names = set(row.cells[1:width]) - {""}  # an index column has no name
        rank = (row.extent <= max_width, len(names), paragraph)
        if row.extent >= width and (best is None or rank > best_rank):
            best = row
            best_rank = rank
    return best


def _adjoins(above: Row, below: Row) -> bool:
    return below.line == above.line + above.text.count("\n")


def _line_after(header: Row, start: Sequence[Row]) -> int:
    """The first line after a header. In Markdown, the rule under the names is part of it."""
    line = header.line + max(1, header.text.count("\n"))
    is_ruled = any(row.line == line and MARKDOWN_RULE.fullmatch(row.text) for row in start)
    return line + 1 if is_ruled and "|" in header.text else line
