"""Choosing the columns of a table that go to a model's inputs: by their names, or else all the features in order."""

import re
from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import Numbers
from flatlite.data.numerals import as_array
from flatlite.data.ports import Port
from flatlite.data.sources import find_port
from flatlite.data.tables.dialect import SEPARATORS, Row
from flatlite.data.tables.header import counts_up, is_value
from flatlite.data.tables.numbers import NumberReader
from flatlite.data.tables.table import Expected, Table

# What people call a column that only identifies the rows.
IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*"  # id, patient_id, id_patient
    r"|((row|sample|record|serial|case|line|sl?r?)\.?[ _]?)(id|index|idx|no\.?|nr\.?|num|number|#)"
    r"|index|idx|number|row|nr\.?|no\.|#|unnamed: 0(\.\d)?)"
    r"|.*[a-z](Id|ID)|[Nn]o"  # PassengerId; NO is a gas
)
# What people call a column of text.
TEXT_TITLE = re.compile(
    r"(\w+[ _])?(text|review|sentence|comment|message|tweet|content|question|query|prompt|input|string)s?", re.I
)
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.I)  # what a spreadsheet calls its row of sums
MAX_LISTED_COLUMNS = 8


def expected_text(ports: Sequence[Port]) -> Expected:
    """What a table is expected to hold, if the first of its inputs takes text."""

    def is_title(cell: str) -> bool:
        is_text_title = " " not in cell and TEXT_TITLE.fullmatch(cell)
        return bool(is_text_title or find_port(cell, ports))

    return Expected(SEPARATORS, words=True, verbatim=True, is_title=is_title)


def expected_numbers(ports: Sequence[Port]) -> Expected:
    """What a table is expected to hold, if the first of its inputs takes numbers."""
    last_size = ports[0].pattern[-1] if ports[0].pattern else 1
    return Expected(pairs=len(ports) > 1 or last_size == -1 or last_size % 2 == 0)


class InputColumns:
    """The columns that each input takes from a table. Calling it on a row gives that row's array for each input."""

    def __init__(
        self,
        table: Table,
        ports: Sequence[Port],
        notes: list[str],
        reserved: Collection[int] = (),
        text_port: Port | None = None,
    ) -> None:
        """The `reserved` columns are the caller's own, such as labels. `text_port` takes text, whatever its type."""
        self._text_ports = {port for port in ports if port.dtype == object or port is text_port}
        available = [column for column in range(table.width) if column not in reserved]
        named = _named_columns(table, available, ports, self._text_ports)
        self.are_named = bool(named)
        if named:
            self.of_port = {port: [column] for port, column in named.items()}
        elif ports[0] in self._text_ports:
            self.of_port = {ports[0]: [_text_column(table, available, ports[0])]}
        else:
            self.of_port = {ports[0]: _feature_columns(table, available, ports[0])}

        numeric = [
            column for port, columns in self.of_port.items() if port not in self._text_ports for column in columns
        ]
        self._read_numbers = NumberReader(table, numeric, notes)
        if table.has_titles:
            notes.append(f"skipped the title, up to line {table.first_line - 1}")
        used = sorted(column for columns in self.of_port.values() for column in columns)
        self._first_names_the_row = 0 not in used and 0 not in reserved
        if table.header or len(used) < table.width:
            order = "by name" if named else "in the file's order"
            notes.append(f"read {len(used)} of {table.width} columns, {order}: {_listed(table, used)}")

    def __call__(self, row: Row) -> dict[Port, Numbers]:
        """A scalar for an input that has one column of its own, and otherwise a vector."""
        if self._first_names_the_row and TOTAL.fullmatch(row.cells[0]):
            raise ArgumentError(f"line {row.line} is a row of totals, and not a sample: remove it")
        numbers = self._read_numbers(row._replace(cells=[cell.strip() for cell in row.cells]))
        arrays = {}
        for port, columns in self.of_port.items():
            if port in self._text_ports:
                array = np.array(row.cells[columns[0]].encode(), object)
            elif self.are_named:
                array = as_array([numbers[columns[0]]]).reshape(())
            else:
                array = as_array(list(numbers.values()))
            arrays[port] = Numbers(array, is_text=True)
        return arrays


def value_columns(table: Table, columns: Sequence[int]) -> list[int]:
    """Those of `columns` that have a number in the table's head, or something that is meant for one."""
    return [column for column in columns if any(is_value(row.cells[column].strip()) for row in table.head)]


def is_identifier(table: Table, column: int) -> bool:
    """Whether a column's title says that it identifies the rows. So does a first column with none."""
    if not table.header or table.width == 1:
        return False
    title = table.header[column].strip()
    return IDENTIFIER.fullmatch(title) is not None or (column == 0 and not title)


