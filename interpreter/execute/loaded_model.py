"""What all of one model's subgraphs share: its bytes, ops, delegates, limits and resources."""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.base.limits import Limits
from flatlite.interpreter.build.compiled_graph import CompiledGraph, Slot, compile_graph
from flatlite.interpreter.delegates.contract import Delegate, ready
from flatlite.interpreter.execute.called_subgraph import CalledSubgraph
from flatlite.interpreter.execute.program import Program, ProgramContext, private_constant
from flatlite.interpreter.execute.program_cache import CacheBudgets
from flatlite.interpreter.execute.state import Resources, SubgraphState
from flatlite.interpreter.memory.arena import Arena, enough_memory
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.interpreter.prepare.graph import prepare_entry, prepare_graph
from flatlite.interpreter.prepare.node import declared
from flatlite.jit.memory import guard_mode
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Graph, R
from flatlite.ops.registry import Registration
from flatlite.schema.model import Model, Subgraph, Tensor
from flatlite.schema.source import ModelSource
from flatlite.schema.validator import called_subgraphs
from flatlite.shapes.sizes import varies

if TYPE_CHECKING:
    from flatlite.interpreter.build.templates import Templates

MAX_DYNAMIC_DEPTH = 4  # within tails; beyond that, ops are prepared one by one and run on NumPy
NO_SOURCE = ModelSource(memoryview(b""))
MAX_CACHED_SHAPE_CONSTANT_BYTES = 8192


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
        self.lock = threading.RLock()
        self.budgets = CacheBudgets.create()
        self.resources = Resources()
        self.initialisers: list[int] = []  # the subgraphs that have been run once
        # By the subgraph's index. All the ops that call one share its state, as in LiteRT.
        self.entry_states = defaultdict[int, SubgraphState](SubgraphState)
        self.called_states = defaultdict[int, SubgraphState](SubgraphState)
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
        self, index: int, inputs: Mapping[int, Spec], keep: Collection[int] = (), *, as_batch: bool = False
    ) -> Graph:
        """Prepare a subgraph that a user runs."""
        return prepare_entry(self, self._ready_to_prepare(index), inputs, keep=keep, as_batch=as_batch)

    def _ready_to_prepare(self, index: int) -> Subgraph:
        subgraph = self.model.subgraphs[index]
        self.ops.require_all(subgraph)
        self.source.watch()
        return subgraph

    def program(self, graph: Graph, state: SubgraphState | None = None, *, compiles_tails: bool = True) -> Program:
        return self.bound(self._compile(graph, depth=0 if compiles_tails else MAX_DYNAMIC_DEPTH), state)

    def compiled(
        self, index: int, shapes: Mapping[int, Shape], keep: Collection[int], *, as_batch: bool, may_store: bool
    ) -> CompiledGraph:
        """A subgraph that a user runs, from the cache if it is there."""
        key, delegates = None, self.delegates
        may_store &= self.source.may_cache and not self.ops.given and not guard_mode()
        if may_store and delegates and all(delegate.fingerprint is not None for delegate in delegates):
            from flatlite.interpreter.build import graph_cache

            sizes = sorted((number, shape, list(map(varies, shape))) for number, shape in shapes.items())
            settings = index, sizes, sorted(keep), as_batch, self.limits, self.numerics
            key = graph_cache.key_of(self.source.digest, delegates, *settings)
            if compiled := graph_cache.load(key, delegates):
                return compiled
        plan = partial(self._planned, index, keep, as_batch)
        if any(map(varies, chain(*shapes.values()))):
            compiled = self._templates.compiled((index, as_batch, *sorted(keep)), shapes, plan)
        else:
            compiled = plan(shapes)
        if key and self._can_be_stored(compiled):
            graph_cache.store(key, compiled, delegates)
        return compiled

    def _can_be_stored(self, compiled: CompiledGraph) -> bool:
        # Only preparing a graph sets up its resources, its NumPy ops, and those that a package supplies.
        is_delegated = not compiled.dynamic and "numpy" not in compiled.backends.values()
        from_shapes = [spec for spec in compiled.readable.values() if spec in self.shape_constants]
        is_small = all(spec.nbytes <= MAX_CACHED_SHAPE_CONSTANT_BYTES for spec in from_shapes)
        return is_delegated and is_small and self.source.may_cache and not self.resources and self._is_all_stock

    def _planned(self, index: int, keep: Collection[int], as_batch: bool, shapes: Mapping[int, Shape]) -> CompiledGraph:
        graph = self.prepare(index, {i: Spec(shape) for i, shape in shapes.items()}, keep, as_batch=as_batch)
        return self._compile(graph, keep)

    def _compile(self, graph: Graph, keep: Collection[int] = (), depth: int = 0) -> CompiledGraph:
        """Everything that a program needs is read from the file here, and is kept only if the file has not changed."""
        tails, delegates = None, self.delegates
        if graph.dynamic and delegates and depth < MAX_DYNAMIC_DEPTH:
            from flatlite.interpreter.execute.dynamic_partition import DynamicDelegate

            tails = DynamicDelegate(graph, self, partial(self._tail, depth + 1))
        compiled = compile_graph(graph, delegates, check_time, keep, tails)
        for spec in chain(*compiled.moments):
            if spec.value is not None and not spec.is_variable:
                private_constant(spec.value)  # which keeps its copy for the program
        self.source.verify()
        if self.source.may_cache:
            for delegate in delegates:
                delegate._save_to_cache()
        return compiled

    def _tail(self, depth: int, part: Subgraph, positions: Sequence[int], inputs: Mapping[int, Spec]) -> CompiledGraph:
        return self._compile(prepare_graph(self, part, inputs, positions=positions), depth=depth)

    def templates(self, *, may_trace: bool = True) -> "Templates":
        from flatlite.interpreter.build.templates import Templates

        takes_symbols = [delegate._takes_symbols for delegate in self.delegates] == [True]
        return Templates(self.budgets.plans, may_trace=may_trace and takes_symbols)

    @cached_property
    def _templates(self) -> "Templates":
        """Only our own ops may see symbols, and only where preparing sets up no resource."""
        types = {tensor.type for subgraph in self.model.subgraphs for tensor in subgraph.tensors}
        return self.templates(may_trace=self._is_all_stock and "RESOURCE" not in types)

    @cached_property
    def _is_all_stock(self) -> bool:
        return all(self.ops.is_stock(operator) for subgraph in self.model.subgraphs for operator in subgraph.operators)

    def bound(
        self,
        compiled: CompiledGraph,
        state: SubgraphState | None = None,
        memory: Mapping[int, Array] | None = None,
        arena: Arena | None = None,
    ) -> Program:
        context = ProgramContext(self.limits, state or SubgraphState(), self.budgets.plans)
        return Program(compiled, context, memory, arena)

    def subgraph(self, index: int, inputs: Sequence[Spec]) -> CalledSubgraph:
        require(0 <= index < len(self.model.subgraphs), f"there is no subgraph {index}")
        make_program = partial(self.program, state=self.called_states[index])
        return CalledSubgraph(inputs, partial(self._prepare_call, index), make_program, self.reading, self.budgets)

    def _prepare_call(self, index: int, inputs: Sequence[Spec], dynamic: Collection[int]) -> Graph:
        subgraph = self._ready_to_prepare(index)
        expected = [str(subgraph.tensors[number].dtype) for number in subgraph.inputs]
        given = ["object" if spec.stored_type == "VARIANT" else str(spec.dtype) for spec in inputs]
        require(given == expected, f"subgraph {index} takes {expected}, but is given {given}")
        specs = dict(zip(subgraph.inputs, inputs, strict=True))
        return prepare_graph(self, subgraph, specs, dynamic=[subgraph.inputs[number] for number in dynamic])

    def resource(self, key: Hashable, new: R) -> R:
        return self.resources.get(key, new)

    def initialise_with(self, index: int) -> None:
        if index not in self.initialisers:
            self._initialise(index)
            self.initialisers.append(index)

    def _initialise(self, index: int) -> None:
        self.source.check()
        compiled = compile_graph(self.subgraph(index, ()).graph, (), check_time)  # too brief to be worth a delegate
        self.timed(self.bound(compiled).run)()
        self.source.verify()

    def has_state(self) -> bool:
        """Whether a run can affect the next, as far as the programs that have been made ready so far tell."""
        states = (*self.entry_states.values(), *self.called_states.values())
        return self.assigns_variables or any(state.is_used for state in states)

    @cached_property
    def assigns_variables(self) -> bool:
        names = {op.name for subgraph in self.model.subgraphs for op in subgraph.operators}
        return not names.isdisjoint(("ASSIGN_VARIABLE", "FlexAssignVariableOp"))

    def reset(self) -> None:
        """Return every kind of state to where it was before the first run."""
        self.resources.reset()
        for state in (*self.entry_states.values(), *self.called_states.values()):
            state.reset()
        for index in self.initialisers:
            self._initialise(index)

    def restart(self, index: int) -> None:
        """Forget what LiteRT forgets when a subgraph is allocated again, in it and in all that it calls.

        That is its variable tensors, and the generators of the builtin random ops. Custom ops keep their state.
        """
        if not self.has_state():
            return
        self.entry_states[index].forget(partial(self._restarts, index))
        for callee in self._callees(index):
            self.called_states[callee].forget(partial(self._restarts, callee))

    def _restarts(self, index: int, slot: Slot) -> bool:
        kind, number = slot
        if kind == "tensor":
            return True
        operator = self.model.subgraphs[index].operators[number]
        return not operator.is_custom and self.ops.is_stock(operator)

    def _callees(self, index: int) -> set[int]:
        """The subgraphs that one calls, directly or through others."""
        found: set[int] = set()
        pending = [index]
        while pending:
            operators = self.model.subgraphs[pending.pop()].operators
            new = {callee for operator in operators for callee in called_subgraphs(operator)} - found
            found |= new
            pending += new
        return found

    check_time = staticmethod(check_time)


_LOADED: weakref.WeakSet[LoadedModel] = weakref.WeakSet()


def _renew_locks() -> None:
    """A lock that another thread held during a fork would never be released in the child."""
    for loaded in _LOADED:
        loaded.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
