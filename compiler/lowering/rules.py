"""From nodes to tasks, through the bridge for each op."""

from collections.abc import Callable, Iterable

import numpy as np

from flatlite.compiler.ir.task import Task, Unsupported
from flatlite.jit.targets import Target
from flatlite.ops.catalogue import Catalogue
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.ops.widening import InFloat32

Bridge = Callable[[Node, "Lowering"], Iterable[Task]]
BRIDGES = Catalogue[Bridge](
    r"(?<=[\" ])[A-Z]\w+(?=[\"\s])", "flatlite.compiler.lowering", "flatlite.compiler.selection"
)

NATIVE_TYPES = set(map(np.dtype, ("f4", "c8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "?")))


def need(condition: object, reason: str) -> None:
    """Leave the node to the next back end unless `condition` holds."""
    if not condition:
        raise Unsupported(reason)


class Lowering:
    """What bridges share."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.variables: dict[object, Spec] = {}  # the buffer of each resource variable

    def lower(self, node: Node) -> list[Task]:
        need(not node.dynamic, "its shapes depend on the data")
        tensors = [spec for spec in (*node.inputs, *node.outputs) if spec and spec.stored_type != "RESOURCE"]
        for spec in tensors:
            if spec.dtype not in NATIVE_TYPES:
                raise Unsupported(f"there are no native kernels for {spec.dtype}")
        lower = _bridge(node)
        if node.outputs and not any(spec.size for spec in node.outputs):
            return []
        is_whole = all(spec.size for spec in tensors if spec.value is None)
        need(is_whole or (node.is_stock and node.name == "CONCATENATION"), "a tensor is empty")
        tasks = [task for task in lower(node, self) if all(task.grid)]
        for task in tasks:
            task.nodes = task.nodes or [node]
        return tasks


def _bridge(node: Node) -> Bridge:
    if not node.is_stock:
        need(hasattr(node.op, "kernel"), "the op has no native kernel")
        from flatlite.compiler.lowering.user import user_kernel

        return user_kernel
    need(not isinstance(node.op, InFloat32), "it has no arithmetic of its own for that type")
    if not (found := BRIDGES.find(node.name)):
        raise Unsupported("the op has no native kernel")
    return found


def bridge(*names: str) -> Callable[[Bridge], Bridge]:
    def register(function: Bridge) -> Bridge:
        for name in names:
            BRIDGES.add(name, function)
        return function

    return register
