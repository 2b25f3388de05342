"""A prepared graph that has been partitioned and compiled: all of a program but its memory."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from flatlite.base.arrays import Shape
from flatlite.interpreter.delegates.contract import Executable
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node

if TYPE_CHECKING:
    from flatlite.interpreter.compilation.partition import DynamicPartition

# A piece of a subgraph's state: ("tensor", a variable tensor's index), or ("op", the position of an op with state).
Slot = tuple[Literal["tensor", "op"], int]
Part: TypeAlias = "Node | Executable | DynamicPartition"  # each becomes one step of a program
OpLabel = tuple[int, str]  # an op's position in its subgraph, and its name
TimeStep = Collection[Spec]  # the tensors that one stage of a run touches, for the planner's liveness analysis


class CompiledGraph(NamedTuple):
    """The parts of a run in order, with what the planner and the API need to know of their tensors.

    It depends on no address, so it can be bound to memory many times, and be kept in the disk cache. Of the model's
    constants it holds only those that a NumPy op reads, so that the rest can be released.
    """

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    state: dict[Slot, Sequence[Spec]]
    dynamic: frozenset[Spec]  # the tensors whose shapes depend on the data
    readable: dict[int, Spec]  # the tensors that last beyond a run, by index
    shapes: dict[int, Shape]  # of all tensors
    constants: set[int]
    backends: dict[int, str]  # by each node's position
    refusals: list[dict[str, str]]
    parts: list[Part]
    part_ops: list[list[OpLabel]]
    time_steps: list[TimeStep]  # the first is before the run, and the last is after it
    carries_batch: bool  # a RESHAPE was rewritten for a new batch size
    is_on_disk: bool = False  # the disk cache has it, so a later process is likely to bind it again
