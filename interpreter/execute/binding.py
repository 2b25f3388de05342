"""From a subgraph to a program: `build_program` is the whole way, and `bind` its last stage.

The way is recursive in one place. A dynamic partition is a step that builds programs of its own, during a run, for the
shapes that arrive. That is why `DynamicStep` lies here, beside the functions that make it and that it calls.
"""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from flatlite.base.arrays import Array, Shape
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph, Part
from flatlite.interpreter.compilation.context import BuildContext
from flatlite.interpreter.compilation.pipeline import build
from flatlite.interpreter.compilation.request import PartitionRequest, Request
from flatlite.interpreter.delegates.contract import Executable
from flatlite.interpreter.delegates.step import OpaqueStep, Step
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import ProgramCache
from flatlite.interpreter.execute.program_memory import Arrays, ProgramMemory, allocate_memory
from flatlite.interpreter.execute.state import SubgraphState
from flatlite.interpreter.memory.arena import Arena
from flatlite.jit.memory import side_by_side
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import varying_where_different

if TYPE_CHECKING:
    from flatlite.interpreter.compilation.partition import DynamicPartition


def build_program(
    context: BuildContext,
    request: Request,
    cache: ProgramCache,
    key: Hashable,
    state: SubgraphState,
    *,
    previous: Program | None,
    shares_arena: bool,
    separates_inputs: bool = False,
) -> Program:
    """Make the program for a request, and add it to `cache` under `key`.

    1. `build` prepares the ops, partitions them among the back ends, and compiles each partition.
    2. `bind` plans the arena, allocates it, and turns each part into a step.

    With `separates_inputs`, the inputs lie outside the arena, so that other programs which share it leave them alone.
    """
    with context.reading():
        compiled = cache.plans.get(key) or build(context, request, cache.templates)
        placed = _memory_for_inputs(context, compiled) if separates_inputs else {}
        program = bind(context, compiled, state, placed, cache.arena if shares_arena else None)
    cache.add(key, program, previous)
    return program


def bind(
    context: BuildContext,
    compiled: CompiledGraph,
    state: SubgraphState,
    placed: Mapping[int, Array] | None = None,
    shared_arena: Arena | None = None,
) -> Program:
    """Give a compiled graph memory. `placed` has arrays for those readable tensors that have one already."""
    memory = allocate_memory(compiled, context.limits, placed or {}, shared_arena)
    return _program_on(context, compiled, memory, state)


def rebind(context: BuildContext, program: Program, places: Arrays, arena: Arena) -> Program:
    """A twin of a program, with the same state, but with some tensors at `places` and the others in `arena`."""
    memory = program.memory.with_places(program.compiled, places, arena, context.limits)
    return _program_on(context, program.compiled, memory, program.subgraph_state)


def _program_on(context: BuildContext, compiled: CompiledGraph, memory: ProgramMemory, state: SubgraphState) -> Program:
    steps = [_step_for(context, part, memory.arrays, state) for part in compiled.parts]
    return Program(compiled, memory, steps, state)


def _step_for(context: BuildContext, part: Part, arrays: Arrays, state: SubgraphState) -> Step:
    """The step that runs one part of a compiled graph on a program's arrays."""
    if isinstance(part, Executable):
        bound = part.bind(arrays)
        return bound if isinstance(bound, Step) else OpaqueStep(bound)
    if not isinstance(part, Node):
        return DynamicStep(context, part, arrays)
    if part.prepare_later:
        from flatlite.interpreter.execute.late_step import LateStep  # few models need it

        return LateStep(part, arrays, state, context.plan_budget, context.limits)
    from flatlite.interpreter.execute.numpy_step import NumpyStep

    return NumpyStep(part, arrays)


def _memory_for_inputs(context: BuildContext, compiled: CompiledGraph) -> dict[int, Array]:
    """One block for the inputs that would otherwise lie in the arena, by their indices."""
    all_inputs = set(compiled.inputs)
    inputs = {
        index: spec
        for index, spec in compiled.readable.items()
        if spec in all_inputs and spec.dtype != object and not spec.is_variable
    }
    context.limits.check("arena_bytes", sum(spec.nbytes for spec in inputs.values()), "the arena")
    arrays = side_by_side(list(inputs.values()))
    return {index: arrays[spec] for index, spec in inputs.items()}


class DynamicStep(Step):
    """A dynamic partition: ops that follow a shape which depends on the data, with a program for each set of shapes."""

    def __init__(self, context: BuildContext, dynamic: "DynamicPartition", arrays: Arrays) -> None:
        self._context = context
        self._dynamic = dynamic
        self._arrays = arrays
        self._cache = ProgramCache(context)
        self._latest: Program | None = None
        # The inputs' last shapes, with a SymInt for each extent that has had two sizes.
        self._shapes: dict[int, Shape] = dict.fromkeys(dynamic.subgraph.inputs, ())

    def __call__(self) -> None:
        partition = self._dynamic.partition
        inputs = [self._arrays[spec] for spec in partition.inputs]
        shapes = tuple(array.shape for array in inputs)
        key = shapes, *(self._arrays[spec].tobytes() for spec in self._dynamic.size_inputs.values())
        self._latest = self._cache.programs.get(key) or self._new_program(key, shapes)
        self._arrays.update(zip(partition.outputs, self._latest(*inputs), strict=True))

    def _new_program(self, key: Hashable, shapes: tuple[Shape, ...]) -> Program:
        """Build the partition's program for the shapes that have arrived, and the values that decide other shapes."""
        for (index, last), shape in zip(self._shapes.items(), shapes, strict=True):
            self._shapes[index] = varying_where_different(shape, last)
        size_values = {}
        for index, spec in self._dynamic.size_inputs.items():
            value = self._arrays[spec].copy()
            size_values[index] = Spec(value.shape, value=value)
        request = PartitionRequest(self._dynamic, dict(self._shapes), size_values)
        no_state = SubgraphState()  # an op with state never joins a dynamic partition
        return build_program(
            self._context, request, self._cache, key, no_state, previous=self._latest, shares_arena=True
        )

    def late_backends(self) -> Mapping[int, str]:
        return self._latest.backends if self._latest else {}

    def late_shape(self, index: int) -> Shape | None:
        if self._latest is None or index not in self._latest.shapes:
            return None
        return self._latest.shape(index)
