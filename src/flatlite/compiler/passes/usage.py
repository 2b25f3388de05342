"""Use-def information for the passes: who reads and writes each buffer, and when."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Sequence

from flatlite.compiler.ir.task import Step, Task
from flatlite.ops.contract import Spec


class Users(dict[Step, Task]):
    """The steps that read a buffer, or those that write it, each with its task.

    Their times are kept in order, so that a question about them takes no pass over what may be thousands.
    """

    __slots__ = ("times",)

    def __init__(self) -> None:
        self.times: list[int] = []


class Usage:
    """An index of each buffer's readers and writers in a list of tasks. A task's *time* is its position in the list.

    Each element of a buffer is written once, before it is read, unless the buffer is a variable. A pass that changes
    a step's buffer keeps the index true by `remove` before and `add` after.
    """

    def __init__(self, tasks: Sequence[Task], shared: Collection[Spec]) -> None:
        self.time = {task: time for time, task in enumerate(tasks)}
        self.readers: dict[Spec, Users] = defaultdict(Users)
        self.writers: dict[Spec, Users] = defaultdict(Users)
        self._shared = set(shared)
        for task in tasks:
            for step in task.accesses():
                self.add(step, task)

    def add(self, step: Step, task: Task) -> None:
        """Record a step of `task` as a reader or a writer of its buffer."""
        users = self._users_like(step)
        users[step] = task
        insort(users.times, self.time[task])

    def remove(self, step: Step) -> None:
        """Forget a step as a reader or a writer of its buffer. It stays in its task."""
        users = self._users_like(step)
        task = users.pop(step)
        del users.times[bisect_left(users.times, self.time[task])]

    def drop(self, task: Task) -> None:
        """Take a task out of the list. The others keep their times."""
        for step in task.accesses():
            self.remove(step)
        del self.time[task]

    def is_private(self, buffer: Spec) -> bool:
        """Whether only these tasks see the buffer, and only within one run, so that a pass may move or remove it."""
        return not buffer.is_variable and buffer not in self._shared

    def any_between(self, users: Users, start: int, stop: int) -> bool:
        """Whether any of the users has a time from `start` up to, but not including, `stop`."""
        return bisect_left(users.times, start) < bisect_left(users.times, stop)

    def only_writer(self, buffer: Spec) -> tuple[Step, Task] | None:
        """The step that writes the buffer, with its task, if there is exactly one."""
        writers = self.writers[buffer]
        return next(iter(writers.items())) if len(writers) == 1 else None

    def is_written_between(self, buffer: Spec, first: Task, last: Task) -> bool:
        """Whether any task from `first` to `last`, both included, writes the buffer."""
        return self.any_between(self.writers[buffer], self.time[first], self.time[last] + 1)

    def tasks(self) -> list[Task]:
        """The tasks that have not been dropped, in order."""
        return list(self.time)

    def _users_like(self, step: Step) -> Users:
        """The writers of the step's buffer if it writes, and otherwise the readers."""
        index = self.writers if step.writes else self.readers
        return index[step.view.buffer]
