"""Reading samples and their labels from a table, a row at a time, and reading a table of labels alone."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.text import REPLACEMENT_CHARACTER, decode_lines
from flatlite.data import text
from flatlite.data.conversion import Numbers
from flatlite.data.sources import Source, format_of, table_arrays
from flatlite.data.text import Row
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.columns import (
    ASK_FOR_COLUMN,
    ROW_NUMBER_NAME,
    input_columns,
    likely_label_column,
    named_label_column,
    split_header,
)
from flatlite.tools.eval.samples import Dataset, Sample

HEAD_LINES = 200  # which settle the separator, the header and what each column holds


class TableFile:
    """A table on disk, whose rows are read afresh each time so that only its head is ever in memory."""

    def __init__(self, path: str, label_column: str | None) -> None:
        self._path = path
        start = "".join(islice(self._lines(), HEAD_LINES))
        self._separator = text.guess_separator(start)
        self.header, head = split_header(text.split_rows(start, self._separator), label_column)
        self._first_line = head[0].line
        self.width = max(len(self.header), *(len(row.cells) for row in head))
        self.head = list(islice(self.rows(), len(head)))  # the first samples
        untitled = range(len(self.header), self.width)
        self.titles = [*self.header, *(f"column {column + 1}" for column in untitled)]

    def rows(self) -> Iterator[Row]:
        """The rows of samples, each padded with empty cells to at least `width`."""
        for row in text.rows_of(self._lines(), self._separator):
            if row.line >= self._first_line:
                yield Row(row.line, row.cells + [""] * (self.width - len(row.cells)))

    def filled_columns(self) -> list[int]:
        """The columns that hold anything in the head."""
        return [column for column in range(self.width) if any(row.cells[column] for row in self.head)]

    def holds_files(self, column: int) -> bool:
        """Whether most of a column's cells in the head are names of files."""
        file_count = sum(1 for row in self.head if format_of(row.cells[column]))
        return file_count > len(self.head) / 2

    def check_encoding(self) -> None:
        """Raise at the first line that is not text. Otherwise such bytes are replaced, as they may be in a heading."""
        for _ in self._lines(lenient=False):
            pass

    def _lines(self, *, lenient: bool = True) -> Iterator[str]:
        with open(self._path, "rb") as file:
            yield from decode_lines(file, lenient=lenient)


def from_table(path: str, folder: str | None, column: str | None, model: Classifier, notes: list[str]) -> Dataset:
    """The samples of a table that has a column of labels, and either columns of values or one column of files.

    Files are sought in `folder`, if that is given. `column` is the user's `--column`.
    """
    ports = model.endpoint.inputs
    table = TableFile(path, column)
    titles = table.titles

    filled = table.filled_columns()
    file_columns = [at for at in filled if table.holds_files(at)]
    value_columns = [at for at in text.columns_of_values(titles, table.head) if at not in file_columns]
    word_columns = [at for at in filled if titles[at] and at not in value_columns and at not in file_columns]
    label_column = named_label_column(titles, column, filled)
    if label_column is None:
        label_column = likely_label_column(word_columns, value_columns, file_columns, table.rows, model)
    label_title = repr(titles[label_column]) if table.header else titles[label_column]
    notes.append(f"the labels are in {label_title}")

    if len(file_columns) > 1 or (folder and not file_columns):
        raise ArgumentError(f"it must have one column of files, such as cat.jpg, but has {len(file_columns)}")
    if file_columns:
        value_columns = []
        blank_columns = []
        home = folder or _folder_of_files(path, [_path_in(row, file_columns[0]) for row in table.head])
    else:
        value_columns = input_columns(titles, [at for at in value_columns if at != label_column], ports)
        blank_columns = [at for at in range(table.width) if at not in filled]
        notes.append(text.columns_note(titles, value_columns))

    # A first pass over the whole table finds the classes, and whether a point or a comma marks decimals.
    count = 0
    labels: set[str] = set()
    number_styles = text.number_styles(())
    for row in table.rows():
        count += 1
        labels.add(row.cells[label_column])
        number_styles |= text.number_styles(row.cells[at] for at in value_columns)
    if any(REPLACEMENT_CHARACTER in label for label in labels):  # two classes may have become one
        table.check_encoding()
    decimal_marks = text.decimal_marks(number_styles, notes)

    def content_of(row: Row) -> Source | dict[int, Numbers]:
        if not row.cells[label_column]:
            raise ArgumentError(f"line {row.line} has no label")
        cells_past_the_end = row.cells[len(table.header) or table.width :]
        if any(cells_past_the_end) or any(text.number(row.cells[at]) is not None for at in blank_columns):
            raise ArgumentError(f"line {row.line} has more values than the first rows")
        if file_columns:
            return Source(os.path.join(home, _path_in(row, file_columns[0])))
        values = text.as_array(list(text.row_values(row, value_columns, decimal_marks)))
        arrays = table_arrays([titles[at] for at in value_columns], values[None], ports)
        return {ports.index(port): numbers for port, numbers in arrays.items()}

    def samples() -> Iterator[Sample]:
        for row_number, row in enumerate(table.rows()):
            try:
                content = content_of(row)
                key = content.name if isinstance(content, Source) else row_number
                yield Sample(key, row.cells[label_column], content)
            except ArgumentError as error:
                yield Sample(row_number, "", error)

    return Dataset(count, sorted(labels - {""}), samples)


def _path_in(row: Row, column: int) -> str:
    """The path in a cell, which may have been written on Windows."""
    return row.cells[column].replace("\\", "/")


def _folder_of_files(table_path: str, names: Sequence[str]) -> str:
    """The table's own folder, or the current one if more of the named files are there."""

    def files_found(folder: str) -> int:
        return sum(1 for name in names if os.path.exists(os.path.join(folder, name)))

    return max([os.path.dirname(table_path), ""], key=files_found)


def listed_truths(content: str, column: str | None, count: int) -> Array:
    """The labels of `count` samples, from a text: one a line, a column of a table, one-hot rows, or all in one row."""
    separator = text.guess_separator(content)
    if not separator and not text.ONLY_NUMBERS.fullmatch(content[-200:]):
        separator = "\t"  # spaces separate numbers, but a class's name may have some
    header, rows = split_header(text.split_rows(content, separator), column)
    filled = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})
    width = filled[-1] + 1
    table = np.array([(row.cells + [""] * width)[:width] for row in rows])

    label_column = named_label_column(header, column, filled)
    if label_column is not None:
        return table[:, label_column]
    if header and not header[0]:  # a first column with no title numbers the rows
        filled = [at for at in filled if at != 0]
    table = table[:, filled]

    if len(table) == 1 and count > 1:
        return table.reshape(-1)
    is_titled_as_row_numbers = bool(header and ROW_NUMBER_NAME.fullmatch(header[0]))
    if table.shape[1] == 1 and not is_titled_as_row_numbers:
        labels = table[:, 0]
        has_unrecognised_title = not header and len(labels) == count + 1 and labels[0] not in labels[1:]
        return labels[1:] if has_unrecognised_title else labels
    is_one_hot = all(text.number(cell) in (0, 1) for cell in set(table.flat))
    if not is_one_hot:
        raise ArgumentError(ASK_FOR_COLUMN)
    return np.array([list(map(text.number, cells)) for cells in table])
