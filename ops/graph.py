"""A prepared subgraph: what back ends are given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from flatlite.ops.contract import Prepared, Spec


class Node(NamedTuple):
    """One op of a graph, with the record that its prepare step made."""

    position: int  # among the subgraph's operators in the file
    name: str
    options: Mapping[str, Any]
    inputs: tuple[Spec | None, ...]
    outputs: tuple[Spec, ...]
    op: Any  # None if the node is folded, or can only be prepared at run time
    scratch: Sequence[Spec] = ()
    state: Sequence[Spec] = ()
    is_stock: bool = True  # False if a user supplied the op, so that its name says nothing of its meaning
    dynamic: bool = False  # its outputs' shapes are known only once it has run
    prepare_later: Callable[[Sequence[Spec | None]], Prepared] | None = None
    work: int = 0

    @property
    def is_folded(self) -> bool:
        return self.op is None and self.prepare_later is None

    def __str__(self) -> str:
        return f"op {self.position} ({self.name})"


class Graph(NamedTuple):
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    nodes: tuple[Node, ...]
    tensors: Mapping[int, Spec]  # by index in the file; only those that are used
    dynamic: frozenset[Spec]  # the tensors whose shapes depend on data

    @property
    def has_static_outputs(self) -> bool:
        return self.dynamic.isdisjoint(self.outputs)
