"""The kinds of task that have kernels, with the operands of each. `schedule/specialise.py` picks their kernels.

In the layouts here, `*grid` stands for the axes of the task's grid, with which every view starts. An operand has a
stride of 0 along those that it does not depend on. The numbers in the `work` methods are rough estimates, which
steer the schedule and never change a result.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from flatlite.base.arrays import Array, Shape
from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.task import ROW_GRANULE, Expression, Fault, Kind, Role, Step, Task
from flatlite.compiler.ir.view import View, whole
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.targets import Dot
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import size_hint, statically_equal, sym_max

WIDE_GRANULE = 4 * ROW_GRANULE  # for a kernel that takes up to four vectors at once


class Elementwise(Kind):
    """The kind of a task that is only an epilogue: it has no operands and no results, and takes any strides."""

    is_light = True

    def __str__(self) -> str:
        return "elementwise"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return True

    def granule(self, task: Task, axis: int) -> int:
        for step in task.steps:
            if step.role is Role.STORE and statically_equal(step.view.strides[axis], 1):
                return WIDE_GRANULE
        return 1

    def work(self, task: Task) -> float:
        return 0


ELEMENTWISE = Elementwise()


def assign(out: View | Spec, value: Expression) -> Task:
    """The task `out[...] = value`, with broadcasting."""
    return assign_all({whole(out) if isinstance(out, Spec) else out: value})


def assign_all(stores: Mapping[View, Expression]) -> Task:
    """One elementwise task with several outputs of one shape, whose expressions may share steps."""
    first_output = next(iter(stores))
    grid = first_output.shape or (1,)  # a grid has at least one axis
    return Task(ELEMENTWISE, grid, stores)


class MatMul(Kind):
    """A matrix product or a convolution, by the GEMM microkernel with the multiply-add instruction `dot`.

    The grid ends in [*pixels, channels], and the one result is the sum of products. The sources are:

        x        [*grid, *taps, depth]   the same for every channel
        weights  [*grid, *taps, depth]
        start    [*grid]                 each sum's first value, such as a bias

    A register tile is `across` channels wide, and packed weights lie in panels of `panel` channels. Both are 0 until
    they are chosen, after fusion, and `panel` stays 0 if the weights are not constant.
    If it `has_gaps`, float weights of −0 only fill the matrix, and pass on no NaN or infinity.
    """

    def __init__(self, dot: Dot, across: int = 0, panel: int = 0, *, has_gaps: bool = False) -> None:
        self.dot = dot
        self.across = across
        self.panel = panel
        self.has_gaps = has_gaps
        self.is_integer = dot.total == "int32"

    def __str__(self) -> str:
        text = f"matmul {self.dot.x}"
        if self.has_gaps:
            text += " with gaps"
        if self.across:
            text += f", {self.across} across"
        if self.panel:
            text += f", panel {self.panel}"
        return text

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.operands[0]:
            return self.dot.group == 1 or view.strides[-1] == 1  # a group of x is loaded as one word
        return super().accepts(task, step, view)

    def granule(self, task: Task, axis: int) -> int:
        return max(self.across, self.panel) if axis == len(task.grid) - 1 else 1

    def work(self, task: Task) -> float:
        weights = task.operands[1].view
        memory_wait = weights.bytes_touched() * 1.5 / weights.size  # it matters where few rows share each weight
        return super().work(task) * (1 / self.dot.group + memory_wait)

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size


def matmul(
    dot: Dot, x: View, weights: View, start: View, out: View, value: Expression, *, has_gaps: bool = False
) -> Task:
    """A `MatMul` task that stores `value`, an expression of the `result()`, in `out`.

    x is [*pixels, *taps, depth], weights are [*batch, channels, *taps, depth], and out is [*pixels, channels].
    The weights' batch axes broadcast against the pixel axes, and `start` against the output.
    """
    grid = out.shape
    pixel_axes = len(grid) - 1
    summed_axes = x.shape[pixel_axes:]
    sources = x.insert(pixel_axes, grid[-1]), weights.broadcast(grid + summed_axes), start.broadcast(grid)
    return Task(MatMul(dot, has_gaps=has_gaps), grid, {out: value}, sources=sources)


class Blocking(NamedTuple):
    """How a sparse product is cut up. The packed weights and the kernel must agree on it."""

    pixels: int  # the most in a block, in whole vectors
    slice: int  # of the depth; the last may be shorter
    panel: int  # of the channels, in whole vectors; the last may be shorter


class SparseMatMul(Kind):
    """A float32 matrix product that skips its weights of zero. `density` is the share of the others.

    The grid is [*pixels, channels], and the one result is the sum of products. The sources are:

        x        [*grid, depth]   the same for every channel
        weights  [*grid, depth]   the same for every pixel; once they are packed, [*grid, words]
        start    [*grid]          each sum's first value, the same for every pixel
    """

    def __init__(self, blocking: Blocking, density: float) -> None:
        self.blocking = blocking
        self.density = density

    def __str__(self) -> str:
        return f"sparse matmul, density {self.density:.2f}"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.operands[0]:
            return view.strides[-1] == 1
        if step.writes and view.buffer.is_variable:
            return False  # the epilogue may read it too, and the kernel may do its last pixel several times
        return super().accepts(task, step, view)

    def granule(self, task: Task, axis: int) -> int:
        """A panel of channels, or so many positions along an axis of pixels that they fill half of a block."""
        if axis == len(task.grid) - 1:
            return self.blocking.panel
        inner_pixels = prod(map(size_hint, task.grid[axis + 1 : -1]))
        return ceil_div(self.blocking.pixels // 2, inner_pixels)

    def work(self, task: Task) -> float:
        transposing = 8
        return 2 * self.density * super().work(task) + transposing

    def multiply_adds(self, task: Task) -> int:
        *_, channels, depth = task.operands[0].view.shape
        return prod(task.grid[:-1]) * round(self.density * size_hint(channels) * size_hint(depth))


class Reduce(Kind):
    """A reduction, a pool or a depthwise convolution, whose one result has the type `dtype`.

    The source is [*grid, *window], and `how` combines each window: "sum", "product", "max" or "min".
    For a depthwise convolution `how` is "dot", and there are two more sources: the weights, and a bias of [*grid].
    """

    def __init__(self, how: str, dtype: Any) -> None:
        self.how = how
        self.dtype = str(dtype)

    def __str__(self) -> str:
        return f"reduce {self.how} {self.dtype}"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.operands[0] and self.how != "dot":
            # Vectors can run along either the window or the grid.
            return 1 in (view.strides[-1], view.strides[len(task.grid) - 1])
        return super().accepts(task, step, view) or self.goes_by_rows(task.grid, task.operands[0].view)

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size if self.how == "dot" else 0

    def goes_by_rows(self, grid: Shape, x: View) -> bool:
        """Whether its vectors run along the window of the source `x`, and not along the grid."""
        return self.how != "dot" and x.strides[-1] == 1 and (x.strides[len(grid) - 1] != 1 or grid[-1] == 1)


class Kernel(Kind):
    """A task that names its own kernel: a `function` in `kernels/`, whose arrays are the sources and then the targets.

    The function walks the last `inner` axes of the grid itself, and all axes beyond the grid's. It is called for each
    position of the other axes. `parameters` are its compile-time constants, and `fault` is as in `Kind`.
    """

    def __init__(
        self, function: Callable[..., Any], inner: int = 0, fault: Fault | None = None, **parameters: Any
    ) -> None:
        self.kernel = KernelSpec(function, parameters)
        self.inner = inner
        self.fault = fault

    def __str__(self) -> str:
        return f"kernel {self.kernel.function.__name__}"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        """An axis that the function walks must keep a stride of 1, if it has one."""
        old = step.view
        for axis in range(len(task.grid) - self.inner, len(old.shape)):
            was_dense = old.strides[axis] == 1 and not statically_equal(old.shape[axis], 1)
            if was_dense and view.strides[axis] != 1:
                return False
        return True

    def granule(self, task: Task, axis: int) -> int:
        return super().granule(task, axis) if self.inner else 1

    def work(self, task: Task) -> float:
        per_element = 4 if self.inner else 24
        return per_element * super().work(task)


class Gather(Kernel):
    """A kernel that reads its first source only where its indices point, however large that source is.

    The sources are x, as [*grid, *indexed axes], and the indices, as [*grid, results, an index for each such axis].
    """

    def work(self, task: Task) -> float:
        return 4

    def tables(self, task: Task) -> Sequence[Step]:
        return task.operands[:1]


class RowProducts(Kernel):
    """Dot products of queries with chosen rows of a table, however large that is. The grid is [queries, candidates].

    The first result is the dot product, and each table after the weights gives one more. The sources are:

        x        [*grid, depth]        the same for every candidate
        lookup   [*grid]               the chosen rows
        weights  [*grid, rows, depth]
        tables   [*grid, rows]         any number of them, such as a bias
    """

    def __init__(self, function: Callable[..., Any], fault: Fault, *, is_integer: bool) -> None:
        super().__init__(function, inner=2, fault=fault)
        self.is_integer = is_integer

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        """The kernel reads a query once for all its candidates, and a table the same way for all queries."""
        if step is task.operands[0]:
            return view.strides[1] == 0 and view.strides[2] == step.view.strides[2]
        if step in self.tables(task):
            return view.strides[:2] == (0, 0) and view.strides[-1] == step.view.strides[-1]
        return True

    def work(self, task: Task) -> float:
        row_bytes = task.operands[0].view.shape[-1] * task.operands[2].view.dtype.itemsize
        return 4 * row_bytes + 256  # each row comes from memory, after a wait

    def tables(self, task: Task) -> Sequence[Step]:
        return task.operands[2:]

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size


class Update(Kernel):
    """A kernel whose target is its first source with a change, so that the two may be the same memory.

    The sources are the array, the patch to write into it, and where the patch starts. The grid is a single position.
    """

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        """The patch and its start may have any strides, but the array and the target must keep theirs."""
        if step in task.operands[1:-1]:
            return True
        axes = zip(view.shape, view.strides, step.view.strides, strict=True)
        return all(extent == 1 or new_stride == old_stride for extent, new_stride, old_stride in axes)

    def work(self, task: Task) -> float:
        return task.operands[1].view.size


class WinogradOutput(Kernel):
    """The output transform of a float Winograd convolution, with a result for each output pixel of a tile.

    The grid ends in the output channels. The sources are the tile's transformed sums, and then its inputs, the filter
    and the filter's gains: see `kernels/winograd.py`. It counts as light, since it seldom reads the filter.
    """

    is_light = True

    def work(self, task: Task) -> float:
        return 4 * task.operands[0].view.shape[-1]


class Fourier(Kernel):
    """An FFT of so many complex `points` for each row. The grid ends in the bins, whose two parts are the results.

    The sources are two rows of [*grid, samples], and then tables of twiddles: see `kernels/fourier.py`.
    """

    def __init__(self, function: Callable[..., Any], points: int, **parameters: Any) -> None:
        super().__init__(function, inner=1, points=points, **parameters)
        self.points = points

    def granule(self, task: Task, axis: int) -> int:
        return int(task.grid[-1]) if axis == len(task.grid) - 1 else 1  # the bins of a row are computed together

    def work(self, task: Task) -> float:
        return 8 * self.points.bit_length()


class Attention(Kind):
    """Fused attention, whose one result is softmax(beta × scoring(queries · keys)) · values.

    The grid ends in [queries, a value's width]. The sources are:

        queries  [*grid, depth]
        keys     [*grid, keys, depth]
        values   [*grid, keys]
        spans    [*grid, 2]              the first key that each query may see, and the one after the last
        masks    [*grid, keys]           any number of them, which `scoring` loads

    `scoring` is the instructions of an epilogue that takes each product of a query and a key to its score.
    `is_narrow` chooses the kernel for a few queries, which sums in another order.
    """

    def __init__(self, scoring: tuple[Any, ...], beta: float, *, is_narrow: bool) -> None:
        self.scoring = scoring
        self.beta = beta
        self.is_narrow = is_narrow

    def __str__(self) -> str:
        formulas = [step.formula for step in self.scoring if step.formula]
        names = [formula.parameters.get("name", formula.function.__name__) for formula in formulas]
        title = "narrow attention" if self.is_narrow else "attention"
        return f"{title}, scored by {' '.join(names)}" if names else title

    def granule(self, task: Task, axis: int) -> int:
        width = int(task.grid[-1])
        if axis == len(task.grid) - 1:
            return width  # each part of it would compute all the scores again
        if axis == len(task.grid) - 2:
            return ROW_GRANULE  # the queries of a tile share each key that is read
        return 1

    def work(self, task: Task) -> float:
        queries, width = task.grid[-2:]
        keys, depth = task.operands[1].view.shape[-2:]
        waste = sym_max(queries, 8) / queries  # a few queries wait for the memory, or leave lanes empty
        return 1.5 * keys * (1 + depth / width) * waste

    def multiply_adds(self, task: Task) -> int:
        for_scores = task.operands[1].view.at(-3, 0).size  # without the axis of a value's width
        for_values = task.operands[2].view.size
        return for_scores + for_values


class SmallMatMul(Kind):
    """A matrix product with weights of 2 or 4 `bits`, in blocks along the depth. The grid is [rows, channels].

    The one result is the sum of products. `scales` is [channels, blocks], or None if blocks have none. The sources are:

        x        [*grid, blocks, block]
        weights  [*grid, blocks, block]  until they are packed, and then [*grid, bytes]
        starts   [*grid, blocks]         the first value of each block's sum
    """

    is_integer = True

    def __init__(self, bits: int, scales: Array | None) -> None:
        self.bits = bits
        self.scales = scales

    def __str__(self) -> str:
        return f"matmul of {self.bits} bits"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return view.strides[-1] == 1

    def granule(self, task: Task, axis: int) -> int:
        return WIDE_GRANULE if axis else 1

    def work(self, task: Task) -> float:
        rows = task.grid[0]
        return super().work(task) * (0.25 + 0.75 / rows)  # the second term is the work that the rows share

    def multiply_adds(self, task: Task) -> int:
        return task.operands[0].view.size
