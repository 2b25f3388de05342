"""Running a subgraph on arrays that the caller owns, where they lie."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from flatlite.base.arrays import Array
from flatlite.base.lru_cache import LruCache
from flatlite.interpreter.api.arguments import MisfitError
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.interpreter.delegates.contract import Executable, Runnable
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import private_bytes
from flatlite.interpreter.memory.arena import Arena, enough_memory
from flatlite.ops.contract import Spec
from flatlite.schema.model import Tensor

Buffers = Sequence[tuple[int, Array]]  # a tensor's index, and flat memory for at least its elements


class IoBinder:
    """It is given the same tensors, in the same order, each time."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # Each entry keeps its arrays alive, so that their ids in its key stay theirs.
        self._bindings = LruCache[tuple[Runnable, Buffers]](session.loaded.budgets.programs)
        self._arena = Arena(grows=True)
        self._latest: Program | None = None

    def run(self, inputs: Buffers, outputs: Buffers) -> None:
        """An output may lie on an input: the results are as if it did not."""
        session = self._session
        with session.loaded.lock:
            program = session.program or session.allocate()
            key = program, *[id(array) for _, array in (*inputs, *outputs)]
            run, _ = self._bindings.get(key) or self._new_binding(key, program, inputs, outputs)
            run()

    def _new_binding(
        self, key: Hashable, program: Program, inputs: Buffers, outputs: Buffers
    ) -> tuple[Runnable, Buffers]:
        block = self._arena.block
        with enough_memory():
            run = _bind(program, self._arena, self._session.subgraph.tensors, inputs, outputs)
        if self._arena.block is not block:  # it has grown, and older bindings would keep the old block alive
            self._bindings.clear()
        loans = (*inputs, *outputs)
        size = private_bytes(program, self._latest or program) + sum(array.nbytes for _, array in loans)
        binding = self._session.loaded.timed(run), loans
        self._bindings.put(key, binding, size)
        self._latest = program
        return binding


def _bind(program: Program, arena: Arena, tensors: Sequence[Tensor], inputs: Buffers, outputs: Buffers) -> Runnable:
    def fitted(index: int, memory: Array) -> tuple[Spec, Array]:
        return program.readable[index], _fitted(tensors[index], program.array(index), memory)

    if locked := [tensors[index].name for index, memory in outputs if not memory.flags.writeable]:
        raise MisfitError(f"the buffer for output {locked[0]!r} is read-only")
    given, places = dict(fitted(*loan) for loan in inputs), dict[Spec, Array]()
    if not program.dynamic:
        places = {spec: array for spec, array in given.items() if _can_move(spec, array)}
        places |= dict(_undisturbed(program.compiled, places, [fitted(*loan) for loan in outputs]))
        program = program.moved(places, arena)
    copied_in = [(program.arrays[spec], array) for spec, array in given.items() if spec not in places]
    placed = places.keys() - given.keys()
    copied_out = [(index, memory) for index, memory in outputs if program.readable[index] not in placed]

    def run_with_copies() -> None:
        for target, array in copied_in:
            target[...] = array
        program.run()
        # An input that passes through may be about to be written over.
        results = [program.array(i).copy() if program.readable[i] in given else program.array(i) for i, _ in copied_out]
        for (index, memory), result in zip(copied_out, results, strict=True):
            _fitted(tensors[index], result, memory)[...] = result

    return run_with_copies if copied_in or copied_out else program.run


def _fitted(tensor: Tensor, like: Array, memory: Array) -> Array:
    if memory.dtype != like.dtype or memory.size < like.size:
        raise MisfitError(
            f"tensor {tensor.name!r} is {like.dtype}{list(like.shape)}, but its buffer holds {memory.size:,} "
            f"{memory.dtype} values; after a resize, create the buffers again"
        )
    return memory[: like.size].reshape(like.shape)


def _can_move(spec: Spec, array: Array) -> bool:
    return spec.value is None and not spec.is_variable and array.flags.aligned


def _undisturbed(
    compiled: CompiledGraph, inputs: Mapping[Spec, Array], outputs: Sequence[tuple[Spec, Array]]
) -> Iterator[tuple[Spec, Array]]:
    """The outputs that can be written straight to their place."""
    may_replace = _replacements(compiled)
    loans = [*inputs.items(), *outputs]
    overlaps = _overlaps([array for _, array in loans])
    repeats = Counter(spec for spec, _ in outputs)
    all_inputs = set(compiled.inputs)
    for number, (spec, array) in enumerate(outputs, len(inputs)):
        has_rival = repeats[spec] > 1 or any(other >= len(inputs) for other in overlaps[number])
        under = [loans[other] for other in overlaps[number] if other < len(inputs)]
        is_safe = all(may_replace(x, spec, theirs.ctypes.data == array.ctypes.data) for x, theirs in under)
        if is_safe and not has_rival and _can_move(spec, array) and spec not in all_inputs:
            yield spec, array


def _overlaps(arrays: Sequence[Array]) -> list[list[int]]:
    """For each dense array, the numbers of the others that share memory with it, by a sweep in order of address."""
    found: list[list[int]] = [[] for _ in arrays]
    spans = [(array.ctypes.data, array.nbytes, number) for number, array in enumerate(arrays) if array.size]
    still_open: list[tuple[int, int]] = []  # the end and the number of each
    for start, size, number in sorted(spans):
        still_open = [(end, other) for end, other in still_open if end > start]
        for _, other in still_open:
            found[number].append(other)
            found[other].append(number)
        still_open.append((start + size, number))
    return found


def _replacements(compiled: CompiledGraph) -> Callable[[Spec, Spec, bool], bool]:
    during = list(enumerate(compiled.moments[1:-1]))
    last = {spec: time for time, moment in during for spec in moment}
    first = {spec: time for time, moment in during[::-1] for spec in moment}
    outputs = set(compiled.outputs)
    updates = {pair for part in compiled.parts if isinstance(part, Executable) for pair in part.updates}

    def may_replace(x: Spec, out: Spec, start_together: bool) -> bool:
        gap = first.get(out, -1) - last.get(x, -1)
        return x not in outputs and (gap > 0 or (gap == 0 and start_together and (x, out) in updates))

    return may_replace
