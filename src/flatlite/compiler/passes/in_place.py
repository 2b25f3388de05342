"""In-place analysis: an elementwise task, or an update, writes over an input that nothing reads after it.

    tasks    t1 = square(x)             finding    t2 takes the memory of t1
             t2 = -t1
             out = softmax(t2)

That makes the arena smaller. The tasks do not change: the pipeline gives both buffers one address.

`DYNAMIC_UPDATE_SLICE` copies its input only if its output lies elsewhere. Where both belong to the caller, `updates`
reports the pair, as `Executable.updates`, so that one buffer of the caller's, such as a KV cache, can be both.
"""

from collections.abc import Collection, Iterator, Sequence

from flatlite.compiler.ir.kinds import ELEMENTWISE, Update
from flatlite.compiler.ir.task import Step, Task
from flatlite.compiler.passes.rewriting import same_walk
from flatlite.compiler.passes.usage import Usage
from flatlite.ops.contract import Spec


def reuse_inputs(tasks: Sequence[Task], shared: Collection[Spec], spared: Collection[Task] = ()) -> dict[Spec, Spec]:
    """For each buffer that can be written in place, its *home*: the buffer whose memory it takes.

    Along a chain of such tasks, all have the first buffer as their home. The `spared` tasks keep their buffers apart.
    """
    usage = Usage(tasks, shared)
    homes: dict[Spec, Spec] = {}
    for task in tasks:
        if task in spared:
            continue
        if isinstance(task.kind, Update):
            candidates = task.operands[:1]
        elif task.kind is ELEMENTWISE:
            candidates = [step for step in task.accesses() if not step.writes]
        else:
            continue
        for store in task.steps:
            if not store.writes or store.view.dense_order() is None:
                continue
            dying = next((load for load in candidates if _can_overwrite(usage, task, load, store)), None)
            if dying:
                freed = dying.view.buffer
                homes[store.view.buffer] = homes.get(freed, freed)
                candidates = [load for load in candidates if load.view.buffer is not freed]
    return homes


def updates(tasks: Sequence[Task], shared: Collection[Spec]) -> Iterator[tuple[Spec, Spec]]:
    """The shared input and the shared output of each update for which the two may be the same memory."""
    for task in tasks:
        if isinstance(task.kind, Update):
            x, *others, out = (step.view for step in task.operands)
            are_whole_and_shared = all(view.buffer in shared and view.dense_order() is not None for view in (x, out))
            if are_whole_and_shared and all(view.buffer is not x.buffer for view in others):
                yield x.buffer, out.buffer


def _can_overwrite(usage: Usage, task: Task, load: Step, store: Step) -> bool:
    """Whether the task is the last to read the load's buffer, and reads each element just where it would write it."""
    old = load.view
    new = store.view
    if not (usage.is_private(old.buffer) and usage.is_private(new.buffer)) or old.buffer.value is not None:
        return False
    is_alike = (
        old.buffer.nbytes == new.buffer.nbytes and old.dtype.itemsize == new.dtype.itemsize and same_walk(old, new)
    )
    readers = usage.readers[old.buffer]
    is_last_reader = readers.times[-1] == usage.time[task]
    return is_last_reader and is_alike and all(step.view == old for step in task.steps if step in readers)
