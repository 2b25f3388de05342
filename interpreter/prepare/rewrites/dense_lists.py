"""A graph rewrite that gives a loop its tensor lists as dense tensors, so that it can be compiled whole.

For a list of 10 items of shape [4]:

    items: list = TensorListReserve(10)           items: float32[10, 4], all zeros
    WHILE:                                   →    WHILE:
        items = TensorListSetItem(items, i, h)        items[i] = h, as an update of a slice
    y = TensorListStack(items)                    y = items

The body is not edited. It is prepared again with dense inputs, which the list ops also take. On NumPy, where an update
would copy the whole tensor in every iteration, the loop still runs on lists, which are stacked at its end.

A WHILE is rewritten if:

- each list starts as a constant, a reserved list or a tensor's rows, and keeps its length and one known shape of item;
- no list is empty or of strings, and no shape in the body depends on the data;
- the loop only gets and sets items, and what follows it only reads the list;
- an iteration copies at most 512 KiB of lists. Setting an item is in place, unless the old list is read afterwards or
  the list passes through a subgraph.

Keras's recurrent layers meet these terms. Python runs the iterations of any other loop over lists, and the body's other
ops are still native.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import LimitError, OpError
from flatlite.interpreter.prepare.partial_graph import Writers
from flatlite.interpreter.prepare.rewrites.interface import Site
from flatlite.ops.builtin.control_flow import Call, Switch, While
from flatlite.ops.contract import Spec, require
from flatlite.ops.evaluate import blame
from flatlite.ops.flex.lists import is_dense, item_shape, list_in, merged
from flatlite.ops.graph import Callee, Graph, Node
from flatlite.shapes.symint import SymInt

MAX_COPIED_BYTES = 2**19  # in each iteration; copying them takes about as long as an iteration on NumPy

_GET_ITEM = "FlexTensorListGetItem"
_SET_ITEM = "FlexTensorListSetItem"
_READING_OPS = ("FlexTensorListStack", "FlexTensorListGather", _GET_ITEM, "FlexTensorListLength")
_OPS_TAKING_DENSE_LISTS = (*_READING_OPS, _SET_ITEM, "WHILE", "IF", "STABLEHLO_CASE")

ListMaker = Callable[[Array], Array]  # from an input of the rewritten node, back to the list that it stands for


class DenseLoop(NamedTuple):
    """The record of a WHILE whose lists are dense tensors.

    Where a list starts with no item set, the node's input is one zero.
    """

    cond: Callee  # these two are prepared for dense lists, and are what the compiler reads
    body: Callee
    on_lists: While  # the loop as it was, which is what NumPy runs
    starts: dict[int, ListMaker]  # by the number of each input that was a list

    @property
    def calls_subgraphs(self) -> bool:
        return True

    def run(self, *inputs: Array) -> list[Array]:
        arguments = list(inputs)
        for number, make_list in self.starts.items():
            arguments[number] = make_list(inputs[number])
        results = self.on_lists.run(*arguments)
        for number in self.starts:
            dense = self.body.graph.inputs[number]
            results[number] = list_in(results[number]).stacked(dense.shape[1:], dense.dtype)
        return results


def as_dense_loop(loop: Node, site: Site) -> Node:
    """The loop with its lists as tensors, if they have static shapes and are only read after it."""
    if not _lists_are_only_read_afterwards(loop, site):
        return loop
    try:
        with blame(loop):  # which makes an OpError of whatever else the attempt raises
            dense = _dense_loop(loop, site)
    except (OpError, LimitError):
        return loop
    site.graph.orphans.update(filter(None, set(loop.inputs).difference(dense.inputs)))
    return dense


def require_takes_lists(node: Node) -> None:
    """Refuse a node that is given a dense list and cannot take one. In a loop's body, this abandons the rewrite."""
    has_dense_list = any(spec and is_dense(spec) for spec in node.inputs)
    takes_dense_lists = node.is_stock and node.name in _OPS_TAKING_DENSE_LISTS
    require(not has_dense_list or takes_dense_lists, "it cannot take a dense list")


def _is_plain_list(spec: Spec) -> bool:
    return spec.stored_type == "VARIANT" and not is_dense(spec)


def _lists_are_only_read_afterwards(loop: Node, site: Site) -> bool:
    """Whether the loop gives lists, and all go only to ops that can read them in dense form."""
    graph = site.graph
    lists = [index for index, spec in zip(site.operator.outputs, loop.outputs, strict=True) if _is_plain_list(spec)]
    for index in lists:
        for reader in graph.readers[index]:
            if reader.name not in _READING_OPS or not graph.context.ops.is_built_in(reader):
                return False
    return bool(lists) and graph.wanted.isdisjoint(lists)


