"""Control flow among tasks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from flatlite.compiler.ir.task import Kind, Step, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node


class Label(NamedTuple):
    name: object


class Jump(NamedTuple):
    """Go to `label` unless the byte at `condition` is set."""

    condition: View
    label: object


class Scan(NamedTuple):
    """Tasks that run `turns` times. After each turn, their views of some buffers move on by so many bytes."""

    tasks: Sequence[Task]
    iterations: int
    advances: dict[Spec, int]


Part = Task | Scan | Jump | Label
# A pass is also given the buffers that others see, which must keep their place and contents.
Pass = Callable[[Sequence[Task], Collection[Spec]], list[Task]]


class Block(Kind):
    """To the passes, a block is one task that they cannot see into."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts

    def __str__(self) -> str:
        return "block"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return False


def block(node: Node, parts: Sequence[Part], outer: Sequence[View | None]) -> Task:
    """`outer` are the buffers that the parts share with the tasks around them, besides resource variables."""
    tasks = list(tasks_in(parts))
    for task in tasks:
        attribute(task, node)
    used = (step.view.buffer for task in tasks for step in task.accesses())
    resources = [buffer for buffer in used if buffer.is_variable and buffer.value is not None]
    computed = [view.buffer for view in outer if view and view.buffer.value is None]  # constants need no sharing
    shared = [whole(buffer).insert(0) for buffer in dict.fromkeys([*computed, *resources])]
    return Task(Block(parts), (1,), sources=shared, targets=[view for view in shared if view.buffer.is_variable])


def tasks_in(parts: Sequence[Part]) -> Iterator[Task]:
    for part in parts:
        yield from part.tasks if isinstance(part, Scan) else [part] if isinstance(part, Task) else []


def attribute(task: Task, node: Node) -> None:
    """Positions in a subgraph mean nothing outside it, so its work, and its faults, count as the calling node's."""
    task.nodes = [node]
    for inner in tasks_in(task.kind.parts) if isinstance(task.kind, Block) else ():
        attribute(inner, node)


def everywhere(rewrite: Pass, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Rewrite the tasks, and before that each straight run of tasks inside their blocks."""
    for task in tasks:
        if isinstance(task.kind, Block):
            inside = partial(everywhere, rewrite, shared=[step.view.buffer for step in task.operands])
            parts: list[Part] = []
            for is_straight, run in groupby(task.kind.parts, lambda part: isinstance(part, Task)):
                if is_straight:
                    parts += inside(list(tasks_in(list(run))))
                else:
                    parts += [p._replace(tasks=inside(p.tasks)) if isinstance(p, Scan) else p for p in run]
            task.kind.parts = parts
    return rewrite(tasks, shared)
