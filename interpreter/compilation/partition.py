"""Partitioning: sharing a graph's nodes out among the back ends, in runs of consecutive nodes.

Each node goes to the first delegate that accepts it, and otherwise runs on its NumPy op. No delegate can take a node
whose input shapes depend on the data. A run of those becomes a *dynamic partition*, which is prepared and compiled
during the run, once its shapes have arrived.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from flatlite.base.deadline import check_time
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Graph, Node, Partition
from flatlite.schema.model import Subgraph

# The back ends other than delegates, as `Interpreter.backends()` names them.
FOLDED = "folded"
NUMPY = "numpy"
DEFERRED = "deferred"

MAX_DYNAMIC_DEPTH = 4  # of dynamic partitions inside each other; beyond it, ops are prepared one by one, on NumPy
OPS_WITH_EFFECTS = "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "IF", "WHILE", "STABLEHLO_WHILE"
# For some ops, the input whose value is a shape. It follows another input's shape, so it is worth compiling for.
SIZE_OPERANDS = {"TRANSPOSE_CONV": 0}


class Assignment(NamedTuple):
    """Where one node runs."""

    backend: str
    delegate: Delegate | None  # None for a node that is folded, deferred, or left to NumPy
    refusals: dict[str, str]  # why each earlier delegate declined it


class DelegatedPartition(NamedTuple):
    """A run of nodes, and the delegate that is to compile it."""

    delegate: Delegate
    partition: Partition


class DynamicPartition(NamedTuple):
    """A run of nodes whose input shapes are known only during a run, described as a subgraph of its own."""

    partition: Partition  # its nodes and edges, in the graph around it
    subgraph: Subgraph  # the file's, with the partition's edges as its inputs and outputs
    constants: dict[int, Spec]  # by the tensor's index
    size_inputs: dict[int, Spec]  # those of its inputs whose values are shapes
    depth: int  # how many dynamic partitions it lies in, itself included


def assign_nodes(graph: Graph, delegates: Sequence[Delegate], depth: int) -> list[Assignment]:
    """Choose each node's back end. `depth` is the number of dynamic partitions that the graph lies in."""
    may_defer = bool(delegates) and depth < MAX_DYNAMIC_DEPTH
    assignments = []
    for node in graph.nodes:
        if node.is_folded:
            assignments.append(Assignment(FOLDED, None, {}))
        elif may_defer and _is_worth_deferring(graph, node):
            assignments.append(Assignment(DEFERRED, None, {}))
        else:
            assignments.append(_first_taker(node, delegates))
    return assignments


def _is_worth_deferring(graph: Graph, node: Node) -> bool:
    """Whether the node waits only for its shapes, and may be compiled anew for each: so it must have no state."""
    if not node.prepare_later:
        return False
    if graph.dynamic.isdisjoint(node.inputs) and node.name not in SIZE_OPERANDS:
        return False  # it waits for an input's value, which may be another in every run
    is_builtin = node.is_stock and not graph.subgraph.operators[node.position].is_custom
    tensors = [*filter(None, node.inputs), *node.outputs]
    touches_state = any(spec.is_variable or spec.stored_type == "RESOURCE" for spec in tensors)
    return is_builtin and not touches_state and node.name not in OPS_WITH_EFFECTS


def _first_taker(node: Node, delegates: Sequence[Delegate]) -> Assignment:
    """Offer the node to each delegate in turn, and note why those before the taker declined."""
    from flatlite.ops.evaluate import blame  # a warm start offers no node

    refusals: dict[str, str] = {}
    for delegate in delegates:
        with blame(node):
            reason = "its shapes depend on the data" if node.dynamic else delegate.declines(node)
        if reason is None:
            return Assignment(delegate.name, delegate, refusals)
        refusals[delegate.name] = reason
    return Assignment(NUMPY, None, refusals)


def split_graph(
    graph: Graph, assignments: Sequence[Assignment], kept: Collection[Spec], depth: int
) -> Iterator[Node | DelegatedPartition | DynamicPartition]:
    """The graph's pieces in running order: single NumPy nodes, and the longest runs that share another back end."""
    last_reader = {spec: node.position for node in graph.nodes for spec in node.inputs}
    work = [(node, assigned) for node, assigned in zip(graph.nodes, assignments, strict=True) if not node.is_folded]
    for (backend, delegate), group in groupby(work, key=lambda pair: (pair[1].backend, pair[1].delegate)):
        nodes = [node for node, _ in group]
        if delegate is None and backend == NUMPY:
            yield from nodes
            continue
        written = dict.fromkeys(spec for node in nodes for spec in node.outputs)
        read = dict.fromkeys(spec for node in nodes for spec in node.inputs if spec and spec.value is None)
        inputs = [spec for spec in read if spec not in written]
        inputs += [spec for node in nodes for spec in node.state]
        outputs = [spec for spec in written if spec in kept or last_reader.get(spec, -1) > nodes[-1].position]
        partition = Partition(nodes, inputs, outputs, check_time)
        if delegate is None:
            yield _as_subgraph(graph.subgraph, partition, depth + 1)
        else:
            yield DelegatedPartition(delegate, partition)


def _as_subgraph(whole: Subgraph, partition: Partition, depth: int) -> DynamicPartition:
    """Describe a partition by the file's tensor indices, so that it can be prepared again for other shapes."""
    index_of: dict[Spec | None, int] = {}
    size_operands = set()
    for node in partition.nodes:
        operator = whole.operators[node.position]
        index_of.update(zip(node.outputs, operator.outputs, strict=True))
        index_of.update(zip(node.inputs, operator.inputs, strict=False))  # a node drops its last inputs if omitted
        if node.name in SIZE_OPERANDS:
            size_operands.add(node.inputs[SIZE_OPERANDS[node.name]])
    inputs = tuple(index_of[spec] for spec in partition.inputs)
    outputs = tuple(index_of[spec] for spec in partition.outputs)
    return DynamicPartition(
        partition,
        subgraph=replace(whole, inputs=inputs, outputs=outputs),
        constants={index: spec for spec, index in index_of.items() if spec and spec.value is not None},
        size_inputs={index_of[spec]: spec for spec in partition.inputs if spec in size_operands},
        depth=depth,
    )
