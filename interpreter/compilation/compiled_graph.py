"""A prepared graph that has been partitioned and compiled: all of a program but its memory."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from flatlite.base.arrays import Shape
from flatlite.interpreter.compilation.partition import Assignment, DelegatedPartition, DynamicPartition
from flatlite.interpreter.delegates.contract import Executable
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node, Partition

# A piece of a subgraph's state: ("tensor", a variable tensor's index), or ("op", the position of an op with state).
Slot = tuple[Literal["tensor", "op"], int]
Part = Node | Executable | DynamicPartition  # each becomes one step of a program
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


class CompiledPiece(NamedTuple):
    """One piece of a partitioned graph, once it is compiled."""

    part: Part
    ops: list[OpLabel]
    time_steps: list[TimeStep]


def kept_tensors(graph: Graph, keep: Collection[int]) -> dict[Spec, None]:
    """The tensors that must be readable after a run, in order: the inputs, the outputs, and those in `keep`."""
    kept = dict.fromkeys([*graph.inputs, *graph.outputs])
    kept |= {spec: None for index, spec in graph.tensors.items() if index in keep and spec.value is None}
    return kept


def compile_piece(piece: Node | DelegatedPartition | DynamicPartition) -> CompiledPiece:
    """Have a delegate compile its partition. NumPy nodes and dynamic partitions stay as they are."""
    if isinstance(piece, Node):
        touched = [*filter(None, piece.inputs), *piece.outputs, *piece.scratch]
        return CompiledPiece(piece, [(piece.position, piece.name)], [touched])
    ops = [(node.position, node.name) for node in piece.partition.nodes]
    if isinstance(piece, DynamicPartition):
        return CompiledPiece(piece, ops, _with_edges((), piece.partition))
    executable = piece.delegate.compile(piece.partition)
    return CompiledPiece(executable, ops, _with_edges(executable.moments, piece.partition))


def _with_edges(time_steps: Sequence[TimeStep], partition: Partition) -> list[TimeStep]:
    """A partition's time steps, with any input or output that they leave out kept alive from the first to the last."""
    listed = set(chain.from_iterable(time_steps))
    unlisted = [edge for edge in (*partition.inputs, *partition.outputs) if edge not in listed]
    completed = list(time_steps or [()])
    for end in {0, len(completed) - 1}:
        completed[end] = [*completed[end], *unlisted]
    return completed


def assemble(
    graph: Graph, assignments: Sequence[Assignment], pieces: Sequence[CompiledPiece], kept: Collection[Spec]
) -> CompiledGraph:
    """Put the compiled pieces together, with the tables that describe their tensors."""
    state: dict[Slot, Sequence[Spec]] = {}
    state |= {("tensor", index): [spec] for index, spec in graph.tensors.items() if spec.is_variable}
    state |= {("op", node.position): node.state for node in graph.nodes if node.state}

    written = {spec for node in graph.nodes for spec in node.outputs}
    before_run = [spec for spec in kept if spec not in written]
    during_run = [time_step for piece in pieces for time_step in piece.time_steps]
    time_steps = [before_run, *during_run, list(kept)]

    # A dynamic tensor lies outside the arena, so nothing overwrites it.
    lasting = {*kept, *chain(*state.values()), *graph.dynamic.intersection(chain(*time_steps))}
    return CompiledGraph(
        graph.inputs,
        graph.outputs,
        state,
        graph.dynamic,
        readable={index: spec for index, spec in graph.tensors.items() if spec in lasting},
        shapes={index: spec.shape for index, spec in graph.tensors.items()},
        constants={index for index, spec in graph.tensors.items() if spec.value is not None},
        backends={node.position: each.backend for node, each in zip(graph.nodes, assignments, strict=True)},
        refusals=[assignment.refusals for assignment in assignments],
        parts=[piece.part for piece in pieces],
        part_ops=[piece.ops for piece in pieces],
        time_steps=time_steps,
        carries_batch=graph.carries_batch,
    )
