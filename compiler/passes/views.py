"""Reshapes, slices and transposes as views: a copy goes when all who read its result can read its source."""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.passes.usage import Usage
from flatlite.ops.contract import Spec


def read_through_copies(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    usage = Usage(tasks, shared)
    for copy in tasks:
        if not copy.is_copy:
            continue
        source, result = (step.view for step in copy.steps)
        order, readers = result.dense_order(), usage.readers[result.buffer]
        if order is None or not readers or not usage.is_private(result.buffer):
            continue
        last_read = max(usage.time[task] for task in readers.values())
        if not usage.any_between(usage.writers[source.buffer], usage.time[copy], last_read + 1):
            moved = redirected(readers, result, source.transpose(order))
            if moved is not None:
                next(iter(readers.values())).take_on(copy.nodes)
                usage.drop(copy)
                redirect(usage, readers, moved)
    return usage.tasks()


def write_through_copies(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """A kernel with no epilogue, whose whole result is only copied in order, writes there at once."""
    usage = Usage(tasks, shared)
    for copy in tasks:
        if not copy.is_copy:
            continue
        source, result = (step.view for step in copy.steps)
        writers, readers = usage.writers[source.buffer], usage.readers[source.buffer]
        if [step.role for step in writers] != [Role.TARGET] or not usage.is_private(source.buffer):
            continue
        is_whole = source[2:] == result[2:] and None not in (source.dense_order(), result.dense_order())
        if is_whole and not result.buffer.is_variable:
            users = writers | readers
            moved = {step: step.view._replace(buffer=result.buffer) for step in users}
            if all(task.kind.accepts(task, step, moved[step]) for step, task in users.items()):
                next(iter(writers.values())).take_on(copy.nodes)
                redirect(usage, users, moved)
                usage.drop(copy)
    return usage.tasks()


def redirected(users: dict[Step, Task], old: View, home: View) -> dict[Step, View] | None:
    """Each user's view, if the buffer of `old` were to live in `home`. None unless all can do that."""
    moved = {}
    for step, task in users.items():
        view = step.view.through(home) if step.view.dtype == old.dtype else None
        if view is None or not task.kind.accepts(task, step, view):
            return None
        moved[step] = view
    return moved


def redirect(usage: Usage, users: dict[Step, Task], moved: dict[Step, View]) -> None:
    for step, task in list(users.items()):
        usage.remove(step)
        step.view = moved[step]
        usage.add(step, task)
