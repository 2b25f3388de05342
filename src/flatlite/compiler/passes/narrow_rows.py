"""Where only a per-channel constant keeps short rows apart, it is repeated, so that vectors can run across them."""

from flatlite.compiler.ir.kinds import ELEMENTWISE
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View, constant
from flatlite.compiler.tuning import Tuning
from flatlite.shapes.sizes import varies


def join_short_rows(tuning: Tuning, task: Task) -> Task:
    if task.kind is not ELEMENTWISE or len(task.grid) < 2:
        return task
    *outer, rows, columns = task.grid
    if varies(rows) or varies(columns) or columns >= tuning.short_row or columns % 16 == 0:
        return task
    apart = [step for step in task.accesses() if step.view.strides[-2] != step.view.strides[-1] * columns]
    if not apart or not all(_is_per_channel(step.view) for step in apart):
        return task
    together = max(count for count in range(1, tuning.most_repeated // columns + 1) if rows % count == 0)
    task.grid = (*outer, rows // together, together * columns)
    for step in task.accesses():
        view = step.view
        if step in apart:
            row = view.strided((together, columns), (0, view.strides[-1]))
            step.view = constant(row.array()).reshape(-1).broadcast(task.grid)
        else:
            step.view = view.strided(task.grid, (*view.strides[:-2], view.strides[-2] * together, view.strides[-1]))
    return task


def _is_per_channel(view: View) -> bool:
    is_constant = view.buffer.value is not None and not view.buffer.is_variable
    return is_constant and all(
        not stride or extent == 1 for extent, stride in zip(view.shape[:-1], view.strides, strict=False)
    )
