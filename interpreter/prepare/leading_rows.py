"""Deriving, from a signature that takes many rows, a model that takes only the first few: a shorter prefill.

A converter writes a prefill's length into every RESHAPE and SLICE, so its inputs cannot just be resized. Nor can that
number be searched for, since a head may be as wide. So this follows the rows from the inputs through each op:

    tokens [1, 128] → [1, 128, 576] → [1, 9, 128, 64] → [1, 3, 384, 64]      the last has 3 runs of 128 rows on axis 2
           [1,  16] → [1,  16, 576] → [1, 9,  16, 64] → [1, 3,  48, 64]

An op's rule proves that each row of its result depends only on the same row of its inputs, and says where the rows
then lie. Leaving out the later rows therefore cannot change the earlier ones. Two things may cross between rows: a
slice of the first row, and a DYNAMIC_UPDATE_SLICE that writes the rows into a KV cache. So the derived model does what
the signature would do if it kept the later rows out of its caches. If any op has no rule, or fails it, there is none.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.schema.model import ABSENT, Model, Operator, Signature, Subgraph, Tensor

# Inlining composite ops could multiply a small file's ops and tensors.
MAX_OPERATORS = 2**17
MAX_TENSORS = 2**18
MAX_COMPOSITE_DEPTH = 4
MAX_INTEGERS = 64  # in a constant that a rule reads, such as a shape

ELEMENTWISE = """
    ABS ADD CAST COS DEQUANTIZE DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL HARD_SWISH
    LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW
    QUANTIZE RELU RELU6 ROUND RSQRT SELECT_V2 SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH
"""
REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ALL REDUCE_ANY"


class Rows(NamedTuple):
    """Where a tensor has the rows: position p of `axis` belongs to row (p // step) mod the number of rows."""

    axis: int
    step: int = 1


class UnprovenError(Exception):
    """An op may mix the rows, as far as its rule can tell."""


def need(condition: object) -> None:
    if not condition:
        raise UnprovenError


def with_leading_rows(model: Model, signature: Signature, axes: Mapping[str, int], count: int) -> Model | None:
    """A model with just this signature, for the first `count` of its rows. None if the rows may depend on each other.

    `axes` gives the axis of rows for each input that has one. `signature` may list only some of its subgraph's outputs.
    The rules trust the shapes that the file declares, so the caller must check that preparing the new model gives the
    shapes which that declares.
    """
    subgraph = model.subgraphs[signature.subgraph]
    outputs = tuple(signature.outputs.values())
    rows = {signature.inputs[name]: Rows(axis) for name, axis in axes.items()}
    [total] = {subgraph.tensors[index].shape[place.axis] for index, place in rows.items()}
    caches = {index: signature.outputs[name] for name, index in signature.inputs.items() if name in signature.outputs}
    graph = _Graph(list(subgraph.tensors), rows, caches, total, count)
    try:
        operators = list(islice(_inlined(model, subgraph.operators, graph.tensors), MAX_OPERATORS))
        need(len(operators) < MAX_OPERATORS)
        need(all(operator.name in RULES and not operator.is_custom for operator in operators))  # so none has state
        need(not any(tensor.is_variable for tensor in graph.tensors))
        for operator in _needed_for(outputs, operators):
            graph.add(operator)
        need(graph.rows.keys().isdisjoint(caches.values()))
    except (UnprovenError, LookupError, ValueError, ZeroDivisionError):  # the last three come from invalid ops
        return None
    tensors = tuple(map(graph.shortened, range(len(graph.tensors))))
    derived = Subgraph(subgraph.name, tensors, tuple(graph.operators), subgraph.inputs, outputs)
    return Model((derived,), (replace(signature, subgraph=0),))


def _inlined(model: Model, operators: Iterable[Operator], tensors: list[Tensor], depth: int = 0) -> Iterator[Operator]:
    """The ops, with each composite replaced by its decomposition, whose own tensors are added to `tensors`."""
    for operator in operators:
        if operator.name != "STABLEHLO_COMPOSITE" or operator.is_custom:
            yield operator
            continue
        callee = model.subgraphs[operator.options["decomposition_subgraph_index"]]
        inner = (*callee.inputs, *callee.outputs)
        outer = (*operator.inputs, *operator.outputs)
        need(depth < MAX_COMPOSITE_DEPTH and len(tensors) < MAX_TENSORS)
        need(callee.operators and len(callee.inputs) == len(operator.inputs) and ABSENT not in outer)
        need(len(set(inner)) == len(inner) and all(callee.tensors[index].data is None for index in inner))
        indices = {ABSENT: ABSENT, **dict(zip(inner, outer, strict=True))}
        for index, tensor in enumerate(callee.tensors):
            if index not in indices:
                indices[index] = len(tensors)
                tensors.append(tensor)
        yield from _inlined(model, [_renumbered(each, indices) for each in callee.operators], tensors, depth + 1)


def _renumbered(operator: Operator, indices: Mapping[int, int]) -> Operator:
    inputs = tuple(indices[index] for index in operator.inputs)
    outputs = tuple(indices[index] for index in operator.outputs)
    return replace(operator, inputs=inputs, outputs=outputs)


def _needed_for(outputs: Iterable[int], operators: Sequence[Operator]) -> list[Operator]:
    """The ops that some outputs depend on, in their order."""
    needed = set(outputs)
    kept = []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]


