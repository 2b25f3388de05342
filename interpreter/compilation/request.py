"""What there is to build: a subgraph that a user runs, or a dynamic partition, for certain input shapes."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from flatlite.base.arrays import Shape
from flatlite.ops.contract import Spec

if TYPE_CHECKING:
    from flatlite.interpreter.compilation.partition import DynamicPartition

InputShapes = Mapping[int, Shape]  # by the tensor's index. An extent may be a SymInt


class EntryRequest(NamedTuple):
    """A subgraph that a user runs. `shapes` has those of its inputs and variables that differ from the file's."""

    subgraph_index: int
    shapes: InputShapes
    keep: frozenset[int] = frozenset()  # intermediate tensors that must be readable after a run
    as_batch: bool = False  # the first axis holds separate samples, which no RESHAPE may mix
    uses_disk_cache: bool = False

    @property
    def variant(self) -> Hashable:
        """All that decides the result for one subgraph, apart from the shapes."""
        return self.as_batch, self.keep


class PartitionRequest(NamedTuple):
    """A dynamic partition, for the inputs that have arrived during a run."""

    partition: "DynamicPartition"
    shapes: InputShapes
    size_values: Mapping[int, Spec]  # the inputs whose values are shapes, as constants

    @property
    def variant(self) -> Hashable:
        """Nothing but the shapes decides the result, wherever a template is used."""
        return ()


Request = EntryRequest | PartitionRequest
