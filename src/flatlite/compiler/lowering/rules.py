"""From nodes to tasks, through the rule for each op."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Task, Unsupported, need
from flatlite.compiler.ir.view import constant
from flatlite.compiler.lowering import index
from flatlite.compiler.lowering.common import converted
from flatlite.compiler.user.lowering import user_kernel
from flatlite.ops.builtin.conversion import Cast
from flatlite.ops.contract import Formula, Spec
from flatlite.ops.decomposition import Decomposition
from flatlite.ops.graph import Node
from flatlite.ops.lazy_registry import LazyRegistry
from flatlite.ops.widening import InFloat32

Rule = Callable[[Node], Iterable[Task]]
RULES = LazyRegistry[Rule](index.RULES)

NATIVE_TYPES = set(map(np.dtype, ("f2", "f4", "c8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "?")))
_MOVERS: set[Rule] = set()


def rule(*names: str, only_moves: bool = False) -> Callable[[Rule], Rule]:
    """Register how the ops of these names become tasks. Any module of this package may.

    Unless it `only_moves` elements, a rule is given float32 in place of float16.
    """

    def register(function: Rule) -> Rule:
        for name in names:
            RULES.add(name, function)
        _MOVERS.update([function] * only_moves)
        return function

    return register


def lower(node: Node) -> list[Task]:
    need(not node.dynamic, "its shapes depend on the data")
    tensors = [spec for spec in (*node.inputs, *node.outputs) if spec and spec.stored_type != "RESOURCE"]
    for spec in tensors:
        if spec.dtype not in NATIVE_TYPES:
            raise Unsupported(f"there are no native kernels for {spec.dtype}")
    make_tasks = _rule_for(node)
    if node.outputs and not any(spec.size for spec in node.outputs):
        return []
    is_whole = all(spec.size for spec in tensors if spec.value is None)
    skips_empty = (node.is_stock and node.name in ("CONCATENATION", "SPLIT_V")) or make_tasks is _composed
    if not is_whole and not skips_empty:
        make_tasks = _of_nothing
    elif isinstance(node.op, InFloat32) or (make_tasks not in _MOVERS and any(x.dtype == np.float16 for x in tensors)):
        make_tasks = partial(_in_float32, make_tasks)
    tasks = [task for task in make_tasks(node) if not task.is_empty]
    for task in tasks:
        if not task.nodes:  # otherwise it belongs to a node of a subgraph that this one calls
            task.nodes = [node]
            task.constants_depend_on_shape = node.constants_depend_on_shape
    return tasks


def _in_float32(make_tasks: Rule, node: Node) -> Iterator[Task]:
    op, halves = node.op, [spec for spec in (*node.inputs, *node.outputs) if spec and spec.dtype == np.float16]
    need(node.is_stock and not any(spec.is_variable for spec in halves), "there are no native kernels for float16")
    if isinstance(op, InFloat32):
        only_casts = all(each is None or isinstance(each, Cast) for each in (*op.before, *op.after))
        need(halves and only_casts, "it has no arithmetic of its own for that type")
        op = op.inner
    wide: dict[Any, Any] = {x: Spec(x.shape, value=None if x.value is None else x.value.astype("f4")) for x in halves}
    yield from (assign(wide[x], converted(x, np.float32)) for x in wide if x.value is None and x in node.inputs)
    inputs, outputs = [wide.get(x, x) for x in node.inputs], [wide.get(out, out) for out in node.outputs]
    yield from make_tasks(node._replace(inputs=tuple(inputs), outputs=tuple(outputs), op=op))
    yield from (assign(out, converted(wide[out], np.float16)) for out in node.outputs if out in wide)


def _of_nothing(node: Node) -> Iterable[Task]:
    """A reduction of an empty tensor, say, gives a constant."""
    need(node.is_stock and isinstance(node.op, Formula) and len(node.outputs) == 1, "a tensor is empty")
    need(all(spec and (spec.value is not None or not spec.size) for spec in node.inputs), "a tensor is empty")
    values = [np.empty(x.shape, x.dtype) if x.value is None else x.value for x in node.inputs if x]
    return [assign(node.outputs[0], constant(node.op.run(*values)))]


@rule(only_moves=True)  # its parts see to float16
def _composed(node: Node) -> Iterator[Task]:
    """The parts, on the node's own tensors. An output that none of them writes is a copy."""
    op = node.op
    written = {spec for part in op.nodes for spec in part.outputs}
    own: dict[Any, Any] = dict(zip(op.inputs, node.inputs, strict=False))
    own |= {result: out for result, out in zip(op.outputs, node.outputs, strict=True) if result in written}
    for part in op.nodes:
        reads, writes = (tuple(own.get(spec, spec) for spec in specs) for specs in (part.inputs, part.outputs))
        for task in lower(part._replace(inputs=reads, outputs=writes)):
            task.nodes = []
            yield task
    for result, out in zip(op.outputs, node.outputs, strict=True):
        if (source := own.get(result, result)) is not out and out.size:
            yield assign(out, source)


def _rule_for(node: Node) -> Rule:
    if isinstance(node.op.inner if isinstance(node.op, InFloat32) else node.op, Decomposition):
        return _composed
    if not node.is_stock:
        need(hasattr(node.op, "kernel"), "the op has no native kernel")
        return user_kernel
    if not (found := RULES.find(node.name)):
        raise Unsupported("the op has no native kernel")
    return found
