"""Copy propagation: the readers of a copy read its source, so that reshapes, slices and transposes become views.

    before    t = transpose(x)          after    out = square(transpose(x))
              out = square(t)

Lowering and selection say every reshape, slice and transpose as a copy. One goes if:

- it writes the whole of a buffer that is neither shared nor a variable;
- nothing writes its source from then until its last reader;
- strides can express each reader's walk over the source, and the reader's kernel accepts those strides.
"""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.rewriting import redirect, redirected
from flatlite.compiler.passes.usage import Usage
from flatlite.ops.contract import Spec


def read_through_copies(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Remove each copy whose readers can all read its source."""
    usage = Usage(tasks, shared)
    for task in tasks:
        if task.is_copy:
            _try_to_bypass(usage, task)
    return usage.tasks()


def _try_to_bypass(usage: Usage, copy: Task) -> None:
    """Point the copy's readers at its source and drop it, if the module's conditions hold."""
    source, result = (step.view for step in copy.steps)
    order = result.dense_order()
    readers = usage.readers[result.buffer]
    if order is None or not readers or not usage.is_private(result.buffer):
        return
    last_read = readers.times[-1]
    if usage.any_between(usage.writers[source.buffer], usage.time[copy], last_read + 1):
        return
    new_views = redirected(readers, result, source.transpose(order))
    if new_views is None:
        return
    first_reader = next(iter(readers.values()))
    first_reader.add_nodes(copy.nodes)
    usage.drop(copy)
    redirect(usage, readers, new_views)
