"""What building a subgraph needs of its model: the delegates, the file's bytes and the caches' budgets."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from flatlite.base.limits import Limits
from flatlite.base.lru_cache import ByteBudget
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph
from flatlite.schema.model import Model, Subgraph
from flatlite.schema.source import ModelSource

if TYPE_CHECKING:
    from flatlite.ops.registry import Registration

# For all the LRU caches of one model, besides the weights and the arenas that their entries share.
MAX_PROGRAM_BYTES = 2**27
MAX_PLAN_BYTES = 2**26

NO_SOURCE = ModelSource(memoryview(b""))


class BuildContext(ModelContext):
    """A model, with everything that compiling any of its subgraphs takes.

    Programs refer to it, so it holds none of them: with no cycle, dropping an interpreter frees its memory at once.
    """

    def __init__(
        self,
        model: Model,
        user_ops: Mapping[str, "Registration"],
        delegates: Sequence[Delegate],
        limits: Limits,
        source: ModelSource = NO_SOURCE,
        numerics: str = "litert",
    ) -> None:
        super().__init__(model, user_ops, limits, numerics)
        self._delegates = delegates
        self.source = source
        self.derivation = ""  # how the model was made from the one in `source`, if it is not that one
        self.has_resources = False  # whether an op has asked for a resource variable or a table
        # Plans have a budget of their own, so that large inputs cannot push out what is small but slow to make again.
        self.plan_budget = ByteBudget(MAX_PLAN_BYTES)  # compiled graphs, templates and prepared ops
        self.program_budget = ByteBudget(MAX_PROGRAM_BYTES)  # whatever is bound to memory

    @property
    def delegates(self) -> list[Delegate]:
        """The delegates that can compile now. A process may lose its right to executable memory at any time."""
        return [delegate for delegate in self._delegates if delegate._can_compile_now()]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surround any work on the model's weights, which may lie in a mapped file.

        It refuses a file that has changed, turns a `MemoryError` into our own, and gives the pages back afterwards.
        """
        self.source.check()
        try:
            with enough_memory():
                yield
        finally:
            self.source.release()

    def prepare(
        self, index: int, inputs: Mapping[int, Spec], keep: Collection[int] = (), *, as_batch: bool = False
    ) -> Graph:
        """Prepare a subgraph that a user runs."""
        from flatlite.interpreter.prepare.graph import prepare_entry

        return prepare_entry(self, self.subgraph_to_prepare(index), inputs, keep=keep, as_batch=as_batch)

    def subgraph_to_prepare(self, index: int) -> Subgraph:
        """A subgraph whose weights are about to be read. Raises if any of its ops is missing."""
        subgraph = self.model.subgraphs[index]
        self.ops.require_all(subgraph)
        self.source.watch()
        return subgraph

    @cached_property
    def has_only_built_in_ops(self) -> bool:
        """Whether no op of any subgraph comes from the user or from an installed package."""
        return all(
            self.ops.is_built_in(operator) for subgraph in self.model.subgraphs for operator in subgraph.operators
        )

    @cached_property
    def has_resource_tensors(self) -> bool:
        """Whether any subgraph has the handle of a resource variable or a table."""
        return any(tensor.type == "RESOURCE" for subgraph in self.model.subgraphs for tensor in subgraph.tensors)
