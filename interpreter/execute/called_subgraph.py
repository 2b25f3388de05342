"""A subgraph that an op calls, such as the body of a WHILE."""

from collections.abc import Collection, Sequence
from functools import cached_property
from operator import attrgetter, ne

from flatlite.base.arrays import Array
from flatlite.base.lru_cache import LruCache
from flatlite.interpreter.compilation.context import BuildContext
from flatlite.interpreter.compilation.partition import MAX_DYNAMIC_DEPTH
from flatlite.interpreter.compilation.pipeline import compile_graph
from flatlite.interpreter.execute.binding import bind
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import private_bytes
from flatlite.interpreter.execute.state import SubgraphState
from flatlite.interpreter.prepare.graph import prepare_graph
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Graph

_shape_of = attrgetter("shape")


class CalledSubgraph:
    """A subgraph as a function of arrays, prepared for inputs of certain shapes.

    It is compiled only when it is first called, since the compiler usually inlines its `graph` instead.

    A loop that grows a tensor calls it with a new shape in each iteration, and planning each would take a hundred times
    as long as the work. So an input that arrives with another shape is treated as dynamic: one more program serves all
    its shapes, with the ops that depend on it on NumPy, and the others compiled.
    """

    def __init__(self, context: BuildContext, index: int, inputs: Sequence[Spec], state: SubgraphState) -> None:
        self._context = context
        self._index = index
        self._state = state
        self._shapes = [spec.shape for spec in inputs]
        self._dynamic_programs = LruCache[Program](context.program_budget)  # by which inputs are dynamic
        self.graph = self._prepare(inputs, dynamic=())

    def __call__(self, *inputs: Array, held: dict[Spec, Array] | None = None) -> list[Array]:
        differing = tuple(map(ne, map(_shape_of, inputs), self._shapes))
        if not any(differing):
            return self._static_program(*inputs, held=held)
        program = self._dynamic_programs.get(differing) or self._new_dynamic_program(differing)
        return program(*inputs, held=held)

    def _prepare(self, inputs: Sequence[Spec], dynamic: Collection[int]) -> Graph:
        """Prepare the subgraph. The inputs whose numbers are in `dynamic` may have any shape at run time."""
        subgraph = self._context.subgraph_to_prepare(self._index)
        expected = [str(subgraph.tensors[index].dtype) for index in subgraph.inputs]
        given = ["object" if spec.stored_type == "VARIANT" else str(spec.dtype) for spec in inputs]
        require(given == expected, f"subgraph {self._index} takes {expected}, but is given {given}")
        specs = dict(zip(subgraph.inputs, inputs, strict=True))
        return prepare_graph(self._context, subgraph, specs, dynamic=[subgraph.inputs[number] for number in dynamic])

    @cached_property
    def _static_program(self) -> Program:
        context = self._context
        with context.reading():
            return bind(context, compile_graph(context, self.graph, context.delegates), self._state)

    def _new_dynamic_program(self, differing: tuple[bool, ...]) -> Program:
        """Build one program for all shapes of the inputs that `differing` flags, by treating those as dynamic."""
        context = self._context
        inputs = self.graph.inputs
        dynamic = [number for number, spec in enumerate(inputs) if differing[number] and spec.value is None]
        with context.reading():
            graph = self._prepare(inputs, dynamic)
            # At the greatest depth there are no dynamic partitions, which would plan each shape after all.
            compiled = compile_graph(context, graph, context.delegates, depth=MAX_DYNAMIC_DEPTH)
            program = bind(context, compiled, self._state)
        self._dynamic_programs.put(differing, program, private_bytes(program, program) + program.plan.size)
        return program