class _Graph:
    """The derived subgraph as it grows. Its tensors keep their full shapes, and `shortened` gives the new ones."""

    def __init__(
        self, tensors: list[Tensor], rows: dict[int, Rows], caches: Mapping[int, int], total: int, count: int
    ) -> None:
        self.tensors = tensors
        self.operators: list[Operator] = []
        self.rows = rows  # for each tensor that has them
        self.caches = caches  # each cache's output, by its input
        self.total = total
        self.count = count

    def add(self, operator: Operator) -> None:
        """Add an op, and note where its result has the rows."""
        op = _Op(self, operator)
        if any(op.rows) and (rows := RULES[operator.name](op)):
            need(op.shape[rows.axis] % (self.total * rows.step) == 0)
            self.rows[op.output] = rows
        self.operators.append(replace(operator, inputs=tuple(op.inputs)))

    def new_tensor(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def short_shape(self, shape: Shape, rows: Rows) -> Shape:
        extent = shape[rows.axis] // self.total * self.count
        return (*shape[: rows.axis], extent, *shape[rows.axis + 1 :])

    def shortened(self, index: int) -> Tensor:
        tensor = self.tensors[index]
        if index not in self.rows:
            return tensor
        return replace(tensor, shape=self.short_shape(tensor.shape, self.rows[index]), shape_signature=None)


class _Op:
    """An op as its rule sees it: the full shapes of its inputs and its output, and where the inputs have rows."""

    def __init__(self, graph: _Graph, operator: Operator) -> None:
        self.graph = graph
        self.options = operator.options
        self.inputs = list(operator.inputs)
        [self.output] = operator.outputs
        self.shapes = [() if index == ABSENT else graph.tensors[index].shape for index in self.inputs]
        self.rows = [graph.rows.get(index) for index in self.inputs]
        self.shape = graph.tensors[self.output].shape

    def only_rows(self, position: int = 0) -> Rows:
        """The rows of one input, which must be the only one that has any."""
        rows = self.rows[position]
        if rows is None or sum(map(bool, self.rows)) > 1:
            raise UnprovenError
        return rows

    def integers(self, position: int) -> list[int]:
        """The values of an input, which must be a constant."""
        tensor = self.graph.tensors[self.inputs[position]]
        need(tensor.data is not None and tensor.type in ("INT32", "INT64") and prod(tensor.shape) <= MAX_INTEGERS)
        return [int(value) for value in tensor.array().ravel()]

    def give_short_shape(self, rows: Rows) -> Rows:
        """Replace the last input, a constant that holds the result's shape, by the shape with fewer rows."""
        self.integers(-1)
        shape = np.array(self.graph.short_shape(self.shape, rows), np.int32)
        dtype = self.graph.tensors[self.inputs[-1]].dtype
        constant = Tensor("shape", shape.shape, dtype.name.upper(), data=memoryview(shape.astype(dtype).tobytes()))
        self.inputs[-1] = self.graph.new_tensor(constant)
        return rows

    def rows_in_same_order(self) -> Rows:
        """The rows of a result that has the first input's elements in their order, if they all lie along one axis."""
        rows = self.only_rows()
        distance = rows.step * prod(self.shapes[0][rows.axis + 1 :])  # in elements, from one row to the next
        for axis, extent in enumerate(self.shape):
            stride = prod(self.shape[axis + 1 :])
            if stride and distance and distance % stride == 0 and extent * stride % (distance * self.graph.total) == 0:
                return Rows(axis, distance // stride)
        raise UnprovenError


Rule = Callable[[_Op], Rows | None]  # gives None for a result that has no rows
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _common(places: Sequence[Rows | None]) -> Rows:
    """The one place where all of some tensors have the rows."""
    first = places[0]
    if first is None or any(place != first for place in places):
        raise UnprovenError
    return first


def _broadcast(op: _Op, operands: int) -> Rows:
    """The rows of the first few inputs, broadcast together. One that has none must be the same for every row."""
    rank = len(op.shape)
    pairs = list(zip(op.shapes[:operands], op.rows, strict=False))
    result = _common([Rows(rows.axis + rank - len(shape), rows.step) for shape, rows in pairs if rows])
    for shape, rows in pairs:
        axis = result.axis - rank + len(shape)
        need(rows or axis < 0 or shape[axis] == 1)
    return result


@rule(ELEMENTWISE)
def elementwise(op: _Op) -> Rows:
    return _broadcast(op, len(op.inputs))


@rule("SELECT")
def select(op: _Op) -> Rows:
    need(len(op.shapes[0]) in (0, len(op.shape)))  # a vector of conditions would go along the first axis
    return _broadcast(op, len(op.inputs))


@rule("BROADCAST_TO")
def broadcast_to(op: _Op) -> Rows:
    op.only_rows()
    return op.give_short_shape(_broadcast(op, 1))


@rule("RESHAPE")
def reshape(op: _Op) -> Rows:
    return op.give_short_shape(op.rows_in_same_order())


@rule("EXPAND_DIMS SQUEEZE")
def change_rank(op: _Op) -> Rows:
    return op.rows_in_same_order()


@rule("TRANSPOSE")
def transpose(op: _Op) -> Rows:
    rows = op.only_rows()
    order = [axis % len(op.shape) for axis in op.integers(1)]
    return Rows(order.index(rows.axis), rows.step)


@rule("CONCATENATION")
def concatenation(op: _Op) -> Rows:
    """Along the axis of rows, this gives more runs of them."""
    return _common(op.rows)


@rule("PACK")
def pack(op: _Op) -> Rows:
    rows = _common(op.rows)
    new_axis = op.options.get("axis", 0) % len(op.shape)
    return Rows(rows.axis + (new_axis <= rows.axis), rows.step)


@rule("SLICE")
def slice_(op: _Op) -> Rows | None:
    """It must take all the rows, or else no more than the first."""
    rows = op.only_rows()
    begin = op.integers(1)[rows.axis]
    size = op.integers(2)[rows.axis]
    if begin >= 0 and 0 <= size <= rows.step - begin:
        return None
    need(begin == 0 and size in (-1, op.shapes[0][rows.axis]))
    return op.give_short_shape(rows)


@rule("SOFTMAX")
def softmax(op: _Op) -> Rows:
    rows = op.only_rows()
    need(rows.axis < len(op.shape) - 1)
    return rows


@rule(REDUCTIONS)
def reduction(op: _Op) -> Rows:
    rows = op.only_rows()
    reduced = {axis % len(op.shapes[0]) for axis in op.integers(1)}
    need(rows.axis not in reduced)
    dropped = 0 if op.options.get("keep_dims") else sum(axis < rows.axis for axis in reduced)
    return Rows(rows.axis - dropped, rows.step)


@rule("FULLY_CONNECTED")
def fully_connected(op: _Op) -> Rows:
    """A hybrid one quantises each row by itself."""
    rows = op.only_rows()
    *leading, depth = op.shapes[0]
    need(rows.axis < len(leading) and depth == op.shapes[1][-1])
    if op.options.get("keep_num_dims"):
        return rows
    return Rows(0, rows.step * prod(leading[rows.axis + 1 :]))


@rule("BATCH_MATMUL")
def batch_matmul(op: _Op) -> Rows:
    """The rows must be those of the left matrix, and all meet the same right one."""
    rows = op.only_rows()
    need(rows.axis == len(op.shapes[0]) - 2 and not op.options.get("adj_x"))
    return Rows(len(op.shape) - 2, rows.step)


@rule("EMBEDDING_LOOKUP")
def embedding_lookup(op: _Op) -> Rows:
    return op.only_rows()


@rule("GATHER")
def gather(op: _Op) -> Rows | None:
    """The indices may have the rows. If the table has them, only its first row may be taken."""
    need(not op.options.get("batch_dims"))
    axis = op.options.get("axis", 0) % len(op.shapes[0])
    if op.rows[0]:
        need(op.only_rows().axis == axis and not any(op.integers(1)))
        return None
    rows = op.only_rows(1)
    return Rows(axis + rows.axis, rows.step)


@rule("GATHER_ND")
def gather_nd(op: _Op) -> Rows:
    rows = op.only_rows(1)
    need(rows.axis < len(op.shapes[1]) - 1)
    return rows


@rule("DYNAMIC_UPDATE_SLICE")
def update_cache(op: _Op) -> None:
    """It must write one run of rows into a cache, so that those which are left out would come after the others."""
    rows = op.only_rows(1)
    need(op.shapes[1][rows.axis] == op.graph.total * rows.step)
    need(op.graph.caches.get(op.inputs[0]) == op.output)
