"""Tasks: what bridges make of nodes, and what passes rewrite.

A task walks a grid of positions. At each, its core may compute results from its sources, and a chain of elementwise
steps takes those and any loads to its stores. Every view starts with the grid's axes, so one cut splits them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.compiler.ir.view import View, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels.epilogue import LOAD, RESULT, STORE, TABLE
from flatlite.jit.kernel_spec import Bound
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.schema.model import Array, Shape

SOURCE = "source"  # an array that the core reads for itself
TARGET = "target"  # one that it writes


class Unsupported(Exception):
    """A bridge has no native form for this node."""


class Step:
    """One value of a chain: a formula of earlier steps, or one of the kinds named in `kernels.chain` and above."""

    __slots__ = ("inputs", "meaning", "number", "view", "what")

    def __init__(
        self, what: Bound | str, inputs: Sequence["Step"] = (), view: Any = None, number: int = 0,
        meaning: "Meaning | None" = None,
    ) -> None:  # fmt: skip
        self.what, self.inputs, self.number, self.meaning = what, list(inputs), number, meaning
        self.view: View = view  # None for formulas and results

    @property
    def writes(self) -> bool:
        return self.what is STORE or self.what is TARGET


class Meaning(NamedTuple):
    """A step as a NumPy function of its last inputs, which have these types. By it, a step can become a table."""

    run: Callable[..., Array]
    dtypes: list[np.dtype[Any]]


Operand = Step | View | Spec


def step(operand: Operand) -> Step:
    if isinstance(operand, Step):
        return operand
    return Step(LOAD, view=whole(operand) if isinstance(operand, Spec) else operand)


def apply(formula: Callable[..., Any], *operands: Operand, **parameters: Any) -> Step:
    return Step(Bound(formula, parameters), [step(operand) for operand in operands])


def literal(number: Any, dtype: Any) -> Step:
    return apply(formulas.number, value=np.asarray(number).item(), dtype=np.dtype(dtype).name)


def result(number: int = 0) -> Step:
    return Step(RESULT, number=number)


def table(view: View) -> Step:
    return Step(TABLE, view=view.strided((), ()))


class Specialised(NamedTuple):
    """A core's kernel for one set of views, which all start with the axes `grid`."""

    kernel: Bound
    grid: Shape
    inner: int  # how many of the grid's last axes the kernel walks itself
    views: list[View]


class Core(ABC):
    """The part of a task that is not elementwise."""

    is_integer = False  # its multiply-adds are those of 8- or 16-bit numbers
    is_cacheable = True  # its kernel's name says all about its code
    fault = ""  # what a failure of its kernel means; `{}` stands for the culprit

    def accepts(self, task: "Task", step: Step, view: View) -> bool:
        """Whether `step` may use `view` in place of its own. Vectors run along the grid's last axis."""
        return task.grid[-1] == 1 or view.strides[len(task.grid) - 1] in (1, step.view.strides[len(task.grid) - 1])

    def granule(self, task: "Task", axis: int) -> int:
        """The grid can be cut along `axis` at multiples of this."""
        return 16 if axis == len(task.grid) - 1 else 1

    def work(self, task: "Task") -> float:
        """Vector operations for each vector of results."""
        return prod(task.sources[0].view.shape[len(task.grid) :])

    def multiply_adds(self, task: "Task") -> int:
        return 0

    @abstractmethod
    def specialise(self, task: "Task", grid: Shape, views: list[View], target: Target) -> Specialised: ...


class Task:
    def __init__(
        self, core: Core, grid: Shape, stores: Iterable[tuple[View, Operand]], sources: Iterable[View] = (),
        targets: Iterable[View] = (),
    ) -> None:  # fmt: skip
        self.core, self.grid = core, grid
        self.nodes: list[Node] = []  # those whose work it does; the first is the one that made it
        self.steps = [Step(SOURCE, view=view) for view in sources] + [Step(TARGET, view=view) for view in targets]
        self.sources = list(self.steps)
        self.steps += _copied(in_order(Step(STORE, [step(value)], view) for view, value in stores))
        for chained in self.steps[len(self.sources) :]:
            if chained.view:
                chained.view = chained.view.broadcast(grid)

    def accesses(self) -> list[Step]:
        return [step for step in self.steps if step.view]

    def keep_only(self, stores: Iterable[Step]) -> None:
        self.steps = self.sources + in_order(stores)

    @property
    def is_copy(self) -> bool:
        first, last = self.steps[0], self.steps[-1]
        return len(self.steps) == 2 and first.what is LOAD and first.view.dtype == last.view.dtype

    @property
    def cost(self) -> float:
        """Very roughly, cycles."""
        *outer, columns = self.grid
        is_short = columns < 8 and any(s.view.strides[len(outer) - 1] not in (0, columns) for s in self.accesses())
        return prod(outer) * (8 if is_short else columns) * (self.core.work(self) + 2 * len(self.steps)) / 16

    def row_axis(self) -> int | None:
        """The axis that can be cut and along which the task moves furthest through its activations."""
        views = [step.view for step in self.accesses() if step.view.buffer.value is None]
        axes = [axis for axis, extent in enumerate(self.grid) if extent > self.core.granule(self, axis)]
        return max(axes, key=lambda axis: sum([view.strides[axis] for view in views]), default=None)


def _copied(steps: Iterable[Step]) -> list[Step]:
    """Bridges may give one expression to several tasks, and passes change steps in place."""
    copies: dict[Step, Step] = {}
    for old in steps:
        copies[old] = Step(old.what, [copies[earlier] for earlier in old.inputs], old.view, old.number, old.meaning)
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
