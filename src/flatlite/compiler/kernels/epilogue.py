"""Generating the code of an epilogue: the elementwise steps that take a kernel's results to memory.

The schedule turns a task's steps into `Instruction`s, which are plain data and so can be part of a kernel's name.
The kernel is given them as an `Epilogue`, by convention called `finish`, and calls that wherever it has results in
registers. That is how an activation, a requantisation or a residual add is fused into any kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.compiler.ir.task import Role, Step
from flatlite.compiler.kernels.formulas import ANY_WIDTH, LIGHT
from flatlite.compiler.kernels.narrow_tiles import packed_rows
from flatlite.jit import narrow
from flatlite.jit.kernel_spec import KernelSpec

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef, Position
    from flatlite.jit.values import Value

    Place = tuple[Any, ...]  # positions, of which the last may be `Lanes`


MAX_UNROLLED_VECTORS = 4  # a tile with more is finished in a loop, unless the epilogue is light or hot


class Instruction(NamedTuple):
    """A step of an epilogue, as plain data."""

    role: Role
    formula: KernelSpec | None
    number: int  # of the kernel's result for a RESULT, and of the array for a LOAD, a TABLE or a STORE
    inputs: tuple[int, ...]  # the positions of earlier instructions

    def __repr__(self) -> str:
        return repr(tuple(self))  # short, as it is part of the kernel's name


def instructions(steps: Sequence[Step], accesses: Sequence[Step]) -> tuple[Instruction, ...]:
    """An epilogue's `steps` as instructions. An array's number is its step's position in `accesses`."""
    positions = {step: position for position, step in enumerate(steps)}
    array_numbers = {step: number for number, step in enumerate(accesses)}
    encoded = []
    for step in steps:
        inputs = tuple([positions[earlier] for earlier in step.inputs])
        encoded.append(Instruction(step.role, step.formula, array_numbers.get(step, step.number), inputs))
    return tuple(encoded)


