"""A graph rewrite that gives static shapes to the way that TensorFlow's converter sets an item of a list.

For an item of length n at an index i that is computed in the run:

    head = x[:i]                                corner = GATHER(table of corners, i)
    tail = x[i + n:]                       →
    y = CONCATENATION(head, item, tail)         y = DYNAMIC_UPDATE_SLICE(x, item, corner)

The two slices have sizes that only a run can tell, although y always has the shape of x. Every recurrent layer that is
not fused collects its outputs so. The concatenation is rewritten if:

- head and tail are SLICEs of one tensor x, which take the whole of every other axis, and nothing else reads them;
- the tail provably starts n after the head ends, and runs to the end;
- x and the item have static shapes, and x is not a variable or of strings;
- it only copies: all its tensors have one type, scale and zero point, and it has no fused activation.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from flatlite.interpreter.prepare.partial_graph import Writers
from flatlite.interpreter.prepare.rewrites.interface import Site
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.indexing import coding, spliced
from flatlite.ops.graph import Node
from flatlite.ops.registry import BUILT_IN_OPS

Number = int | Spec  # a constant, or a tensor of one element

_COPYING_OPS = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "PACK", "CONCATENATION")
_MAX_DEPTH = 8  # how many ops to follow a number through


class _ListUpdate(NamedTuple):
    """A match of the pattern: x with `item` written from index `start` along `axis`."""

    x: Spec
    item: Spec
    start: Spec
    axis: int


class _Slice(NamedTuple):
    """The inputs of a SLICE."""

    x: Spec
    begin: Spec
    size: Spec


def as_list_update(concatenation: Node, site: Site) -> Node:
    """A DYNAMIC_UPDATE_SLICE in place of the concatenation, if that replaces an item between two slices.

    DYNAMIC_UPDATE_SLICE would clamp a bad index. Looking its corner up in a table makes that an error. The look-up
    takes the place of the first slice, and the second is left for dead code elimination.
    """
    graph = site.graph
    update = _match(concatenation, graph.writers, graph.dynamic)
    if update is None:
        return concatenation
    head_index, _, tail_index = site.operator.inputs[:3]
    if any(len(graph.readers[index]) > 1 or index in graph.wanted for index in (head_index, tail_index)):
        return concatenation
    head = graph.writers[graph.specs[head_index]]
    tail = graph.writers[graph.specs[tail_index]]

    x, item, index, axis = update
    # The table has a row for each index at which the item fits: the coordinates of the item's first element.
    table = Spec((x.shape[axis] - item.shape[axis] + 1, x.ndim), np.int64)
    graph.budget.spend_on_constants(table.nbytes)
    corners = np.zeros(table.shape, np.int64)
    corners[:, axis] = np.arange(len(corners))
    corners.flags.writeable = False
    table = table.shaped(corners.shape, corners)

    corner = Spec([x.ndim], np.int64)
    lookup = "GATHER_ND" if index.ndim else "GATHER"
    graph.nodes[head.position] = _new_node(head.position, lookup, (table, index), corner, axis=0, batch_dims=0)
    graph.orphans.update(filter(None, head.inputs), tail.outputs)
    graph.dynamic.difference_update(head.outputs, tail.outputs)
    out = concatenation.outputs[0].shaped(x.shape)
    return _new_node(concatenation.position, "DYNAMIC_UPDATE_SLICE", (x, item, corner), out)


def _new_node(position: int, name: str, inputs: tuple[Spec, ...], out: Spec, **options: int) -> Node:
    """A prepared node of a built-in op."""
    op = BUILT_IN_OPS.find(name)
    assert op
    return Node(position, name, options, inputs, (out,), op.prepare(inputs, options, out=out).op)


def _match(concatenation: Node, writers: Writers, dynamic: Collection[Spec]) -> _ListUpdate | None:
    """What a concatenation amounts to, if it replaces an item."""
    if len(concatenation.inputs) != 3 or len(concatenation.outputs) != 1:
        return None
    if concatenation.options["fused_activation_function"] != "NONE":
        return None
    head, item, tail = concatenation.inputs
    if not (head and item and tail) or item in dynamic:
        return None
    head_slice = _slice_behind(head, writers, dynamic)
    tail_slice = _slice_behind(tail, writers, dynamic)
    if not head_slice or not tail_slice or head_slice.x is not tail_slice.x:
        return None

    x = head_slice.x
    tensors = (head, item, tail, *concatenation.outputs)
    only_copies = all((spec.dtype, coding(spec)) == (x.dtype, coding(x)) for spec in tensors)
    axis = concatenation.options["axis"]
    if not only_copies or x.is_variable or x.dtype == object or not -x.ndim <= axis < x.ndim:
        return None
    axis %= x.ndim
    if item.ndim != x.ndim or spliced(item.shape, axis) != spliced(x.shape, axis) or not 0 < item.size <= x.size:
        return None

    match _range_along(head_slice, axis, writers), _range_along(tail_slice, axis, writers):
        case (0, Spec() as index), (Spec() as tail_start, -1) if index.ndim <= 1:  # a length of -1 runs to the end
            base, offset = _as_sum(index, writers)
            if _as_sum(tail_start, writers) == (base, offset + item.shape[axis]):
                return _ListUpdate(x, item, index, axis)
    return None


def _slice_behind(part: Spec, writers: Writers, dynamic: Collection[Spec]) -> _Slice | None:
    """The SLICE that writes `part`, if its inputs have static shapes and its result has none."""
    node = writers.get(part)
    if part not in dynamic or not node or node.name != "SLICE" or len(node.inputs) != 3 or len(node.outputs) != 1:
        return None
    x, begin, size = node.inputs
    if not (x and begin and size) or any(spec in dynamic for spec in node.inputs):
        return None
    return _Slice(x, begin, size)


def _range_along(part: _Slice, axis: int, writers: Writers) -> tuple[Number, Number] | None:
    """A slice's start and length along `axis`, if it takes the whole of every other axis."""
    x, begin, size = part
    if any(spec.shape != (x.ndim,) or spec.dtype.kind != "i" for spec in (begin, size)):
        return None
    starts = _elements(begin, writers)
    lengths = _elements(size, writers)
    if len(starts) != x.ndim or len(lengths) != x.ndim:
        return None
    for other in range(x.ndim):
        if other != axis and not (starts[other] == 0 and lengths[other] in (-1, x.shape[other])):
            return None
    return starts[axis], lengths[axis]


