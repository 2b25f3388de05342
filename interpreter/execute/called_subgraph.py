"""A subgraph that an op calls."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from flatlite.interpreter.execute.program import Program
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph
from flatlite.schema.model import Array, Shape

OTHER_SHAPES_KEPT = 64  # for each call of a subgraph


class CalledSubgraph:
    """Only the shapes that it was prepared for are worth compiling."""

    def __init__(
        self,
        inputs: Sequence[Spec],
        prepare: Callable[[Sequence[Spec]], Graph],
        make_program: Callable[..., Program],
        reading: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._prepare, self._make_program, self._reading = prepare, make_program, reading
        self._shapes = [spec.shape for spec in inputs]
        self._others: dict[tuple[Shape, ...], Program] = {}
        self.graph = prepare(inputs)

    @cached_property
    def _program(self) -> Program:
        with self._reading():
            return self._make_program(self.graph)

    def __call__(self, *inputs: Array, held: dict[Spec, Array] | None = None) -> list[Array]:
        shapes = [array.shape for array in inputs]
        if shapes == self._shapes:
            return self._program(*inputs, held=held)
        key = tuple(shapes)
        if key not in self._others:
            if len(self._others) == OTHER_SHAPES_KEPT:
                self._others.popitem()
            specs = [
                s if s.value is not None else s.shaped(shape) for s, shape in zip(self.graph.inputs, key, strict=True)
            ]
            with self._reading():
                self._others[key] = self._make_program(self._prepare(specs), delegated=False)
        return self._others[key](*inputs)  # `held` would keep an array for every shape that a loop passes through