def _named_columns(
    table: Table, available: Sequence[int], ports: Sequence[Port], text_ports: Collection[Port]
) -> dict[Port, int]:
    """The column of each input that the header names.

    One name alone counts only for an input of strings or of a single value: an input "x" may well take x, y and z.
    """
    named: dict[Port, int] = {}
    for column in available if table.header else ():
        port = find_port(table.header[column], ports)
        if port in named:
            raise ArgumentError(f"two of its columns are called {table.header[column]!r}")
        if port:
            named[port] = column
    if len(named) == 1:
        (port,) = named
        takes_one_value = port in text_ports or (prod(port.shape) == 1 and -1 not in port.pattern[1:])
        if not takes_one_value and (len(ports) == 1 or len(value_columns(table, available)) > 1):
            return {}
    return named


def _feature_columns(table: Table, available: Sequence[int], port: Port) -> list[int]:
    """The columns of numbers, less any that identify the rows.

    With no header, nothing shows that a column of words is not a mistake, so each that is not empty counts.
    """
    filled = [column for column in table.filled_columns() if column in available]
    if not table.header:
        first_row = table.head[0]
        has_decimals = any("." in row.text for row in table.head[1:])
        if counts_up(first_row.cells) and has_decimals:  # pandas gives this header to columns with no names
            raise ArgumentError(f"line {first_row.line} could be a header or values: remove it, or write 0.0 for 0")
        return filled

    features = [column for column in value_columns(table, filled) if not is_identifier(table, column)]
    left_out = [column for column in filled if column not in features]
    counts_with_those = range(len(features) + 1, len(filled) + 1)
    is_short = not _fits(len(features), port) and any(_fits(count, port) for count in counts_with_those)
    if is_short or not features:
        raise ArgumentError(
            f"it has {len(features)} columns of features ({_listed(table, features)}), too few for input {port}. "
            f"Identifiers and words are not features: if any of {_listed(table, left_out)} is one, "
            "write it in numbers, under a name that is not an identifier's"
        )

    # A column of words among the features may be one of them, with a serial number making up the count.
    first_cells = [row.cells[features[0]] for row in table.head]
    words_within = [column for column in left_out if features[0] < column < features[-1]]
    is_serial = first_cells[0].isdecimal() and len(first_cells[0]) < 20 and counts_up(first_cells, int(first_cells[0]))
    if is_serial and words_within:
        raise ArgumentError(
            f"{_listed(table, features[:1])} counts the rows, and {_listed(table, words_within)} is left out: "
            "call the first 'id' if it is no feature, and write the other in numbers or remove it"
        )
    return features


def _fits(count: int, port: Port) -> bool:
    """Whether so many values fill the last axes of an input."""
    if -1 in port.pattern[1:][-1:] or port.pattern == (-1,):
        return count > 0
    return any(prod(port.shape[axis:]) == count for axis in range(max(len(port.shape), 1)))


def _text_column(table: Table, available: Sequence[int], port: Port) -> int:
    """The column for a string input that the header does not name: the one titled as text, or the only one of words."""
    advice = f"put the input's name, {port.name!r}, in a header above its column"
    if table.width == 1 and not table.header and _may_start_with_title(table.head):
        raise ArgumentError(f"line {table.first_line} could be a header or text: {advice}")
    titled = [column for column in available if TEXT_TITLE.fullmatch(table.titles[column].strip())]
    filled = [column for column in table.filled_columns() if column in available]
    of_words = [column for column in filled if not all(is_value(row.cells[column]) for row in table.head)]
    for candidates in titled, filled, [column for column in of_words if not is_identifier(table, column)]:
        if len(candidates) == 1:
            return candidates[0]
    raise ArgumentError(f"it has {table.width} columns: {advice}, or name the file .txt to read whole lines")


def _may_start_with_title(rows: Sequence[Row]) -> bool:
    """Whether a column has a lone word above what are mostly phrases or numbers."""
    first, *others = (row.cells[0].strip() for row in rows)
    return first.isidentifier() and 2 * sum(" " in cell or is_value(cell) for cell in others) > len(others)


def _listed(table: Table, columns: Sequence[int]) -> str:
    """The titles of some columns, for a message."""
    titles = table.titles
    names = [titles[column] or f"column {column + 1}" for column in columns]
    if len(names) > MAX_LISTED_COLUMNS:
        names = [*names[: MAX_LISTED_COLUMNS - 2], "...", names[-1]]
    return ", ".join(names)
