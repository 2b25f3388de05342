"""Who reads and writes each buffer."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Sequence

from flatlite.compiler.ir.control import Block
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.ops.contract import Spec


class Users(dict[Step, Task]):
    """The steps that read a buffer, or those that write it, each with its task.

    Their times are kept in order, so that a question about them takes no pass over what may be thousands.
    """

    __slots__ = ("times",)

    def __init__(self) -> None:
        self.times: list[int] = []


class Usage:
    """Each element of a buffer is written once, before it is read, unless the buffer is a variable."""

    def __init__(self, tasks: Sequence[Task], shared: Collection[Spec]) -> None:
        self.time = {task: time for time, task in enumerate(tasks)}
        self.readers: dict[Spec, Users] = defaultdict(Users)
        self.writers: dict[Spec, Users] = defaultdict(Users)
        self._shared = set(shared)
        for task in tasks:
            for step in task.accesses():
                self.add(step, task)

    def add(self, step: Step, task: Task) -> None:
        users = (self.writers if step.writes else self.readers)[step.view.buffer]
        users[step] = task
        insort(users.times, self.time[task])

    def remove(self, step: Step) -> None:
        users = (self.writers if step.writes else self.readers)[step.view.buffer]
        del users.times[bisect_left(users.times, self.time[users.pop(step)])]

    def drop(self, task: Task) -> None:
        for step in task.accesses():
            self.remove(step)
        del self.time[task]

    def is_private(self, buffer: Spec) -> bool:
        return not buffer.is_variable and buffer not in self._shared

    def any_between(self, users: Users, start: int, stop: int) -> bool:
        return bisect_left(users.times, start) < bisect_left(users.times, stop)

    def only_writer(self, buffer: Spec) -> tuple[Step, Task] | None:
        writers = self.writers[buffer]
        return next(iter(writers.items())) if len(writers) == 1 else None

    def changes(self, buffer: Spec, after: Task, until: Task) -> bool:
        return self.any_between(self.writers[buffer], self.time[after], self.time[until] + 1)

    def tasks(self) -> list[Task]:
        return list(self.time)


def drop_unused(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Remove the stores that nothing reads, and the tasks that are left with none, unless they are there to check."""
    wanted, kept = set(shared), []
    for task in reversed(tasks):
        used = [s for s in task.steps if s.writes and (s.view.buffer in wanted or s.view.buffer.is_variable)]
        task.keep_only([step for step in used if step.role is Role.STORE])
        if used or (task.kind.fault and task.operands[-1].writes) or isinstance(task.kind, Block):
            wanted.update(step.view.buffer for step in task.accesses() if not step.writes)
            kept.append(task)
    return kept[::-1]
