"""Compiling the pieces of a partitioned graph, and putting them together as a `CompiledGraph`."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from flatlite.interpreter.compilation.compiled_graph import CompiledGraph, OpLabel, Part, Slot, TimeStep
from flatlite.interpreter.compilation.partition import Assignment, DelegatedPartition, DynamicPartition
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node, Partition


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
