"""A subgraph that an op calls."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from operator import attrgetter, ne

from flatlite.base.arrays import Array
from flatlite.base.lru_cache import LruCache
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import CacheBudgets, private_bytes
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph

_shape_of = attrgetter("shape")


class CalledSubgraph:
    """A subgraph as a function of arrays, prepared for inputs of certain shapes.

    A loop that grows a tensor calls it with a new shape in each iteration, and planning each would take a hundred times
    as long as the work. So an input that arrives with another shape is treated as dynamic: one more program serves all
    its shapes, with the ops that depend on it on NumPy, and the others compiled.
    """

    def __init__(
        self,
        inputs: Sequence[Spec],
        prepare: Callable[[Sequence[Spec], Collection[int]], Graph],
        make_program: Callable[..., Program],
        reading: Callable[[], AbstractContextManager[None]],
        budgets: CacheBudgets,
    ) -> None:
        """`prepare` takes the inputs, and the numbers of those that are dynamic."""
        self._prepare = prepare
        self._make_program = make_program
        self._reading = reading
        self._shapes = [spec.shape for spec in inputs]
        self._dynamic_programs = LruCache[Program](budgets.programs)  # by which inputs are dynamic
        self.graph = prepare(inputs, ())

    @cached_property
    def _program(self) -> Program:
        with self._reading():
            return self._make_program(self.graph)

    def __call__(self, *inputs: Array, held: dict[Spec, Array] | None = None) -> list[Array]:
        differing = tuple(map(ne, map(_shape_of, inputs), self._shapes))
        if not any(differing):
            return self._program(*inputs, held=held)
        program = self._dynamic_programs.get(differing) or self._dynamic_program(differing)
        return program(*inputs, held=held)

    def _dynamic_program(self, differing: tuple[bool, ...]) -> Program:
        inputs = self.graph.inputs
        dynamic = [number for number, spec in enumerate(inputs) if differing[number] and spec.value is None]
        with self._reading():
            program = self._make_program(self._prepare(inputs, dynamic), compiles_tails=False)
        self._dynamic_programs.put(differing, program, private_bytes(program, program) + program.plan.size)
        return program
