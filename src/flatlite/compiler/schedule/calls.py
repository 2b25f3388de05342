"""From a task, or a piece of one, to a call of a kernel.

A kernel has its views' layouts built in as constants. A call gives it only addresses, a number of repeats along the
outermost axis (a batch, or a row tile's height), and the sizes that vary. Whatever is given at run time lets more calls
share one kernel. `kernels/arguments.py` is the other side of this calling convention.
"""

from collections.abc import Hashable, Mapping, Sequence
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
from flatlite.shapes.sizes import (
    is_symbolic,
    plain_unless_traced,
    size_hint,
    statically_equal,
    sym_min,
    varies,
    varying_like,
)
from flatlite.shapes.symint import SymInt
from flatlite.shapes.trace import GraphBreak

# For some buffers, the buffer that stands in for each, and the byte of that at which it starts.
Relocations = Mapping[Spec, tuple[Spec, int]]


class Argument(NamedTuple):
    """An address that a call gives its kernel."""

    buffer: Spec
    offset: int  # in bytes
    step: int  # in bytes, from one repeat to the next


class KernelCall(NamedTuple):
    """One call of a kernel, which does all or a piece of a task."""

    task: Task
    kernel: KernelSpec
    key: str  # the kernel's repr, by which equal kernels are compiled once
    repeats: int
    arguments: list[Argument]
    sizes: Sequence[int] = ()  # the values of the kernel's run-time sizes


def boundaries(extent: int, granule: int, parts: int) -> list[int]:
    """The ends of `parts` nearly equal pieces of an axis, from 0 on. Cuts are made at multiples of `granule`."""
    granules = ceil_div(extent, granule)
    cuts = [sym_min(ceil_div(granules * part, parts) * granule, extent) for part in range(1, parts)]
    return [0, *cuts, extent]


class _Prototype(NamedTuple):
    """The call for a piece that starts at position 0 of its axis. Others of its length differ only in addresses."""

    call: KernelCall
    strides: list[int]  # how many bytes each argument moves for each position along the axis


class CallBuilder:
    """Makes the calls for pieces of one task, cut along one axis of its grid.

    With an axis of None, the task cannot be cut: its one piece is the whole of its first axis.
    """

    def __init__(self, task: Task, axis: int | None, tuning: Tuning) -> None:
        self.task = task
        self.tuning = tuning
        self.axis = axis or 0
        self.extent = plain_unless_traced(task.grid[self.axis])
        self.granule = self.extent if axis is None else task.kind.granule(task, axis)
        self._prototypes: dict[int, _Prototype] = {}  # by the length of the piece

    def boundaries(self, parts: int) -> list[int]:
        """Where to cut the axis into `parts` pieces that are as equal as can be. Some may be empty."""
        return boundaries(self.extent, self.granule, parts)

    def call(self, start: int, stop: int, relocations: Relocations) -> KernelCall:
        """The call for the positions from `start` up to `stop`."""
        length = stop - start
        if length not in self._prototypes:
            self._prototypes[length] = self._adapted_prototype(length) or self._new_prototype(length)
        call, strides = self._prototypes[length]
        if statically_equal(start, 0) and not relocations:
            return call
        arguments = []
        for (buffer, offset, step), stride in zip(call.arguments, strides, strict=True):
            home, shift = relocations.get(buffer, (buffer, 0))
            arguments.append(Argument(home, offset + start * stride + shift, step))
        return KernelCall(call.task, call.kernel, call.key, call.repeats, arguments, call.sizes)

    def _adapted_prototype(self, length: int) -> _Prototype | None:
        """An earlier prototype with another number of repeats, if its repeats are the positions along the axis."""
        for earlier_length, (call, strides) in self._prototypes.items():
            if not statically_equal(call.repeats, earlier_length) or statically_equal(earlier_length, 1):
                continue
            steps = [argument.step for argument in call.arguments]
            if all(map(statically_equal, strides, steps)):
                return _Prototype(call._replace(repeats=length), strides)
        return None

    def _new_prototype(self, length: int) -> _Prototype:
        """Specialise the task's kernel for a piece of this length, and wrap it in its epilogue and its arguments."""
        task = self.task
        axis = self.axis
        # The piece of a task with a dynamic shape has a dynamic length too.
        is_whole = statically_equal(length, self.extent)
        length = task.grid[axis] if is_whole else varying_like(length, prod(task.grid))
        piece_grid = (*task.grid[:axis], length, *task.grid[axis + 1 :])
        accesses = task.accesses()
        pieces = [step.view.cut(axis, 0, length) for step in accesses]
        kernel, grid, inner, views = specialise(self.tuning, task, piece_grid, pieces)
        if task.epilogue:
            steps = instructions(task.epilogue, accesses)
            kernel = bind(with_epilogue, kernel=kernel, sources=len(task.operands), steps=steps)
        if _holds_symbol(kernel):
            raise GraphBreak(f"the kernel of {task.nodes[0]} is built around a size that varies")

        # Of the axes that the kernel does not walk, the first that is longer than 1 is repeated at run time. The
        # layouts leave out that one and those before it, and `over_arrays` loops over the rest.
        outer = len(grid) - inner
        long_axes = [number for number in range(outer) if not statically_equal(grid[number], 1)]
        skipped = long_axes[0] + 1 if long_axes else outer
        repeats = plain_unless_traced(prod(grid[:skipped]))

        addresses = _Addresses()
        sizes = _RuntimeSizes(views, len(grid), task.kind.takes_sizes)
        layouts = []
        for view, piece in zip(views, pieces, strict=True):
            item_size = view.dtype.itemsize
            stride = plain_unless_traced(piece.strides[axis]) * item_size
            step = 0 if statically_equal(repeats, 1) else plain_unless_traced(view.strides[skipped - 1]) * item_size
            address, offset = addresses.locate(view.buffer, view.offset * item_size, step, stride)
            layouts.append(sizes.layout(view, skipped, address, offset))

        mode = float_mode(task)
        kernel = bind(over_arrays, kernel=kernel, layouts=tuple(layouts), outer=outer - skipped, float_mode=mode)
        call = KernelCall(task, kernel, repr(kernel), repeats, addresses.arguments, sizes.values)
        return _Prototype(call, addresses.strides)


