"""What a graph rewrite is: a function from a node to the node that takes its place.

A rewrite sees one node at a time, while the graph is being prepared, since the shapes of later nodes depend on what it
does. It returns the node itself if the pattern does not match. The replacement must have as many outputs, which take
over the indices of the old ones.

A rewrite may also replace an earlier node in `site.graph.nodes`. If it stops reading a tensor, it adds that to
`site.graph.orphans`, and `dead_nodes.py` removes what only served to compute it. It must not remove a tensor that is
in `site.graph.wanted`.

Sizes may be symbolic, and then each comparison adds a guard. So test names and types first, and sizes last.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from flatlite.interpreter.prepare.partial_graph import PartialGraph
from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.graph import Node
from flatlite.schema.model import Operator

# Before its prepare step, a node has no record and its outputs are as in the file, so a rewrite changes its inputs.
# Afterwards it has its actual shapes, and may be folded or dynamic, so a rewrite must return a prepared node.
Stage = Literal["before prepare", "after prepare"]


class Site(NamedTuple):
    """Where a node stands: all that a rewrite is given beside the node itself."""

    graph: PartialGraph  # the nodes before it
    operator: Operator  # what the file has there
    prepare: Callable[[Sequence[Spec | None]], Prepared]  # the operator's prepare step, for any inputs


Rewrite = Callable[[Node, Site], Node]


class Pass(NamedTuple):
    """A rewrite, with the nodes that it is tried on: those of one built-in op, at one stage."""

    op_name: str
    stage: Stage
    rewrite: Rewrite
