"""Control flow in the IR: branches, loops and scans.

It lies inside a task of the kind `Block`, as a list of *parts*: tasks, labels, conditional jumps and scans. So the
list of tasks that a pass is given is always straight-line code.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from flatlite.compiler.ir.task import Kind, Step, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node


class Label(NamedTuple):
    """A place among a block's parts that a `Jump` can go to. Any hashable object will do as its name."""

    name: object


class Jump(NamedTuple):
    """A conditional branch: go to the `Label` named `label`, unless the byte at `condition` is set."""

    condition: View
    label: object


class Scan(NamedTuple):
    """A counted loop over a sequence, as in a recurrent layer: the `tasks` run `iterations` times.

    After each iteration, their views of each buffer in `advances` move on by so many bytes.
    """

    tasks: Sequence[Task]
    iterations: int
    advances: dict[Spec, int]


Part = Task | Scan | Jump | Label
# A pass rewrites a list of tasks. It is also given the buffers that others see, which must keep their place and
# contents.
Pass = Callable[[Sequence[Task], Collection[Spec]], list[Task]]


class Block(Kind):
    """The kind of a task that holds control flow, as a list of `parts`.

    To the passes it is one task that they cannot see into. Its sources are all the buffers that it shares with the
    tasks around it, and its targets are the variables among those. The grid is a single position.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts

    def __str__(self) -> str:
        return "block"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return False


def block(node: Node, parts: Sequence[Part], outer: Sequence[View | None]) -> Task:
    """A `Block` task that does the work of `node`.

    `outer` are views of the buffers that the parts share with the tasks around them. Resource variables, which are the
    variables that have an initial value, are shared without being listed.
    """
    tasks = list(tasks_in(parts))
    for task in tasks:
        attribute_to(task, node)
    used = (step.view.buffer for task in tasks for step in task.accesses())
    resources = [buffer for buffer in used if buffer.is_variable and buffer.value is not None]
    computed = [view.buffer for view in outer if view and view.buffer.value is None]  # constants need no sharing
    shared = [whole(buffer).insert(0) for buffer in dict.fromkeys([*computed, *resources])]
    variables = [view for view in shared if view.buffer.is_variable]
    return Task(Block(parts), (1,), sources=shared, targets=variables)


def tasks_in(parts: Sequence[Part]) -> Iterator[Task]:
    """The tasks among some parts, with those of scans. It does not look inside a nested block."""
    for part in parts:
        if isinstance(part, Scan):
            yield from part.tasks
        elif isinstance(part, Task):
            yield part


def attribute_to(task: Task, node: Node) -> None:
    """Make `node` the only node of a task, and of all the tasks inside it.

    Positions in a subgraph mean nothing outside it, so its work, and its faults, count as the calling node's.
    """
    task.nodes = [node]
    if isinstance(task.kind, Block):
        for inner in tasks_in(task.kind.parts):
            attribute_to(inner, node)


def run_pass(rewrite: Pass, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Run a pass on the tasks, and before that on each straight run of tasks inside their blocks, at any depth."""
    for task in tasks:
        if isinstance(task.kind, Block):
            block_shared = [step.view.buffer for step in task.operands]
            task.kind.parts = _rewritten_parts(rewrite, task.kind.parts, block_shared)
    return rewrite(tasks, shared)


def _rewritten_parts(rewrite: Pass, parts: Sequence[Part], shared: Collection[Spec]) -> list[Part]:
    """A block's parts, after a pass has run on each scan's body and on each run of consecutive tasks."""
    rewritten: list[Part] = []
    for are_tasks, run in groupby(parts, lambda part: isinstance(part, Task)):
        if are_tasks:
            tasks = list(tasks_in(list(run)))
            rewritten += run_pass(rewrite, tasks, shared)
            continue
        for part in run:
            if isinstance(part, Scan):
                part = part._replace(tasks=run_pass(rewrite, part.tasks, shared))
            rewritten.append(part)
    return rewritten
