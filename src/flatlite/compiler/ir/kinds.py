"""The few kinds of task that have kernels."""

from collections.abc import Callable, Mapping
from typing import Any

from flatlite.base.arrays import Array, Shape
from flatlite.compiler.ir.task import Expression, Kind, Role, Step, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.targets import Dot
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import statically_equal, sym_max


class Elementwise(Kind):
    """It has only an epilogue."""

    is_light = True

    def __str__(self) -> str:
        return "elementwise"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return True

    def granule(self, task: Task, axis: int) -> int:
        return (
            64
            if any(step.role is Role.STORE and statically_equal(step.view.strides[axis], 1) for step in task.steps)
            else 1
        )

    def work(self, task: Task) -> float:
        return 0


ELEMENTWISE = Elementwise()


def assign(out: View | Spec, value: Expression) -> Task:
    """The task `out[...] = value`, with broadcasting."""
    return assign_all({whole(out) if isinstance(out, Spec) else out: value})


def assign_all(stores: Mapping[View, Expression]) -> Task:
    return Task(ELEMENTWISE, next(iter(stores)).shape or (1,), stores)


class MatMul(Kind):
    """Sources: x, weights and each sum's first value. The grid ends in [pixels…, channels].

    A tile is `across` channels wide, and packed weights lie in a `panel` of so many. Both are chosen after fusion.
    If it `has_gaps`, float weights of −0 only fill the matrix, and pass on no NaN or infinity.
    """

    def __init__(self, dot: Dot, across: int = 0, panel: int = 0, *, has_gaps: bool = False) -> None:
        self.dot, self.across, self.panel = dot, across, panel
        self.has_gaps = has_gaps
        self.is_integer = dot.total == "int32"

    def __str__(self) -> str:
        return (
            f"matmul {self.dot.x}"
            + (" with gaps" if self.has_gaps else "")
            + f", {self.across} across" * bool(self.across)
            + f", panel {self.panel}" * bool(self.panel)
        )

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.operands[0]:
            return self.dot.group == 1 or view.strides[-1] == 1
        return super().accepts(task, step, view)

    def granule(self, task: Task, axis: int) -> int:
        return max(self.across, self.panel) if axis == len(task.grid) - 1 else 1

    def work(self, task: Task) -> float:
        weights = task.operands[1].view
        waiting = weights.bytes_touched() * 1.5 / weights.size  # where few rows share each weight
        return super().work(task) * (1 / self.dot.group + waiting)

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size


def matmul(
    dot: Dot, x: View, weights: View, start: View, out: View, value: Expression, *, has_gaps: bool = False
) -> Task:
    """x is [*pixels, *taps, depth], weights are [*batch, channels, *taps, depth], and out is [*pixels, channels].

    The weights' batch axes broadcast against the pixel axes. `value` is what to store of the `result()`.
    """
    grid, rank = out.shape, len(out.shape) - 1
    sources = x.insert(rank, grid[-1]), weights.broadcast(grid + x.shape[rank:]), start.broadcast(grid)
    return Task(MatMul(dot, has_gaps=has_gaps), grid, {out: value}, sources=sources)


class Reduce(Kind):
    """Combines the axes that its source has beyond the grid's. `how` is "dot" for a source, weights and a bias."""

    def __init__(self, how: str, dtype: Any) -> None:
        self.how, self.dtype = how, str(dtype)

    def __str__(self) -> str:
        return f"reduce {self.how} {self.dtype}"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.operands[0] and self.how != "dot":
            return 1 in (view.strides[-1], view.strides[len(task.grid) - 1])
        return super().accepts(task, step, view) or self.goes_by_rows(task.grid, task.operands[0].view)

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size if self.how == "dot" else 0

    def goes_by_rows(self, grid: Shape, x: View) -> bool:
        """Whether its vectors run along what is combined, and not along the grid."""
        return self.how != "dot" and x.strides[-1] == 1 and (x.strides[len(grid) - 1] != 1 or grid[-1] == 1)


class Kernel(Kind):
    """Any other kernel. It walks the last `inner` axes of the grid itself, and all axes beyond the grid's."""

    def __init__(self, function: Callable[..., Any], inner: int = 0, fault: str = "", **parameters: Any) -> None:
        self.kernel, self.inner, self.fault = KernelSpec(function, parameters), inner, fault

    def __str__(self) -> str:
        return f"kernel {self.kernel.function.__name__}"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        old = step.view
        walked = range(len(task.grid) - self.inner, len(old.shape))
        return all(
            view.strides[axis] == 1
            for axis in walked
            if old.strides[axis] == 1 and not statically_equal(old.shape[axis], 1)
        )

    def granule(self, task: Task, axis: int) -> int:
        return super().granule(task, axis) if self.inner else 1

    def work(self, task: Task) -> float:
        return (4 if self.inner else 24) * super().work(task)


class Gather(Kernel):
    """A kernel that reads its first source only where its indices point, however large that source is."""

    def work(self, task: Task) -> float:
        return 4


class Update(Kernel):
    """Its target is its first source with a change, and may be the same memory."""

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return step in task.operands[1:-1] or all(
            extent == 1 or new == old
            for extent, new, old in zip(view.shape, view.strides, step.view.strides, strict=True)
        )

    def work(self, task: Task) -> float:
        return task.operands[1].view.size


class WinogradOutput(Kernel):
    """The output transform of a float Winograd convolution. It seldom reads the filter that is among its sources."""

    is_light = True

    def work(self, task: Task) -> float:
        return 4 * task.operands[0].view.shape[-1]


class Attention(Kind):
    """Sources: queries, keys, values, each query's span of keys, and the masks that `scoring` loads.

    The grid ends in [queries, a value's width].
    """

    def __init__(self, scoring: tuple[Any, ...], beta: float) -> None:
        self.scoring, self.beta = scoring, beta

    def __str__(self) -> str:
        formulas = [step.formula for step in self.scoring if step.formula]
        names = [formula.parameters.get("name", formula.function.__name__) for formula in formulas]
        return "attention" + f", scored by {' '.join(names)}" * bool(names)

    def granule(self, task: Task, axis: int) -> int:
        return {len(task.grid) - 1: int(task.grid[-1]), len(task.grid) - 2: 16}.get(axis, 1)

    def work(self, task: Task) -> float:
        queries, width = task.grid[-2:]
        keys, depth = task.operands[1].view.shape[-2:]
        waste = sym_max(queries, 8) / queries  # vectors run along the queries
        return 1.5 * keys * (1 + depth / width) * waste

    def multiply_adds(self, task: Task) -> int:
        return task.operands[1].view.at(-3, 0).size + task.operands[2].view.size


class SmallMatMul(Kind):
    """Sources: x, and weights of so many `bits`, in blocks; and each block's start. The grid is [rows, channels]."""

    is_integer = True

    def __init__(self, bits: int, scales: Array | None) -> None:
        self.bits, self.scales = bits, scales

    def __str__(self) -> str:
        return f"matmul of {self.bits} bits"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return view.strides[-1] == 1

    def granule(self, task: Task, axis: int) -> int:
        return 64 if axis else 1

    def work(self, task: Task) -> float:
        return super().work(task) * (0.25 + 0.75 / task.grid[0])

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size
