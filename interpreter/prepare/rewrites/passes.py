"""The list of graph rewrites. To add one, write a `Rewrite` (see `interface.py`) and give it a line in `PASSES`.

Few models need most of these, and start-up time counts. So such a pass has a small function here, which imports its
module only for a node that may match.
"""

from flatlite.interpreter.prepare.partial_graph import PartialGraph
from flatlite.interpreter.prepare.rewrites.batch import carry_batch
from flatlite.interpreter.prepare.rewrites.interface import Pass, Site, Stage
from flatlite.ops.graph import Node


def _list_updates(node: Node, site: Site) -> Node:
    if not node.dynamic:
        return node
    from flatlite.interpreter.prepare.rewrites.list_updates import as_list_update

    return as_list_update(node, site)


def _dense_lists(node: Node, site: Site) -> Node:
    if not (node.op and _reads_lists(node)):
        return node
    from flatlite.interpreter.prepare.rewrites.dense_lists import as_dense_loop

    return as_dense_loop(node, site)


PASSES = (
    Pass("RESHAPE", "before prepare", carry_batch),  # a constant shape follows a new batch size
    Pass("CONCATENATION", "after prepare", _list_updates),  # concatenate(x[:i], item, x[i + n:]) updates a slice
    Pass("WHILE", "after prepare", _dense_lists),  # a loop holds its tensor lists as tensors
)


def run_passes(stage: Stage, node: Node, site: Site) -> Node:
    """The node after each pass that is listed for its op at this stage, in order. A user's op is never rewritten."""
    if not node.is_stock:
        return node
    for each in PASSES:
        if each.op_name == node.name and each.stage == stage:
            node = each.rewrite(node, site)
    return node


def check_node(node: Node) -> None:
    """Raise an OpError if a rewrite has given the node an input that its op cannot take."""
    if _reads_lists(node):
        from flatlite.interpreter.prepare.rewrites.dense_lists import require_takes_lists

        require_takes_lists(node)


def without_dead_nodes(graph: PartialGraph) -> list[Node]:
    """The graph's nodes, once all are prepared, with those that the rewrites left unused marked as folded."""
    if not graph.orphans:
        return list(graph.nodes.values())
    from flatlite.interpreter.prepare.rewrites.dead_nodes import eliminate_dead_nodes

    return eliminate_dead_nodes(graph)


def _reads_lists(node: Node) -> bool:
    return any(spec and spec.stored_type == "VARIANT" for spec in node.inputs)
