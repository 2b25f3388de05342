"""Keeping a delegate away from quantised ops."""

from flatlite.interpreter.delegates.contract import Delegate, Executable
from flatlite.ops.graph import Node, Partition


class Unquantized(Delegate):
    """A wrapper that offers another delegate only the nodes without quantised tensors.

    It is used under `numerics="micro"`, since nothing says that the delegate would round as TFLite Micro does.
    """

    def __init__(self, delegate: Delegate) -> None:
        self.name = delegate.name
        self._delegate = delegate

    def declines(self, node: Node) -> str | None:
        if any(spec and spec.quantization for spec in (*node.inputs, *node.outputs)):
            return 'it is quantised, and numerics="micro" leaves such ops to flatlite'
        if getattr(node.op, "calls_subgraphs", False):
            return 'it calls a subgraph, and numerics="micro" leaves such ops to flatlite'
        return self._delegate.declines(node)

    def compile(self, partition: Partition) -> Executable:
        return self._delegate.compile(partition)
