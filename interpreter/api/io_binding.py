"""I/O binding: running a subgraph on arrays that the caller owns, where they lie.

A program's inputs and outputs normally lie in its arena. Here a twin of the program is bound to the caller's arrays
instead, which saves copying them. That matters for a language model's KV cache, which is both an input and an output,
and of which a run changes only a slice.

The caller's arrays may overlap in any way, and the results are as if they did not. So a tensor is still copied wherever
writing it in place could destroy a value that the run has yet to read.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.lru_cache import LruCache
from flatlite.interpreter.api.arguments import MisfitError
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.delegates.contract import Executable, Runnable
from flatlite.interpreter.execute.binding import rebind
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import private_bytes
from flatlite.interpreter.memory.arena import Arena, enough_memory
from flatlite.ops.contract import Spec
from flatlite.schema.model import Tensor

Buffers = Sequence[tuple[int, Array]]  # a tensor's index, and flat memory for at least its elements


class Binding(NamedTuple):
    """A run on one set of the caller's buffers. It keeps them alive, so that no other array takes their ids."""

    run: Runnable
    buffers: Buffers


class IoBinder:
    """Runs one session on its caller's buffers, and caches the binding for each set of them.

    Each call must give the same tensors in the same order, since a binding is known only by its arrays.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._bindings = LruCache[Binding](session.loaded.program_budget)
        self._arena = Arena(grows=True)  # for the tensors that lie in no buffer; bindings never run together
        self._latest: Program | None = None

    def run(self, inputs: Buffers, outputs: Buffers) -> None:
        session = self._session
        with session.loaded.lock:
            program = session.program or session.allocate()
            key = program, *[id(array) for _, array in (*inputs, *outputs)]
            binding = self._bindings.get(key) or self._new_binding(key, program, inputs, outputs)
            binding.run()

    def _new_binding(self, key: Hashable, program: Program, inputs: Buffers, outputs: Buffers) -> Binding:
        """Bind a program to the caller's buffers, and cache the binding under `key`."""
        old_block = self._arena.block
        with enough_memory():
            run = self._bind(program, inputs, outputs)
        if self._arena.block is not old_block:  # it has grown, and older bindings would keep the old block alive
            self._bindings.clear()
        binding = Binding(self._session.loaded.timed(run), (*inputs, *outputs))
        buffer_bytes = sum(array.nbytes for _, array in binding.buffers)
        self._bindings.put(key, binding, buffer_bytes + private_bytes(program, self._latest or program))
        self._latest = program
        return binding

    def _bind(self, program: Program, inputs: Buffers, outputs: Buffers) -> Runnable:
        """A function that runs the program with as many of the buffers in place as is safe, and copies the others."""
        tensors = self._session.subgraph.tensors

        def shaped(buffers: Buffers) -> list[tuple[Spec, Array]]:
            return [(program.readable[i], _shaped(tensors[i], program.array(i), memory)) for i, memory in buffers]

        for index, memory in outputs:
            if not memory.flags.writeable:
                raise MisfitError(f"the buffer for output {tensors[index].name!r} is read-only")
        given = dict(shaped(inputs))
        places: dict[Spec, Array] = {}
        if not program.dynamic:  # otherwise the outputs' sizes are known only after the run
            places = {spec: array for spec, array in given.items() if _can_lie_in(spec, array)}
            places |= dict(_outputs_in_place(program.compiled, places, shaped(outputs)))
            program = rebind(self._session.loaded, program, places, self._arena)

        copied_in = [(program.arrays[spec], array) for spec, array in given.items() if spec not in places]
        placed_outputs = places.keys() - given.keys()
        copied_out = [(index, memory) for index, memory in outputs if program.readable[index] not in placed_outputs]
        if not (copied_in or copied_out):
            return program.run

        def run_with_copies() -> None:
            for destination, array in copied_in:
                destination[...] = array
            program.run()
            results = []
            for index, _ in copied_out:
                # An input that passes through lies in a buffer that another output may be about to overwrite.
                is_input = program.readable[index] in given
                results.append(program.array(index).copy() if is_input else program.array(index))
            for (index, memory), result in zip(copied_out, results, strict=True):
                _shaped(tensors[index], result, memory)[...] = result

        return run_with_copies


def _shaped(tensor: Tensor, like: Array, memory: Array) -> Array:
    """The start of a flat buffer, in the shape of `like`. Raises if the buffer has another dtype, or is too small."""
    if memory.dtype != like.dtype or memory.size < like.size:
        raise MisfitError(
            f"tensor {tensor.name!r} is {like.dtype}{list(like.shape)}, but its buffer holds {memory.size:,} "
            f"{memory.dtype} values; after a resize, create the buffers again"
        )
    return memory[: like.size].reshape(like.shape)


def _can_lie_in(spec: Spec, array: Array) -> bool:
    """Whether a tensor can be moved to an array. Constants and state stay put, and kernels need aligned elements."""
    return spec.value is None and not spec.is_variable and array.flags.aligned


def _outputs_in_place(
    compiled: CompiledGraph, inputs: Mapping[Spec, Array], outputs: Sequence[tuple[Spec, Array]]
) -> Iterator[tuple[Spec, Array]]:
    """The outputs that can be written straight to their buffers: each overlaps no other, and no input that is alive."""
    liveness = _Liveness(compiled)
    buffers = [*inputs.items(), *outputs]
    overlaps = _overlaps([array for _, array in buffers])
    repeats = Counter(spec for spec, _ in outputs)
    all_inputs = set(compiled.inputs)
    for number, (spec, array) in enumerate(outputs, len(inputs)):
        has_rival = repeats[spec] > 1 or any(other >= len(inputs) for other in overlaps[number])
        if has_rival or spec in all_inputs or not _can_lie_in(spec, array):
            continue
        overlapped_inputs = [buffers[other] for other in overlaps[number]]
        if all(
            liveness.may_overwrite(source, spec, at_same_address=theirs.ctypes.data == array.ctypes.data)
            for source, theirs in overlapped_inputs
        ):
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


class _Liveness:
    """The first and the last time step of a run at which each tensor is touched."""

    def __init__(self, compiled: CompiledGraph) -> None:
        during_run = list(enumerate(compiled.time_steps[1:-1]))
        self._last = {spec: time for time, touched in during_run for spec in touched}
        self._first = {spec: time for time, touched in reversed(during_run) for spec in touched}
        self._outputs = set(compiled.outputs)
        self._updates = {pair for part in compiled.parts if isinstance(part, Executable) for pair in part.updates}

    def may_overwrite(self, source: Spec, output: Spec, *, at_same_address: bool) -> bool:
        """Whether an output may lie on an input: if that is dead by then, or one kernel updates it in place."""
        if source in self._outputs:
            return False
        last_read = self._last.get(source, -1)
        first_write = self._first.get(output, -1)
        if first_write == last_read:
            return at_same_address and (source, output) in self._updates
        return first_write > last_read
