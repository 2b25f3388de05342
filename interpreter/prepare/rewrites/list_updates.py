"""Giving fixed shapes to the way that TensorFlow's converter sets an item of a list.

It writes `concatenate(x[:i], item, x[i + n:])` for an item of length n. The two slices have sizes that only a run can
tell, although the result always has the shape of x. Every recurrent layer that is not fused collects its outputs so.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flatlite.ops.contract import Spec
from flatlite.ops.geometry.indexing import coding, spliced
from flatlite.ops.graph import Node
from flatlite.ops.registry import BUILT_IN_OPS

Writers = Mapping[Spec, Node]
Number = int | Spec  # a constant, or a tensor of one element

_COPIES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "PACK", "CONCATENATION")
_DEPTH = 8  # how many ops to follow a number through


class ListUpdate(NamedTuple):
    x: Spec
    item: Spec
    place: Spec  # the index i
    axis: int

    @property
    def corners(self) -> Spec:
        """A table with a row for each place where the item fits."""
        return Spec((self.x.shape[self.axis] - self.item.shape[self.axis] + 1, self.x.ndim), np.int64)

    def nodes(self, head: Node, join: Node) -> tuple[Node, Node]:
        """What to run in place of the first slice and of the concatenation.

        DYNAMIC_UPDATE_SLICE would clamp a bad index. Looking its corner up in a table makes that an error.
        """
        corners = np.zeros(self.corners.shape, np.int64)
        corners[:, self.axis] = np.arange(len(corners))
        corners.flags.writeable = False
        table, corner = self.corners.shaped(corners.shape, corners), Spec([self.x.ndim], np.int64)
        lookup = "GATHER_ND" if self.place.ndim else "GATHER"
        return (
            _node(head.position, lookup, (table, self.place), corner, axis=0, batch_dims=0),
            _node(
                join.position,
                "DYNAMIC_UPDATE_SLICE",
                (self.x, self.item, corner),
                join.outputs[0].shaped(self.x.shape),
            ),
        )


def find_update(join: Node, writers: Writers, dynamic: Collection[Spec]) -> ListUpdate | None:
    """What a concatenation amounts to, if it replaces an item. `writers` holds the stock ops before it."""
    if len(join.inputs) != 3 or len(join.outputs) != 1 or join.options["fused_activation_function"] != "NONE":
        return None
    head, item, tail = join.inputs
    sources = [writers.get(part) for part in (head, tail) if part and part in dynamic]
    slices = [node for node in sources if node and node.name == "SLICE" and len(node.outputs) == 1]
    operands = [spec for node in slices if len(node.inputs) == 3 for spec in node.inputs if spec]
    if len(operands) != 6 or not (head and item and tail) or any(spec in dynamic for spec in (item, *operands)):
        return None
    x, axis = operands[0], join.options["axis"]
    is_copy = all((s.dtype, coding(s)) == (x.dtype, coding(x)) for s in (head, item, tail, *join.outputs))
    if not is_copy or operands[3] is not x or x.is_variable or x.dtype == object or not -x.ndim <= axis < x.ndim:
        return None
    axis %= x.ndim
    if item.ndim != x.ndim or spliced(item.shape, axis) != spliced(x.shape, axis) or not 0 < item.size <= x.size:
        return None

    head_range, tail_range = (_range(begin, size, x, axis, writers) for begin, size in (operands[1:3], operands[4:]))
    match head_range, tail_range:
        case (0, Spec() as index), (Spec() as resume, -1) if index.ndim <= 1:
            base, offset = _as_sum(index, writers)
            if _as_sum(resume, writers) == (base, offset + item.shape[axis]):
                return ListUpdate(x, item, index, axis)
    return None


def without_unused(nodes: Sequence[Node], orphans: Collection[Spec], wanted: Collection[Spec]) -> list[Node]:
    """The nodes, with those that only served to compute `orphans` marked as folded."""
    read, spare, result = set(wanted), set(orphans), []
    for node in reversed(nodes):
        is_pure = node.is_stock and node.name in ("SLICE", "ADD", "FlexTensorListFromTensor", *_COPIES)
        if is_pure and spare.issuperset(node.outputs) and read.isdisjoint(node.outputs) and not node.is_folded:
            spare.update(spec for spec in node.inputs if spec and not spec.is_variable)
            node = Node(node.position, node.name, node.options, (), (), None)
        read.update(filter(None, node.inputs))
        result.append(node)
    return result[::-1]


def _node(position: int, name: str, inputs: tuple[Spec, ...], out: Spec, **options: int) -> Node:
    op = BUILT_IN_OPS.find(name)
    assert op
    return Node(position, name, options, inputs, (out,), op.prepare(inputs, options, out=out).op)


def _range(begin: Spec, size: Spec, x: Spec, axis: int, writers: Writers) -> tuple[Number, Number] | None:
    """A slice's start and length along `axis`, if it takes the whole of every other axis."""
    if any(spec.shape != (x.ndim,) or spec.dtype.kind != "i" for spec in (begin, size)):
        return None
    starts, lengths = _numbers(begin, writers), _numbers(size, writers)
    if len(starts) != x.ndim or len(lengths) != x.ndim:
        return None
    others = set(range(x.ndim)) - {axis}
    is_whole = all(starts[other] == 0 and lengths[other] in (-1, x.shape[other]) for other in others)
    return (starts[axis], lengths[axis]) if is_whole else None


def _numbers(spec: Spec, writers: Writers, depth: int = _DEPTH) -> list[Number]:
    """A short tensor's elements, traced back through the ops that only copy. The list is short if some are unknown."""
    if spec.value is not None:
        return list(spec.value.reshape(-1).tolist())
    node = writers.get(spec)
    if spec.is_variable or not spec.size:
        return []
    if depth and spec.ndim <= 1 and node and node.name in _COPIES and not node.dynamic:
        parts = node.inputs if node.name in ("PACK", "CONCATENATION") else node.inputs[:1]
        if node.options.get("fused_activation_function", "NONE") == "NONE":
            return [number for part in parts if part for number in _numbers(part, writers, depth - 1)]
    return [spec] if spec.size == 1 else []


def _as_sum(spec: Spec, writers: Writers) -> tuple[Spec, int]:
    """A number as another one plus a constant."""
    offset = 0
    for _ in range(_DEPTH):
        node = writers.get(spec)
        if not node or node.name != "ADD" or node.dynamic or spec.dtype.itemsize < 4:
            break
        terms = [number for term in node.inputs if term for number in _numbers(term, writers)]
        match terms if node.options["fused_activation_function"] == "NONE" else []:
            case [Spec() as spec, int(step)] | [int(step), Spec() as spec]:
                offset += step
            case _:
                break
    return spec, offset
