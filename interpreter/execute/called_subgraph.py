"""A subgraph that an op calls."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from flatlite.interpreter.execute.program import Program
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Graph
from flatlite.schema.model import Array, Shape

if TYPE_CHECKING:
    from flatlite.interpreter.execute.loaded_model import Runtime

OTHER_SHAPES_KEPT = 64  # for each call of a subgraph


class Callee:
    """Only the shapes that it was prepared for are worth compiling."""

    def __init__(self, runtime: "Runtime", index: int, inputs: Sequence[Spec]) -> None:
        self._runtime = runtime
        self._index = index
        self._shapes = [spec.shape for spec in inputs]
        self._others: dict[tuple[Shape, ...], Program] = {}
        self.graph = self._prepare(inputs)

    def _prepare(self, inputs: Sequence[Spec]) -> Graph:
        subgraph = self._runtime.model.subgraphs[self._index]
        expected = [str(subgraph.tensors[index].dtype) for index in subgraph.inputs]
        given = [str(spec.dtype) for spec in inputs]
        require(given == expected, f"subgraph {self._index} takes {expected}, but is given {given}")
        return self._runtime.prepare(self._index, dict(zip(subgraph.inputs, inputs, strict=True)))

    @cached_property
    def _program(self) -> Program:
        with self._runtime.reading():
            return self._runtime.program(self.graph)

    def __call__(self, *inputs: Array) -> list[Array]:
        shapes = [array.shape for array in inputs]
        if shapes == self._shapes:
            return self._program(*inputs)
        key = tuple(shapes)
        if key not in self._others:
            if len(self._others) == OTHER_SHAPES_KEPT:
                self._others.popitem()
            specs = [
                s if s.value is not None else s.shaped(shape) for s, shape in zip(self.graph.inputs, key, strict=True)
            ]
            with self._runtime.reading():
                self._others[key] = self._runtime.program(self._prepare(specs), delegated=False)
        return self._others[key](*inputs)