def _elements(spec: Spec, writers: Writers, depth: int = _MAX_DEPTH) -> list[Number]:
    """A short tensor's elements, followed back through the ops that only copy. Unknown ones are left out."""
    if spec.value is not None:
        return list(spec.value.reshape(-1).tolist())
    if spec.is_variable or not spec.size:
        return []
    node = writers.get(spec)
    if depth and spec.ndim <= 1 and node and _only_copies(node):
        parts = node.inputs if node.name in ("PACK", "CONCATENATION") else node.inputs[:1]
        elements = []
        for part in filter(None, parts):
            elements += _elements(part, writers, depth - 1)
        return elements
    return [spec] if spec.size == 1 else []


def _only_copies(node: Node) -> bool:
    activation: str = node.options.get("fused_activation_function", "NONE")
    return node.name in _COPYING_OPS and not node.dynamic and activation == "NONE"


def _as_sum(spec: Spec, writers: Writers) -> tuple[Spec, int]:
    """A number as another one plus a constant, found by following ADDs back. For (i + 1) + 2 it is i and 3."""
    offset = 0
    for _ in range(_MAX_DEPTH):
        node = writers.get(spec)
        if not node or node.name != "ADD" or node.dynamic or spec.dtype.itemsize < 4:  # narrower sums may be quantised
            break
        terms = []
        for term in filter(None, node.inputs):
            terms += _elements(term, writers)
        if node.options["fused_activation_function"] != "NONE":
            break
        match terms:
            case [Spec() as base, int(step)] | [int(step), Spec() as base]:
                spec = base
                offset += step
            case _:
                break
    return spec, offset