def _dense_loop(loop: Node, site: Site) -> Node:
    """Prepare the loop again with dense lists.

    Raises an OpError unless each list keeps a known length, and items of one known shape.
    """
    inputs: list[Any] = list(loop.inputs)  # what the new node reads
    carried = list(inputs)  # what the body is prepared for: the loop-carried values
    starts: dict[int, ListMaker] = {}
    unset = []  # the numbers of the lists that start with no item, and so do not show their items' shape
    for number, spec in enumerate(inputs):
        if not _is_plain_list(spec):
            continue
        stacked, starts[number] = _initial_items(spec, site.graph.writers)
        if stacked:
            inputs[number] = stacked
            carried[number] = _dense_list(stacked.shape, stacked, stacked.value)
        else:
            unset.append(number)

    # Only the body shows those shapes, and they may follow from the other lists', once those are dense.
    body = loop.op.body.graph
    if len(unset) < len(starts) and not all(_find_item(body, body.inputs[number]) for number in unset):
        trial: Any = site.prepare(carried).op
        body = trial.body.graph
    for number in unset:
        items = list_in(inputs[number].constant())
        item = _find_item(body, body.inputs[number])
        if item is None:
            raise OpError("a list's items have no fixed shape")
        merged(items.item_shape, item.shape)  # raises if they disagree
        length = SymInt.of(len(items)) if site.graph.is_specialised else len(items)
        carried[number] = _dense_list((length, *item.shape), item)
        inputs[number] = Spec((), item.dtype, value=np.zeros((), item.dtype))

    prepared = site.prepare(carried)
    op: Any = prepared.op
    require(not prepared.dynamic and not op.body.graph.dynamic, "its shapes depend on the data")
    require(_copied_bytes(op.body.graph) <= MAX_COPIED_BYTES, "each iteration would copy a long list")
    prepared = prepared._replace(op=DenseLoop(op.cond, op.body, loop.op, starts))
    return loop._replace(inputs=tuple(inputs), **prepared._asdict())


def _initial_items(handle: Spec, writers: Writers) -> tuple[Spec | None, ListMaker]:
    """The stacked items with which a list enters the loop, if any is set, and the way back from those to the list."""
    constant = handle.value
    if constant is None:
        return _source_tensor(handle, writers)
    items = list_in(constant)
    stacked = None
    for _, item in items.entries():
        value = items.stacked(None, item.dtype)
        stacked = Spec(value.shape, value.dtype, value=value)
        break
    return stacked, lambda _: constant


def _source_tensor(handle: Spec, writers: Writers) -> tuple[Spec, ListMaker]:
    """The tensor whose rows a list is made of in the run, and the op that makes it."""
    maker = writers.get(handle)
    if not (maker and maker.op and maker.name == "FlexTensorListFromTensor"):
        raise OpError("a list has no fixed length")
    x, shape = filter(None, maker.inputs)
    require(shape.value is not None and not x.is_variable, "a list has no fixed shape")
    merged(item_shape(shape.constant()), x.shape[1:])  # raises if they disagree
    from_tensor = maker.op.run
    extents = shape.constant().copy()
    return x, lambda rows: from_tensor(rows, extents)


def _dense_list(shape: Sequence[int], like: Spec, value: Array | None = None) -> Spec:
    """A dense list: a tensor that has the dtype of its items, and is still stored as a VARIANT."""
    require(all(shape) and like.dtype != object, "a list is empty, or not of numbers")
    return Spec(shape, like.dtype, None, value, "VARIANT")


def _copied_bytes(body: Graph) -> int:
    """The bytes of dense lists that one iteration copies.

    Those are the lists that cannot change in place: they pass through a subgraph, or their old items are still needed.
    """
    last_readers: dict[Spec | None, Node | None] = {}
    for node in body.nodes:
        last_readers.update(dict.fromkeys(node.inputs, node))
    last_readers.update(dict.fromkeys(body.outputs))  # these outlive every node

    total = 0
    for node in body.nodes:
        is_in_place = node.name == _SET_ITEM and last_readers[node.inputs[0]] is node
        if not is_in_place:
            for out in filter(is_dense, node.outputs):
                total += out.nbytes
    return total


def _find_item(graph: Graph, handle: Spec) -> Spec | None:
    """An item of static shape that the graph, or one that it calls, sets in the list or gets from it."""
    for node in graph.nodes:
        if handle not in node.inputs or not node.op:
            continue
        if node.name == _SET_ITEM and not node.dynamic:
            return node.inputs[2]
        if node.name == _GET_ITEM and not node.dynamic:
            return node.outputs[0]
        # Counted from the end, since a branch is not given the node's first input, which chooses it.
        from_end = node.inputs.index(handle) - len(node.inputs)
        for callee in _callees(node.op):
            item = _find_item(callee.graph, callee.graph.inputs[from_end])
            if item:
                return item
    return None


def _callees(op: object) -> Sequence[Callee]:
    """The subgraphs in which a control-flow op may set or get a list's items."""
    match op:
        case While(body=callee) | Call(callee=callee):
            return [callee]
        case Switch(branches):
            return branches
    return []
