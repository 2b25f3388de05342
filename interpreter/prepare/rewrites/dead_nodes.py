"""Dead code elimination, for the nodes that only served to compute what a rewrite no longer reads.

    end = ADD(i, 1)
    tail = SLICE(x, end, -1)                    →    (both count as folded)
    y = DYNAMIC_UPDATE_SLICE(x, item, corner)        y = DYNAMIC_UPDATE_SLICE(x, item, corner)

It starts from the graph's orphans, so a node that was already unused in the file still runs.
"""

from flatlite.interpreter.prepare.partial_graph import PartialGraph
from flatlite.ops.graph import Node

# The ops that the rewrites' patterns are made of. None has an effect beyond its outputs.
_REMOVABLE_OPS = (
    "SLICE", "ADD", "RESHAPE", "EXPAND_DIMS", "SQUEEZE", "PACK", "CONCATENATION", "FlexTensorListFromTensor",
)  # fmt: skip


def eliminate_dead_nodes(graph: PartialGraph) -> list[Node]:
    """The graph's nodes, with each dead one replaced by a folded node that has no tensors.

    This is liveness analysis. The walk goes backwards, so that all of a tensor's readers are met before its writer.
    """
    live = {spec for index, spec in graph.specs.items() if index in graph.wanted}
    orphans = set(graph.orphans)
    nodes = []
    for node in reversed(graph.nodes.values()):
        is_removable = node.is_stock and node.name in _REMOVABLE_OPS and not node.is_folded
        if is_removable and orphans.issuperset(node.outputs) and live.isdisjoint(node.outputs):
            orphans.update(spec for spec in node.inputs if spec and not spec.is_variable)
            node = Node(node.position, node.name, node.options, inputs=(), outputs=(), op=None)
        live.update(filter(None, node.inputs))
        nodes.append(node)
    return nodes[::-1]