class Epilogue:
    """Emits the steps that finish a kernel's results and store them, while they are still in registers.

    `shape` is the part of the task's grid that the kernel walks, and a *place* is a subscript into it.
    """

    def __init__(self, k: Builder, steps: Sequence[Instruction], arrays: Sequence[MemRef]) -> None:
        self.k = k
        self.steps = steps
        self.arrays = arrays
        self.shape = arrays[-1].shape

    def __call__(self, position: Place, *results: Value) -> None:
        """Finish the kernel's results for one place."""
        self._finish([position], results)

    def tile(
        self, place: Callable[[Position], Place], columns: Lanes, results: Sequence[Sequence[Value]],
        *, is_hot: bool = False,
    ) -> None:  # fmt: skip
        """Finish a register tile. `results[row]` has the vectors that cover `columns`, and belongs at `place(row)`.

        A long epilogue is not unrolled over a large tile: the tile is spilled to the stack and finished in a loop over
        its rows, which saves code. A tile that `is_hot` is always unrolled, for speed.
        """
        k = self.k
        height = len(results)
        width = results[0][0].lanes
        is_light = all(step.formula.function in LIGHT for step in self.steps if step.formula)
        max_joined = self._max_joined(width, is_light)
        starts = range(0, columns.width, width)
        parts = [columns.part(start, width) for start in starts]

        def finish_rows(rows: Sequence[Position], vectors: Sequence[Value]) -> None:
            places = [(*leading, part) for leading in map(place, rows) for part in parts]
            while places:
                count = max(n for n in (4, 2, 1) if n <= min(max_joined, len(places)))
                self._finish(places[:count], [k.joined(vectors[:count])])
                places = places[count:]
                vectors = vectors[count:]

        groups = [] if is_light else packed_rows(height, columns, width)
        if 0 < len(groups) <= MAX_UNROLLED_VECTORS:
            for group in groups:
                self._finish([(*place(row), group.columns) for row in group.rows], [group.vector(k, results)])
            return
        if is_light or is_hot or height * len(parts) <= MAX_UNROLLED_VECTORS:
            finish_rows(range(height), [vector for vectors in results for vector in vectors])
            return

        spilled = k.stack_array((height, columns.width), results[0][0].dtype)
        for row, vectors in enumerate(results):
            for start, vector in zip(starts, vectors, strict=True):
                spilled[row, k.span(start, width)] = vector
        # Load what is the same for every row before the loop, whose own loads then reuse it.
        for step in self.steps:
            if step.role is Role.LOAD and self._is_per_channel(step.number):
                for part in parts:
                    self.arrays[step.number].load((*place(0), part), once=True)
        max_rows = max(max_joined // len(parts), 1)
        rows_at_once = max(n for n in (4, 2, 1) if height % n == 0 and n <= max_rows)
        for first, count in k.tiles(height, rows_at_once):
            rows = [first + row for row in range(count)]
            finish_rows(rows, [spilled[row, k.span(start, width)] for row in rows for start in starts])

    def scattered(self, leading: Place, panels: Sequence[Lanes], results: Sequence[Value]) -> None:
        """Finish a tile of one row, at the positions `leading`. `results` has the vectors of each of the `panels`.

        The panels are equally wide and equally far apart. They are finished in a loop, which saves code.
        """
        first = panels[0]
        distance = (panels[1].start - first.start).constant if len(panels) > 1 else 0
        vectors = len(results) // len(panels)
        spilled = self.k.stack_array((len(panels), first.width), results[0].dtype)
        places = [self.k.span(start, results[0].lanes) for start in range(0, first.width, results[0].lanes)]
        for number, vector in enumerate(results):
            spilled[number // vectors, places[number % vectors]] = vector
        with self.k.loop(len(panels)) as panel:
            columns = first._replace(start=first.start + panel * distance)
            self.tile(lambda _: leading, columns, [[spilled[panel, place] for place in places]])

    def _max_joined(self, width: int, is_light: bool) -> int:
        """How many vectors of `width` lanes to finish as one long vector."""
        if is_light or width > self.k.target.lanes:
            return 1
        outputs = [self.arrays[step.number] for step in self.steps if step.role is Role.STORE]
        if any(output.dtype.itemsize == 1 for output in outputs):
            return 4  # which narrow to one whole vector of bytes
        return 2

    def _finish(self, places: Sequence[Place], results: Sequence[Value]) -> None:
        """Emit every step once. Each value holds the lanes of all `places` end to end, as one long vector."""
        values: list[Any] = []  # for each instruction
        stores = []
        for role, formula, number, inputs in self.steps:
            value: Any = None
            if formula:
                operands = [values[earlier] for earlier in inputs]
                if formula.function not in ANY_WIDTH:
                    operands = [_widened(operand) for operand in operands]
                value = formula(self.k, *operands)
            elif role is Role.RESULT:
                value = results[number]
            elif role is Role.LOAD:
                once = self._is_per_channel(number)
                value = self.k.joined([self.arrays[number].load(place, once=once) for place in places])
            elif role is Role.TABLE:
                value = partial(_look_up, self.arrays[number], [place[-1] for place in places])
            else:
                stores.append((self.arrays[number], values[inputs[0]]))
            values.append(value)
        for array, value in stores:  # after all loads, since an output may replace an input
            _store(array, places, value.astype(array.dtype))

    def _is_per_channel(self, number: int) -> bool:
        """Whether an array of several axes changes only along the last, as a bias does."""
        strides = self.arrays[number].strides
        return len(strides) > 1 and all(isinstance(stride, int) and not stride for stride in strides[:-1])


def _store(array: MemRef, places: Sequence[Place], value: Value) -> None:
    """Store a long vector, which holds the lanes of all `places`, or a scalar, which goes to each of them.

    Narrow numbers take one wide store if the places are adjacent. Otherwise the vector is halved, recursively.
    """
    if len(places) == 1:
        array[places[0]] = value
    elif not value.lanes:
        for place in places:
            array[place] = value
    elif array.dtype.itemsize < 4 and _lie_end_to_end(array, places):
        *leading, lanes = places[0]
        array[*leading, lanes._replace(count=value.lanes, width=value.lanes)] = value
    else:
        half = len(places) // 2
        first_half, second_half = value.split(value.lanes // 2)
        _store(array, places[:half], first_half)
        _store(array, places[half:], second_half)


def _lie_end_to_end(array: MemRef, places: Sequence[Place]) -> bool:
    """Whether the places are known, while compiling, to be full vectors that follow each other in memory."""
    width = places[0][-1].width
    stride = array.strides[-1]
    if not (isinstance(stride, int) and stride == 1):
        return False
    counts = [place[-1].count for place in places]
    if not all(isinstance(count, int) and count == width for count in counts):
        return False
    offsets = [array.locate(place)[0] for place in places]
    gaps = [after - before for before, after in pairwise(offsets)]
    return all(not gap.terms and gap.constant == width * array.dtype.itemsize for gap in gaps)


def _look_up(table: MemRef, columns: Sequence[Any], codes: Value) -> Value:
    """The entries of a table for `codes`, whose lanes in use are those of `columns`.

    A table of bytes has 256 entries and is indexed by a code's low byte, with byte shuffles where the target has them.
    Any other table is indexed by the code itself, with a gather.
    """
    k: Any = table.k
    if not codes.lanes:
        return _look_up(table, [k.span(0, 1)], codes.spread(k.target.lanes))[0]
    if table.dtype.itemsize > 1:
        return table.take(codes, k.mask(*columns))
    if not k.target.shuffles_bytes:
        return table.take(codes & 255, k.mask(*columns))
    entries = k.array(table.base, "uint8", offset=table.offset)

    def load_entries(first: int, count: int) -> Any:
        return entries[k.span(first, count)]

    return narrow.looked_up(load_entries, codes.astype("uint8")).view(table.dtype)


def _widened(operand: Any) -> Any:
    """An operand as a formula takes it: 8- and 16-bit numbers become 32-bit ones, and all else stays as it is.

    In return, a formula keeps an integer result within the range of the narrow type in which it is stored.
    """
    is_table = not hasattr(operand, "lanes")
    if is_table or operand.dtype.itemsize >= 4 or operand.dtype == bool:
        return operand
    return operand.astype("float32") if operand.dtype.kind == "f" else narrow.widened(operand)


def with_epilogue(k: Builder, *arrays: MemRef, kernel: KernelSpec, sources: int, steps: Sequence[Instruction]) -> None:
    """Call `kernel` with its own arrays, which are the first `sources`, and an `Epilogue` that uses the rest."""
    kernel(k, *arrays[:sources], Epilogue(k, steps, arrays))


def elementwise(k: Builder, finish: Epilogue, *, width: int) -> None:
    """The kernel of a task that has only an epilogue: one loop along a row, `width` lanes at a time."""
    for columns in k.lanes(finish.shape[0], width):
        finish((columns,))
