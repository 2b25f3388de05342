"""The kernels of `ops.simd`. Their arguments are NumPy arrays themselves, whose sizes are read at run time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.jit.cpython import DATA_WORD
from flatlite.jit.functions import soft_threshold

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, MemRef, Position

ROWS_PER_PASS = 4  # how many rows are added for each load and store of the total


def _floats(k: Builder, argument: Position) -> MemRef:
    """The data of the NumPy array object whose address is the argument at that position.

    Reading it here saves a microsecond for each array, which is as long as adding a few thousand numbers takes.
    """
    return k.array(k.pointer(k.words(k.arguments[argument])[DATA_WORD]), "float32")


def batch_add_to(k: Builder) -> None:
    """Add rows to a total, in their order. Arguments: the length, the number of rows, the total, and the rows."""
    total = _floats(k, 2)
    row_count = k.arguments[1]

    def add(first: Index, rows: int) -> None:
        terms = [_floats(k, first + row + 3) for row in range(rows)]
        for columns in k.lanes(k.arguments[0], 4 * k.target.lanes):
            total[columns] = sum((term[columns] for term in terms), total[columns])

    groups, _ = k.divmod(row_count, ROWS_PER_PASS)
    with k.loop(groups) as group:
        add(group * ROWS_PER_PASS, ROWS_PER_PASS)
    with k.loop(groups * ROWS_PER_PASS, row_count) as row:
        add(row, 1)


def col_max(k: Builder) -> None:
    """Find each column's largest value. Arguments: the numbers of columns and of rows, the result, and the data."""
    width = k.arguments[0]
    result = _floats(k, 2)
    data = _floats(k, 3)
    for columns in k.lanes(width, 4 * k.target.lanes):
        best = k.variable(data[columns])
        with k.loop(1, k.arguments[1]) as row:
            in_row = columns._replace(start=columns.start + k.number(row) * width)
            best.value = k.maximum(data[in_row], best.value)
        result[columns] = best.value


def decay_l1(k: Builder, *, has_rates: bool) -> None:
    """Soft-threshold values at λ. Arguments: the length, the bits of λ, the result, the values, and maybe rates."""
    strength = k.arguments[1].astype("int32").view("float32")
    result = _floats(k, 2)
    values = _floats(k, 3)
    rates = _floats(k, 4) if has_rates else None
    for columns in k.lanes(k.arguments[0], 2 * k.target.lanes):
        value = values[columns]
        threshold = rates[columns] * strength if rates else strength
        result[columns] = soft_threshold(k, value, threshold)
