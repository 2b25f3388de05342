"""Copy elision: a kernel whose result is only copied writes straight to where the copy would go.

    before    t = update(cache, row)    after    out = update(cache, row)
              out = t

So a KV cache is updated in the output itself, and a loop's tensor list in its variable. This is for kernels that write
a target themselves. For a task with an epilogue, `fusion` does the same by moving the copy into that.
"""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.kinds import Update
from flatlite.compiler.ir.task import Role, Task
from flatlite.compiler.passes.rewriting import redirect, same_walk
from flatlite.compiler.passes.usage import Usage
from flatlite.ops.contract import Spec


def write_through_copies(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Make kernels write to the buffers that their results are copied to, and remove those copies."""
    usage = Usage(tasks, shared)
    for task in tasks:
        if isinstance(task.kind, Update):
            _try_to_update_in_variable(usage, task)
        if task.is_copy:
            _try_to_elide(usage, task)
    return usage.tasks()


def _try_to_elide(usage: Usage, copy: Task) -> None:
    """Drop a copy, in order, of a kernel's whole target, if that kernel and its readers can use the copy's buffer."""
    source, result = (step.view for step in copy.steps)
    if source == result:  # all that is left of an update in place
        usage.drop(copy)
        return
    writer = usage.only_writer(source.buffer)
    if writer is None or not usage.is_private(source.buffer):
        return
    write, producer = writer
    if write.role is not Role.TARGET or not same_walk(source, result):
        return
    if source.dense_order() is None or result.dense_order() is None or result.buffer.is_variable:
        return
    if _try_to_replace_buffer(usage, source.buffer, result.buffer):
        producer.add_nodes(copy.nodes)
        usage.drop(copy)


def _try_to_update_in_variable(usage: Usage, update: Task) -> None:
    """Update a loop's variable where it lies, if nothing reads its old value before a copy replaces that.

    The pattern is `new = update(variable, ...)`, and later one copy into the whole variable. If that is
    `variable = new`, it becomes a copy onto itself, which `_try_to_elide` drops.
    """
    old, *others, new = (step.view for step in update.operands)
    variable = old.buffer
    is_loop_variable = variable.is_variable and variable.value is None
    if not is_loop_variable or any(view.buffer is variable for view in others) or not usage.is_private(new.buffer):
        return
    if old.dense_order() is None or old.dtype != new.dtype or not same_walk(old, new):
        return

    now = usage.time[update]
    later_writers = [writer for writer in usage.writers[variable].values() if usage.time[writer] > now]
    if len(later_writers) != 1 or not later_writers[0].is_copy:
        return
    (copy,) = later_writers
    source, result = (step.view for step in copy.steps)
    copy_time = usage.time[copy]
    stores_new_value = source == result._replace(buffer=new.buffer)
    if result.dense_order() is None or usage.any_between(usage.readers[variable], now + 1, copy_time + 1):
        return
    # If the copy stores anything else, it will overwrite the new value, whose readers must be done by then.
    if stores_new_value or all(usage.time[reader] < copy_time for reader in usage.readers[new.buffer].values()):
        _try_to_replace_buffer(usage, new.buffer, variable)


def _try_to_replace_buffer(usage: Usage, buffer: Spec, replacement: Spec) -> bool:
    """Give all users of a buffer another of the same layout, if all accept it. Returns whether they did."""
    users = usage.writers[buffer] | usage.readers[buffer]
    new_views = {step: step.view._replace(buffer=replacement) for step in users}
    if not all(task.kind.accepts(task, step, new_views[step]) for step, task in users.items()):
        return False
    redirect(usage, users, new_views)
    return True
