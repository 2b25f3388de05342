"""An elementwise task, or an update, writes over an input that nothing reads after it."""

from collections.abc import Collection, Iterator, Sequence

from flatlite.compiler.ir.kinds import ELEMENTWISE, Update
from flatlite.compiler.ir.task import Step, Task
from flatlite.compiler.passes.usage import Usage
from flatlite.ops.contract import Spec


def reuse_inputs(tasks: Sequence[Task], shared: Collection[Spec], spared: Collection[Task] = ()) -> dict[Spec, Spec]:
    """For each buffer that can, the one whose memory it takes. The `spared` tasks keep their buffers apart."""
    usage, homes = Usage(tasks, shared), dict[Spec, Spec]()
    for task in tasks:
        if not (task.kind is ELEMENTWISE or isinstance(task.kind, Update)) or task in spared:
            continue
        loads = task.operands[:1] or [step for step in task.accesses() if not step.writes]
        for store in (step for step in task.steps if step.writes and step.view.dense_order() is not None):
            dying = next((load for load in loads if _can_replace(usage, task, load, store)), None)
            if dying:
                loads = [load for load in loads if load.view.buffer is not dying.view.buffer]
                homes[store.view.buffer] = homes.get(dying.view.buffer, dying.view.buffer)
    return homes


def updates(tasks: Sequence[Task], shared: Collection[Spec]) -> Iterator[tuple[Spec, Spec]]:
    """Each shared buffer that a task reads, with one that it writes and that may be the same memory."""
    for task in tasks:
        if isinstance(task.kind, Update):
            x, *others, out = (step.view for step in task.operands)
            is_whole = all(view.buffer in shared and view.dense_order() is not None for view in (x, out))
            if is_whole and all(view.buffer is not x.buffer for view in others):
                yield x.buffer, out.buffer


def _can_replace(usage: Usage, task: Task, load: Step, store: Step) -> bool:
    old, new = load.view, store.view
    if not (usage.is_private(old.buffer) and usage.is_private(new.buffer)) or old.buffer.value is not None:
        return False
    is_alike = (old.buffer.nbytes, old.dtype.itemsize, old[2:]) == (new.buffer.nbytes, new.dtype.itemsize, new[2:])
    readers = usage.readers[old.buffer]
    is_last = readers.times[-1] == usage.time[task]
    return is_last and is_alike and all(step.view == old for step in task.steps if step in readers)
