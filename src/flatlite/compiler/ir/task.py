"""Tasks: what lowering rules make of nodes, and what passes rewrite.

A task walks a grid of positions. At each, its kind may compute results from its sources, and an epilogue of elementwise
steps takes those and any loads to its stores. Every view starts with the grid's axes, so one cut splits them all.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum, auto
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.compiler.ir.view import View, whole
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import size_hint, statically_equal, sym_max, unmarked


class Unsupported(Exception):
    """There is no native form for this node."""


def need(condition: object, reason: str) -> None:
    """Leave the node to the next back end unless `condition` holds."""
    if not condition:
        raise Unsupported(reason)


class Role(StrEnum):
    """What a step does. The first two are for the task's kind, and the others make up its epilogue."""

    SOURCE = auto()  # an array that the kind reads
    TARGET = auto()  # one that it writes
    RESULT = auto()  # what it computed at this position
    LOAD = auto()  # an array's element at this position
    TABLE = auto()  # a function that indexes an array
    FORMULA = auto()
    STORE = auto()

    __repr__ = str.__repr__  # it is part of a kernel's name


class Meaning(NamedTuple):
    """A step as a NumPy function of its last inputs, which have these types. By it, a step can become a table."""

    run: Callable[..., Array]
    dtypes: list[np.dtype[Any]]


class Step:
    __slots__ = ("formula", "inputs", "meaning", "number", "role", "view", "writes")

    def __init__(
        self, role: Role, inputs: Sequence["Step"] = (), view: Any = None, formula: KernelSpec | None = None,
        number: int = 0, meaning: Meaning | None = None,
    ) -> None:  # fmt: skip
        self.role, self.inputs, self.formula, self.meaning = role, list(inputs), formula, meaning
        self.view: View = view  # None for formulas and results
        self.number = number  # which of the kind's results it is
        self.writes = role in (Role.STORE, Role.TARGET)

    def copy(self, copies: Mapping["Step", "Step"]) -> "Step":
        """The same step, taking the copies of its inputs."""
        inputs = [copies[earlier] for earlier in self.inputs]
        return Step(self.role, inputs, self.view, self.formula, self.number, self.meaning)


Expression = Step | View | Spec


def step(value: Expression) -> Step:
    if isinstance(value, Step):
        return value
    return Step(Role.LOAD, view=whole(value) if isinstance(value, Spec) else value)


def apply(formula: Callable[..., Any], *operands: Expression, **parameters: Any) -> Step:
    return Step(Role.FORMULA, [step(operand) for operand in operands], formula=KernelSpec(formula, parameters))


def result(number: int = 0) -> Step:
    return Step(Role.RESULT, number=number)


def table(view: View) -> Step:
    return Step(Role.TABLE, view=view.strided((), ()))


class Kind:
    """The part of a task that is not elementwise."""

    is_integer = False  # its multiply-adds are those of 8- or 16-bit numbers
    is_opaque = False  # its kernel's name does not say all about its code
    is_light = False  # it does little for each element, and needs no weights in the cache
    takes_sizes = True  # its kernel can be given extents and strides at run time
    fault = ""  # what a failure of its kernel means; `{}` stands for the culprit

    def accepts(self, task: "Task", step: Step, view: View) -> bool:
        """Whether `step` may use `view` in place of its own. Vectors run along the grid's last axis."""
        return statically_equal(task.grid[-1], 1) or view.strides[len(task.grid) - 1] in (
            1,
            step.view.strides[len(task.grid) - 1],
        )

    def granule(self, task: "Task", axis: int) -> int:
        """The grid can be cut along `axis` at multiples of this."""
        return 16 if axis == len(task.grid) - 1 else 1

    def work(self, task: "Task") -> float:
        """Vector operations for each vector of results."""
        return prod(task.operands[0].view.shape[len(task.grid) :])

    def multiply_adds(self, task: "Task") -> int:
        return 0


class Task:
    def __init__(
        self, kind: Kind, grid: Shape, stores: Mapping[View, Expression] = {}, *, sources: Iterable[View] = (),
        targets: Iterable[View] = (),
    ) -> None:  # fmt: skip
        self.kind, self.grid = kind, grid
        self.nodes: list[Node] = []  # those whose work it does; the first is the one that made it
        self.constants_depend_on_shape = False  # as its node's do, which may be one inside a called subgraph
        self.operands = [Step(Role.SOURCE, view=view) for view in sources]
        self.operands += [Step(Role.TARGET, view=view) for view in targets]
        epilogue = _copied(in_order(Step(Role.STORE, [step(value)], view) for view, value in stores.items()))
        for each in epilogue:
            each.view = each.view and each.view.broadcast(grid)
        self.steps = self.operands + epilogue

    @property
    def epilogue(self) -> list[Step]:
        return self.steps[len(self.operands) :]

    def accesses(self) -> list[Step]:
        return [step for step in self.steps if step.view]

    def take_on(self, nodes: Iterable[Node]) -> None:
        self.nodes += [node for node in nodes if all(node is not known for known in self.nodes)]

    def keep_only(self, stores: Iterable[Step]) -> None:
        self.steps = self.operands + in_order(stores)

    def cut(self, axis: int, start: int, count: int) -> "Task":
        """The same task over `count` positions of one axis of the grid."""
        part = Task(self.kind, (*self.grid[:axis], count, *self.grid[axis + 1 :]))
        part.nodes = self.nodes
        part.steps = _copied(self.steps)
        part.operands = part.steps[: len(self.operands)]
        for step in part.accesses():
            step.view = step.view.cut(axis, start, count)
        return part

    @property
    def is_empty(self) -> bool:
        return not all(self.grid)

    @property
    def is_copy(self) -> bool:
        first, last = self.steps[0], self.steps[-1]
        return len(self.steps) == 2 and first.role is Role.LOAD and first.view.dtype == last.view.dtype

    @cached_property
    def cost(self) -> float:
        """An estimate of its cycles. It is for the schedule, when the task no longer changes.

        In a trace it is a symbol, so that it holds for every size that the plan is replayed at.
        """
        *outer, columns = map(unmarked, self.grid)
        row_strides = (size_hint(step.view.strides[len(outer) - 1]) for step in self.accesses())
        if size_hint(columns) < 8 and any(stride not in (0, size_hint(columns)) for stride in row_strides):
            columns = sym_max(columns, 8)  # short rows that cannot be joined each take a whole vector
        return prod(outer) * columns * ((self.kind.work(self) + 2 * len(self.steps)) / 16)

    @cached_property
    def row_axis(self) -> int | None:
        """The axis that can be cut and along which the task moves furthest through its activations."""
        views = [step.view for step in self.accesses() if step.view.buffer.value is None]
        axes = [axis for axis, extent in enumerate(self.grid) if size_hint(extent) > self.kind.granule(self, axis)]
        return max(axes, key=lambda axis: sum([size_hint(view.strides[axis]) for view in views]), default=None)


def _copied(steps: Iterable[Step]) -> list[Step]:
    """Rules may give one expression to several tasks, and passes change steps in place."""
    copies: dict[Step, Step] = {}
    for old in steps:
        copies[old] = old.copy(copies)
    return list(copies.values())


def in_order(last_steps: Iterable[Step]) -> list[Step]:
    """The steps and all that they need, each after its inputs."""
    ordered: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in ordered:
            for earlier in step.inputs:
                visit(earlier)
            ordered[step] = None

    for last in last_steps:
        visit(last)
    return list(ordered)
