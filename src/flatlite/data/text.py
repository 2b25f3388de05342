"""Numbers in JSON and CSV, as people save them.

A table is read in four stages, each of which guesses from the text itself:

1. `guess_separator` finds what separates the cells, and `split_rows` splits them.
2. `split_headings` and `header_among` set the titles, the header and any row of units apart from the rows of values.
3. `columns_of_values` leaves out the columns that only number or describe the rows.
4. `decimal_marks` finds whether a point or a comma marks decimals, and `row_values` reads the cells accordingly.

`read_table` does all four. Where two guesses would give different numbers, the table is refused.
"""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError

# A number with a decimal point and no grouping.
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
# A value that is mistyped or missing, and so is no heading.
LIKE_A_VALUE = re.compile(
    r"[+\-−]?[.,]?\d\S*"  # whatever starts as a number does, such as 1.O
    r"|#?n/?a|#[\w/]+[!?]"  # N/A, and a spreadsheet's errors, such as #DIV/0!
    r"|null|none|-|\?",
    re.I,
)
# Text with a digit, and otherwise only what numbers and their separators are made of.
ONLY_NUMBERS = re.compile(r"[-−+\d\s.,;|\"eE]*\d[-−+\d\s.,;|\"eE]*")
# A number whose digits are in groups, such as 1,204.5 or 1'234'567.
GROUPED = re.compile(
    r"[+\-−]?[1-9]\d{0,2}"
    r"(?P<grouping>[.,'’ \xa0\u202f])"
    r"(\d{2,3}(?P=grouping))*\d{3}"  # India has groups of two
    r"((?!(?P=grouping))[.,]\d*)?"  # decimals, after another mark
)
# A cell of a row of units, under a header.
UNIT = re.compile(
    r"[(\[].*[)\]]|[-–—]"  # anything in brackets, or a dash for no unit
    r"|(1/|[x×]?10\^)?[^\d\s]*[%‰°/^²³µμΩ$€£].*|1/\D.*|[x×]?10\^.*"  # with a telling sign: m/s², 1/s, 10^3
    r"|[kMGhcdmunp]?([msgAVWJNKlLTh]|Hz|Pa|Wh|Ah|bar|mol)[23]?|[CF]|dB\w?"  # symbols
    r"|(?i:deg ?\w?|rad|[rb]pm|pp[mb]|psi|mmHg|in|ft|mph|px|usd|eur"  # abbreviations and words, in any case
    r"|(unit|lb|sec|min|hour|day|year|count|degree|pixel|(centi|milli|kilo)?(met(er|re)|gram|second))s?)"
)
# The start of a line to skip: a comment, which a spreadsheet's error is not, or a Markdown fence.
COMMENT = re.compile(r"#(?!N/A|\w+[!?]|DIV)|```")

BOOLEANS = {"true": 1, "false": 0}
SEPARATORS = ";|\t,"  # a comma may be part of a number, so it comes last
ONE_COLUMN = "\t"  # the separator for a table that has none: it keeps blanks and commas within their cell
OTHER_MARK = {".": ",", ",": "."}

MAX_INTEGER_LENGTH = 21  # a sign and the 20 digits of 64 bits; longer integers are read as floats
MAX_CHECKED_LENGTH = 200  # of text that may be only numbers
MAX_LISTED_COLUMNS = 8
TOO_LARGE = "it holds an integer that is too large for any input"


def number(text: str) -> int | float | None:
    """The value of a number with a decimal point and no grouping, or of true or false. None for any other text."""
    text = text.strip().replace("−", "-")
    if not NUMBER.fullmatch(text):
        return BOOLEANS.get(text.lower())
    if len(text) <= MAX_INTEGER_LENGTH and text.lstrip("+-").isdigit():
        return int(text)
    return float(text)


def is_only_numbers(text: str) -> bool:
    """Whether the start of some text holds nothing but numbers and separators."""
    return ONLY_NUMBERS.fullmatch(text[:MAX_CHECKED_LENGTH]) is not None


def as_array(values: Sequence[Any]) -> Array:
    """Python's numbers or strings as an array. If an integer needs more than 64 bits, all become floats."""
    array = np.array(values)
    if array.dtype != object:
        return array
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ArgumentError(TOO_LARGE) from None


# JSON


