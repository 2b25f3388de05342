"""The kernels of `ops.simd`. Their arguments are NumPy arrays themselves, whose sizes are read at run time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.jit.functions import soft_threshold

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Index, MemRef, Position

# NumPy's ABI puts an array's data pointer right after Python's object header. Reading it here saves a microsecond for
# each array, which is as long as adding a few thousand numbers takes.
DATA = object.__basicsize__ // 8


def _floats(k: Builder, argument: Position) -> MemRef:
    return k.array(k.pointer(k.words(k.arguments[argument])[DATA]), "float32")


def batch_add_to(k: Builder) -> None:
    """Arguments: the length, the number of rows, the total, and the rows."""
    total, count = _floats(k, 2), k.arguments[1]

    def add(first: Index, rows: int) -> None:
        terms = [_floats(k, first + row + 3) for row in range(rows)]
        for columns in k.lanes(k.arguments[0], 4 * k.target.lanes):
            total[columns] = sum((term[columns] for term in terms), total[columns])

    fours, _ = k.divmod(count, 4)
    with k.loop(fours) as four:
        add(four * 4, 4)
    with k.loop(fours * 4, count) as row:
        add(row, 1)


def col_max(k: Builder) -> None:
    """Arguments: the columns, the rows, the result, and the data."""
    width, result, data = k.arguments[0], _floats(k, 2), _floats(k, 3)
    for columns in k.lanes(width, 4 * k.target.lanes):
        best = k.variable(data[columns])
        with k.loop(1, k.arguments[1]) as row:
            best.value = k.maximum(data[columns._replace(start=columns.start + k.number(row) * width)], best.value)
        result[columns] = best.value


def decay_l1(k: Builder, *, has_rates: bool) -> None:
    """Arguments: the length, the bits of λ, the result, the values, and maybe their rates."""
    strength, result, values = k.arguments[1].astype("int32").view("float32"), _floats(k, 2), _floats(k, 3)
    rates = _floats(k, 4) if has_rates else None
    for columns in k.lanes(k.arguments[0], 2 * k.target.lanes):
        result[columns] = soft_threshold(k, values[columns], rates[columns] * strength if rates else strength)
