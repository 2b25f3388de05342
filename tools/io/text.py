"""Numbers in JSON and CSV, as people save them."""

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

NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
# Mistyped or missing, but no heading.
LIKE_A_VALUE = re.compile(r"[+\-−]?[.,]?\d\S*|#?n/?a|#[\w/]+[!?]|null|none|-|\?", re.I)
ONLY_NUMBERS = re.compile(r"[-−+\d\s.,;|\"eE]*\d[-−+\d\s.,;|\"eE]*")
GROUPED = re.compile(r"[+\-−]?[1-9]\d{0,2}([.,'’ \xa0\u202f])(\d{2,3}\1)*\d{3}((?!\1)[.,]\d*)?")
UNIT = re.compile(
    r"[(\[].*[)\]]|[-–—]|(1/|[x×]?10\^)?[^\d\s]*[%‰°/^²³µμΩ$€£].*|1/\D.*|[x×]?10\^.*"
    r"|[kMGhcdmunp]?([msgAVWJNKlLTh]|Hz|Pa|Wh|Ah|bar|mol)[23]?|[CF]|dB\w?"
    r"|(?i:deg ?\w?|rad|[rb]pm|pp[mb]|psi|mmHg|in|ft|mph|px|usd|eur"
    r"|(unit|lb|sec|min|hour|day|year|count|degree|pixel|(centi|milli|kilo)?(met(er|re)|gram|second))s?)"
)
COMMENT = re.compile(r"#(?!N/A|\w+[!?]|DIV)|```")
TOO_LARGE = "it holds an integer that is too large for any input"
TRUTHS = {"true": 1, "false": 0}


class Row(NamedTuple):
    line: int
    cells: list[str]


def number(text: str) -> int | float | None:
    text = text.strip().replace("−", "-")
    if not NUMBER.fullmatch(text):
        return TRUTHS.get(text.lower())
    return int(text) if len(text) < 22 and text.lstrip("+-").isdigit() else float(text)


def parse_json(text: str, *, lines: bool = False) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ArgumentError(f"the key {key!r} appears twice")
            found[key] = value
        return found

    if lines and not opens_a_value(re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0]):
        text = "[" + re.sub(r"(?<=\S)(?=[ \t]*[\r\n]\s*\S)", ",", text) + "]"
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        near = text[error.pos : error.pos + 20].partition("\n")[0].strip()
        where = f"line {error.lineno}, column {error.colno}" + (f", at {near!r}" if near else "")
        raise ArgumentError(f"it is not valid JSON: {error.msg.lower()} ({where})") from None
    except ArgumentError:
        raise
    except ValueError:  # Python's limit on digits
        raise ArgumentError(TOO_LARGE) from None
    except RecursionError:
        raise ArgumentError("its JSON is nested too deeply") from None


def opens_a_value(line: str) -> bool:
    """Whether the JSON goes on past this line."""
    line = re.sub(r'"(\\.|[^"\\])*"', "", line)
    return sum(map(line.count, "[{")) > sum(map(line.count, "]}"))


def json_array(value: Any, *, as_strings: bool) -> Array:
    items = np.array(value, object)
    values = []
    for position, item in enumerate(items.reshape(-1)):
        if isinstance(item, list):
            raise ArgumentError("its lists have different lengths, so they are not an array")
        parsed = number(item) if isinstance(item, str) and not as_strings else item
        if not isinstance(parsed, str if as_strings else int | float):
            place = list(map(int, np.unravel_index(position, items.shape)))
            raise ArgumentError(f"{json.dumps(item)[:40]} at {place} is not a {'string' if as_strings else 'number'}")
        values.append(parsed)
    return as_array(values).reshape(items.shape)


def as_array(values: Sequence[Any]) -> Array:
    array = np.array(values)
    try:
        return array.astype(np.float64) if array.dtype == object else array  # integers past 64 bits
    except OverflowError:
        raise ArgumentError(TOO_LARGE) from None


def split_rows(text: str, separator: str | None) -> list[Row]:
    return list(rows_of(io.StringIO(text, newline=None), separator))


