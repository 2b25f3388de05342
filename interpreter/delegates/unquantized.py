"""Keeping a delegate away from quantised ops."""

from flatlite.interpreter.delegates.contract import Delegate, Executable
from flatlite.ops.graph import Node, Partition


class Unquantized(Delegate):
    """Another delegate, under `numerics="micro"`: nothing says that it would round as TFLite Micro does."""

    def __init__(self, delegate: Delegate) -> None:
        self.name, self._delegate = delegate.name, delegate

    def declines(self, node: Node) -> str | None:
        if any(spec and spec.quantization for spec in (*node.inputs, *node.outputs)):
            return 'it is quantised, and numerics="micro" leaves such ops to flatlite'
        if getattr(node.op, "calls_subgraphs", False):
            return 'it calls a subgraph, and numerics="micro" leaves such ops to flatlite'
        return self._delegate.declines(node)

    def compile(self, partition: Partition) -> Executable:
        return self._delegate.compile(partition)
