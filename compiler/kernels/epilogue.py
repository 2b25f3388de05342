"""The elementwise steps that end every kernel, and the one loop nest that runs them alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from flatlite.compiler.kernels.formulas import ANY_WIDTH, LIGHT
from flatlite.jit.kernel_spec import Bound

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Array, Lanes, Position
    from flatlite.jit.values import Value
    from flatlite.schema.model import Shape

    Place = tuple[Position | Lanes, ...]

# A step is (what, number, the earlier steps that it takes). `what` is a formula, or one of these.
RESULT = "result"  # the kernel's result of that number
LOAD = "load"  # an element of the array of that number
TABLE = "table"  # a function that indexes that array
STORE = "store"
Steps = tuple[tuple[Bound | str, int, tuple[int, ...]], ...]


class Chain:
    """Takes a kernel's results at a position of the output, while they are still in registers, and finishes them."""

    def __init__(self, k: Builder, steps: Steps, arrays: Sequence[Array], shape: Shape) -> None:
        self.k, self.steps, self.arrays, self.shape = k, steps, arrays, shape

    def __call__(self, position: Place, *results: Value) -> None:
        values: list[Any] = []
        stores = []
        for what, number, inputs in self.steps:
            value: Any = None
            if isinstance(what, Bound):
                operands = [values[i] for i in inputs]
                value = what(self.k, *(operands if what.function in ANY_WIDTH else map(_widened, operands)))
            elif what == RESULT:
                value = results[number]
            elif what == LOAD:
                value = self.arrays[number].load(position, once=self._is_per_channel(number))
            elif what == TABLE:
                value = partial(_entries, self.arrays[number], position[-1])
            else:
                stores.append((self.arrays[number], values[inputs[0]]))
            values.append(value)
        for array, value in stores:  # after all loads, since an output may replace an input
            array[position] = value.astype(array.dtype)

    def tile(self, place: Callable[[Position], Place], columns: Lanes, results: Sequence[Sequence[Value]]) -> None:
        """Finish rows of vectors. A long chain is a loop over the rows, which frees the registers and saves code."""
        k, width = self.k, results[0][0].lanes
        is_light = all(what.function in LIGHT for what, _, _ in self.steps if isinstance(what, Bound))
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
        for what, number, _ in self.steps:
            if what == LOAD and self._is_per_channel(number):
                for part in parts.values():
                    self.arrays[number].load((*place(0), part), once=True)
        with k.loop(len(results)) as turn:
            for first, part in parts.items():
                self((*place(turn), part), held[turn, k.span(first, part.width)])

    def _is_per_channel(self, number: int) -> bool:
        strides = self.arrays[number].strides
        return len(strides) > 1 and not any(strides[:-1])


def _entries(table: Array, columns: Any, codes: Value) -> Value:
    return table.take(codes, columns.count) if codes.lanes else table.take(codes.spread(1), 1)[0]


def _widened(operand: Any) -> Any:
    """Formulas see 8- and 16-bit integers as 32-bit ones, and keep their results within the narrow type's range."""
    is_narrow = hasattr(operand, "lanes") and operand.dtype.kind in "iu" and operand.dtype.itemsize < 4
    return operand.astype("int32") if is_narrow else operand


def chained(k: Builder, *arrays: Array, kernel: Bound, sources: int, steps: Steps, shape: Shape) -> None:
    """The first arrays are the kernel's own; the rest belong to its chain."""
    kernel(k, *arrays[:sources], Chain(k, steps, arrays, shape))


def elementwise(k: Builder, finish: Chain, *, width: int) -> None:
    for columns in k.lanes(finish.shape[0], width):
        finish((columns,))
