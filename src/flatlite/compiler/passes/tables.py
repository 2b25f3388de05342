"""Quantised steps that depend on one 8- or 16-bit value become one look-up table, which the NumPy ops fill.

    before    out = multiply(x, logistic_table[x])
    after     out = silu_table[x]

A table starts at a step that is a look-up already. Its input is the *root*. A later step joins in if it has a `meaning`
in NumPy, and each of its operands is the root, a table of the same root, or a single constant. Running the meaning on
every code that the root can have gives the new table, so the results are the NumPy ops' own.
"""

from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Role, Step, Task, topological_order
from flatlite.compiler.kernels.quantized import look_up
from flatlite.compiler.lowering.tables import all_codes, lookup


class _Table(NamedTuple):
    """A step's value as a function of one earlier step."""

    root: Step
    dtype: np.dtype[Any]  # of the root
    entries: Array  # for each of the root's codes


def compose_tables(task: Task) -> Task:
    """Replace in place each step that can be one look-up. Those that are then unused are left for `dead_code`."""
    tables: dict[Step, _Table] = {}
    for step in task.steps:
        if step.meaning is None:
            continue
        operands = step.inputs[-len(step.meaning.dtypes) :]
        earlier_tables = [tables[operand] for operand in operands if operand in tables]
        if not earlier_tables:
            if step.formula and step.formula.function is look_up:
                (dtype,) = step.meaning.dtypes
                tables[step] = _Table(operands[0], dtype, step.meaning.run(all_codes(dtype)))
            continue
        root, dtype, _ = earlier_tables[0]
        values = [_values_by_code(operand, root, dtype, tables) for operand in operands]
        if all(value is not None for value in values):
            tables[step] = _Table(root, dtype, step.meaning.run(*values))
            _replace_by_look_up(task, step, tables[step])
    if tables:
        task.steps = topological_order(task.steps)  # takes in the steps that give the new tables
    return task


def _replace_by_look_up(task: Task, step: Step, table: _Table) -> None:
    """Change the step in place, so that those that use it need not change."""
    replacement = lookup(table.entries, table.root, table.dtype)
    step.formula = replacement.formula
    step.inputs = replacement.inputs
    entries = step.inputs[0]
    entries.view = entries.view.broadcast(task.grid)


def _values_by_code(step: Step, root: Step, dtype: np.dtype[Any], tables: dict[Step, _Table]) -> Array | None:
    """The step's value for each code of the root, or None if the root is not enough to tell."""
    if step is root:
        return all_codes(dtype)
    if step in tables:
        table = tables[step]
        return table.entries if table.root is root else None
    if step.role is Role.LOAD:
        buffer = step.view.buffer
        if buffer.value is not None and buffer.size == 1 and not buffer.is_variable:
            return buffer.constant().reshape(1)
    return None
