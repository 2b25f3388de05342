"""The elementwise steps that end every kernel, and the one loop nest that runs them alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.compiler.ir.task import Role, Step
from flatlite.compiler.kernels.formulas import ANY_WIDTH, LIGHT
from flatlite.jit import narrow
from flatlite.jit.kernel_spec import KernelSpec

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef, Position
    from flatlite.jit.values import Value

    Place = tuple[Any, ...]  # positions, of which the last may be `Lanes`


class Instruction(NamedTuple):
    """A step of an epilogue, as plain data."""

    role: Role
    formula: KernelSpec | None
    number: int  # of the result, or of the array
    inputs: tuple[int, ...]  # earlier instructions

    def __repr__(self) -> str:
        return repr(tuple(self))  # short, as it is part of the kernel's name


def instructions(steps: Sequence[Step], accesses: Sequence[Step]) -> tuple[Instruction, ...]:
    """The arrays are numbered as `accesses` are."""
    places, arrays = ({step: place for place, step in enumerate(some)} for some in (steps, accesses))
    return tuple(
        Instruction(step.role, step.formula, arrays.get(step, step.number), tuple([places[s] for s in step.inputs]))
        for step in steps
    )


class Epilogue:
    """Takes a kernel's results at a position of the output, while they are still in registers, and finishes them."""

    def __init__(self, k: Builder, steps: Sequence[Instruction], arrays: Sequence[MemRef]) -> None:
        self.k, self.steps, self.arrays, self.shape = k, steps, arrays, arrays[-1].shape

    def __call__(self, position: Place, *results: Value) -> None:
        self._finish([position], results)

    def tile(
        self, place: Callable[[Position], Place], columns: Lanes, results: Sequence[Sequence[Value]],
        *, is_hot: bool = False,
    ) -> None:  # fmt: skip
        """Finish rows of vectors. Unless it `is_hot`, a long epilogue is a loop over the rows, which saves code."""
        k, rows, width = self.k, len(results), results[0][0].lanes
        is_light = all(step.formula.function in LIGHT for step in self.steps if step.formula)
        has_bytes = any(self.arrays[s.number].dtype.itemsize == 1 for s in self.steps if s.role is Role.STORE)
        together = 1 if is_light or width > k.target.lanes else 4 if has_bytes else 2  # four narrow to one vector
        parts = {first: columns.part(first, width) for first in range(0, columns.width, width)}

        def finish(rows: Sequence[Position], vectors: Sequence[Value]) -> None:
            places = [(*start, part) for start in map(place, rows) for part in parts.values()]
            while count := next((n for n in (4, 2, 1) if n <= min(together, len(places))), 0):
                self._finish(places[:count], [k.joined(vectors[:count])])
                places, vectors = places[count:], vectors[count:]

        if is_light or is_hot or rows * len(parts) <= 4:
            finish(range(rows), [vector for vectors in results for vector in vectors])
            return
        held = k.stack_array((rows, columns.width), results[0][0].dtype)
        for row, vectors in enumerate(results):
            for first, vector in zip(parts, vectors, strict=True):
                held[row, k.span(first, width)] = vector
        for role, _, number, _ in self.steps:
            if role is Role.LOAD and self._is_per_channel(number):
                for part in parts.values():
                    self.arrays[number].load((*place(0), part), once=True)
        at_once = max(n for n in (4, 2, 1) if rows % n == 0 and n <= max(together // len(parts), 1))
        for start, count in k.tiles(rows, at_once):
            turn = [start + row for row in range(count)]
            finish(turn, [held[row, k.span(first, width)] for row in turn for first in parts])

    def _finish(self, places: Sequence[Place], results: Sequence[Value]) -> None:
        """The values of all `places` lie end to end, as one long vector."""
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
                once = self._is_per_channel(number)
                value = self.k.joined([self.arrays[number].load(place, once=once) for place in places])
            elif role is Role.TABLE:
                value = partial(_entries, self.arrays[number], [place[-1] for place in places])
            else:
                stores.append((self.arrays[number], values[inputs[0]]))
            values.append(value)
        for array, value in stores:  # after all loads, since an output may replace an input
            _store(array, places, value.astype(array.dtype))

    def _is_per_channel(self, number: int) -> bool:
        strides = self.arrays[number].strides
        return len(strides) > 1 and all(isinstance(stride, int) and not stride for stride in strides[:-1])


def _store(array: MemRef, places: Sequence[Place], value: Value) -> None:
    if len(places) == 1:
        array[places[0]] = value
    elif not value.lanes:
        for place in places:
            array[place] = value
    elif array.dtype.itemsize < 4 and _lie_end_to_end(array, places):
        *start, lanes = places[0]
        array[*start, lanes._replace(count=value.lanes, width=value.lanes)] = value
    else:
        half = len(places) // 2
        for some, part in zip((places[:half], places[half:]), value.split(value.lanes // 2), strict=True):
            _store(array, some, part)


def _lie_end_to_end(array: MemRef, places: Sequence[Place]) -> bool:
    width, sizes = places[0][-1].width, [array.strides[-1], *(place[-1].count for place in places)]
    if not all(isinstance(size, int) for size in sizes) or sizes != [1, *[width] * len(places)]:
        return False
    gaps = [after - before for before, after in pairwise(array.locate(place)[0] for place in places)]
    return all(not gap.terms and gap.constant == width * array.dtype.itemsize for gap in gaps)


def _entries(table: MemRef, columns: Sequence[Any], codes: Value) -> Value:
    """A table of bytes has 256, and takes a code's low byte. Any other takes the code itself."""
    k: Any = table.k
    if not codes.lanes:
        return _entries(table, [k.span(0, 1)], codes.spread(k.target.lanes))[0]
    if table.dtype.itemsize > 1:
        return table.take(codes, k.mask(*columns))
    if not k.target.machine:
        return table.take(codes & 255, k.mask(*columns))
    entries = k.array(table.base, "uint8", offset=table.offset)
    found = narrow.looked_up(lambda n: entries[k.span(n * narrow.BLOCK, narrow.BLOCK)], codes.astype("uint8"))
    return found.view(table.dtype)


def _widened(operand: Any) -> Any:
    """Formulas see 8- and 16-bit numbers as 32-bit ones, and keep integer results within the narrow type's range."""
    if not hasattr(operand, "lanes") or operand.dtype.itemsize >= 4 or operand.dtype == bool:
        return operand
    return operand.astype("float32") if operand.dtype.kind == "f" else narrow.widened(operand)


def with_epilogue(k: Builder, *arrays: MemRef, kernel: KernelSpec, sources: int, steps: Sequence[Instruction]) -> None:
    """The first arrays are the kernel's own; the rest belong to its epilogue."""
    kernel(k, *arrays[:sources], Epilogue(k, steps, arrays))


def elementwise(k: Builder, finish: Epilogue, *, width: int) -> None:
    for columns in k.lanes(finish.shape[0], width):
        finish((columns,))
