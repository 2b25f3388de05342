"""Tasks and their steps: what lowering rules make of nodes, and what passes rewrite.

A task walks a grid of positions. At each, its kind may compute results from its sources, and an epilogue of elementwise
steps takes those and any loads to its stores. Every view starts with the grid's axes, so one cut splits them all.

A rule writes an epilogue as an expression, with `apply`, `result` and `table`. A view in it stands for a load:

    Task(kind, out.shape, {out: apply(formulas.maximum, result(), other)}, sources=[x])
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
from flatlite.shapes.sizes import plain_unless_traced, size_hint, statically_equal, sym_max

ROW_GRANULE = 16  # the lanes of the widest vector, so that cutting a row leaves whole vectors on any target

# A rough model of any CPU, for a task's cost.
NOMINAL_LANES = 8
ELEMENT_OPERATIONS_PER_CYCLE = 16
OPERATIONS_PER_STEP = 2


class Unsupported(Exception):
    """Raised while a node is lowered to say that it has no native form. The message is the reason."""


def need(condition: object, reason: str) -> None:
    """Leave the node to the next back end unless `condition` holds."""
    if not condition:
        raise Unsupported(reason)


class Role(StrEnum):
    """What a step does. Sources and targets are operands of the task's kind, and the others make up its epilogue."""

    SOURCE = auto()  # an array that the kind reads
    TARGET = auto()  # one that it writes
    RESULT = auto()  # what the kind computed at this position
    LOAD = auto()  # an array's element at this position
    TABLE = auto()  # a function that indexes an array
    FORMULA = auto()  # an elementwise function of its inputs
    STORE = auto()  # writes its input to an array's element at this position

    __repr__ = str.__repr__  # it is part of a kernel's name


class Meaning(NamedTuple):
    """What a step computes, as a NumPy function `run` of its last inputs, which have these `dtypes`.

    A pass can run it on every code, and replace the step with a table.
    """

    run: Callable[..., Array]
    dtypes: list[np.dtype[Any]]


class Step:
    """One line of a task: an operand of its kind, or one operation of its epilogue.

    Steps refer to their `inputs`, so an epilogue is a dataflow graph. They are compared by identity, and passes change
    them in place.

    To match a step, look at its `role` and then at:

        an operation   `formula.function`, such as `formulas.operate`, and `formula.parameters`, such as {"name": "mul"}
        a constant     a load whose `view.buffer` has a `value` and is not `is_variable`; or `formulas.number`, for a
                       number that a lowering rule wrote. In a trace, a `value` may hold symbols: ask `is_symbolic`

    To replace a step, put another in the `inputs` of those that use it. `Task.set_stores` then puts the epilogue back
    in order, and drops what is no longer used.
    """

    __slots__ = ("formula", "inputs", "meaning", "number", "role", "view", "writes")

    def __init__(
        self, role: Role, inputs: Sequence["Step"] = (), view: Any = None, formula: KernelSpec | None = None,
        number: int = 0, meaning: Meaning | None = None,
    ) -> None:  # fmt: skip
        self.role = role
        self.inputs = list(inputs)
        self.formula = formula
        self.meaning = meaning
        self.view: View = view  # None for formulas and results
        self.number = number  # which of the kind's results it is
        self.writes = role in (Role.STORE, Role.TARGET)

    def copy(self, copies: Mapping["Step", "Step"]) -> "Step":
        """The same step, taking the copies of its inputs."""
        inputs = [copies[earlier] for earlier in self.inputs]
        return Step(self.role, inputs, self.view, self.formula, self.number, self.meaning)


Expression = Step | View | Spec  # a view or a buffer stands for a load of it


def step(value: Expression) -> Step:
    """The expression as a step. A view, or a whole buffer, becomes a load."""
    if isinstance(value, Step):
        return value
    return Step(Role.LOAD, view=whole(value) if isinstance(value, Spec) else value)


def apply(formula: Callable[..., Any], *operands: Expression, **parameters: Any) -> Step:
    """A step that calls a formula of `kernels/` on the `operands`, with `parameters` as compile-time constants."""
    return Step(Role.FORMULA, [step(operand) for operand in operands], formula=KernelSpec(formula, parameters))


def result(number: int = 0) -> Step:
    """A step whose value is one of the results that the task's kind computes at each position."""
    return Step(Role.RESULT, number=number)


def table(view: View) -> Step:
    """A step whose value is a look-up table that starts where `view` does. It is an operand for `quantized.look_up`."""
    return Step(Role.TABLE, view=view.strided((), ()))


class Fault(NamedTuple):
    """The message for a kernel's failure, as a template for `str.format`.

    `{culprit}` stands for the value that the kernel refused, and `{0}`, `{1}` and so on for `sizes`. Those are kept
    apart from the text because they may be SymInts, which have other values in each instance of a template.
    """

    text: str
    sizes: tuple[int, ...] = ()


