"""The few kinds of task, and how each picks a kernel for the strides that the passes left it."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from flatlite.compiler.ir.task import Core, Operand, Specialised, Step, Task
from flatlite.compiler.ir.view import View, merge_axes, whole
from flatlite.compiler.kernels import reduce
from flatlite.compiler.kernels.epilogue import STORE, elementwise
from flatlite.compiler.kernels.matmul import best_tile, matmul
from flatlite.jit.kernel_spec import Bound, bind
from flatlite.jit.targets import Dot, Target
from flatlite.ops.contract import Spec
from flatlite.schema.model import Shape

CACHED_WEIGHT_BYTES = 160 * 1024  # weights up to this size stay in the L2 cache while the pixels go by


def regrid(grid: Shape, views: Sequence[View], start: int, stop: int, at_least: int = 1) -> tuple[Shape, list[View]]:
    """Merge what can be merged of the grid's axes from `start` to `stop`, leaving at least so many."""
    extents, merged = merge_axes(grid[start:stop], [view.strides[start:stop] for view in views])
    spare = max(at_least - len(extents), 0)
    extents = (1,) * spare + extents
    return grid[:start] + extents + grid[stop:], [
        view.strided(
            view.shape[:start] + extents + view.shape[stop:],
            view.strides[:start] + (0,) * spare + strides + view.strides[stop:],
        )
        for view, strides in zip(views, merged, strict=True)
    ]


def merge_taps(rank: int, views: Sequence[View]) -> list[View]:
    """Merge what can be merged of the axes after the grid's."""
    return regrid(views[0].shape, views, rank, len(views[0].shape))[1]


