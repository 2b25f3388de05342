"""A compiled graph made ready to run: planned, given memory and bound."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial, reduce
from itertools import chain
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.base.limits import Limits
from flatlite.base.lru_cache import ByteBudget
from flatlite.base.memo import memoized_by_array, owner
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.interpreter.delegates.contract import Executable, Runnable
from flatlite.interpreter.execute.numpy_step import Arrays, NumpyStep
from flatlite.interpreter.execute.state import SubgraphState, initial_value
from flatlite.interpreter.memory.arena import Arena, plan_moments
from flatlite.interpreter.memory.planner import Plan
from flatlite.jit.memory import side_by_side
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node


class ProgramContext(NamedTuple):
    """What a program needs of its model."""

    limits: Limits
    state: SubgraphState
    budget: ByteBudget  # for the ops that are prepared during a run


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


class Program:
    """A flat list of steps over one arena."""

    def __init__(
        self,
        compiled: CompiledGraph,
        context: ProgramContext,
        memory: Mapping[int, Array] | None = None,
        arena: Arena | None = None,
    ) -> None:
        """`memory` holds arrays for those readable tensors that already have a place."""
        self.compiled = compiled
        self.inputs, self.outputs = compiled.inputs, compiled.outputs
        self.state = list(chain(*compiled.state.values()))
        self.dynamic, self.readable, self.shapes = compiled.dynamic, compiled.readable, compiled.shapes
        self.constants, self.refusals = compiled.constants, compiled.refusals
        self.step_ops, moments = compiled.part_ops, compiled.moments
        self._context = context

        strings = {spec for moment in moments for spec in moment if spec.dtype == object and spec.value is None}
        lasting_bytes = sum(spec.nbytes for spec in {*self.state, *strings})
        context.limits.check("arena_bytes", lasting_bytes, "the state and the strings")
        self.arrays: Arrays = side_by_side([spec for spec in self.state if spec.dtype != object])
        for spec in self.state:
            first = initial_value(spec)
            self.arrays.setdefault(spec, first)[...] = first
        self.arrays |= {self.readable[index]: array for index, array in (memory or {}).items()}
        self._state_arrays = {slot: [self.arrays[spec] for spec in specs] for slot, specs in compiled.state.items()}
        for spec in (spec for moment in moments for spec in moment if spec not in self.arrays):
            if spec.value is not None:
                self.arrays[spec] = private_constant(spec.value)
            elif spec in self.dynamic:
                self.arrays[spec] = np.broadcast_to(initial_value(Spec((), spec.dtype)), spec.shape)  # takes no memory
            elif spec.dtype == object:
                self.arrays[spec] = initial_value(spec)
        self.planned, self.plan = plan_moments([[s for s in moment if s not in self.arrays] for moment in moments])
        self.arrays |= (arena or Arena()).allocate(self.planned, self.plan, context.limits)
        self._shared = arena and arena.block
        self._unmoved: tuple[list[Spec], Plan] | None = None
        self._bind()

    def _bind(self) -> None:
        self.steps = [self._step(part) for part in self.compiled.parts]
        # Not a bound method, which would be a cycle and keep the arena until the next garbage collection.
        self.run: Runnable = self.steps[0] if len(self.steps) == 1 else partial(_run_all, self.steps)

    def _step(self, part: Node | Executable) -> Runnable:
        if isinstance(part, Executable):
            return part.bind(self.arrays)
        if not part.prepare_later:
            return NumpyStep(part, self.arrays)
        from flatlite.interpreter.execute.late_step import LateStep  # few models need it

        return LateStep(part, self.arrays, self._context.state, self._context.budget, self._context.limits)

    def moved(self, places: Arrays, arena: Arena) -> "Program":
        """With some tensors in other memory, and the same state. The rest are planned anew in `arena`, with no gaps."""
        rest = frozenset(self.planned).difference(places)
        if self._unmoved is None or frozenset(self._unmoved[0]) != rest:
            self._unmoved = plan_moments([[s for s in moment if s in rest] for moment in self.compiled.moments])
        twin = copy(self)
        twin.arrays = self.arrays | arena.allocate(*self._unmoved, self._context.limits) | places
        twin._bind()
        return twin

    @property
    def backends(self) -> dict[int, str]:
        """By each op's position."""
        return reduce(or_, (tail.backends for tail in self._tails()), self.compiled.backends)

    def shape(self, index: int) -> Shape:
        if index in self.readable:
            return tuple(self.array(index).shape)
        knowing: list[Program] = [tail for tail in self._tails() if index in tail.shapes]
        return knowing[0].shape(index) if knowing else self.shapes[index]

    def _tails(self) -> list["Program"]:
        return [step.latest for step in self.steps if getattr(step, "latest", None)]  # type: ignore[attr-defined]

    def array(self, index: int) -> Array:
        return self.arrays[self.readable[index]]

    def blocks(self) -> dict[int, int] | None:
        """By id, the size of each block of memory that it keeps, but a shared arena. None if a step cannot tell."""
        arrays = list(self.arrays.values())
        for step in self.steps:
            is_plain = type(step) is NumpyStep and not getattr(step.node.op, "calls_subgraphs", False)
            if not (is_plain or hasattr(step, "memory")):
                return None
            arrays += getattr(step, "memory", ())
        return {id(block): block.nbytes for block in map(owner, arrays) if block is not self._shared}

    def claim_state(self) -> None:
        """Take the subgraph's state over from whichever program had it last."""
        for slot, arrays in self._state_arrays.items():
            self._context.state.claim(slot, self.compiled.state[slot], arrays)

    def __call__(self, *inputs: Array, held: Arrays | None = None) -> list[Array]:
        """Run as a function. Later calls leave the results alone, but one may be a constant or one of `inputs`.

        `held` notes the arrays that were copied in, so that one which a loop passes on is not copied again.
        """
        arrays, convention = self.arrays, self._convention
        held = {} if held is None else held
        if self._state_arrays:
            self.claim_state()
        for number, spec in convention.referenced_inputs:
            arrays[spec] = inputs[number]
        for number, spec in convention.copied_inputs:
            value = inputs[number]
            if held.get(spec) is not value or spec.is_variable:
                arrays[spec][...] = held[spec] = value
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
    def _convention(self) -> CallingConvention:
        return CallingConvention(self.compiled)


def _run_all(steps: Sequence[Runnable]) -> None:
    for step in steps:
        step()
        check_time()


def private_constant(constant: Array) -> Array:
    """A constant that lies in a mapped file is copied, as someone could overwrite that while the model runs."""
    source = owner(constant).base
    is_ours = source is None or isinstance(getattr(source, "obj", source), bytes)
    array = (np.asarray(constant, order="C") if is_ours else _copy(constant)).view()
    array.flags.writeable = False
    return array


@memoized_by_array
def _copy(constant: Array) -> Array:
    return np.array(constant, order="C")