def _holds_symbol(parameter: object) -> bool:
    """Whether a kernel, or one of its compile-time parameters, has a symbol where only a `RuntimeSize` could serve."""
    if isinstance(parameter, dict):
        return any(map(_holds_symbol, parameter.values()))
    if isinstance(parameter, tuple | list):
        return any(map(_holds_symbol, parameter))
    return is_symbolic(parameter)


class _Addresses:
    """Collects the arguments of one call. Views of a buffer that move together share one, which saves registers."""

    def __init__(self) -> None:
        self.arguments: list[Argument] = []
        self.strides: list[int] = []  # as in `_Prototype`
        self._starts: list[int] = []  # the arguments' offsets, as SymInts if they vary
        self._numbers: dict[tuple[Spec, int, int], int] = {}

    def locate(self, buffer: Spec, start: int, step: int, stride: int) -> tuple[int, int]:
        """The number of the argument for a view, and the view's offset from that. All distances are in bytes.

        The view begins at `start`, and moves by `step` for each repeat, and by `stride` for each position of the cut.
        """
        number = self._numbers.setdefault((buffer, step, stride), len(self.arguments))
        if number == len(self.arguments):
            self.arguments.append(Argument(buffer, plain_unless_traced(start), step))
            self.strides.append(stride)
            self._starts.append(start)
        return number, start - self._starts[number]


class _RuntimeSizes:
    """Makes the layouts of one call's views, with a `RuntimeSize` in place of each number that varies.

    0 and 1 stay, as a kernel is built around them. If the kernel takes no sizes, all numbers stay.
    """

    def __init__(self, views: Sequence[View], rank: int, takes_sizes: bool) -> None:
        self.values: list[int] = []  # for the call to give
        self._takes_sizes = takes_sizes
        self._varying_axes = {axis for view in views for axis in range(rank) if varies(view.shape[axis])}
        self._known: dict[tuple[Hashable, int], RuntimeSize] = {}

    def layout(self, view: View, skipped: int, address: int, offset: int) -> ArrayLayout:
        """The layout of a view without its first `skipped` axes, at `offset` bytes from the argument `address`."""
        shape: list[int | RuntimeSize] = []
        strides: list[int | RuntimeSize] = []
        for axis in range(skipped, len(view.shape)):
            extent = view.shape[axis]
            stride = view.strides[axis]
            if view.buffer.value is not None and not varies(stride) and self._spans_varying_axis(view, stride):
                stride = SymInt.of(stride)  # a table that was made for this size is an array, with plain strides
            should_vary = axis in self._varying_axes and not varies(extent)
            shape.append(self._size(("extent", axis), SymInt.of(extent) if should_vary else extent))
            if statically_equal(extent, 1) and not statically_equal(stride, 1):
                strides.append(0)  # the stride of a single position would only keep equal kernels apart
            else:
                strides.append(self._size(("stride", address, axis), stride))
        start = self._size(("offset", address), offset)
        return ArrayLayout(address, start, view.dtype.str, tuple(shape), tuple(strides))

    def _spans_varying_axis(self, view: View, stride: int) -> bool:
        """Whether an axis that varies lies inside this stride of the view, so that the stride must vary with it."""
        return any(0 < abs(size_hint(view.strides[axis])) < abs(stride) for axis in self._varying_axes)

    def _size(self, role: Hashable, size: int) -> int | RuntimeSize:
        """The number itself if it can be built into the kernel, and otherwise a run-time size for it.

        Equal numbers share one only in the same role: elsewhere that may be chance, and would make another kernel.
        """
        if not (varies(size) and self._takes_sizes) or statically_equal(size, 0) or statically_equal(size, 1):
            return int(size)
        if (role, size) not in self._known:
            self._known[role, size] = RuntimeSize(len(self.values))
            self.values.append(plain_unless_traced(size))
        return self._known[role, size]
