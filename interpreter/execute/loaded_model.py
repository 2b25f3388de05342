"""What all of one model's subgraphs share: its bytes, ops, delegates, limits and resources."""

import copy
import os
import threading
import weakref
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from flatlite.interpreter.delegates.contract import Delegate, ready
from flatlite.interpreter.execute.called_subgraph import CalledSubgraph
from flatlite.interpreter.execute.compiled_graph import CompiledGraph, compile_graph
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.memory.arena import Arena, enough_memory
from flatlite.interpreter.prepare.batch import Batch
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.interpreter.prepare.graph import prepare_graph
from flatlite.interpreter.prepare.node import declared
from flatlite.jit.memory import guard_mode
from flatlite.ops.contract import Spec, require
from flatlite.ops.deadline import check_time
from flatlite.ops.graph import Graph
from flatlite.ops.resolver import Registration
from flatlite.ops.varying import varies
from flatlite.schema.limits import Limits
from flatlite.schema.model import Array, Model, Shape, Subgraph, Tensor
from flatlite.schema.source import ModelSource

if TYPE_CHECKING:
    from flatlite.interpreter.execute.templates import Templates

DEEPEST_TAIL = 4  # within tails; beyond that, ops are prepared one by one and run on NumPy
NO_SOURCE = ModelSource(memoryview(b""))

Resources = tuple[dict[Hashable, Any], list[int]]


