"""Samples and their labels in a table, which is read a row at a time."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.text import REPLACEMENT_CHARACTER, decode_lines
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.samples import TRUTH, Dataset, Sample
from flatlite.tools.io import text
from flatlite.tools.io.conversion import Numbers
from flatlite.tools.io.pipes import MAX_HEADINGS
from flatlite.tools.io.sources import Source, find_port, format_of, table_arrays
from flatlite.tools.io.text import Row
from flatlite.tools.loading import Port

HEAD = 200  # lines, which settle the separator, the header and what each column holds
ROW_NUMBER = re.compile(r"((row|sample)[ _]?)?(id|index|idx|no\.?|number)|row|unnamed: 0", re.I)


def from_table(path: str, folder: str | None, column: str | None, model: Classifier, notes: list[str]) -> Dataset:
    """With a column of files, which are sought in `folder` or beside the table, or with columns of values."""
    ports = model.endpoint.inputs

    def lines(*, lenient: bool = True) -> Iterator[str]:
        with open(path, "rb") as file:
            yield from decode_lines(file, lenient=lenient)

    start = "".join(islice(lines(), HEAD))
    separator = text.separator_of(start)
    header, head = _headed(text.split_rows(start, separator), column)
    width = max(len(header), *(len(row.cells) for row in head))

    def rows() -> Iterator[Row]:
        for line, cells in text.rows_of(lines(), separator):
            if line >= head[0].line:
                yield Row(line, cells + [""] * (width - len(cells)))

    head = list(islice(rows(), len(head)))
    titles = [*header, *(f"column {i + 1}" for i in range(len(header), width))]
    filled = [i for i in range(width) if any(row.cells[i] for row in head)]
    files = [i for i in filled if 2 * sum(bool(format_of(row.cells[i])) for row in head) > len(head)]
    values = [i for i in text.columns_of_values(titles, head) if i not in files]
    words = [i for i in filled if titles[i] and i not in values and i not in files]
    truth = _named_column(titles, column, filled)
    if truth is None:
        truth = _likely_column(words, values, files, rows, model)
    notes.append(f"the labels are in {titles[truth]!r}" if header else f"the labels are in {titles[truth]}")
    values, words = ([i for i in columns if i != truth] for columns in (values, words))

    if len(files) > 1 or (folder and not files):
        raise ArgumentError(f"it must have one column of files, such as cat.jpg, but has {len(files)}")
    if files:
        values, first = [], [row.cells[files[0]].replace("\\", "/") for row in head]
        homes = [folder] if folder else [os.path.dirname(path), ""]
        home = max(homes, key=lambda home: sum(os.path.exists(os.path.join(home, name)) for name in first))
    else:
        values = _input_columns(titles, values, ports)
        notes.append(text.columns_note(titles, values))

    count, truths, styles = 0, set[str](), set[str]()
    for row in rows():
        count += 1
        truths.add(row.cells[truth])
        styles |= text.number_styles(row.cells[i] for i in values)
    if any(REPLACEMENT_CHARACTER in label for label in truths):
        for _ in lines(lenient=False):  # raises at the first line that is not text
            pass
    marks = text.decimal_marks(styles, notes)
    unread = [i for i in range(width) if i not in filled and not files]

    def content(row: Row) -> Source | dict[int, Numbers]:
        if not row.cells[truth]:
            raise ArgumentError(f"line {row.line} has no label")
        if any(row.cells[len(header) or width :]) or any(text.number(row.cells[i]) is not None for i in unread):
            raise ArgumentError(f"line {row.line} has more values than the first rows")
        if files:
            return Source(os.path.join(home, row.cells[files[0]].replace("\\", "/")))
        table = text.as_array(list(text.row_values(row, values, marks)))[None]
        return {ports.index(p): found for p, found in table_arrays([titles[i] for i in values], table, ports).items()}

    def samples() -> Iterator[Sample]:
        for number, row in enumerate(rows()):
            try:
                found = content(row)
                yield Sample(found.name if isinstance(found, Source) else number, row.cells[truth], found)
            except ArgumentError as error:
                yield Sample(number, "", error)

    return Dataset(count, sorted(truths - {""}), samples)


def listed_truths(content: str, column: str | None, count: int) -> Array:
    """A label for each of `count` samples: on each line, in one column of a table, as one-hot rows, or all in a row."""
    separator = text.separator_of(content) or (None if text.ONLY_NUMBERS.fullmatch(content[-200:]) else "\t")
    header, rows = _headed(text.split_rows(content, separator), column)
    filled = sorted({i for row in rows for i, cell in enumerate(row.cells) if cell})
    table = np.array([[*cells, *[""] * filled[-1]][: filled[-1] + 1] for _, cells in rows])
    if (truth := _named_column(header, column, filled)) is not None:
        return table[:, truth]
    table = table[:, [i for i in filled if i or not header or header[0]]]
    if len(table) == 1 and count > 1:
        return table.reshape(-1)
    if table.shape[1] == 1 and not any(map(ROW_NUMBER.fullmatch, header[:1])):
        has_heading = not header and len(table) == count + 1 and table[0, 0] not in table[1:, 0]
        return table[has_heading:, 0]
    if not all(text.number(cell) in (0, 1) for cell in set(table.flat)):
        raise ArgumentError("say which of its columns has the labels with --column NAME or --column NUMBER")
    return np.array([list(map(text.number, cells)) for cells in table])


def _headed(rows: list[Row], column: str | None) -> tuple[list[str], list[Row]]:
    """The header, if there is one, and the rows of samples."""
    if not rows or (len(rows) == 1 and any(map(TRUTH.fullmatch, rows[0].cells))):
        raise ArgumentError("it has no rows of samples")
    width = int(np.median([sum(map(bool, cells)) for _, cells in rows[len(rows) // 2 :]]))
    wanted = re.compile(re.escape(column), re.I) if column and not column.isdecimal() else TRUTH

    def names_the_labels(position: int) -> bool:
        later = {cell for row in rows[position + 1 :] for cell in row.cells}  # a class may be called "y"
        return any(wanted.fullmatch(cell) and cell not in later for cell in rows[position].cells)

    start = next((position for position, row in enumerate(rows) if any(map(format_of, row.cells))), None)
    if start is None or not any(map(format_of, rows[-1].cells)):
        try:
            start = len(text.split_headings(rows)[0])
        except ArgumentError:  # it has no numbers to show where the samples start
            start = 0
    wide = [
        p for p in range(min(len(rows) - 1, MAX_HEADINGS)) if len(rows[p].cells) >= width and (p <= start or not start)
    ]
    if not (headers := list(filter(names_the_labels, wide))):
        return text.header_among(rows[:start], width), rows[start:]
    position = max(headers, key=lambda p: sum(map(bool, rows[p].cells)))
    has_units = width > 1 and position + 2 < len(rows) and text.is_units(rows[position + 1].cells)
    return rows[position].cells, rows[max(position + 1 + has_units, start if width > 1 else 0) :]


def _named_column(titles: Sequence[str], wanted: str | None, filled: Sequence[int]) -> int | None:
    known = [i for i in filled if i < len(titles)]
    if wanted is None:
        found = [i for i in known if TRUTH.fullmatch(titles[i])]
        if any(title.lower() == "x" for title in titles):  # then y is an axis
            found = [i for i in found if titles[i].lower() != "y"] or found * (len(known) == 2)
        if len(found) > 1:
            raise ArgumentError(f"{[titles[i] for i in found]} could each hold the labels: choose with --column NAME")
        if not found and (empty := [title for title in titles if TRUTH.fullmatch(title) and title.lower() != "y"]):
            raise ArgumentError(f"its column {empty[0]!r} is empty")
        return found[0] if found else None
    found = [i for i in known if titles[i].casefold() == wanted.casefold()] or [
        i for i in filled if str(i + 1) == wanted
    ]
    if len(found) != 1:
        raise ArgumentError(f"--column {wanted} must be one of its columns: {', '.join(titles)[:200]}")
    return found[0]


def _likely_column(
    words: list[int], values: list[int], files: list[int], rows: Callable[[], Iterable[Row]], model: Classifier
) -> int:
    """The only column of words, or the one at an end that the input has no room for and that could number classes."""

    def could_number_classes(column: int) -> bool:
        seen = set[float]()
        for row in rows():
            if (value := text.number(row.cells[column])) is None or value % 1 or not -1 <= value <= model.class_count:
                return False
            seen.add(value)
        return 1 < len(seen) <= model.class_count

    has_spare = len(values) == prod(model.endpoint.inputs[0].shape) + 1 or bool(files)
    found = words + [i for i in {*values[:1], *values[-1:]} if has_spare and could_number_classes(i)]
    if files and len(words + values) == 1:
        found = words + values
    if len(found) != 1:
        raise ArgumentError("say which of its columns has the labels with --column NAME or --column NUMBER")
    return found[0]


def _input_columns(titles: Sequence[str], values: list[int], ports: Sequence[Port]) -> list[int]:
    named = [i for i in values if find_port(titles[i], ports)]
    if len(named) == len(ports) > 1:
        return named
    if len(values) != (size := prod(ports[0].shape)):
        values = [i for i in values if not ROW_NUMBER.fullmatch(titles[i])]
    if not values or (len(values) != size and -1 not in ports[0].pattern[1:]):
        raise ArgumentError(f"it has {len(values)} columns of values beside the labels, but the input is {ports[0]}")
    return values
