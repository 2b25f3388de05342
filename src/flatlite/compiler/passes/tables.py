"""A run of quantised steps that depends on one narrow value becomes one table, filled by the NumPy ops."""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Role, Step, Task, in_order
from flatlite.compiler.kernels.quantized import look_up
from flatlite.compiler.lowering.tables import all_codes, lookup


def compose_tables(task: Task) -> Task:
    tables: dict[Step, tuple[Step, np.dtype[Any], Array]] = {}  # a step's root, the root's type, and the step's values
    for step in task.steps:
        if step.meaning is None:
            continue
        operands = step.inputs[-len(step.meaning.dtypes) :]
        if not any(operand in tables for operand in operands):
            if step.formula and step.formula.function is look_up:
                (dtype,) = step.meaning.dtypes
                tables[step] = operands[0], dtype, step.meaning.run(all_codes(dtype))
            continue
        root, dtype, _ = next(tables[operand] for operand in operands if operand in tables)
        values = [_values(operand, root, dtype, tables) for operand in operands]
        if all(value is not None for value in values):
            tables[step] = root, dtype, (entries := step.meaning.run(*values))
            replacement = lookup(entries, root, dtype)
            step.formula, step.inputs = replacement.formula, replacement.inputs
            step.inputs[0].view = step.inputs[0].view.broadcast(task.grid)
    if tables:
        task.steps = in_order(task.steps)
    return task


def _values(step: Step, root: Step, dtype: np.dtype[Any], tables: dict[Step, Any]) -> Any:
    """What the step is for each code of the root, or None if that is not enough to tell."""
    if step is root:
        return all_codes(dtype)
    if step in tables:
        return tables[step][2] if tables[step][0] is root else None
    buffer = step.view.buffer if step.role is Role.LOAD else None
    is_number = buffer is not None and buffer.value is not None and buffer.size == 1 and not buffer.is_variable
    return buffer.constant().reshape(1) if buffer and is_number else None
