"""Giving a loop its tensor lists as dense tensors, so that it has fixed shapes and can be compiled.

Setting an item is then an update of a slice, as in `list_updates`. On NumPy, where that would copy the whole tensor on
every turn, the loop still runs on lists, which are stacked at its end.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.interpreter.prepare.rewrites.list_updates import Writers
from flatlite.ops.builtin.control_flow import Call, Switch, While
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.flex.lists import is_dense, item_shape, list_in, merged
from flatlite.ops.graph import Callee, Graph, Node
from flatlite.shapes.sizes import Varying

READERS = "FlexTensorListStack", "FlexTensorListGather", "FlexTensorListGetItem", "FlexTensorListLength"
MAX_COPIED = 2**19  # bytes on each turn, which take about as long as a turn on NumPy
_TAKERS = *READERS, "FlexTensorListSetItem", "WHILE", "IF", "STABLEHLO_CASE"


class DenseLoop(NamedTuple):
    """A WHILE. Where a list starts with no item set, the node's input is one zero."""

    cond: Callee
    body: Callee
    on_lists: While
    starts: dict[int, Callable[[Array], Array]]  # by an input's number, what makes the list from it

    @property
    def calls_subgraphs(self) -> bool:
        return True

    def run(self, *inputs: Array) -> list[Array]:
        results = self.on_lists.run(*(self.starts[n](x) if n in self.starts else x for n, x in enumerate(inputs)))
        for number in self.starts:
            dense = self.body.graph.inputs[number]
            results[number] = list_in(results[number]).stacked(dense.shape[1:], dense.dtype)
        return results


def require_takes_lists(node: Node) -> None:
    has_dense = any(spec and is_dense(spec) for spec in node.inputs)
    require(not has_dense or (node.is_stock and node.name in _TAKERS), "it cannot take a dense list")


def dense_loop(loop: Node, writers: Writers, prepare: Callable[[Sequence[Spec]], Prepared], *, may_vary: bool) -> Node:
    """Raises an OpError unless each list keeps a known length, and items of one known shape."""
    given: list[Any] = list(loop.inputs)
    carried, starts = list(given), dict[int, Callable[[Array], Array]]()
    for number, spec in enumerate(given):
        if spec.stored_type == "VARIANT" and not is_dense(spec):
            first, starts[number] = _start(spec, writers)
            if first:
                given[number], carried[number] = first, _dense(first.shape, first, first.value)
    blanks, body = [number for number in starts if carried[number].dtype == object], loop.op.body.graph
    if len(blanks) < len(starts) and not all(_item(body, body.inputs[number]) for number in blanks):
        trial: Any = prepare(carried).op  # their items' shapes may follow from the other lists'
        body = trial.body.graph
    for number in blanks:
        items, item = list_in(given[number].constant()), _item(body, body.inputs[number])
        require(item, "a list's items have no fixed shape")
        assert item
        merged(items.item_shape, item.shape)
        carried[number] = _dense((Varying(len(items)) if may_vary else len(items), *item.shape), item)
        given[number] = Spec((), item.dtype, value=np.zeros((), item.dtype))
    prepared = prepare(carried)
    op: Any = prepared.op
    require(not prepared.dynamic and not op.body.graph.dynamic, "its shapes depend on the data")
    require(_copied_bytes(op.body.graph) <= MAX_COPIED, "each turn would copy a long list")
    prepared = prepared._replace(op=DenseLoop(op.cond, op.body, loop.op, starts))
    return loop._replace(inputs=tuple(given), **prepared._asdict())


def _start(handle: Spec, writers: Writers) -> tuple[Spec | None, Callable[[Array], Array]]:
    """The stacked items, if any is set, and the way back from those to the list."""
    if handle.value is None:
        maker = writers.get(handle)
        require(maker and maker.op and maker.name == "FlexTensorListFromTensor", "a list has no fixed length")
        assert maker
        x, shape = filter(None, maker.inputs)
        require(shape.value is not None and not x.is_variable, "a list has no fixed shape")
        merged(item_shape(shape.constant()), x.shape[1:])
        return x, partial(lambda run, shape, x: run(x, shape), maker.op.run, shape.constant().copy())
    items = list_in(value := handle.value)
    first = next((items.stacked(None, item.dtype) for _, item in items.entries()), None)
    return None if first is None else Spec(first.shape, first.dtype, value=first), lambda _: value


def _dense(shape: Sequence[int], like: Spec, value: Array | None = None) -> Spec:
    require(all(shape) and like.dtype != object, "a list is empty, or not of numbers")
    return Spec(shape, like.dtype, None, value, "VARIANT")


def _copied_bytes(body: Graph) -> int:
    """Of lists that cannot change in place: they pass through a subgraph, or their old items are still needed."""
    last_readers: dict[Spec | None, Node | None] = {spec: node for node in body.nodes for spec in node.inputs}
    last_readers |= dict.fromkeys(body.outputs)
    return sum(
        out.nbytes
        for node in body.nodes
        for out in filter(is_dense, node.outputs)
        if node.name != "FlexTensorListSetItem" or last_readers[node.inputs[0]] is not node
    )


def _item(graph: Graph, handle: Spec) -> Spec | None:
    """One of fixed shape that the graph sets in the list, or reads from it."""
    for node in (node for node in graph.nodes if handle in node.inputs and node.op):
        if node.name in ("FlexTensorListSetItem", "FlexTensorListGetItem") and not node.dynamic:
            return node.inputs[2] if node.name == "FlexTensorListSetItem" else node.outputs[0]
        for callee in _callees(node.op):
            if item := _item(callee.graph, callee.graph.inputs[node.inputs.index(handle) - len(node.inputs)]):
                return item
    return None


def _callees(op: object) -> Sequence[Callee]:
    match op:
        case While(body=callee) | Call(callee=callee):
            return [callee]
        case Switch(branches):
            return branches
    return []
