"""Reading a table's cells as numbers. All of its cells together decide whether a point or a comma marks decimals."""

from collections.abc import Sequence
from contextlib import suppress

from flatlite.base.errors import ArgumentError
from flatlite.data.numerals import OTHER_MARK, number, values_by_mark
from flatlite.data.tables.dialect import Row
from flatlite.data.tables.table import Table


class NumberReader:
    """Reads the numbers in some columns of a table, a row at a time.

    Most cells can be only one number. For one that could be two, such as 1,204, the table's other cells decide:
    those of a whole file, or those that a pipe has brought so far.
    """

    def __init__(self, table: Table, columns: Sequence[int], notes: list[str]) -> None:
        self._table = table
        self._columns = columns
        self._notes = notes
        self._marks: set[str] = set()  # the decimal marks that some cell shows beyond doubt
        self._assumed_mark: str | None = None  # the one under which a doubtful cell has been read
        self._has_seen_all = False
        filled = table.filled_columns()
        self._empty_columns = [column for column in range(table.width) if column not in filled]

    def __call__(self, row: Row) -> dict[int, int | float]:
        """A row's numbers, by column. Refuses a row that has anything else in their place."""
        self._table.check_width(row)
        for column in self._empty_columns:
            if column not in self._columns and number(row.cells[column]) is not None:
                raise ArgumentError(
                    f"line {row.line}, column {column + 1}: it has a value, but the first rows have none"
                )

        self._learn_marks(row)
        if self._table.is_live and self._assumed_mark and OTHER_MARK[self._assumed_mark] in self._marks:
            raise ArgumentError(
                f"line {row.line} is written otherwise than the rows before it, with another decimal mark"
            )
        return {column: self._value(row, column) for column in self._columns}

    def _learn_marks(self, row: Row) -> None:
        """Record the decimal marks that a row shows: 1,5 and 1.204,5 show a comma, but 1,204 shows nothing."""
        for column in self._columns:
            values = values_by_mark(row.cells[column])
            if len(values) == 1:
                self._marks.update(values)

    def _value(self, row: Row, column: int) -> int | float:
        cell = row.cells[column]
        values = values_by_mark(cell)
        if not values:
            raise self._not_a_number(row, column)
        if len(values) == 1 or ("," not in cell and "." not in cell):
            return next(iter(values.values()))
        return values[self._mark_for(cell, row.line)]

    def _mark_for(self, cell: str, line: int) -> str:
        """The decimal mark under which to read a doubtful cell."""
        if not self._table.is_live and not self._has_seen_all:
            self._has_seen_all = True
            with suppress(ArgumentError):  # a damaged line is refused in its turn
                for row in self._table.rows():
                    self._learn_marks(row)

        # A point marks decimals, unless some cell shows that a comma does. A comma gets no such benefit of the doubt.
        if "," not in cell and "," not in self._marks:
            mark = "."
        elif len(self._marks) == 1:
            (mark,) = self._marks
        else:
            mark_name = "comma" if "," in cell else "point"
            raise ArgumentError(
                f"line {line}: the {mark_name} in {cell[:40]!r} could mark decimals or "
                "thousands; write numbers with a decimal point and no grouping"
            )
        self._assumed_mark = mark
        if mark not in cell:
            note = f"took 1{OTHER_MARK[mark]}000 for a thousand, as other cells have decimals after {mark!r}"
            if note not in self._notes:
                self._notes.append(note)
        return mark

    def _not_a_number(self, row: Row, column: int) -> ArgumentError:
        cell = row.cells[column]
        if not cell and not self._table.header and 0 < row.extent <= column:
            return ArgumentError(f"line {row.line} ends after {row.extent} of {self._table.width} values")
        problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
        if row.is_comment:
            problem += "; a comment goes above the header"
        elif cell and self._table.header and row.line == self._table.first_line:
            problem += "; if the row gives units, remove it, and if it is the header, put an empty line above it"
        return ArgumentError(f"line {row.line}, column {column + 1}: {problem}")