class Elementwise(Core):
    def accepts(self, task: Task, step: Step, view: View) -> bool:
        return True

    def granule(self, task: Task, axis: int) -> int:
        return 64 if any(step.what is STORE and step.view.strides[axis] == 1 for step in task.steps) else 1

    def work(self, task: Task) -> float:
        return 0

    def specialise(self, task: Task, grid: Shape, views: list[View], target: Target) -> Specialised:
        order = sorted(range(len(grid)), key=lambda axis: -abs(views[-1].strides[axis]))  # that of the output
        views = [view.transpose(order) for view in views]
        grid, views = regrid(views[-1].shape, views, 0, len(grid))
        narrowest = min(view.dtype.itemsize for view in views)
        if any(view.strides[-1] not in (0, 1) for view in views):
            vectors = 1
        elif task.is_copy:
            vectors = max(8 // narrowest, 1)
        else:
            vectors = 2 if len(task.steps) < 16 or narrowest < 4 else 1
        return Specialised(bind(elementwise, width=vectors * target.lanes), grid, 1, views)


ELEMENTWISE = Elementwise()


def assign(out: View | Spec, value: Operand) -> Task:
    """The task `out[...] = value`, with broadcasting."""
    return assign_all([(whole(out) if isinstance(out, Spec) else out, value)])


def assign_all(stores: Sequence[tuple[View, Operand]]) -> Task:
    return Task(ELEMENTWISE, stores[0][0].shape or (1,), stores)


class MatMul(Core):
    """Sources: x, weights and bias, as in `kernels.matmul`. The grid ends in [pixels…, channels]."""

    def __init__(self, dot: Dot, panel: int, packed: bool) -> None:
        self.dot, self.panel, self.packed = dot, panel, packed
        self.is_integer = dot.total == "int32"

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.sources[0]:
            return self.dot.group == 1 or view.strides[-1] == 1
        return super().accepts(task, step, view)

    def granule(self, task: Task, axis: int) -> int:
        return self.panel if axis == len(task.grid) - 1 else 1

    def work(self, task: Task) -> float:
        weights = task.sources[1].view
        waiting = weights.bytes_touched() * 1.5 / weights.size  # where few rows share each weight
        return super().work(task) * (1 / self.dot.group + waiting)

    def multiply_adds(self, task: Task) -> int:
        return task.sources[0].view.size

    def specialise(self, task: Task, grid: Shape, views: list[View], target: Target) -> Specialised:
        rank, (x, w, bias) = len(grid), views[:3]
        if not self.packed or self.dot.group == 1:
            views = [*self._merged_taps(rank, x, w), *views[2:]]
        # The pixel axes are the last one or two along which the weights stay the same.
        varying = [axis for axis in range(rank - 1) if grid[axis] > 1 and (w.strides[axis] or bias.strides[axis])]
        first = max([rank - 3, 0, *(axis + 1 for axis in varying)])
        grid, views = regrid(grid, views, first, rank - 1, at_least=2)
        height, width, channels = grid[-3:]
        panels_first = channels * prod(x.shape[rank:]) * w.dtype.itemsize > CACHED_WEIGHT_BYTES or not self.packed
        vectors = self.panel // target.lanes
        cycles, rows, _ = best_tile(target, self.dot, height * width, channels, vectors)
        row_cycles, row_rows, _ = best_tile(target, self.dot, width, channels, vectors)
        if height > 1 and not panels_first and row_cycles * height < 1.04 * cycles:
            # Row by row is as quick, needs no division, and lets one kernel serve any number of rows.
            grid, views, rows = (*grid[:-2], 1, *grid[-2:]), [view.insert(len(grid) - 2) for view in views], row_rows
        kernel = bind(matmul, dot=self.dot, rows=rows, panel=self.panel, packed=self.packed, panels_first=panels_first)
        return Specialised(kernel, grid, 3, views)

    def _merged_taps(self, rank: int, x: View, w: View) -> list[View]:
        if not self.packed:
            return merge_taps(rank, [x, w])
        # The last stride of packed weights counts within a panel, so it is scaled to compare with the others.
        x, w = merge_taps(rank, [x, w._replace(strides=(*w.strides[:-1], self.panel))])
        return [x, w._replace(strides=(*w.strides[:-1], 1))]


class Reduce(Core):
    """Combines the axes that its source has beyond the grid's. `how` is "dot" for a source, weights and a bias."""

    def __init__(self, how: str, dtype: Any) -> None:
        self.how, self.dtype = how, str(dtype)

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        if step is task.sources[0] and self.how != "dot":
            return 1 in (view.strides[-1], view.strides[len(task.grid) - 1])
        return super().accepts(task, step, view) or self._by_rows(task.grid, task.sources[0].view)

    def multiply_adds(self, task: Task) -> int:
        return task.sources[0].view.size if self.how == "dot" else 0

    def _by_rows(self, grid: Shape, x: View) -> bool:
        return self.how != "dot" and x.strides[-1] == 1 and (grid[-1] == 1 or x.strides[len(grid) - 1] != 1)

    def specialise(self, task: Task, grid: Shape, views: list[View], target: Target) -> Specialised:
        rank = len(grid)
        if self.how != "dot":
            views = [*merge_taps(rank, views[:1]), *views[1:]]
        if self._by_rows(grid, views[0]):
            grid, views = regrid(grid, views, 0, rank)
            return Specialised(bind(reduce.reduce_rows, how=self.how, dtype=self.dtype), grid, 1, views)
        grid, views = regrid(grid, views, 0, rank - 1)
        tile = _sliding_tile(target, grid[-2], grid[-1], self.dtype)
        if self.how == "dot":
            return Specialised(bind(reduce.depthwise, **tile), grid, 2, views)
        return Specialised(bind(reduce.reduce_columns, how=self.how, dtype=self.dtype, **tile), grid, 2, views)


def _sliding_tile(target: Target, pixels: int, channels: int, dtype: str) -> dict[str, int]:
    """Enough independent totals to hide the latency, in tiles of equal size."""
    if dtype.endswith("int8"):
        return {"pixels": min(pixels, 2), "width": target.vector_bytes}
    totals = target.registers // 2 + 1
    tiles = -(-pixels // totals)
    rows = next((n for n in range(totals, totals * 2 // 3, -1) if pixels % n == 0), -(-pixels // tiles))
    vectors = 4 if pixels == 1 and channels % (4 * target.lanes) == 0 else 2 if 2 * rows <= totals else 1
    return {"pixels": rows, "width": vectors * target.lanes}


class Kernel(Core):
    """Any other kernel. It walks the last `inner` axes of the grid itself, and all axes beyond the grid's."""

    def __init__(self, function: Callable[..., Any], inner: int = 0, fault: str = "", **parameters: Any) -> None:
        self.kernel, self.inner, self.fault = Bound(function, parameters), inner, fault

    def accepts(self, task: Task, step: Step, view: View) -> bool:
        old = step.view
        walked = range(len(task.grid) - self.inner, len(old.shape))
        return all(view.strides[axis] == 1 for axis in walked if old.strides[axis] == 1 and old.shape[axis] > 1)

    def granule(self, task: Task, axis: int) -> int:
        return super().granule(task, axis) if self.inner else 1

    def work(self, task: Task) -> float:
        return 4 if self.inner else 24 * super().work(task)

    def specialise(self, task: Task, grid: Shape, views: list[View], target: Target) -> Specialised:
        grid, views = regrid(grid, views, 0, len(grid) - self.inner)
        return Specialised(self.kernel, grid, self.inner, views)
