"""What all of one model's subgraphs share: its bytes, ops, delegates, limits and resources."""

import copy
import os
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar

from flatlite.interpreter.delegates.contract import Delegate, ready
from flatlite.interpreter.execute.called_subgraph import Callee
from flatlite.interpreter.execute.compiled_graph import Blueprint, draw_up
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.memory.arena import enough_memory, guard_mode
from flatlite.interpreter.prepare.batch import Batch
from flatlite.interpreter.prepare.budget import Budget
from flatlite.interpreter.prepare.graph import prepare_graph
from flatlite.interpreter.prepare.node import declared
from flatlite.interpreter.prepare.op_finder import OpFinder
from flatlite.ops.contract import Spec, require
from flatlite.ops.deadline import check_time, run_within
from flatlite.ops.graph import Graph
from flatlite.ops.resolver import Registration
from flatlite.schema.errors import OpError
from flatlite.schema.limits import Limits
from flatlite.schema.model import Array, Model, Shape, Tensor
from flatlite.schema.source import ModelSource

NO_SOURCE = ModelSource(memoryview(b""))

T = TypeVar("T")
Resources = tuple[dict[Hashable, Any], list[int]]


class Runtime:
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
    ) -> None:
        self.model = model
        self.ops = OpFinder(model, user_ops)
        self._delegates = delegates
        self.limits = limits
        self.source = source
        self.resources: dict[Hashable, Any] = {}
        self.lock = threading.RLock()
        self.budget: Budget | None = None  # of the preparation under way, with all that it calls
        self._initialisers: list[int] = []  # the subgraphs that have been run once
        self._programs: weakref.WeakSet[Program] = weakref.WeakSet()
        _RUNTIMES.add(self)

    @property
    def delegates(self) -> list[Delegate]:
        return ready(self._delegates)

    def check_size(self, spec: Spec, subject: str) -> None:
        if min(spec.shape, default=0) < 0:
            raise OpError(f"{subject} has a negative dimension: {list(spec.shape)}")
        self.limits.check("rank", spec.ndim, subject)
        self.limits.check("tensor_bytes", max((spec.nbytes, *spec.shape)), subject)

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
        delegates = self.delegates if delegated else ()
        return self._bound(draw_up(graph, delegates, check_time), delegates)

    def entry_program(
        self, index: int, shapes: Mapping[int, Shape], keep: Collection[int], memory: Mapping[int, Array] | None
    ) -> Program:
        """The program for a subgraph that a user runs, from the cache if it is there."""
        key, delegates = None, self.delegates
        if self.source.is_file and not self.ops.given and delegates and not guard_mode():
            from flatlite.interpreter.execute import graph_cache as blueprint_cache

            settings = index, sorted(shapes.items()), sorted(keep), self.limits
            key = blueprint_cache.key_of(self.source.data, delegates, *settings)
            if key and (blueprint := blueprint_cache.load(key, delegates)):
                return self._bound(blueprint, delegates, memory)
        graph = self.prepare(index, {i: Spec(shape) for i, shape in shapes.items()}, keep, carry_batch=True)
        blueprint = draw_up(graph, delegates, check_time, keep)
        program = self._bound(blueprint, delegates, memory)
        # Only preparing a graph sets up its resources, its NumPy ops, and those that a package supplies.
        operators = (operator for subgraph in self.model.subgraphs for operator in subgraph.operators)
        if key and "numpy" not in blueprint.backends and not self.resources and all(map(self.ops.is_stock, operators)):
            blueprint_cache.store(key, blueprint, delegates)
        return program

    def _bound(
        self, blueprint: Blueprint, delegates: Sequence[Delegate], memory: Mapping[int, Array] | None = None
    ) -> Program:
        self._programs.add(program := Program(blueprint, delegates, self.limits, check_time, memory))
        return program

    def subgraph(self, index: int, inputs: Sequence[Spec]) -> Callee:
        require(0 <= index < len(self.model.subgraphs), f"there is no subgraph {index}")
        return Callee(self, index, inputs)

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
        return any(op.name == "ASSIGN_VARIABLE" for subgraph in self.model.subgraphs for op in subgraph.operators)

    def reset(self) -> None:
        """Return every kind of state to where it was before the first run."""
        for stateful in (*self.resources.values(), *self._programs):
            stateful.reset()
        for index in self._initialisers:
            self._initialise(index)

    def snapshot(self) -> Resources:
        return copy.deepcopy((self.resources, self._initialisers))

    def restore(self, snapshot: Resources) -> None:
        """Take over another runtime's resources, before any op has been prepared."""
        self.resources, self._initialisers = snapshot

    def timed(self, step: Callable[[], T]) -> Callable[[], T]:
        """The step under the time limit, which costs nothing where there is none."""
        seconds = self.limits.invoke_seconds
        return step if seconds is None else partial(run_within, seconds, step)

    check_time = staticmethod(check_time)


_RUNTIMES: weakref.WeakSet[Runtime] = weakref.WeakSet()


def _renew_locks() -> None:
    """A lock that another thread held during a fork would never be released in the child."""
    for runtime in _RUNTIMES:
        runtime.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
