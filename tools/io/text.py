"""Numbers in JSON and CSV, as people save them."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.schema.errors import ArgumentError
from flatlite.schema.model import Array

NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
LIKE_A_VALUE = re.compile(r"[+\-−]?[.,]?\d\S*|#?n/?a|null|none|-|\?", re.I)  # mistyped or missing, but no heading
ONLY_NUMBERS = re.compile(r"[-−+\d\s.,;|\"eE]*\d[-−+\d\s.,;|\"eE]*")
MAYBE_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2},\d{3}")
TOO_LARGE = "it holds an integer that is too large for any input"
TRUTHS = {"true": 1, "false": 0}


class Row(NamedTuple):
    line: int
    cells: list[str]


def decode(data: bytes, errors: str = "strict") -> str:
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ArgumentError(f"line {line} is not UTF-8 text: save the file as UTF-8") from None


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

    if lines:
        text = "[" + re.sub(r"(?<=\S)(?=[ \t\r]*\n\s*\S)", ",", text) + "]"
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
    return _array(values).reshape(items.shape)


def _array(values: Sequence[Any]) -> Array:
    array = np.array(values)
    try:
        return array.astype(np.float64) if array.dtype == object else array  # integers past 64 bits
    except OverflowError:
        raise ArgumentError(TOO_LARGE) from None


def split_rows(text: str, separator: str | None) -> list[Row]:
    """The rows that hold anything. With no separator, blanks part the cells."""
    source = io.StringIO(text if separator else text.replace("\t", " "), newline=None)
    reader = csv.reader(source, delimiter=separator or " ", skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ArgumentError(f"line {reader.line_num} is not CSV: {error}") from None
    return [row for row in rows if any(row.cells) and not re.match(r"#(?!N/A|\w+[!?]|DIV)", row.cells[0])]


def read_table(text: str, notes: list[str]) -> tuple[list[str], Array]:
    """The columns' names, if it has a header, and its rows of numbers."""
    # A title may hold any punctuation, and a comma may be a decimal point, so only the others are sure signs.
    lines = [line.strip() for line in text.splitlines() if ONLY_NUMBERS.fullmatch(line[:200])] or [text]
    separator = next((mark for mark in ";|\t," if any(mark in line for line in lines)), None)
    if separator is None and not any(len(line.split()) > 1 for line in lines):
        separator = "\t"  # one column, whose heading may have blanks in it
    rows = split_rows(text, separator)
    cell_count = len(rows[-1].cells) if rows else 0
    for row in rows:
        while not row.cells[-1]:
            row.cells.pop()
    headings, rows = _split_headings(rows)
    width = max(len(row.cells) for row in rows)
    fitting = [cells for _, cells in headings if width <= len(cells) <= cell_count]
    header = max(reversed(fitting), key=lambda cells: sum(map(bool, cells)), default=[])  # not a row of units
    if not header:
        if len(rows) > 1 and _counts_up(rows[0].cells) and "." in text:
            raise ArgumentError(f"line {rows[0].line} could be a header or values: remove it, or write 0.0 for 0")
        if headings:
            notes.append(f"skipped the title, up to line {headings[-1].line}")
        if short := next((row for row in rows if len(row.cells) < width), None):
            raise ArgumentError(f"line {short.line} ends after {len(short.cells)} of {width} values")
        first = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
        return [], _values(rows, range(first, width))

    # A column with no name numbers the rows, and one of words alone describes them.
    rows = [Row(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows]
    columns = [i for i, name in enumerate(header) if (name or i) and not _is_words([row.cells[i] for row in rows])]
    names = [header[i] for i in columns]
    shown = ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
    notes.append(f"read {len(columns)} of {len(header)} columns, in the file's order: {shown}")
    return names, _values(rows, columns)


def _is_value(cell: str) -> bool:
    return number(cell) is not None or bool(LIKE_A_VALUE.fullmatch(cell))


def _is_words(cells: Sequence[str]) -> bool:
    return any(cells) and not any(map(_is_value, cells))


def _counts_up(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and list(cells) == list(map(str, range(len(cells))))


def _split_headings(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Titles and a header, then the rest. A first row of values that has a mistake in it is never taken for one."""
    count = 0
    for position, (_, cells) in enumerate(rows):
        values = [_is_value(cell) for cell in cells if cell]
        is_numbered_header = not cells[0] and _counts_up(cells[1:]) and bool(rows[-1].cells[0])
        is_units = count and not all(values) and all(cell == "-" or not _is_value(cell) for cell in cells)
        if is_numbered_header or is_units or not any(values):
            count = position + 1
        elif values[0] or sum(values) > len(values) / 2 or sum(values) >= sum(map(_is_value, rows[-1].cells)):
            break  # otherwise it may be a title with a number in it, which it is only if a header follows
    if count == len(rows):
        raise ArgumentError(
            "it has no row of numbers" + (f"; it starts with {rows[0].cells[0][:40]!r}" if rows else "")
        )
    return rows[:count], rows[count:]


def _values(rows: Sequence[Row], columns: Sequence[int]) -> Array:
    cells = [(row.line, column, row.cells[column]) for row in rows for column in columns]
    with_comma = [(line, cell) for line, _, cell in cells if "," in cell]
    if with_comma and (
        any("." in cell for *_, cell in cells) or all(MAYBE_THOUSANDS.fullmatch(cell) for _, cell in with_comma)
    ):
        line, cell = next((pair for pair in with_comma if "." in pair[1]), with_comma[0])
        raise ArgumentError(
            f"line {line}: the comma in {cell[:40]!r} could mark decimals or thousands; "
            "write numbers with a decimal point and no grouping"
        )
    values = [number(cell.replace(",", ".")) for *_, cell in cells]
    if None in values:
        line, column, cell = cells[values.index(None)]
        problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
        raise ArgumentError(f"line {line}, column {column + 1}: {problem}")
    return _array(values).reshape(len(rows), len(columns))
