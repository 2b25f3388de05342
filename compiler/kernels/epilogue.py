"""The elementwise steps that end every kernel, and the one loop nest that runs them alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.compiler.ir.task import Role
from flatlite.compiler.kernels.formulas import ANY_WIDTH, LIGHT
from flatlite.jit.kernel_spec import KernelSpec

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef, Position
    from flatlite.jit.values import Value

    Place = tuple[Position | Lanes, ...]


class Instruction(NamedTuple):
    """A step of an epilogue, as plain data."""

    role: Role
    formula: KernelSpec | None
    number: int  # of the result, or of the array
    inputs: tuple[int, ...]  # earlier instructions

    def __repr__(self) -> str:
        return repr(tuple(self))  # short, as it is part of the kernel's name


class Epilogue:
    """Takes a kernel's results at a position of the output, while they are still in registers, and finishes them."""

    def __init__(self, k: Builder, steps: Sequence[Instruction], arrays: Sequence[MemRef]) -> None:
        self.k, self.steps, self.arrays, self.shape = k, steps, arrays, arrays[-1].shape

    def __call__(self, position: Place, *results: Value) -> None:
        values: list[Any] = []
        stores = []
        for role, formula, number, inputs in self.steps:
            value: Any = None
            if formula:
                operands = [values[i] for i in inputs]
                value = formula(self.k, *(operands if formula.function in ANY_WIDTH else map(_widened, operands)))
            elif role is Role.RESULT:
                value = results[number]
            elif role is Role.LOAD:
                value = self.arrays[number].load(position, once=self._is_per_channel(number))
            elif role is Role.TABLE:
                value = partial(_entries, self.arrays[number], position[-1])
            else:
                stores.append((self.arrays[number], values[inputs[0]]))
            values.append(value)
        for array, value in stores:  # after all loads, since an output may replace an input
            array[position] = value.astype(array.dtype)

    def tile(self, place: Callable[[Position], Place], columns: Lanes, results: Sequence[Sequence[Value]]) -> None:
        """Finish rows of vectors. A long epilogue is a loop over the rows, which frees the registers and saves code."""
        k, width = self.k, results[0][0].lanes
        is_light = all(step.formula.function in LIGHT for step in self.steps if step.formula)
        if is_light or len(results) * columns.width <= 2 * k.target.lanes:
            for row, vectors in enumerate(results):
                for first, vector in zip(range(0, columns.width, width), vectors, strict=True):
                    self((*place(row), columns.part(first, width)), vector)
            return
        held = k.stack_array((len(results), columns.width), results[0][0].dtype)
        for row, vectors in enumerate(results):
            for first, vector in zip(range(0, columns.width, width), vectors, strict=True):
                held[row, k.span(first, width)] = vector
        pair = 2 * k.target.lanes  # two vectors are narrowed more cheaply than one
        parts = {
            first: columns.part(first, min(pair, columns.width - first)) for first in range(0, columns.width, pair)
        }
        for role, _, number, _ in self.steps:
            if role is Role.LOAD and self._is_per_channel(number):
                for part in parts.values():
                    self.arrays[number].load((*place(0), part), once=True)
        with k.loop(len(results)) as turn:
            for first, part in parts.items():
                self((*place(turn), part), held[turn, k.span(first, part.width)])

    def _is_per_channel(self, number: int) -> bool:
        strides = self.arrays[number].strides
        return len(strides) > 1 and all(isinstance(stride, int) and not stride for stride in strides[:-1])


def _entries(table: MemRef, columns: Any, codes: Value) -> Value:
    return table.take(codes, columns.count) if codes.lanes else table.take(codes.spread(1), 1)[0]


def _widened(operand: Any) -> Any:
    """Formulas see 8- and 16-bit integers as 32-bit ones, and keep their results within the narrow type's range."""
    is_narrow = hasattr(operand, "lanes") and operand.dtype.kind in "iu" and operand.dtype.itemsize < 4
    return operand.astype("int32") if is_narrow else operand


def with_epilogue(k: Builder, *arrays: MemRef, kernel: KernelSpec, sources: int, steps: Sequence[Instruction]) -> None:
    """The first arrays are the kernel's own; the rest belong to its epilogue."""
    kernel(k, *arrays[:sources], Epilogue(k, steps, arrays))


def elementwise(k: Builder, finish: Epilogue, *, width: int) -> None:
    for columns in k.lanes(finish.shape[0], width):
        finish((columns,))
