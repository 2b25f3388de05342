"""Reshapes, slices and transposes as views: a copy goes when all who read its result can read its source."""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.kinds import Update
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
        last_read = readers.times[-1]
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
        if isinstance(copy.kind, Update):
            _update_in_variable(usage, copy)
        if not copy.is_copy:
            continue
        source, result = (step.view for step in copy.steps)
        if source == result:  # all that is left of an update in place
            usage.drop(copy)
            continue
        writer = usage.only_writer(source.buffer)
        if not writer or writer[0].role is not Role.TARGET or not usage.is_private(source.buffer):
            continue
        is_whole = source[2:] == result[2:] and None not in (source.dense_order(), result.dense_order())
        if is_whole and not result.buffer.is_variable and _rehouse(usage, source.buffer, result.buffer):
            writer[1].take_on(copy.nodes)
            usage.drop(copy)
    return usage.tasks()


def _update_in_variable(usage: Usage, task: Task) -> None:
    """A loop's variable is updated where it lies, if nothing reads its old value before a copy replaces that."""
    old, *others, new = (step.view for step in task.operands)
    variable, readers = old.buffer, usage.readers[new.buffer]
    is_free = variable.is_variable and variable.value is None and all(view.buffer is not variable for view in others)
    if not (is_free and usage.is_private(new.buffer) and old.dense_order() is not None and old[1:] == new[1:]):
        return
    later = [writer for writer in usage.writers[variable].values() if usage.time[writer] > usage.time[task]]
    if len(later) != 1 or not later[0].is_copy:
        return
    (source, result), end = (step.view for step in later[0].steps), usage.time[later[0]]
    is_kept = source == result._replace(buffer=new.buffer)
    if result.dense_order() is None or usage.any_between(usage.readers[variable], usage.time[task] + 1, end + 1):
        return
    if is_kept or all(usage.time[reader] < end for reader in readers.values()):
        _rehouse(usage, new.buffer, variable)


def _rehouse(usage: Usage, buffer: Spec, home: Spec) -> bool:
    """Give all its users another buffer of the same layout, if they can take one."""
    users = usage.writers[buffer] | usage.readers[buffer]
    moved = {step: step.view._replace(buffer=home) for step in users}
    if is_accepted := all(task.kind.accepts(task, step, moved[step]) for step, task in users.items()):
        redirect(usage, users, moved)
    return is_accepted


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
