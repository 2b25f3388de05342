"""From a task, or a row tile of one, to a call of a kernel."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels.arguments import ArrayLayout, over_arrays
from flatlite.compiler.kernels.epilogue import Instruction, with_epilogue
from flatlite.compiler.schedule.specialise import specialise
from flatlite.compiler.tuning import Tuning
from flatlite.jit.kernel_spec import KernelSpec, bind
from flatlite.ops.contract import Spec


class Argument(NamedTuple):
    buffer: Spec
    offset: int  # in bytes
    step: int  # for each repeat


class KernelCall(NamedTuple):
    task: Task
    kernel: KernelSpec
    key: str  # the kernel's repr
    repeats: int
    arguments: list[Argument]

    def moved(self, homes: Mapping[Spec, tuple[Spec, int]]) -> "KernelCall":
        """The same call with some buffers replaced, each by another from some byte on."""
        arguments = [
            Argument(home[0], a.offset + home[1], a.step) if (home := homes.get(a.buffer)) else a
            for a in self.arguments
        ]
        return KernelCall(self.task, self.kernel, self.key, self.repeats, arguments)


class Caller:
    """Makes calls for row tiles of one task along one axis. Tiles of one size differ only in their addresses."""

    def __init__(self, task: Task, axis: int | None, tuning: Tuning) -> None:
        self.task, self.tuning = task, tuning
        self.axis = axis or 0
        self.extent = task.grid[self.axis]
        self.granule = self.extent if axis is None else task.kind.granule(task, axis)
        self._first_tiles: dict[int, tuple[KernelCall, list[int]]] = {}

    def boundaries(self, parts: int) -> list[int]:
        """Where to cut the axis into `parts` tiles that are as equal as can be. Some may be empty."""
        granules = -(-self.extent // self.granule)
        return [min(-(-granules * part // parts) * self.granule, self.extent) for part in range(parts + 1)]

    def call(self, start: int, stop: int) -> KernelCall:
        if stop - start not in self._first_tiles:
            self._first_tiles[stop - start] = self._repeated(stop - start) or self._first_tile(stop - start)
        call, strides = self._first_tiles[stop - start]
        if not start:
            return call
        moved = [Argument(a.buffer, a.offset + start * s, a.step) for a, s in zip(call.arguments, strides, strict=True)]
        return call._replace(arguments=moved)

    def _repeated(self, count: int) -> tuple[KernelCall, list[int]] | None:
        """A kernel that takes the axis one position at a time serves tiles of any size."""
        for size, (call, strides) in self._first_tiles.items():
            if call.repeats == size > 1 and strides == [argument.step for argument in call.arguments]:
                return call._replace(repeats=count), strides
        return None

    def _first_tile(self, count: int) -> tuple[KernelCall, list[int]]:
        """The call, and how many bytes each of its arguments moves for each position along the axis."""
        task, axis, accesses = self.task, self.axis, self.task.accesses()
        grid = (*task.grid[:axis], count, *task.grid[axis + 1 :])
        tiles = [step.view.cut(axis, 0, count) for step in accesses]
        kernel, grid, inner, views = specialise(self.tuning, task, grid, tiles)
        outer = len(grid) - inner
        if task.epilogue:
            kernel = self._with_epilogue(kernel, grid[outer:])

        # The first axis that is walked at all is repeated at run time.
        skipped = next((a + 1 for a in range(outer) if grid[a] > 1), outer)
        repeats = prod(grid[:skipped])
        arguments: list[Argument] = []
        numbers: dict[object, int] = {}
        strides, layouts = [], []
        for view, tile in zip(views, tiles, strict=True):
            size = view.dtype.itemsize
            step = view.strides[skipped - 1] * size if repeats > 1 else 0
            # Views that move together share one address, which saves registers.
            number = numbers.setdefault((view.buffer, step, tile.strides[axis] * size), len(arguments))
            if number == len(arguments):
                arguments.append(Argument(view.buffer, view.offset * size, step))
                strides.append(tile.strides[axis] * size)
            offset = view.offset * size - arguments[number].offset
            shape, steps = view.shape[skipped:], _telling_strides(view)[skipped:]
            layouts.append(ArrayLayout(number, offset, view.dtype.str, shape, steps))
        kernel = bind(over_arrays, kernel=kernel, layouts=tuple(layouts), outer=grid[skipped:outer])
        return KernelCall(task, kernel, repr(kernel), repeats, arguments), strides

    def _with_epilogue(self, kernel: KernelSpec, shape: tuple[int, ...]) -> KernelSpec:
        epilogue = self.task.epilogue
        places = {step: place for place, step in enumerate(epilogue)}
        arrays = {step: number for number, step in enumerate(self.task.accesses())}
        steps = tuple(
            Instruction(step.role, step.formula, arrays.get(step, step.number), tuple([places[s] for s in step.inputs]))
            for step in epilogue
        )
        return bind(with_epilogue, kernel=kernel, sources=len(self.task.operands), steps=steps, shape=shape)


def _telling_strides(view: View) -> tuple[int, ...]:
    """Without those of single positions, which would only keep equal kernels apart."""
    return tuple([s if extent > 1 or s == 1 else 0 for extent, s in zip(view.shape, view.strides, strict=True)])