def parse_json(text: str, *, lines: bool = False) -> Any:
    """Parse JSON, with errors that a user can act on. With `lines`, JSON Lines is parsed as a list of its values."""
    if lines:
        first_line = re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0]
        if not leaves_json_open(first_line):  # or else it is plain JSON after all
            # A comma goes at the end of each line but the last, so that errors keep their line numbers.
            with_commas = re.sub(r"(?<=\S)(?=[ \t]*[\r\n]\s*\S)", ",", text)
            text = f"[{with_commas}]"
    try:
        return json.loads(text, object_pairs_hook=_object_without_repeats)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        nearby = text[error.pos : error.pos + 20].partition("\n")[0].strip()
        if nearby:
            where += f", at {nearby!r}"
        raise ArgumentError(f"it is not valid JSON: {error.msg.lower()} ({where})") from None
    except ArgumentError:  # it is a ValueError too
        raise
    except ValueError:  # Python's limit on digits
        raise ArgumentError(TOO_LARGE) from None
    except RecursionError:
        raise ArgumentError("its JSON is nested too deeply") from None


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object as a dict. Refuses a repeated key, of which `json` would silently keep the last."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ArgumentError(f"the key {key!r} appears twice")
        fields[key] = value
    return fields


def leaves_json_open(line: str) -> bool:
    """Whether a line opens more brackets than it closes, so that its JSON value goes on past it."""
    without_strings = re.sub(r'"(\\.|[^"\\])*"', "", line)
    opened = without_strings.count("[") + without_strings.count("{")
    closed = without_strings.count("]") + without_strings.count("}")
    return opened > closed


def json_array(value: Any, *, as_strings: bool) -> Array:
    """Parsed JSON as an array of numbers, which may have been written in quotes, or with `as_strings` of strings."""
    items = np.array(value, object)
    values = []
    for flat_index, item in enumerate(items.reshape(-1)):
        if isinstance(item, list):
            raise ArgumentError("its lists have different lengths, so they are not an array")
        parsed = number(item) if isinstance(item, str) and not as_strings else item
        is_valid = isinstance(parsed, str) if as_strings else isinstance(parsed, int | float)
        if not is_valid:
            position = [int(index) for index in np.unravel_index(flat_index, items.shape)]
            wanted = "string" if as_strings else "number"
            raise ArgumentError(f"{json.dumps(item)[:40]} at {position} is not a {wanted}")
        values.append(parsed)
    return as_array(values).reshape(items.shape)


# Whole tables


class Row(NamedTuple):
    """A row of a table, as text."""

    line: int  # the one that it ends on, counted from 1
    cells: list[str]


def read_table(text: str, notes: list[str]) -> tuple[list[str], Array]:
    """Read a table: the names of its columns of numbers, if it has a header, and those numbers as [row, column]."""
    rows = split_rows(text, guess_separator(text))
    max_header_width = len(rows[-1].cells) if rows else 0  # with the empty cells at its end, which go next
    for row in rows:
        while not row.cells[-1]:
            row.cells.pop()

    headings, rows = split_headings(rows)
    width = max(len(row.cells) for row in rows)
    header = header_among([row for row in headings if len(row.cells) <= max_header_width], width)
    if header:
        return _read_under_header(header, rows, notes)

    # 0,1,2 is the header that pandas gives to columns with no names. Above decimals, it may well be that.
    if len(rows) > 1 and _counts_up(rows[0].cells) and "." in text:
        raise ArgumentError(f"line {rows[0].line} could be a header or values: remove it, or write 0.0 for 0")
    if headings:
        notes.append(f"skipped the title, up to line {headings[-1].line}")
    return [], _read_without_header(rows, width, notes)


def _read_under_header(header: list[str], rows: Sequence[Row], notes: list[str]) -> tuple[list[str], Array]:
    """The names and the numbers of the columns that hold values."""
    padded_rows = []
    for line, cells in rows:
        padding = [""] * (len(header) - len(cells))
        padded_rows.append(Row(line, cells + padding))
    columns = columns_of_values(header, padded_rows)
    notes.append(columns_note(header, columns))
    names = [header[column] for column in columns]
    return names, _read_columns(padded_rows, columns, notes)


def _read_without_header(rows: Sequence[Row], width: int, notes: list[str]) -> Array:
    """The numbers of all the columns that are not empty."""
    for row in rows:
        if len(row.cells) < width:
            raise ArgumentError(f"line {row.line} ends after {len(row.cells)} of {width} values")
    columns = [column for column in range(width) if any(row.cells[column] for row in rows)]
    if len(columns) < width:
        notes.append(f"read {len(columns)} of {width} columns, as the others are empty")
    return _read_columns(rows, columns, notes)


def _read_columns(rows: Sequence[Row], columns: Sequence[int], notes: list[str]) -> Array:
    """The numbers in some columns, as [row, column]. All of their cells together decide the decimal mark."""
    styles = number_styles(row.cells[column] for row in rows for column in columns)
    marks = decimal_marks(styles, notes)
    values: list[int | float] = []
    for row in rows:
        values.extend(row_values(row, columns, marks))
    return as_array(values).reshape(len(rows), len(columns))


