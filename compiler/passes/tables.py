"""A run of quantised steps that depends on one narrow value becomes one table, filled by the NumPy ops."""

from typing import Any

import numpy as np

from flatlite.compiler.ir.task import Meaning, Step, Task, apply, in_order, table
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels.epilogue import LOAD
from flatlite.compiler.kernels.quantized import look_up
from flatlite.schema.model import Array


def all_codes(dtype: np.dtype[Any]) -> Array:
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def lookup(entries: Array, code: Step, dtype: np.dtype[Any]) -> Step:
    """`entries` has the result for each code of `dtype`, lowest first."""
    lowest = int(np.iinfo(dtype).min)
    is_small = len(entries) == 256 and entries.dtype.kind in "iu" and entries.itemsize < 4
    stored = constant(entries, np.int32 if is_small else None)  # CPUs gather only whole words
    step = apply(look_up, table(stored.cut(0, -lowest, 1)), code)
    step.meaning = Meaning(lambda codes: entries[codes.astype(np.intp) - lowest], [dtype])
    return step


def compose_tables(task: Task) -> Task:
    tables: dict[Step, tuple[Step, np.dtype[Any], Array]] = {}  # a step's root, the root's type, and the step's values
    for step in task.steps:
        if step.meaning is None:
            continue
        operands = step.inputs[-len(step.meaning.dtypes) :]
        if not any(operand in tables for operand in operands):
            if step.what.function is look_up:  # type: ignore[union-attr]
                (dtype,) = step.meaning.dtypes
                tables[step] = operands[0], dtype, step.meaning.run(all_codes(dtype))
            continue
        root, dtype, _ = next(tables[operand] for operand in operands if operand in tables)
        values = [_values(operand, root, dtype, tables) for operand in operands]
        if all(value is not None for value in values):
            tables[step] = root, dtype, (entries := step.meaning.run(*values))
            replacement = lookup(entries, root, dtype)
            step.what, step.inputs = replacement.what, replacement.inputs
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
    buffer = step.view.buffer if step.what is LOAD else None
    is_number = buffer is not None and buffer.value is not None and buffer.size == 1 and not buffer.is_variable
    return buffer.constant().reshape(1) if buffer and is_number else None