class LoadedModel(ModelContext):
    """Makes a model's programs, and is the `Context` that its ops see.

    Programs refer to it, so it holds none of them: with no cycle, dropping an interpreter frees its memory at once.
    """

    def __init__(
        self,
        model: Model,
        user_ops: Mapping[str, Registration],
        delegates: Sequence[Delegate],
        limits: Limits,
        source: ModelSource = NO_SOURCE,
        numerics: str = "litert",
    ) -> None:
        super().__init__(model, user_ops, limits, numerics)
        self._delegates = delegates
        self.source = source
        self._digest = ""
        self.resources: dict[Hashable, Any] = {}
        self.lock = threading.RLock()
        self._initialisers: list[int] = []  # the subgraphs that have been run once
        self._programs: weakref.WeakSet[Program] = weakref.WeakSet()
        _LOADED.add(self)

    @property
    def delegates(self) -> list[Delegate]:
        return ready(self._delegates)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds any work on the model's weights, which may lie in a mapped file."""
        self.source.check()
        try:
            with enough_memory():
                yield
        finally:
            self.source.release()

    def constant(self, tensor: Tensor) -> Array:
        self.source.check()
        self.check_size(declared(tensor), f"tensor {tensor.name!r}")
        with enough_memory():
            return tensor.array()

    def prepare(
        self, index: int, inputs: Mapping[int, Spec], keep: Collection[int] = (), *, carry_batch: bool = False
    ) -> Graph:
        subgraph = self.model.subgraphs[index]
        self.ops.require_all(subgraph)
        return prepare_graph(self, subgraph, inputs, Batch.of(subgraph, inputs) if carry_batch else None, keep)

    def program(self, graph: Graph, *, delegated: bool = True) -> Program:
        return self.bound(self._compile(graph) if delegated else compile_graph(graph, (), check_time))

    def compiled(
        self, index: int, shapes: Mapping[int, Shape], keep: Collection[int], *, may_store: bool
    ) -> CompiledGraph:
        """A subgraph that a user runs, from the cache if it is there."""
        key, delegates = None, self.delegates
        may_store &= self.source.is_file and not self.ops.given and not guard_mode()
        if may_store and delegates and all(delegate.fingerprint is not None for delegate in delegates):
            from flatlite.interpreter.execute import graph_cache

            self._digest = self._digest or graph_cache.digest_of(self.source)
            sizes = sorted((number, shape, list(map(varies, shape))) for number, shape in shapes.items())
            key = graph_cache.key_of(self._digest, delegates, index, sizes, sorted(keep), self.limits, self.numerics)
            if compiled := graph_cache.load(key, delegates):
                return compiled
        plan = partial(self._planned, index, keep)
        has_marks = any(map(varies, chain(*shapes.values())))
        compiled = self._templates.compiled((index, *sorted(keep)), shapes, plan) if has_marks else plan(shapes)
        # Only preparing a graph sets up its resources, its NumPy ops, and those that a package supplies.
        is_delegated = not compiled.dynamic and "numpy" not in compiled.backends.values()
        if key and is_delegated and not self.resources and self._is_all_stock:
            graph_cache.store(key, compiled, delegates)
        return compiled

    def _planned(self, index: int, keep: Collection[int], shapes: Mapping[int, Shape]) -> CompiledGraph:
        graph = self.prepare(index, {i: Spec(shape) for i, shape in shapes.items()}, keep, carry_batch=True)
        return self._compile(graph, keep)

    def _compile(self, graph: Graph, keep: Collection[int] = (), depth: int = 0) -> CompiledGraph:
        tails = None
        if graph.dynamic and self.delegates and depth < DEEPEST_TAIL:
            from flatlite.interpreter.execute.tails import Tails

            tails = Tails(graph, self, partial(self._tail, depth + 1))
        return compile_graph(graph, self.delegates, check_time, keep, tails)

    def _tail(self, depth: int, part: Subgraph, positions: Sequence[int], inputs: Mapping[int, Spec]) -> CompiledGraph:
        return self._compile(prepare_graph(self, part, inputs, None, positions=positions), depth=depth)

    def templates(self, *, may_trace: bool = True) -> "Templates":
        from flatlite.interpreter.execute.templates import Templates

        return Templates(may_trace=may_trace and [delegate._takes_symbols for delegate in self.delegates] == [True])

    @cached_property
    def _templates(self) -> "Templates":
        """Only our own ops may see symbols, and only where preparing sets up no resource."""
        types = {tensor.type for subgraph in self.model.subgraphs for tensor in subgraph.tensors}
        return self.templates(may_trace=self._is_all_stock and "RESOURCE" not in types)

    @cached_property
    def _is_all_stock(self) -> bool:
        return all(self.ops.is_stock(operator) for subgraph in self.model.subgraphs for operator in subgraph.operators)

    def bound(
        self, compiled: CompiledGraph, memory: Mapping[int, Array] | None = None, arena: Arena | None = None
    ) -> Program:
        self._programs.add(program := Program(compiled, self.limits, check_time, memory, arena))
        return program

    def subgraph(self, index: int, inputs: Sequence[Spec]) -> CalledSubgraph:
        require(0 <= index < len(self.model.subgraphs), f"there is no subgraph {index}")
        return CalledSubgraph(inputs, partial(self._prepare_call, index), self.program, self.reading)

    def _prepare_call(self, index: int, inputs: Sequence[Spec]) -> Graph:
        subgraph = self.model.subgraphs[index]
        expected = [str(subgraph.tensors[number].dtype) for number in subgraph.inputs]
        given = ["object" if spec.stored_type == "VARIANT" else str(spec.dtype) for spec in inputs]
        require(given == expected, f"subgraph {index} takes {expected}, but is given {given}")
        return self.prepare(index, dict(zip(subgraph.inputs, inputs, strict=True)))

    def initialise_with(self, index: int) -> None:
        if index not in self._initialisers:
            self._initialise(index)
            self._initialisers.append(index)

    def _initialise(self, index: int) -> None:
        self.source.check()
        self.timed(self.program(self.subgraph(index, ()).graph, delegated=False).run)()

    def has_state(self) -> bool:
        """Whether a run can affect the next, as far as the programs made so far tell."""
        return self.assigns_variables or any(program.has_state() for program in self._programs)

    @cached_property
    def assigns_variables(self) -> bool:
        names = {op.name for subgraph in self.model.subgraphs for op in subgraph.operators}
        return not names.isdisjoint(("ASSIGN_VARIABLE", "FlexAssignVariableOp"))

    def reset(self) -> None:
        """Return every kind of state to where it was before the first run."""
        for stateful in (*self.resources.values(), *self._programs):
            stateful.reset()
        for index in self._initialisers:
            self._initialise(index)

    def snapshot(self) -> Resources:
        return copy.deepcopy((self.resources, self._initialisers))

    def restore(self, snapshot: Resources) -> None:
        """Take over another loaded model's resources, before any op has been prepared."""
        self.resources, self._initialisers = snapshot

    check_time = staticmethod(check_time)


_LOADED: weakref.WeakSet[LoadedModel] = weakref.WeakSet()


def _renew_locks() -> None:
    """A lock that another thread held during a fork would never be released in the child."""
    for loaded in _LOADED:
        loaded.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
