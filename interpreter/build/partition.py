"""Sharing a graph's nodes out among the delegates."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from flatlite.interpreter.delegates.contract import Delegate
from flatlite.ops.contract import Spec
from flatlite.ops.evaluate import blame
from flatlite.ops.graph import Node, Partition


class Assignment(NamedTuple):
    delegate: Delegate | None  # None for a node that is folded or runs on NumPy
    backend: str
    refusals: dict[str, str]  # why each earlier delegate declined it


def assign(node: Node, delegates: Sequence[Delegate], tails: Delegate | None) -> Assignment:
    """The first delegate that accepts the node."""
    if node.is_folded:
        return Assignment(None, "folded", {})
    if tails and not tails.declines(node):
        return Assignment(tails, tails.name, {})
    refusals: dict[str, str] = {}
    for delegate in delegates:
        with blame(node):
            reason = "its shapes depend on the data" if node.dynamic else delegate.declines(node)
        if reason is None:
            return Assignment(delegate, delegate.name, refusals)
        refusals[delegate.name] = reason
    return Assignment(None, "numpy", refusals)


def partition(
    nodes: Sequence[Node], owners: Sequence[Delegate | None], kept: Collection[Spec], check_time: Callable[[], None]
) -> list[Node | tuple[Delegate, Partition]]:
    """In running order, the nodes left to NumPy and each delegate's longest runs."""
    last_reader = {spec: node.position for node in nodes for spec in node.inputs}
    work = [(node, owner) for node, owner in zip(nodes, owners, strict=True) if not node.is_folded]
    parts: list[Node | tuple[Delegate, Partition]] = []
    for delegate, group in groupby(work, key=lambda pair: pair[1]):
        run = [node for node, _ in group]
        if delegate is None:
            parts += run
            continue
        written = dict.fromkeys(spec for node in run for spec in node.outputs)
        read = dict.fromkeys(spec for node in run for spec in node.inputs if spec and spec.value is None)
        inputs = [spec for spec in read if spec not in written] + [spec for node in run for spec in node.state]
        outputs = [spec for spec in written if spec in kept or last_reader.get(spec, -1) > run[-1].position]
        parts.append((delegate, Partition(run, inputs, outputs, check_time)))
    return parts
