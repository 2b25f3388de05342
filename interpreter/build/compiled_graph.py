"""A prepared graph, partitioned and compiled: all of a program but its memory."""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from flatlite.interpreter.delegates.contract import Delegate, Executable
from flatlite.interpreter.build.partition import assign, partition
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node
from flatlite.base.arrays import Shape

# A piece of a subgraph's state: ("tensor", a variable tensor's index), or ("op", the position of an op with state).
Slot = tuple[Literal["tensor", "op"], int]


class CompiledGraph(NamedTuple):
    """It holds only those constants that a NumPy op reads."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    state: dict[Slot, Sequence[Spec]]
    dynamic: frozenset[Spec]
    readable: dict[int, Spec]  # the tensors that last beyond a run, by index
    shapes: dict[int, Shape]  # of all tensors
    constants: set[int]
    backends: dict[int, str]  # by each node's position
    refusals: list[dict[str, str]]
    parts: list[Node | Executable]
    part_ops: list[list[tuple[int, str]]]  # the positions and names of each part's ops
    moments: list[Collection[Spec]]  # what the run touches, in order
    carries_batch: bool  # a RESHAPE was rewritten for a new batch size


def compile_graph(
    graph: Graph,
    delegates: Sequence[Delegate],
    check_time: Callable[[], None],
    keep: Collection[int] = (),
    tails: Delegate | None = None,
) -> CompiledGraph:
    """Inputs, outputs, variables and the tensors numbered in `keep` stay readable after a run."""
    assignments = [assign(node, delegates, tails) for node in graph.nodes]
    kept = dict.fromkeys([*graph.inputs, *graph.outputs])
    kept |= {spec: None for index, spec in graph.tensors.items() if index in keep and spec.value is None}
    state: dict[Slot, Sequence[Spec]] = {}
    state |= {("tensor", index): [spec] for index, spec in graph.tensors.items() if spec.is_variable}
    state |= {("op", node.position): node.state for node in graph.nodes if node.state}

    parts: list[Node | Executable] = []
    part_ops = []
    written = {spec for node in graph.nodes for spec in node.outputs}
    moments: list[Collection[Spec]] = [[spec for spec in kept if spec not in written]]
    for part in partition(graph.nodes, [assignment.delegate for assignment in assignments], kept, check_time):
        if isinstance(part, Node):
            parts.append(part)
            part_ops.append([(part.position, part.name)])
            moments.append([*filter(None, part.inputs), *part.outputs, *part.scratch])
        else:
            delegate, claimed = part
            parts.append(executable := delegate.compile(claimed))
            part_ops.append([(node.position, node.name) for node in claimed.nodes])
            edges = [*claimed.inputs, *claimed.outputs]
            listed = set(chain.from_iterable(executable.moments))
            unlisted = [edge for edge in edges if edge not in listed]
            own = list(executable.moments or [()])
            for end in {0, len(own) - 1}:  # which keeps them alive all through the part
                own[end] = [*own[end], *unlisted]
            moments += own
    moments.append(list(kept))

    lasting = {*kept, *chain(*state.values()), *graph.dynamic.intersection(chain(*moments))}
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
        parts=parts,
        part_ops=part_ops,
        moments=moments,
        carries_batch=graph.carries_batch,
    )
