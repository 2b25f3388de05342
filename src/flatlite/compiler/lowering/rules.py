"""The registry of lowering rules, and `lower`, which applies the right one to a node.

`lower` also handles what rules need not: it declines dynamic shapes and types that have no kernels, skips empty
tensors, runs float16 arithmetic in float32, and inlines decompositions.
"""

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

NATIVE_TYPES = {
    np.dtype(name)
    for name in (
        "float16",
        "float32",
        "complex64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "bool",
    )
}
_MOVERS: set[Rule] = set()  # the rules that only move elements, and so take float16 as it is


def rule(*names: str, only_moves: bool = False) -> Callable[[Rule], Rule]:
    """A decorator that registers a function as the lowering rule for the ops of these names.

    Any module of this package may use it. Unless a rule `only_moves` elements, it is given float32 in place of float16.
    """

    def register(function: Rule) -> Rule:
        for name in names:
            RULES.add(name, function)
        if only_moves:
            _MOVERS.add(function)
        return function

    return register


def lower(node: Node) -> list[Task]:
    """The tasks that compute a node. Raises `Unsupported`, with the reason, if it has no native form."""
    need(not node.dynamic, "its shapes depend on the data")
    tensors = [spec for spec in (*node.inputs, *node.outputs) if spec and spec.stored_type != "RESOURCE"]
    for spec in tensors:
        if spec.dtype not in NATIVE_TYPES:
            raise Unsupported(f"there are no native kernels for {spec.dtype}")

    make_tasks = _rule_for(node)
    if node.outputs and not any(spec.size for spec in node.outputs):
        return []

    has_empty_tensor = not all(spec.size for spec in tensors if spec.value is None)
    joins_or_splits = node.is_stock and node.name in ("CONCATENATION", "SPLIT_V")
    takes_empty_tensors = joins_or_splits or make_tasks is _lower_decomposition
    widens_float16 = make_tasks not in _MOVERS and any(spec.dtype == np.float16 for spec in tensors)
    if has_empty_tensor and not takes_empty_tensors:
        make_tasks = _lower_empty_inputs
    elif isinstance(node.op, InFloat32) or widens_float16:
        make_tasks = partial(_lower_in_float32, make_tasks)

    tasks = [task for task in make_tasks(node) if not task.is_empty]
    for task in tasks:
        if not task.nodes:  # otherwise it belongs to a node of a subgraph that this one calls
            task.nodes = [node]
            task.constants_depend_on_shape = node.constants_depend_on_shape
    return tasks


def _rule_for(node: Node) -> Rule:
    """The rule that lowers a node: that for decompositions, that for users' kernels, or the one under its name."""
    op = node.op.inner if isinstance(node.op, InFloat32) else node.op
    if isinstance(op, Decomposition):
        return _lower_decomposition
    if not node.is_stock:
        need(hasattr(node.op, "kernel"), "the op has no native kernel")
        return user_kernel
    registered = RULES.find(node.name)
    if not registered:
        raise Unsupported("the op has no native kernel")
    return registered


def _lower_in_float32(make_tasks: Rule, node: Node) -> Iterator[Task]:
    """Lower a float16 node as three parts: widen its inputs, apply `make_tasks` in float32, and narrow its outputs.

    Declines foreign ops, float16 variables, and ops that NumPy runs in float32 with any conversion but a cast.
    """
    float16_tensors = [spec for spec in (*node.inputs, *node.outputs) if spec and spec.dtype == np.float16]
    has_variables = any(spec.is_variable for spec in float16_tensors)
    need(node.is_stock and not has_variables, "there are no native kernels for float16")
    op = node.op
    if isinstance(op, InFloat32):
        only_casts = all(each is None or isinstance(each, Cast) for each in (*op.before, *op.after))
        need(float16_tensors and only_casts, "it has no arithmetic of its own for that type")
        op = op.inner

    widened: dict[Any, Any] = {}
    for spec in float16_tensors:
        value = None if spec.value is None else spec.value.astype(np.float32)
        widened[spec] = Spec(spec.shape, value=value)

    for spec, wide in widened.items():
        if spec.value is None and spec in node.inputs:
            yield assign(wide, converted(spec, np.float32))
    yield from make_tasks(_with_tensors_replaced(node, widened)._replace(op=op))
    for out in node.outputs:
        if out in widened:
            yield assign(out, converted(widened[out], np.float16))


def _lower_empty_inputs(node: Node) -> Iterable[Task]:
    """Lower a node whose inputs are all empty or constant, by running it now and storing the result.

    The sum of an empty tensor is an example. Declines if any input has data that is only known at run time.
    """
    need(node.is_stock and isinstance(node.op, Formula) and len(node.outputs) == 1, "a tensor is empty")
    need(all(spec and (spec.value is not None or not spec.size) for spec in node.inputs), "a tensor is empty")
    values = [np.empty(x.shape, x.dtype) if x.value is None else x.value for x in node.inputs if x]
    return [assign(node.outputs[0], constant(node.op.run(*values)))]


@rule(only_moves=True)  # each part handles float16 for itself
def _lower_decomposition(node: Node) -> Iterator[Task]:
    """Lower an op that is defined by other ops, by lowering each of those parts on the node's own tensors.

    An output that no part writes becomes a copy. Declines if any part does.
    """
    op = node.op
    written = {spec for part in op.nodes for spec in part.outputs}
    # From the decomposition's own inputs and outputs to the node's tensors.
    actual: dict[Any, Any] = dict(zip(op.inputs, node.inputs, strict=False))
    for result, out in zip(op.outputs, node.outputs, strict=True):
        if result in written:
            actual[result] = out

    for part in op.nodes:
        for task in lower(_with_tensors_replaced(part, actual)):
            task.nodes = []  # so that `lower` attributes it to the whole node
            yield task

    for result, out in zip(op.outputs, node.outputs, strict=True):
        source = actual.get(result, result)
        if source is not out and out.size:
            yield assign(out, source)


def _with_tensors_replaced(node: Node, replacements: dict[Any, Any]) -> Node:
    """A copy of the node that uses the replacement of each input and output that has one."""
    inputs = tuple(replacements.get(spec, spec) for spec in node.inputs)
    outputs = tuple(replacements.get(spec, spec) for spec in node.outputs)
    return node._replace(inputs=inputs, outputs=outputs)
