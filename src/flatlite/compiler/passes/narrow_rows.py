"""Short rows of an elementwise task are joined into long ones, by repeating its per-channel constants.

    before    out[50, 3] = x[50, 3] * [r, g, b]
    after     out[1, 150] = x[1, 150] * [r, g, b, r, g, b, ...]

Vectors run along the last axis, so a row of one RGB pixel would use three lanes of each. The schedule merges axes
wherever all views allow it, and this pass is for the case in which only constants stand in the way. It leaves a task
alone if the length or the number of its rows varies.
"""

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View, constant
from flatlite.compiler.tuning import Tuning
from flatlite.shapes.sizes import varies


def join_short_rows(tuning: Tuning, task: Task) -> Task:
    """Join the task's rows in place, if they are short and only per-channel constants keep them apart."""
    if task.kind is not ELEMENTWISE or len(task.grid) < 2:
        return task
    *outer, rows, columns = task.grid
    if varies(rows) or varies(columns):
        return task
    if columns > tuning.max_short_row or columns % tuning.whole_row_multiple == 0:
        return task
    # In these views, a row does not go on from where the one before it ends.
    obstacles = [step for step in task.accesses() if step.view.strides[-2] != step.view.strides[-1] * columns]
    if not obstacles or not all(_is_per_channel(step.view) for step in obstacles):
        return task

    max_joined = tuning.max_repeated // columns
    joined = max(count for count in range(1, max_joined + 1) if rows % count == 0)
    task.grid = (*outer, rows // joined, joined * columns)
    for step in task.accesses():
        view = step.view
        *outer_strides, row_stride, column_stride = view.strides
        if step in obstacles:
            repeated = view.strided((joined, columns), (0, column_stride))
            step.view = constant(repeated.array()).reshape(-1).broadcast(task.grid)
        else:
            step.view = view.strided(task.grid, (*outer_strides, row_stride * joined, column_stride))
    return task


def _is_per_channel(view: View) -> bool:
    """Whether it is a constant that changes only along its last axis."""
    if view.buffer.value is None or view.buffer.is_variable:
        return False
    outer_axes = zip(view.shape[:-1], view.strides[:-1], strict=True)
    return all(not stride or extent == 1 for extent, stride in outer_axes)
