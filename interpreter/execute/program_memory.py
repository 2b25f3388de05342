"""Giving each tensor of a compiled graph its memory.

Most tensors share the arena. Four kinds lie outside it: state, which outlives a run; constants; strings and lists,
which are arrays of Python objects; and dynamic tensors, for which each run makes a new array.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.limits import Limits
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.plan_cache import cached_plan
from flatlite.interpreter.execute.state import initial_value
from flatlite.interpreter.memory.arena import Arena, plan_arena
from flatlite.interpreter.memory.constants import private_constant
from flatlite.interpreter.memory.planner import Plan
from flatlite.jit.memory import side_by_side
from flatlite.ops.contract import Spec

Arrays = dict[Spec, Array]


class ProgramMemory:
    """An array for each of a program's tensors, and the plan by which those in `planned` lie in the arena."""

    def __init__(self, arrays: Arrays, planned: list[Spec], plan: Plan, shared_block: Array | None) -> None:
        self.arrays = arrays
        self.planned = planned
        self.plan = plan
        self.shared_block = shared_block  # the arena's memory, if other programs use it too
        self._smaller_plan: tuple[list[Spec], Plan] | None = None  # the last that `with_places` made

    def with_places(self, compiled: CompiledGraph, places: Arrays, arena: Arena, limits: Limits) -> "ProgramMemory":
        """The same memory, but for some tensors that lie at `places`. The rest of the arena is planned anew."""
        rest = frozenset(self.planned).difference(places)
        if self._smaller_plan is None or frozenset(self._smaller_plan[0]) != rest:
            self._smaller_plan = _plan(
                compiled, [[spec for spec in step if spec in rest] for step in compiled.time_steps]
            )
        planned, plan = self._smaller_plan
        arrays = self.arrays | arena.allocate(planned, plan, limits) | places
        return ProgramMemory(arrays, planned, plan, arena.block)


def allocate_memory(
    compiled: CompiledGraph, limits: Limits, placed: Mapping[int, Array], shared_arena: Arena | None
) -> ProgramMemory:
    """Allocate all that a compiled graph needs. `placed` has arrays for the readable tensors that have one already."""
    touched = list(chain(*compiled.time_steps))
    state = list(chain(*compiled.state.values()))
    objects = {spec for spec in touched if spec.dtype == object and spec.value is None}
    limits.check("arena_bytes", sum(spec.nbytes for spec in {*state, *objects}), "the state and the strings")

    arrays = _initial_state(state)
    arrays |= {compiled.readable[index]: array for index, array in placed.items()}
    for spec in touched:
        if spec in arrays:
            continue
        if spec.value is not None:
            arrays[spec] = private_constant(spec.value)
        elif spec in compiled.dynamic:
            arrays[spec] = _placeholder(spec)
        elif spec.dtype == object:
            arrays[spec] = initial_value(spec)

    planned, plan = _plan(compiled, [[spec for spec in step if spec not in arrays] for step in compiled.time_steps])
    arrays |= (shared_arena or Arena()).allocate(planned, plan, limits)
    return ProgramMemory(arrays, planned, plan, shared_arena.block if shared_arena else None)


def _plan(compiled: CompiledGraph, time_steps: list[list[Spec]]) -> tuple[list[Spec], Plan]:
    """Plan some of a graph's tensors. Only a graph that is in the disk cache has its plans there too."""
    return plan_arena(time_steps, cached_plan) if compiled.is_on_disk else plan_arena(time_steps)


def _initial_state(specs: Sequence[Spec]) -> Arrays:
    """Arrays with the state's first values. Numbers are aligned, since generated code may use them."""
    arrays = side_by_side([spec for spec in specs if spec.dtype != object])
    for spec in specs:
        if spec in arrays:
            arrays[spec][...] = initial_value(spec)
        else:
            arrays[spec] = initial_value(spec)
    return arrays


def _placeholder(spec: Spec) -> Array:
    """What a dynamic tensor holds before the first run: zeros of the file's shape, which take no memory."""
    return np.broadcast_to(initial_value(Spec((), spec.dtype)), spec.shape)
