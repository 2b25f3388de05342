"""From a task, or a band of one, to a call of a kernel."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels.epilogue import chained
from flatlite.jit.kernel_spec import Bound, bind, over_arrays
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec


class Argument(NamedTuple):
    buffer: Spec
    offset: int  # in bytes
    step: int  # for each repeat


class Call(NamedTuple):
    task: Task
    kernel: Bound
    key: str  # the kernel's repr
    repeats: int
    arguments: list[Argument]

    def moved(self, homes: Mapping[Spec, tuple[Spec, int]]) -> "Call":
        """The same call with some buffers replaced, each by another from some byte on."""
        arguments = [
            Argument(home[0], a.offset + home[1], a.step) if (home := homes.get(a.buffer)) else a
            for a in self.arguments
        ]
        return Call(self.task, self.kernel, self.key, self.repeats, arguments)


class Caller:
    """Makes calls for bands of one task along one axis. Bands of one size differ only in their addresses."""

    def __init__(self, task: Task, axis: int | None, target: Target) -> None:
        self.task, self.target = task, target
        self.axis = axis or 0
        self.extent = task.grid[self.axis]
        self.granule = self.extent if axis is None else task.core.granule(task, axis)
        self._first_bands: dict[int, tuple[Call, list[int]]] = {}

    def boundaries(self, parts: int) -> list[int]:
        """Where to cut the axis into `parts` bands that are as equal as can be. Some may be empty."""
        granules = -(-self.extent // self.granule)
        return [min(-(-granules * part // parts) * self.granule, self.extent) for part in range(parts + 1)]

    def call(self, start: int, stop: int) -> Call:
        if stop - start not in self._first_bands:
            self._first_bands[stop - start] = self._repeated(stop - start) or self._first_band(stop - start)
        call, strides = self._first_bands[stop - start]
        if not start:
            return call
        moved = [Argument(a.buffer, a.offset + start * s, a.step) for a, s in zip(call.arguments, strides, strict=True)]
        return call._replace(arguments=moved)

    def _repeated(self, count: int) -> tuple[Call, list[int]] | None:
        """A kernel that takes the axis one position at a time serves bands of any size."""
        for size, (call, strides) in self._first_bands.items():
            if call.repeats == size > 1 and strides == [argument.step for argument in call.arguments]:
                return call._replace(repeats=count), strides
        return None

    def _first_band(self, count: int) -> tuple[Call, list[int]]:
        """The call, and how many bytes each of its arguments moves for each position along the axis."""
        task, axis, accesses = self.task, self.axis, self.task.accesses()
        grid = (*task.grid[:axis], count, *task.grid[axis + 1 :])
        bands = [step.view.cut(axis, 0, count) for step in accesses]
        kernel, grid, inner, views = task.core.specialise(task, grid, bands, self.target)
        outer = len(grid) - inner
        if len(task.steps) > len(task.sources):
            kernel = self._with_chain(kernel, grid[outer:])

        # The first axis that is walked at all is repeated at run time.
        skipped = next((a + 1 for a in range(outer) if grid[a] > 1), outer)
        repeats = prod(grid[:skipped])
        arguments: list[Argument] = []
        numbers: dict[object, int] = {}
        strides, layouts = [], []
        for view, band in zip(views, bands, strict=True):
            size = view.dtype.itemsize
            step = view.strides[skipped - 1] * size if repeats > 1 else 0
            # Views that move together share one address, which saves registers.
            number = numbers.setdefault((view.buffer, step, band.strides[axis] * size), len(arguments))
            if number == len(arguments):
                arguments.append(Argument(view.buffer, view.offset * size, step))
                strides.append(band.strides[axis] * size)
            offset = view.offset * size - arguments[number].offset
            layouts.append((number, offset, view.dtype.str, view.shape[skipped:], _telling_strides(view)[skipped:]))
        kernel = bind(over_arrays, kernel=kernel, layouts=tuple(layouts), outer=grid[skipped:outer])
        return Call(task, kernel, repr(kernel), repeats, arguments), strides

    def _with_chain(self, kernel: Bound, shape: tuple[int, ...]) -> Bound:
        chain = self.task.steps[len(self.task.sources) :]
        places = {step: place for place, step in enumerate(chain)}
        arrays = {step: number for number, step in enumerate(self.task.accesses())}
        steps = tuple(
            (step.what, arrays.get(step, step.number), tuple([places[s] for s in step.inputs])) for step in chain
        )
        return bind(chained, kernel=kernel, sources=len(self.task.sources), steps=steps, shape=shape)


def _telling_strides(view: View) -> tuple[int, ...]:
    """Without those of single positions, which would only keep equal kernels apart."""
    return tuple([s if extent > 1 or s == 1 else 0 for extent, s in zip(view.shape, view.strides, strict=True)])
