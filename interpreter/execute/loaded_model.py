"""A model at run time: what all its subgraphs share, and what an op sees of the rest of it."""

import os
import weakref
from _thread import RLock  # what `threading` gives, without a millisecond to import that
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.base.limits import Limits
from flatlite.interpreter.compilation.compiled_graph import Slot
from flatlite.interpreter.compilation.context import NO_SOURCE, BuildContext
from flatlite.interpreter.compilation.pipeline import compile_graph
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.execute.binding import bind
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.state import Resources, SubgraphState
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Graph, R
from flatlite.schema.model import Model, Tensor
from flatlite.schema.source import ModelSource

if TYPE_CHECKING:
    from flatlite.interpreter.execute.called_subgraph import CalledSubgraph
    from flatlite.ops.registry import Registration


class LoadedModel(BuildContext):
    """A model with its state and its lock. It is the `Context` that ops are given when they are prepared."""

    def __init__(
        self,
        model: Model,
        user_ops: Mapping[str, "Registration"],
        delegates: Sequence[Delegate],
        limits: Limits,
        source: ModelSource = NO_SOURCE,
        numerics: str = "litert",
    ) -> None:
        super().__init__(model, user_ops, delegates, limits, source, numerics)
        self.lock = RLock()
        self.resources = Resources()
        self.initialisers: list[int] = []  # the subgraphs that CALL_ONCE has run
        # By the subgraph's index. All the ops that call one share its state, as in LiteRT.
        self.entry_states = defaultdict[int, SubgraphState](SubgraphState)
        self.called_states = defaultdict[int, SubgraphState](SubgraphState)
        _LOADED.add(self)

    def derived(self, model: Model, derivation: str) -> "LoadedModel":
        """Load a model that was made from this one, with the same delegates. `derivation` says all about how."""
        loaded = LoadedModel(model, self.user_ops, self._delegates, self.limits, self.source, self.numerics)
        loaded.derivation = derivation
        loaded.lock = self.lock  # the delegates do one thing at a time
        return loaded

    def constant(self, tensor: Tensor) -> Array:
        """The value of a constant in the file, for a user who asks for it."""
        from flatlite.interpreter.prepare.node import declared

        self.source.check()
        self.check_size(declared(tensor), f"tensor {tensor.name!r}")
        with enough_memory():
            return tensor.array()

    def program(self, graph: Graph) -> Program:
        """Compile and bind a prepared graph by itself, with state of its own and past every cache of plans."""
        return bind(self, compile_graph(self, graph, self.delegates), SubgraphState())

    # The `Context` of `ops/graph.py`

    check_time = staticmethod(check_time)

    def subgraph(self, index: int, inputs: Sequence[Spec]) -> "CalledSubgraph":
        from flatlite.interpreter.execute.called_subgraph import CalledSubgraph

        require(0 <= index < len(self.model.subgraphs), f"there is no subgraph {index}")
        return CalledSubgraph(self, index, inputs, self.called_states[index])

    def resource(self, key: Hashable, new: R) -> R:
        self.has_resources = True
        return self.resources.get(key, new)

    def initialise_with(self, index: int) -> None:
        if index not in self.initialisers:
            self._run_initialiser(index)
            self.initialisers.append(index)

    def _run_initialiser(self, index: int) -> None:
        """Run a subgraph on the NumPy ops. It runs too seldom to be worth compiling."""
        self.source.check()
        compiled = compile_graph(self, self.subgraph(index, ()).graph, delegates=())
        self.timed(bind(self, compiled, SubgraphState()).run)()

    # State

    def has_state(self) -> bool:
        """Whether a run can affect the next, as far as the programs that have been made ready so far tell."""
        states = (*self.entry_states.values(), *self.called_states.values())
        return self.assigns_variables or any(state.is_used for state in states)

    @cached_property
    def assigns_variables(self) -> bool:
        """Whether any op writes a resource variable."""
        return not self.model.op_names.isdisjoint(("ASSIGN_VARIABLE", "FlexAssignVariableOp", "AssignVariableOp"))

    def reset(self) -> None:
        """Return every kind of state to where it was before the first run."""
        self.resources.reset()
        for state in (*self.entry_states.values(), *self.called_states.values()):
            state.reset()
        for index in self.initialisers:
            self._run_initialiser(index)

    def restart(self, index: int) -> None:
        """Forget what LiteRT forgets when a subgraph is allocated again, in it and in all that it calls.

        That is its variable tensors, and the generators of the builtin random ops. Custom ops keep their state.
        """
        if not self.has_state():
            return
        from flatlite.schema.validator import reachable_subgraphs

        self.entry_states[index].forget(partial(self._restarts, index))
        for callee in reachable_subgraphs(self.model, index):
            self.called_states[callee].forget(partial(self._restarts, callee))

    def _restarts(self, index: int, slot: Slot) -> bool:
        """Whether a new allocation restarts a piece of a subgraph's state."""
        kind, number = slot
        if kind == "tensor":
            return True
        operator = self.model.subgraphs[index].operators[number]
        return not operator.is_custom and self.ops.is_built_in(operator)


_LOADED: weakref.WeakSet[LoadedModel] = weakref.WeakSet()


def _renew_locks() -> None:
    """Give each model a new lock after a fork. One that another thread held would never be released in the child."""
    models = list(_LOADED)
    renewed = {loaded.lock: RLock() for loaded in models}  # a derived model shares its lock with the original
    for loaded in models:
        loaded.lock = renewed[loaded.lock]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