class Kind:
    """The part of a task that is not elementwise, such as a matrix product. Each subclass says what its operands are.

    Its methods tell the passes and the schedule what the kind's kernel allows, and what it costs.
    """

    is_integer = False  # its multiply-adds are those of 8- or 16-bit numbers
    is_opaque = False  # its kernel's name does not say all about its code
    is_light = False  # it does little for each element, and needs no weights in the cache
    takes_sizes = True  # its kernel can be given extents and strides at run time
    fault: Fault | None = None  # what a failure of its kernel means, if it can fail

    def accepts(self, task: "Task", step: Step, view: View) -> bool:
        """Whether the kernel still suits the task if a pass gives `step` this `view` in place of its own.

        Vectors run along the grid's last axis, so by default the stride there must become 1 or stay as it is.
        """
        last = len(task.grid) - 1
        return statically_equal(task.grid[last], 1) or view.strides[last] in (1, step.view.strides[last])

    def granule(self, task: "Task", axis: int) -> int:
        """The grid should be cut along `axis`, for threads or row tiles, only at multiples of this."""
        return ROW_GRANULE if axis == len(task.grid) - 1 else 1

    def work(self, task: "Task") -> float:
        """About how many vector operations each vector of results takes, without the epilogue.

        By default that is one for each element that the first source has at a position of the grid.
        """
        return prod(task.operands[0].view.shape[len(task.grid) :])

    def tables(self, task: "Task") -> Sequence[Step]:
        """The sources of which it reads only a few rows, chosen at run time. They need no copy, and no packing."""
        return ()

    def multiply_adds(self, task: "Task") -> int:
        """How many multiply-adds the whole task does, if it is a sum of products."""
        return 0


class Task:
    """One loop nest: a `kind` of computation at each position of a `grid`, and an epilogue that finishes it.

    `sources` and `targets` are the kind's operands. Their views start with the grid's axes, and may have more, such as
    the depth that a product sums over. `stores` maps each output of the epilogue to the expression that is stored
    there, and the views in those are broadcast to the grid.

    `steps` holds the `operands`, and then the epilogue, with each step after its inputs.
    """

    def __init__(
        self, kind: Kind, grid: Shape, stores: Mapping[View, Expression] = {}, *, sources: Iterable[View] = (),
        targets: Iterable[View] = (),
    ) -> None:  # fmt: skip
        self.kind = kind
        self.grid = grid
        self.nodes: list[Node] = []  # those whose work it does; the first is the one that made it
        self.constants_depend_on_shape = False  # as its node's do, which may be one inside a called subgraph
        self.operands = [Step(Role.SOURCE, view=view) for view in sources]
        self.operands += [Step(Role.TARGET, view=view) for view in targets]
        store_steps = [Step(Role.STORE, [step(value)], view) for view, value in stores.items()]
        epilogue = _copied(topological_order(store_steps))
        for each in epilogue:
            if each.view:
                each.view = each.view.broadcast(grid)
        self.steps = self.operands + epilogue

    @property
    def epilogue(self) -> list[Step]:
        return self.steps[len(self.operands) :]

    def accesses(self) -> list[Step]:
        """The steps that have a view, in order. Those views are the arrays that the task's kernel is given."""
        return [step for step in self.steps if step.view]

    def add_nodes(self, nodes: Iterable[Node]) -> None:
        """Record that the task now also does the work of these nodes, as it does after fusion."""
        self.nodes += [node for node in nodes if all(node is not known for known in self.nodes)]

    def set_stores(self, stores: Iterable[Step]) -> None:
        """Make the epilogue these stores and the steps that they need, which drops any dead code."""
        self.steps = self.operands + topological_order(stores)

    def cut(self, axis: int, start: int, count: int) -> "Task":
        """A copy of the task that covers only `count` positions, from `start`, of one axis of the grid."""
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
        """Whether it only loads one view and stores it in another of the same type."""
        first = self.steps[0]
        last = self.steps[-1]
        return len(self.steps) == 2 and first.role is Role.LOAD and first.view.dtype == last.view.dtype

    @cached_property
    def cost(self) -> float:
        """An estimate of its cycles. It is for the schedule, when the task no longer changes.

        In a trace it is a symbol, so that it holds for every size that the plan is replayed at.
        """
        *outer, columns = map(plain_unless_traced, self.grid)
        row_strides = (size_hint(step.view.strides[len(outer) - 1]) for step in self.accesses())
        is_short = size_hint(columns) < NOMINAL_LANES
        if is_short and any(stride not in (0, size_hint(columns)) for stride in row_strides):
            columns = sym_max(columns, NOMINAL_LANES)  # short rows that cannot be joined each take a whole vector
        positions = prod(outer) * columns
        operations = self.kind.work(self) + OPERATIONS_PER_STEP * len(self.steps)
        return positions * (operations / ELEMENT_OPERATIONS_PER_CYCLE)

    @cached_property
    def row_axis(self) -> int | None:
        """The axis along which to cut it into row tiles, or None if no axis is long enough to be cut.

        It is the one along which the task moves furthest through its activations, which is usually the outermost.
        """
        activations = [step.view for step in self.accesses() if step.view.buffer.value is None]

        def distance(axis: int) -> int:
            return sum([size_hint(view.strides[axis]) for view in activations])

        axes = [axis for axis, extent in enumerate(self.grid) if size_hint(extent) > self.kind.granule(self, axis)]
        return max(axes, key=distance, default=None)


def _copied(steps: Iterable[Step]) -> list[Step]:
    """Copies of steps that are in order, which refer to each other as the originals do.

    A task needs its own, since rules may give one expression to several tasks, and passes change steps in place.
    """
    copies: dict[Step, Step] = {}
    for old in steps:
        copies[old] = old.copy(copies)
    return list(copies.values())


def topological_order(last_steps: Iterable[Step]) -> list[Step]:
    """The steps and all that they need, in topological order: each comes after its inputs."""
    ordered: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in ordered:
            for earlier in step.inputs:
                visit(earlier)
            ordered[step] = None

    for last in last_steps:
        visit(last)
    return list(ordered)