# Stage 1: cells


def guess_separator(text: str) -> str | None:
    """Guess the character between a table's cells. None stands for blanks.

    A title or a remark may hold any punctuation, so rows of nothing but numbers decide, if the later half of the text
    has any. Otherwise a separator must be in most of that half's lines.
    """
    unquoted = re.sub(r'"[^"]*"', "0", text)
    stripped = (line.strip() for line in unquoted.splitlines())
    lines = [line for line in stripped if line and not line.startswith("#")]
    later_lines = lines[len(lines) // 2 :]
    if any(map(is_only_numbers, later_lines)):
        voters = [line for line in lines if is_only_numbers(line)]
        min_votes = 1
    else:
        voters = later_lines
        min_votes = len(later_lines) // 2 + 1

    for separator in SEPARATORS:
        votes = sum(separator in line for line in voters)
        if votes < min_votes:
            continue
        if separator == "," and _commas_group_digits(voters):
            return ONE_COLUMN
        return separator

    votes_for_blanks = sum(" " in line or "\t" in line for line in voters)
    return None if votes_for_blanks >= min_votes else ONE_COLUMN  # one column's heading may have blanks in it


def _commas_group_digits(lines: Sequence[str]) -> bool:
    """Whether lines are one column of numbers such as 1,204.5, and not cells with commas between them.

    Each line must read as one number, some line must have no comma, and some number must have both marks.
    """
    if not all(map(_values_by_mark, lines)) or all("," in line for line in lines):
        return False
    return any("," in line and "." in line and GROUPED.fullmatch(line) for line in lines)


def split_rows(text: str, separator: str | None) -> list[Row]:
    """`rows_of`, for a whole text with line ends of any kind."""
    return list(rows_of(io.StringIO(text, newline=None), separator))


def rows_of(lines: Iterable[str], separator: str | None) -> Iterator[Row]:
    """Parse lines as CSV into rows of stripped cells, skipping empty rows and comments.

    With no `separator`, cells are separated by spaces or tabs.
    """
    if not separator:
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells) and not COMMENT.match(cells[0]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise ArgumentError(f"line {reader.line_num} is not CSV: {error}") from None


# Stage 2: headings


def split_headings(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Split a table into its headings (titles, a header and units) and its rows of values.

    A first row of values that has a mistake in it is never taken for a heading.
    """
    heading_count = 0
    for position, row in enumerate(rows):
        if _is_heading(row.cells, rows[-1].cells, follows_heading=heading_count > 0):
            heading_count = position + 1
        elif _starts_values(row.cells, rows[-1].cells):
            break
        # Otherwise it may be a title with a number in it, which it is only if a heading follows.

    if heading_count == len(rows):
        message = "it has no row of numbers"
        if rows:
            message += f"; it starts with {rows[0].cells[0][:40]!r}"
        raise ArgumentError(message)
    return rows[:heading_count], rows[heading_count:]


def _is_heading(cells: Sequence[str], last_row: Sequence[str], follows_heading: bool) -> bool:
    """Whether a row is surely a title, a header or a row of units."""
    if not cells[0] and _counts_up(cells[1:]) and last_row[0]:  # pandas' ",0,1,2", above numbered rows
        return True
    filled = [cell for cell in cells if cell]
    values = [cell for cell in filled if _is_value(cell)]
    if not values:
        return True
    if not follows_heading:
        return False
    is_words_and_dashes = len(values) < len(filled) and all(value == "-" for value in values)
    return is_words_and_dashes or is_units(cells)


def _starts_values(cells: Sequence[str], last_row: Sequence[str]) -> bool:
    """Whether a row is surely of values: it starts with one, is mostly values, or has as many as the last row."""
    filled = [cell for cell in cells if cell]
    value_count = sum(map(_is_value, filled))
    return _is_value(filled[0]) or 2 * value_count > len(filled) or value_count >= sum(map(_is_value, last_row))


def header_among(headings: Sequence[Row], width: int) -> list[str]:
    """The heading that names `width` columns or more, or [] if none is so wide.

    Of several, it is the last with the most distinct names. A final row of units does not count.
    """
    candidates = [cells for _, cells in headings if len(cells) >= width]
    if len(candidates) > 1 and is_units(candidates[-1]):
        candidates.pop()
    return max(reversed(candidates), key=lambda cells: len(set(cells) - {""}), default=[])


def is_units(cells: Sequence[str]) -> bool:
    """Whether a row gives units: at least half of its filled cells are units, and none of the rest is a value."""
    if list(cells) == ["-"]:  # in a table of one column, that is a missing value
        return False
    filled = [cell for cell in cells if cell]
    others = [cell for cell in filled if not UNIT.fullmatch(cell)]
    return 2 * len(others) <= len(filled) and not any(map(_is_value, others))


def _is_value(cell: str) -> bool:
    """Whether a cell is a number, or is meant for one."""
    return bool(_values_by_mark(cell) or LIKE_A_VALUE.fullmatch(cell))


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether several cells are 0, 1, 2 and so on."""
    return len(cells) > 1 and all(cell == str(position) for position, cell in enumerate(cells))


# Stage 3: columns


def columns_of_values(header: Sequence[str], rows: Sequence[Row]) -> list[int]:
    """The indices of the columns to read.

    A first column with no name only numbers the rows, and a column with no value in it only describes them.
    """
    columns = []
    for column, name in enumerate(header):
        numbers_the_rows = column == 0 and not name
        if not numbers_the_rows and any(_is_value(row.cells[column]) for row in rows):
            columns.append(column)
    return columns


def columns_note(header: Sequence[str], columns: Sequence[int]) -> str:
    """The note that tells the user which columns were read."""
    names = [header[column] for column in columns]
    if len(names) > MAX_LISTED_COLUMNS:
        names = [*names[: MAX_LISTED_COLUMNS - 2], "...", names[-1]]
    return f"read {len(columns)} of {len(header)} columns, in the file's order: {', '.join(names)}"


# Stage 4: numbers


class NumberStyle(NamedTuple):
    """How a cell uses points and commas, which is all that it can tell about the table's decimal mark.

    1,5 has a comma, which can only mark decimals. 1.204,5 has both marks, and again only the comma can. But 1,204 has
    a comma and allows either decimal mark: it may be a little over one, or over a thousand.
    """

    has_point: bool
    has_comma: bool
    decimal_marks: tuple[str, ...]  # those under which it is a number: neither, one, or (".", ",")


@lru_cache(4096)
def _values_by_mark(cell: str) -> dict[str, int | float]:
    """A cell's value under each decimal mark that it can be read with. For 1,204 that is {".": 1204, ",": 1.204}."""
    grouped = GROUPED.fullmatch(cell)
    values = {}
    for mark, other_mark in OTHER_MARK.items():
        digits = cell
        if grouped and grouped["grouping"] != mark:
            digits = cell.replace(grouped["grouping"], "")
        if other_mark in digits:
            continue
        value = number(digits.replace(mark, "."))
        if value is not None:
            values[mark] = value
    return values


def number_styles(cells: Iterable[str]) -> set[NumberStyle]:
    """The `NumberStyle`s of the cells that have a point or a comma.

    There are few styles, so a caller can collect those of a table that is too long to keep.
    """
    styles = set()
    for cell in cells:
        has_point = "." in cell
        has_comma = "," in cell
        if has_point or has_comma:
            styles.add(NumberStyle(has_point, has_comma, tuple(_values_by_mark(cell))))
    return styles


def decimal_marks(styles: Set[NumberStyle], notes: list[str]) -> set[str]:
    """The decimal marks that some cell shows beyond doubt: 1,5 and 1.204,5 do, but 1,204 does not."""
    certain = {style.decimal_marks[0] for style in styles if len(style.decimal_marks) == 1}
    if len(certain) == 1:
        (mark,) = certain
        grouping = OTHER_MARK[mark]
        doubtful = NumberStyle(has_point=grouping == ".", has_comma=grouping == ",", decimal_marks=(".", ","))
        if doubtful in styles:
            notes.append(f"took 1{grouping}000 for a thousand, as other cells have decimals after {mark!r}")
    return certain


def row_values(row: Row, columns: Iterable[int], marks: Set[str]) -> Iterator[int | float]:
    """The numbers in some of a row's cells. `marks` are the table's `decimal_marks`, which settle doubtful cells."""
    for column in columns:
        cell = row.cells[column]
        values = _values_by_mark(cell)
        if not values:
            problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
            raise ArgumentError(f"line {row.line}, column {column + 1}: {problem}")

        # A point marks decimals, unless some cell shows that a comma does. A comma gets no such benefit of the doubt.
        is_doubtful = "," in cell or ("." in cell and "," in marks)
        if len(values) == 1:
            yield from values.values()
        elif not is_doubtful:
            yield values["."]
        elif len(marks) == 1:
            (mark,) = marks
            yield values[mark]
        else:
            mark_name = "comma" if "," in cell else "point"
            raise ArgumentError(
                f"line {row.line}: the {mark_name} in {cell[:40]!r} could mark decimals or "
                "thousands; write numbers with a decimal point and no grouping"
            )
