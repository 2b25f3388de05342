"""Programs: compiled graphs that have memory, and are ready to run."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.base.memo import owner
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.delegates.contract import Runnable
from flatlite.interpreter.delegates.step import Step
from flatlite.interpreter.execute.program_memory import Arrays, ProgramMemory
from flatlite.interpreter.execute.state import SubgraphState
from flatlite.ops.contract import Spec


class Program:
    """A flat list of steps over one arena. `run()` runs them on the arrays as they are.

    `execute.binding` makes programs.
    """

    def __init__(
        self, compiled: CompiledGraph, memory: ProgramMemory, steps: Sequence[Step], state: SubgraphState
    ) -> None:
        self.compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.dynamic = compiled.dynamic
        self.readable = compiled.readable
        self.shapes = compiled.shapes
        self.refusals = compiled.refusals
        self.state = list(chain(*compiled.state.values()))

        self.memory = memory
        self.arrays = memory.arrays
        self.planned = memory.planned
        self.plan = memory.plan

        self.subgraph_state = state
        self._state_arrays = {slot: [self.arrays[spec] for spec in specs] for slot, specs in compiled.state.items()}

        self.steps = steps
        runnables = [step.runnable() for step in steps]
        # Not a bound method, which would be a cycle and keep the arena until the next garbage collection.
        self.run: Runnable = runnables[0] if len(runnables) == 1 else partial(_run_all, runnables)

    @property
    def backends(self) -> Mapping[int, str]:
        """Where each op runs, by its position. For those in a dynamic partition, that is where they last ran."""
        backends = dict(self.compiled.backends)
        for step in self.steps:
            backends |= step.late_backends()
        return backends

    def shape(self, index: int) -> Shape:
        """A tensor's present shape. If that depends on the data, it is the one from the last run."""
        if index in self.readable:
            return tuple(self.array(index).shape)
        for step in self.steps:
            shape = step.late_shape(index)
            if shape is not None:
                return shape
        return self.shapes[index]

    def array(self, index: int) -> Array:
        """The memory of a tensor that lasts beyond a run."""
        return self.arrays[self.readable[index]]

    def blocks(self) -> dict[int, int] | None:
        """By id, the size of each block of memory that it keeps, but a shared arena. None if a step cannot tell."""
        arrays = list(self.arrays.values())
        for step in self.steps:
            held = step.held_memory()
            if held is None:
                return None
            arrays += held
        return {id(block): block.nbytes for block in map(owner, arrays) if block is not self.memory.shared_block}

    def claim_state(self) -> None:
        """Take the subgraph's state over from whichever program had it last."""
        for slot, arrays in self._state_arrays.items():
            self.subgraph_state.claim(slot, self.compiled.state[slot], arrays)

    def __call__(self, *inputs: Array, held: Arrays | None = None) -> list[Array]:
        """Run as a function. Later calls leave the results alone, but one may be a constant or one of `inputs`.

        `held` notes the arrays that were copied in, so that one which a loop passes on is not copied again.
        """
        arrays = self.arrays
        convention = self._convention
        if held is None:
            held = {}
        if self._state_arrays:
            self.claim_state()
        for number, spec in convention.referenced_inputs:
            arrays[spec] = inputs[number]
        for number, spec in convention.copied_inputs:
            value = inputs[number]
            if held.get(spec) is not value or spec.is_variable:
                arrays[spec][...] = value
                held[spec] = value
        self.run()
        results: list[Any] = [None] * len(self.outputs)
        for number, spec in convention.referenced_outputs:
            results[number] = arrays[spec]
        for number, spec in convention.copied_outputs:
            results[number] = arrays[spec].copy()
        for number, source in convention.passed_through:
            results[number] = inputs[source]
        return results

    @cached_property
    def _convention(self) -> "CallingConvention":
        return CallingConvention(self.compiled)


class CallingConvention:
    """How each input and output, given with its number, crosses a call. A loop saves time by deciding that once.

    A run replaces a dynamic tensor's array and never writes into it, so such a tensor is passed by reference.
    """

    def __init__(self, compiled: CompiledGraph) -> None:
        inputs = [(number, spec) for number, spec in enumerate(compiled.inputs) if spec.value is None]
        self.referenced_inputs = [(number, spec) for number, spec in inputs if spec in compiled.dynamic]
        self.copied_inputs = [(number, spec) for number, spec in inputs if spec not in compiled.dynamic]

        unchanged_inputs = {spec: number for number, spec in inputs if not spec.is_variable}
        self.referenced_outputs: list[tuple[int, Spec]] = []
        self.copied_outputs: list[tuple[int, Spec]] = []
        self.passed_through: list[tuple[int, int]] = []  # with the number of the input
        for number, spec in enumerate(compiled.outputs):
            if spec in compiled.dynamic or spec.value is not None:
                self.referenced_outputs.append((number, spec))
            elif spec in unchanged_inputs:
                self.passed_through.append((number, unchanged_inputs[spec]))
            else:
                self.copied_outputs.append((number, spec))


def _run_all(runnables: Sequence[Runnable]) -> None:
    for run in runnables:
        run()
        check_time()