def rows_of(lines: Iterable[str], separator: str | None) -> Iterator[Row]:
    """The rows that hold anything. With no separator, blanks part the cells."""
    source = lines if separator else (line.replace("\t", " ") for line in lines)
    reader = csv.reader(source, delimiter=separator or " ", skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]) and not COMMENT.match(cells[0]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise ArgumentError(f"line {reader.line_num} is not CSV: {error}") from None


def separator_of(text: str) -> str | None:
    """A title or a remark may hold any punctuation, so rows of numbers decide, or else most of the later lines."""
    lines = [line.strip() for line in re.sub(r'"[^"]*"', "0", text).splitlines() if re.match(r"\s*[^#\s]", line)]
    plain = [line for line in lines if ONLY_NUMBERS.fullmatch(line[:200])]
    later = lines[len(lines) // 2 :]
    lines, fewest = (plain, 1) if set(plain) & set(later) else (later, len(later) // 2 + 1)
    for mark in ";|\t,":  # a comma may be part of a number, so it comes last
        if sum(mark in line for line in lines) >= fewest:
            is_grouping = mark == "," and all(map(_readings, lines)) and not all("," in line for line in lines)
            return "\t" if is_grouping and any(map(GROUPED.fullmatch, filter(_has_both_marks, lines))) else mark
    # One column's heading may have blanks in it.
    return None if sum(len(re.split("[ \t]+", line)) > 1 for line in lines) >= fewest else "\t"


def read_table(text: str, notes: list[str]) -> tuple[list[str], Array]:
    """The columns' names, if it has a header, and its rows of numbers."""
    rows = split_rows(text, separator_of(text))
    cell_count = len(rows[-1].cells) if rows else 0
    for row in rows:
        while not row.cells[-1]:
            row.cells.pop()
    headings, rows = split_headings(rows)
    width = max(len(row.cells) for row in rows)
    header = header_among([row for row in headings if len(row.cells) <= cell_count], width)
    if not header:
        if len(rows) > 1 and _counts_up(rows[0].cells) and "." in text:
            raise ArgumentError(f"line {rows[0].line} could be a header or values: remove it, or write 0.0 for 0")
        if headings:
            notes.append(f"skipped the title, up to line {headings[-1].line}")
        if short := next((row for row in rows if len(row.cells) < width), None):
            raise ArgumentError(f"line {short.line} ends after {len(short.cells)} of {width} values")
        columns = [i for i in range(width) if any(row.cells[i] for row in rows)]
        if len(columns) < width:
            notes.append(f"read {len(columns)} of {width} columns, as the others are empty")
        return [], _values(rows, columns, notes)

    rows = [Row(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows]
    columns = columns_of_values(header, rows)
    notes.append(columns_note(header, columns))
    return [header[i] for i in columns], _values(rows, columns, notes)


def header_among(headings: Sequence[Row], width: int) -> list[str]:
    """The last of the fullest rows, unless that gives units for the one above it."""
    fitting = [cells for _, cells in headings if len(cells) >= width]
    if len(fitting) > 1 and is_units(fitting[-1]):
        fitting.pop()
    return max(reversed(fitting), key=lambda cells: len(set(cells) - {""}), default=[])


def columns_of_values(header: Sequence[str], rows: Sequence[Row]) -> list[int]:
    """A first column with no name numbers the rows, and one of words alone describes them."""
    return [i for i, name in enumerate(header) if (name or i) and any(_is_value(row.cells[i]) for row in rows)]


def columns_note(header: Sequence[str], columns: Sequence[int]) -> str:
    names = [header[i] for i in columns]
    shown = ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
    return f"read {len(columns)} of {len(header)} columns, in the file's order: {shown}"


def is_units(cells: Sequence[str]) -> bool:
    others = [cell for cell in cells if cell and not UNIT.fullmatch(cell)]
    return 2 * len(others) <= sum(map(bool, cells)) and not any(map(_is_value, others)) and list(cells) != ["-"]


def _is_value(cell: str) -> bool:
    return bool(_readings(cell) or LIKE_A_VALUE.fullmatch(cell))


def _counts_up(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and list(cells) == list(map(str, range(len(cells))))


def split_headings(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Titles and a header, then the rest. A first row of values that has a mistake in it is never taken for one."""
    count = 0
    for position, (_, cells) in enumerate(rows):
        values = [_is_value(cell) for cell in cells if cell]
        is_numbered_header = not cells[0] and _counts_up(cells[1:]) and bool(rows[-1].cells[0])
        has_no_number = not all(values) and all(cell == "-" or not _is_value(cell) for cell in cells)
        if is_numbered_header or not any(values) or (count and (has_no_number or is_units(cells))):
            count = position + 1
        elif values[0] or sum(values) > len(values) / 2 or sum(values) >= sum(map(_is_value, rows[-1].cells)):
            break  # otherwise it may be a title with a number in it, which it is only if a header follows
    if count == len(rows):
        raise ArgumentError(
            "it has no row of numbers" + (f"; it starts with {rows[0].cells[0][:40]!r}" if rows else "")
        )
    return rows[:count], rows[count:]


def _values(rows: Sequence[Row], columns: Sequence[int], notes: list[str]) -> Array:
    marks = decimal_marks(number_styles(row.cells[column] for row in rows for column in columns), notes)
    return as_array([value for row in rows for value in row_values(row, columns, marks)]).reshape(
        len(rows), len(columns)
    )


def _has_both_marks(cell: str) -> bool:
    return "," in cell and "." in cell


@lru_cache(4096)
def _readings(cell: str) -> dict[str, int | float]:
    """Its value under each decimal mark that it can be read with."""
    grouped, found = GROUPED.fullmatch(cell), {}
    for mark, other in ".,", ",.":
        digits = cell.replace(grouped[1], "") if grouped and grouped[1] != mark else cell
        if other not in digits and (value := number(digits.replace(mark, "."))) is not None:
            found[mark] = value
    return found


def number_styles(cells: Iterable[str]) -> set[str]:
    """For each cell with a point or a comma: those, then after a colon the decimal marks that it can be read with."""
    marked = (cell for cell in cells if "," in cell or "." in cell)
    return {"." * ("." in cell) + "," * ("," in cell) + ":" + "".join(_readings(cell)) for cell in marked}


def decimal_marks(styles: Set[str], notes: list[str]) -> set[str]:
    """Those that some cell shows beyond doubt: 1,5 and 1.204,5 do, but 1,204 does not."""
    marks = {style[-1] for style in styles if style[-2] == ":"}
    for mark, other in ".,", ",.":
        if marks == {mark} and f"{other}:.," in styles:
            notes.append(f"took 1{other}000 for a thousand, as other cells have decimals after {mark!r}")
    return marks


def row_values(row: Row, columns: Iterable[int], marks: Set[str]) -> Iterator[int | float]:
    for column in columns:
        found = _readings(cell := row.cells[column])
        if not found:
            problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
            raise ArgumentError(f"line {row.line}, column {column + 1}: {problem}")
        if len(found) == 1 or not ("," in cell or ("." in cell and "," in marks)):
            yield next(iter(found.values()))
        elif len(marks) == 1:
            yield found[min(marks)]
        else:
            raise ArgumentError(
                f"line {row.line}: the {'comma' if ',' in cell else 'point'} in {cell[:40]!r} could mark decimals or "
                "thousands; write numbers with a decimal point and no grouping"
            )
