"""Dead code elimination: stores that nothing reads are removed, and so are tasks that are left with none.

    before    t1 = square(x)            after    out = -x
              out = -x
              t2 = square(t1)

A store to a shared buffer or to a variable counts as read. Two kinds of task always stay: a block of control flow, and
a kernel that writes a target and can fail, since it is also there to check its input.
"""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.control import Block
from flatlite.compiler.ir.task import Role, Task
from flatlite.ops.contract import Spec


def drop_unused(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Remove dead stores and dead tasks, in one backward sweep that tracks the live buffers."""
    live = set(shared)
    kept = []
    for task in reversed(tasks):
        writes = [step for step in task.steps if step.writes]
        live_writes = [step for step in writes if step.view.buffer in live or step.view.buffer.is_variable]
        task.set_stores([step for step in live_writes if step.role is Role.STORE])
        if live_writes or _must_stay(task):
            live.update(step.view.buffer for step in task.accesses() if not step.writes)
            kept.append(task)
    return kept[::-1]


def _must_stay(task: Task) -> bool:
    """Whether the task runs even if nothing reads what it writes."""
    is_check = bool(task.kind.fault) and task.operands[-1].writes
    return is_check or isinstance(task.kind, Block)
