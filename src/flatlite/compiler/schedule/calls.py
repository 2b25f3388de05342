"""From a task, or a row tile of one, to a call of a kernel."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from flatlite.base.integers import ceil_div
from flatlite.compiler.ir.task import Task
from flatlite.compiler.ir.view import View
from flatlite.compiler.kernels.arguments import ArrayLayout, RuntimeSize, over_arrays
from flatlite.compiler.kernels.epilogue import instructions, with_epilogue
from flatlite.compiler.kernels.rounding import float_mode
from flatlite.compiler.schedule.specialise import specialise
from flatlite.compiler.tuning import Tuning
from flatlite.jit.kernel_spec import KernelSpec, bind
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import Varying, size_hint, statically_equal, sym_min, unmarked, varies, varying_like
from flatlite.shapes.symbols import MARK, GraphBreak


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
    sizes: Sequence[int] = ()  # for the kernel's blanks


def boundaries(extent: int, granule: int, parts: int) -> list[int]:
    """The ends of `parts` pieces of an axis, from 0 on. All but the last are multiples of `granule`."""
    granules = ceil_div(extent, granule)
    inner = [sym_min(-(-granules * part // parts) * granule, extent) for part in range(1, parts)]
    return [0, *inner, extent]


class Caller:
    """Makes calls for row tiles of one task along one axis. Tiles of one size differ only in their addresses."""

    def __init__(self, task: Task, axis: int | None, tuning: Tuning) -> None:
        self.task, self.tuning = task, tuning
        self.axis = axis or 0
        self.extent = unmarked(task.grid[self.axis])
        self.granule = self.extent if axis is None else task.kind.granule(task, axis)
        self._first_tiles: dict[int, tuple[KernelCall, list[int]]] = {}

    def boundaries(self, parts: int) -> list[int]:
        """Where to cut the axis into `parts` tiles that are as equal as can be. Some may be empty."""
        return boundaries(self.extent, self.granule, parts)

    def call(self, start: int, stop: int, homes: Mapping[Spec, tuple[Spec, int]] = {}) -> KernelCall:
        """`homes` replaces some buffers, each by another from some byte on."""
        if stop - start not in self._first_tiles:
            self._first_tiles[stop - start] = self._repeated(stop - start) or self._first_tile(stop - start)
        call, strides = self._first_tiles[stop - start]
        if statically_equal(start, 0) and not homes:
            return call
        moved = []
        for (buffer, offset, step), stride in zip(call.arguments, strides, strict=True):
            home, shift = homes.get(buffer) or (buffer, 0)
            moved.append(Argument(home, offset + start * stride + shift, step))
        return KernelCall(call.task, call.kernel, call.key, call.repeats, moved, call.sizes)

    def _repeated(self, count: int) -> tuple[KernelCall, list[int]] | None:
        """A kernel that takes the axis one position at a time serves tiles of any size."""
        for size, (call, strides) in self._first_tiles.items():
            steps = (argument.step for argument in call.arguments)
            if (
                statically_equal(call.repeats, size)
                and not statically_equal(size, 1)
                and all(map(statically_equal, strides, steps))
            ):
                return call._replace(repeats=count), strides
        return None

    def _first_tile(self, count: int) -> tuple[KernelCall, list[int]]:
        """The call, and how many bytes each of its arguments moves for each position along the axis."""
        task, axis, accesses = self.task, self.axis, self.task.accesses()
        count = task.grid[axis] if statically_equal(count, self.extent) else varying_like(count, prod(task.grid))
        grid = (*task.grid[:axis], count, *task.grid[axis + 1 :])
        tiles = [step.view.cut(axis, 0, count) for step in accesses]
        kernel, grid, inner, views = specialise(self.tuning, task, grid, tiles)
        outer = len(grid) - inner
        if task.epilogue:
            steps = instructions(task.epilogue, accesses)
            kernel = bind(with_epilogue, kernel=kernel, sources=len(task.operands), steps=steps)

        # The first axis that is walked at all is repeated at run time.
        skipped = next((a + 1 for a in range(outer) if not statically_equal(grid[a], 1)), outer)
        repeats = unmarked(prod(grid[:skipped]))
        arguments: list[Argument] = []
        numbers: dict[object, int] = {}
        starts: list[int] = []  # the arguments' offsets, with their marks
        strides, layouts, blanks = [], [], _Blanks(views, len(grid), task.kind.takes_sizes)
        for view, tile in zip(views, tiles, strict=True):
            size = view.dtype.itemsize
            start, along = view.offset * size, unmarked(tile.strides[axis]) * size
            step = 0 if statically_equal(repeats, 1) else unmarked(view.strides[skipped - 1]) * size
            # Views that move together share one address, which saves registers.
            number = numbers.setdefault((view.buffer, step, along), len(arguments))
            if number == len(arguments):
                arguments.append(Argument(view.buffer, unmarked(start), step))
                strides.append(along)
                starts.append(start)
            layouts.append(blanks.layout(view, skipped, number, start - starts[number]))
        mode = float_mode(task)
        kernel = bind(over_arrays, kernel=kernel, layouts=tuple(layouts), outer=outer - skipped, float_mode=mode)
        if MARK in (key := repr(kernel)):
            raise GraphBreak  # a size is built into the kernel
        return KernelCall(task, kernel, key, repeats, arguments, blanks.sizes), strides


class _Blanks:
    """Takes the sizes that vary out of the layouts of some views. 0 and 1 stay, as a kernel is built around them."""

    def __init__(self, views: Sequence[View], rank: int, is_wanted: bool) -> None:
        self.sizes: list[int] = []
        self._is_wanted = is_wanted
        self._varying_axes = {axis for view in views for axis in range(rank) if varies(view.shape[axis])}
        self._blanks: dict[tuple[object, int], RuntimeSize] = {}

    def layout(self, view: View, skipped: int, address: int, offset: int) -> ArrayLayout:
        shape: list[int | RuntimeSize] = []
        strides: list[int | RuntimeSize] = []
        for axis in range(skipped, len(view.shape)):
            extent, stride = view.shape[axis], view.strides[axis]
            if view.buffer.value is not None and not varies(stride) and self._spans_varying_axis(view, stride):
                stride = Varying(stride)  # a table that was made for this size is a NumPy array, which has no marks
            shape.append(
                self._size(axis, Varying(extent) if axis in self._varying_axes and not varies(extent) else extent)
            )
            # The stride of a single position would only keep equal kernels apart.
            strides.append(
                self._size((address, axis), stride)
                if not statically_equal(extent, 1) or statically_equal(stride, 1)
                else 0
            )
        return ArrayLayout(address, self._size((address,), offset), view.dtype.str, tuple(shape), tuple(strides))

    def _spans_varying_axis(self, view: View, stride: int) -> bool:
        return any(0 < abs(size_hint(view.strides[axis])) < abs(stride) for axis in self._varying_axes)

    def _size(self, role: object, size: int) -> int | RuntimeSize:
        """Equal sizes share a blank only in one role: elsewhere that may be chance, and would make another kernel."""
        if not (varies(size) and self._is_wanted) or statically_equal(size, 0) or statically_equal(size, 1):
            return int(size)
        if (role, size) not in self._blanks:
            self._blanks[role, size] = RuntimeSize(len(self.sizes))
            self.sizes.append(unmarked(size))
        return self._blanks[role, size]
