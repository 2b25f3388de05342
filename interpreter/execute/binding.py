"""The ops that follow a shape which depends on the data. They are compiled for the shapes that arrive."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Protocol

from flatlite.base.arrays import Shape
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.interpreter.build.templates import InputShapes, Templates
from flatlite.interpreter.delegates.contract import Delegate, Executable
from flatlite.interpreter.execute.numpy_step import Arrays
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import CacheBudgets, ProgramCache
from flatlite.interpreter.memory.arena import Arena
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node, Partition
from flatlite.shapes.sizes import where_different

WITH_EFFECTS = "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "IF", "WHILE", "STABLEHLO_WHILE"
SIZE_OPERANDS = {"TRANSPOSE_CONV": 0}  # such a value follows the other input's shape, so it is worth compiling for


class Host(Protocol):
    budgets: CacheBudgets

    def reading(self) -> AbstractContextManager[None]: ...

    def templates(self) -> Templates: ...

    def bound(self, compiled: CompiledGraph, *, arena: Arena) -> Program: ...


class DynamicDelegate(Delegate):
    """`plan` compiles the operators of a subgraph that lie at some positions, for the given inputs."""

    name = "deferred"

    def __init__(self, graph: Graph, host: Host, plan: Callable[..., CompiledGraph]) -> None:
        self.graph, self.host, self.plan = graph, host, plan

    def declines(self, node: Node) -> str | None:
        if not node.prepare_later or (self.graph.dynamic.isdisjoint(node.inputs) and node.name not in SIZE_OPERANDS):
            return "its inputs have fixed shapes"
        specs = [*filter(None, node.inputs), *node.outputs]
        is_builtin = node.is_stock and not self.graph.subgraph.operators[node.position].is_custom
        is_pure = node.name not in WITH_EFFECTS and not any(s.is_variable or s.stored_type == "RESOURCE" for s in specs)
        return None if is_builtin and is_pure else "it may have state, which must outlive a shape"

    def compile(self, partition: Partition) -> Executable:
        return Executable(partial(DynamicPartition, self, partition))


class DynamicPartition:
    """A step with a program for each set of shapes. They share one arena."""

    def __init__(self, owner: DynamicDelegate, partition: Partition, arrays: Arrays) -> None:
        self._host, self._partition, self._arrays = owner.host, partition, arrays
        subgraph, positions = owner.graph.subgraph, [node.position for node in partition.nodes]
        index_of: dict[Spec | None, int] = {}
        for node in partition.nodes:
            operator = subgraph.operators[node.position]
            index_of.update(zip((*node.outputs, *node.inputs), (*operator.outputs, *operator.inputs), strict=False))
        self._constants = {index: spec for spec, index in index_of.items() if spec and spec.value is not None}
        inputs, outputs = (tuple(map(index_of.__getitem__, specs)) for specs in (partition.inputs, partition.outputs))
        self._plan = partial(owner.plan, replace(subgraph, inputs=inputs, outputs=outputs), positions)
        self._marked: dict[int, Shape] = dict.fromkeys(inputs, ())
        sizes = {node.inputs[SIZE_OPERANDS[node.name]] for node in partition.nodes if node.name in SIZE_OPERANDS}
        self._sizes = {index_of[spec]: spec for spec in partition.inputs if spec in sizes}
        self._templates = self._host.templates()
        self._cache = ProgramCache(self._host.budgets)
        self.latest: Program | None = None

    def __call__(self) -> None:
        inputs = [self._arrays[spec] for spec in self._partition.inputs]
        shapes = tuple(array.shape for array in inputs)
        key = shapes, *(self._arrays[spec].tobytes() for spec in self._sizes.values())
        self.latest = self._cache.programs.get(key) or self._program(key, shapes)
        self._arrays.update(zip(self._partition.outputs, self.latest(*inputs), strict=True))

    def _program(self, key: Hashable, shapes: tuple[Shape, ...]) -> Program:
        with self._host.reading():
            compiled = self._cache.plans.get(key) or self._compiled(shapes)
            program = self._host.bound(compiled, arena=self._cache.arena)
        self._cache.add(key, program, self.latest)
        return program

    def _compiled(self, shapes: tuple[Shape, ...]) -> CompiledGraph:
        for (index, last), shape in zip(self._marked.items(), shapes, strict=True):
            self._marked[index] = where_different(shape, last)
        values = {index: self._arrays[spec].copy() for index, spec in self._sizes.items()}
        plan = partial(_planned, self._plan, self._constants | {i: Spec(x.shape, value=x) for i, x in values.items()})
        return plan(self._marked) if values else self._templates.compiled((), self._marked, plan)


def _planned(plan: Callable[..., CompiledGraph], constants: Mapping[int, Spec], shapes: InputShapes) -> CompiledGraph:
    return plan({**{index: Spec(shape) for index, shape in shapes.items()}, **constants})
