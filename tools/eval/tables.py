"""Reading samples and their labels from a table, a row at a time, and reading a table of labels alone."""

import os
import re
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import Numbers
from flatlite.data.numerals import is_only_numbers, number
from flatlite.data.sources import Opener, Source, format_of
from flatlite.data.tables.columns import TEXT_TITLE, InputColumns, is_identifier, value_columns
from flatlite.data.tables.dialect import BLANKS, SEPARATORS, Row
from flatlite.data.tables.header import is_value
from flatlite.data.tables.table import Expected, Table
from flatlite.tools.eval.classifier import Classifier
from flatlite.tools.eval.columns import ASK_FOR_COLUMN, likely_label_column, named_label_column
from flatlite.tools.eval.samples import TRUTH_NAME, Dataset, Sample


def _open_table(
    file: Opener, column: str | None, separators: str = SEPARATORS + BLANKS, of_texts: bool = False
) -> Table:
    """A table with a column of labels, whose title marks the header. `column` is the user's `--column`."""
    title = re.compile(re.escape(column), re.I) if column and not column.isdecimal() else TRUTH_NAME

    def is_title(cell: str) -> bool:
        is_text_title = of_texts and " " not in cell and TEXT_TITLE.fullmatch(cell)
        return bool(is_text_title or title.fullmatch(cell))

    expected = Expected(
        separators, words=True, is_title=is_title, is_datum=lambda cell: is_value(cell) or format_of(cell)
    )
    table = Table(file, expected)
    if not table.head:
        raise ArgumentError("it has no rows of samples")
    return table


def _holds_files(table: Table, column: int) -> bool:
    """Whether most of a column's cells in the head are names of files."""
    file_count = sum(1 for row in table.head if format_of(row.cells[column]))
    return file_count > len(table.head) / 2


def from_table(path: str, folder: str | None, column: str | None, model: Classifier, notes: list[str]) -> Dataset:
    """The samples of a table that has a column of labels, and either columns of values or one column of files.

    Files are sought in `folder`, if that is given. `column` is the user's `--column`.
    """
    ports = model.endpoint.inputs
    takes_text = ports[0].dtype == object or ports[0].is_tokenized
    table = _open_table(Source(path).opener(), column, of_texts=takes_text)

    filled = table.filled_columns()
    file_columns = [at for at in filled if _holds_files(table, at)]
    label_column = named_label_column(table.titles, column, filled)
    if label_column is None:
        others = [at for at in filled if at not in file_columns and not is_identifier(table, at)]
        values = value_columns(table, others)
        words = [at for at in others if at not in values]
        not_texts = [at for at in others if not TEXT_TITLE.fullmatch(table.titles[at].strip())]
        if takes_text and len(others) == 2 and len(not_texts) == 1:
            label_column = not_texts[0]
        else:
            label_column = likely_label_column(words, values, file_columns, table.rows, model)
    label_title = table.titles[label_column]
    notes.append(f"the labels are in {repr(label_title) if table.header else label_title}")

    if len(file_columns) > 1 or (folder and not file_columns):
        raise ArgumentError(f"it must have one column of files, such as cat.jpg, but has {len(file_columns)}")
    if file_columns:
        home = folder or _folder_of_files(path, [_path_in(row, file_columns[0]) for row in table.head])
    else:
        inputs = _input_columns(table, label_column, model, notes)

    count = 0
    labels: set[str] = set()
    for row in table.rows():
        count += 1
        labels.add(row.cells[label_column])

    def content_of(row: Row) -> Source | dict[int, Numbers]:
        if not row.cells[label_column]:
            raise ArgumentError(f"line {row.line} has no label")
        table.check_width(row)
        if file_columns:
            return Source(os.path.join(home, _path_in(row, file_columns[0])))
        return {ports.index(port): numbers for port, numbers in inputs(row).items()}

    def samples() -> Iterator[Sample]:
        for row_number, row in enumerate(table.rows()):
            try:
                content = content_of(row)
                key = content.name if isinstance(content, Source) else row_number
                yield Sample(key, row.cells[label_column], content)
            except ArgumentError as error:
                yield Sample(row_number, "", error)

    return Dataset(count, sorted(labels - {""}), samples)


def _input_columns(table: Table, label_column: int, model: Classifier, notes: list[str]) -> InputColumns:
    """The columns that feed the model, which must make one sample of each row."""
    ports = model.endpoint.inputs
    port = ports[0]
    others = [at for at in table.filled_columns() if at != label_column and not is_identifier(table, at)]
    takes_text = port.dtype == object or (port.is_tokenized and len(value_columns(table, others)) < prod(port.shape))
    skipped = [label_column]
    if not table.header and not takes_text:  # nothing names them, but a column of words is no feature
        skipped += set(others) - set(value_columns(table, others))
    inputs = InputColumns(table, ports, notes, reserved=skipped, text_port=port if takes_text else None)
    if not inputs.are_named and not takes_text:
        count = len(inputs.of_port[port])
        if not count or (count != prod(port.shape) and -1 not in port.pattern[1:]):
            raise ArgumentError(f"it has {count} columns of values beside the labels, but the input is {port}")
    return inputs


def _path_in(row: Row, column: int) -> str:
    """The path in a cell, which may have been written on Windows."""
    return row.cells[column].replace("\\", "/")


def _folder_of_files(table_path: str, names: Sequence[str]) -> str:
    """The table's own folder, or the current one if more of the named files are there."""

    def files_found(folder: str) -> int:
        return sum(1 for name in names if os.path.exists(os.path.join(folder, name)))

    return max([os.path.dirname(table_path), ""], key=files_found)


def listed_truths(file: Opener, column: str | None, count: int) -> Array:
    """The labels of `count` samples, from a text: one a line, a column of a table, one-hot rows, or all in one row."""
    table = _open_table(file, column, SEPARATORS)
    if table.width == 1 and is_only_numbers(table.head[-1].text):  # blanks separate numbers, but a name may have some
        table = _open_table(file, column)
    rows = list(table.rows())
    if table.width == 1 and len(rows) > count + 1:  # too many for the empty lines to be samples with no label
        rows = [row for row in rows if not row.is_empty]
    for row in rows:
        table.check_width(row)
    cells = np.array([row.cells[: table.width] for row in rows])

    filled = table.filled_columns()
    label_column = named_label_column(table.header, column, filled)
    if label_column is not None:
        return cells[:, label_column]
    cells = cells[:, [at for at in filled if not is_identifier(table, at)]]

    if len(cells) == 1 and count > 1:
        return cells.reshape(-1)
    if cells.shape[1] == 1:
        labels = cells[:, 0]
        has_unrecognised_title = not table.header and len(labels) == count + 1 and labels[0] not in labels[1:]
        return labels[1:] if has_unrecognised_title else labels
    is_one_hot = cells.size > 0 and all(number(cell) in (0, 1) for cell in set(cells.flat))
    if not is_one_hot:
        raise ArgumentError(ASK_FOR_COLUMN)
    return np.array([list(map(number, row_cells)) for row_cells in cells])
