"""Control flow among tasks."""

from collections.abc import Sequence
from typing import NamedTuple

from flatlite.compiler.ir.task import Core, Specialised, Step, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.schema.model import Shape


class Label(NamedTuple):
    name: object


class Jump(NamedTuple):
    """Go to `label` unless the byte at `condition` is set."""

    condition: View
    label: object


class Scan(NamedTuple):
    """Tasks that run `turns` times. After each turn, their views of some buffers move on by so many bytes."""

    tasks: Sequence[Task]
    turns: int
    advances: dict[Spec, int]


Part = Task | Scan | Jump | Label


class Block(Core):
    """To the passes, a block is one task that they cannot see into."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return False

    def specialise(self, task: Task, grid: Shape, views: list[View], target: Target) -> Specialised:
        raise AssertionError("a block is scheduled part by part")


def block(node: Node, parts: Sequence[Part], outer: Sequence[View | None]) -> Task:
    """`outer` are the buffers that the parts share with the tasks around them, besides resource variables."""
    tasks = [part for part in parts if isinstance(part, Task)]
    tasks += [task for part in parts if isinstance(part, Scan) for task in part.tasks]
    for task in tasks:
        attribute(task, node)
    used = (step.view.buffer for task in tasks for step in task.accesses())
    resources = [buffer for buffer in used if buffer.is_variable and buffer.value is not None]
    shared = [whole(buffer).insert(0) for buffer in dict.fromkeys([*(v.buffer for v in outer if v), *resources])]
    return Task(Block(parts), (1,), [], shared, [view for view in shared if view.buffer.is_variable])


def attribute(task: Task, node: Node) -> None:
    """Positions in a subgraph mean nothing outside it, so its work, and its faults, count as the calling node's."""
    task.nodes = [node]
    for part in task.core.parts if isinstance(task.core, Block) else ():
        for inner in part.tasks if isinstance(part, Scan) else [part] if isinstance(part, Task) else []:
            attribute(inner, node)
