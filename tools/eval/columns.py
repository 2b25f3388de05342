"""Telling what a table's rows and columns are: its header, the column of labels, and those of inputs.

Tables come as people saved them, so these are heuristics. Where one cannot tell, it asks for `--column`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from math import prod

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.data import text
from flatlite.data.pipes import MAX_HEADINGS
from flatlite.data.ports import Port
from flatlite.data.sources import find_port, format_of
from flatlite.data.text import Row
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.samples import TRUTH_NAME

# What people call a column that only numbers the rows.
ROW_NUMBER_NAME = re.compile(r"((row|sample)[ _]?)?(id|index|idx|no\.?|number)|row|unnamed: 0", re.I)
ASK_FOR_COLUMN = "say which of its columns has the labels with --column NAME or --column NUMBER"


def split_header(rows: list[Row], column: str | None) -> tuple[list[str], list[Row]]:
    """The header, which is empty if there is none, and the rows of samples. `column` is the user's `--column`.

    A row that names the column of labels is the header. With none, it is sought above the first sample.
    """
    is_only_a_header = len(rows) == 1 and any(map(TRUTH_NAME.fullmatch, rows[0].cells))
    if not rows or is_only_a_header:
        raise ArgumentError("it has no rows of samples")
    later_rows = rows[len(rows) // 2 :]  # which are past any titles
    width = int(np.median([_filled_cells(row) for row in later_rows]))
    first_sample = _first_sample(rows)

    label_name = TRUTH_NAME
    if column and not column.isdecimal():
        label_name = re.compile(re.escape(column), re.I)
    candidates = []
    for position in range(min(len(rows) - 1, MAX_HEADINGS)):
        if first_sample and position > first_sample:
            break
        if len(rows[position].cells) >= width and _names_the_labels(rows, position, label_name):
            candidates.append(position)
    if not candidates:
        return text.header_among(rows[:first_sample], width), rows[first_sample:]

    header = max(candidates, key=lambda position: _filled_cells(rows[position]))
    start = header + 1
    if width > 1:  # in a lone column, a label that is a word looks like a title or a unit
        if start + 1 < len(rows) and text.is_units(rows[start].cells):
            start += 1
        start = max(start, first_sample)
    return rows[header].cells, rows[start:]


def _filled_cells(row: Row) -> int:
    return sum(1 for cell in row.cells if cell)


def _names_a_file(row: Row) -> bool:
    return any(map(format_of, row.cells))


def _first_sample(rows: list[Row]) -> int:
    """The position of the first row that names a file, in a table of files, or else of the first row of numbers."""
    if _names_a_file(rows[-1]):
        return next(position for position, row in enumerate(rows) if _names_a_file(row))
    try:
        headings, _ = text.split_headings(rows)
    except ArgumentError:  # it has no numbers to show where the samples start
        return 0
    return len(headings)


def _names_the_labels(rows: list[Row], position: int, label_name: re.Pattern[str]) -> bool:
    """Whether a row has a cell with that name which no later row repeats, as it would for a class called "y"."""
    later_cells = {cell for row in rows[position + 1 :] for cell in row.cells}
    return any(label_name.fullmatch(cell) and cell not in later_cells for cell in rows[position].cells)


def named_label_column(titles: Sequence[str], wanted: str | None, filled: Sequence[int]) -> int | None:
    """The column that `--column` asks for by title or by number, or else the one with a title such as "label".

    `filled` lists the columns that hold anything. Returns None if nothing was asked for and no title tells.
    """
    titled = [column for column in filled if column < len(titles)]
    if wanted is None:
        return _column_titled_as_labels(titles, titled)
    found = [column for column in titled if titles[column].casefold() == wanted.casefold()]
    if not found:
        found = [column for column in filled if str(column + 1) == wanted]
    if len(found) != 1:
        raise ArgumentError(f"--column {wanted} must be one of its columns: {', '.join(titles)[:200]}")
    return found[0]


def _column_titled_as_labels(titles: Sequence[str], columns: Sequence[int]) -> int | None:
    """The one of `columns` whose title says that it holds the labels, or None. Refuses if several do."""
    found = [column for column in columns if TRUTH_NAME.fullmatch(titles[column])]
    if any(title.lower() == "x" for title in titles):  # then y is an axis, unless those two are all there is
        other_than_y = [column for column in found if titles[column].lower() != "y"]
        if other_than_y or len(columns) != 2:
            found = other_than_y
    if len(found) > 1:
        found_titles = [titles[column] for column in found]
        raise ArgumentError(f"{found_titles} could each hold the labels: choose with --column NAME")
    if found:
        return found[0]
    for title in titles:
        if TRUTH_NAME.fullmatch(title) and title.lower() != "y":
            raise ArgumentError(f"its column {title!r} is empty")
    return None


def likely_label_column(
    words: list[int], values: list[int], files: list[int], rows: Callable[[], Iterable[Row]], model: Classifier
) -> int:
    """Guess the column of labels from what the columns hold: words, values (numbers) or the names of files.

    It is the only column of words, or the one at an end that the input has no room for and that could number classes.
    """
    candidates = list(words)
    has_spare_column = bool(files) or len(values) == prod(model.endpoint.inputs[0].shape) + 1
    if has_spare_column:
        ends = {*values[:1], *values[-1:]}
        candidates += [column for column in ends if _could_number_classes(column, rows(), model.class_count)]
    if files and len(words + values) == 1:
        candidates = words + values
    if len(candidates) != 1:
        raise ArgumentError(ASK_FOR_COLUMN)
    return candidates[0]


def _could_number_classes(column: int, rows: Iterable[Row], class_count: int) -> bool:
    """Whether a column holds only whole numbers from -1 to the count of classes, and a fitting variety of them."""
    seen: set[float] = set()
    for row in rows:
        value = text.number(row.cells[column])
        if value is None or value % 1 != 0 or not -1 <= value <= class_count:
            return False
        seen.add(value)
    return 1 < len(seen) <= class_count


def input_columns(titles: Sequence[str], values: list[int], ports: Sequence[Port]) -> list[int]:
    """Those of the columns of values that feed the model: one for each input by name, or else all for the first."""
    named = [column for column in values if find_port(titles[column], ports)]
    if len(ports) > 1 and len(named) == len(ports):
        return named
    input_size = prod(ports[0].shape)
    if len(values) != input_size:
        values = [column for column in values if not ROW_NUMBER_NAME.fullmatch(titles[column])]
    takes_any_size = -1 in ports[0].pattern[1:]
    if not values or (len(values) != input_size and not takes_any_size):
        raise ArgumentError(f"it has {len(values)} columns of values beside the labels, but the input is {ports[0]}")
    return values
