"""Decompositions: ops that are written as built-in ones, and so have their NumPy code and their native code.

An op's prepare step writes one like this, for x × x + y:

    builder = DecompositionBuilder(context, x, y)
    square = builder.op("MUL", x, x)
    return builder.finish(builder.op("ADD", square, y))
"""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.arrays import Array, read_only
from flatlite.base.deadline import run_within
from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.evaluate import as_sequence, evaluate_once, may_be_shapes
from flatlite.ops.graph import Context, Node
from flatlite.ops.registry import BUILT_IN_OPS, Registration, listed_type
from flatlite.schema.options import options_fields, read_options
from flatlite.shapes.sizes import array_of, is_symbolic
from flatlite.shapes.trace import GraphBreak

Operand = Spec | Array | np.generic | tuple[int, ...] | None  # a tuple becomes int32, and may hold sizes that vary

SIZE_ARITHMETIC = {  # these work on Python's objects as they do on integers
    "STRIDED_SLICE", "SLICE", "GATHER", "PACK", "CONCATENATION", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST",
    "ADD", "SUB", "MUL", "REDUCE_PROD",
}  # fmt: skip


class Decomposition(NamedTuple):
    """The record of a decomposed op: a small graph of built-in ops, in the order in which they run."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    nodes: tuple[Node, ...]

    def run(self, *inputs: Array) -> list[Array | None]:
        computed = dict(zip(self.inputs, inputs, strict=True))  # all but the constants, whose Specs hold their values
        for node in self.nodes:
            arguments = [computed.get(spec, spec.value) if spec else None for spec in node.inputs]
            computed.update(zip(node.outputs, evaluate_once(node, arguments), strict=True))
        return [computed.get(spec, spec.value) for spec in self.outputs]


class DecompositionBuilder:
    """Builds a `Decomposition` from a node's `inputs`, by preparing built-in ops one after another.

    An op of constants is folded at once.
    """

    def __init__(self, context: Context, *inputs: Spec) -> None:
        self._context = context
        self._inputs = inputs
        self._nodes: list[Node] = []

    def op(self, name: str, /, *inputs: Operand, dtype: DTypeLike | None = None, **options: Any) -> Spec:
        """Add a built-in op, and return its result, which by default has the type of its first input."""
        return self.ops(name, *inputs, dtypes=[dtype], **options)[0]

    def ops(self, name: str, /, *inputs: Operand, dtypes: Sequence[DTypeLike | None], **options: Any) -> list[Spec]:
        """Add a built-in op that has a result for each of `dtypes`. None stands for the type of its first input."""
        return self._add(_builtin(name), name, inputs, dtypes, options)

    def of_any_type(
        self, name: str, /, *inputs: Operand, dtypes: Sequence[DTypeLike | None], **options: Any
    ) -> list[Spec]:
        """As `ops`, for a built-in op whose NumPy code is right for more types than it lists.

        With such a type the node gets another name, for which there is no lowering rule and so no native code.
        """
        builtin = copy(_builtin(name))
        typed = _spec(inputs[builtin.typed])
        label = name if typed and takes(name, typed) else f"{name} of another type"
        builtin.types = []
        return self._add(builtin, label, inputs, dtypes, options)

    def finish(self, *outputs: Spec) -> Prepared:
        """Finish the decomposition, with these outputs. Only its last op may have shapes that depend on data."""
        if not self._nodes and all(spec.value is not None for spec in outputs):
            return Prepared(None, outputs)
        return Prepared(
            Decomposition(self._inputs, outputs, tuple(self._nodes)),
            outputs,
            dynamic=any(node.dynamic for node in self._nodes),
            work=sum(node.work for node in self._nodes),
        )

    def _add(
        self,
        builtin: Registration,
        label: str,
        operands: Sequence[Operand],
        dtypes: Sequence[DTypeLike | None],
        options: dict[str, Any],
    ) -> list[Spec]:
        """Prepare one op, and either fold it or append it as a node named `label`. Returns its results."""
        inputs = tuple(map(_spec, operands))
        first = next(filter(None, inputs))
        declared = [first.shaped(()) if dtype is None else Spec((), dtype) for dtype in dtypes]
        options = read_options(builtin.name, options_fields(builtin.name, options))  # which adds the defaults
        facts = {"context": self._context, "intermediates": (), "sparse_inputs": (), "all_options": options}
        prepared = builtin.prepare(inputs, options, out=declared[0], outputs=declared, **facts)
        for spec in (*prepared.outputs, *prepared.scratch):
            self._context.check_size(spec, "its result")
        self._context.limits.check("op_work", prepared.work, "its arithmetic")

        # Fresh Specs, since an op may hand back its input's, and a Spec stands for one tensor.
        if prepared.op is None:
            return [spec.shaped(spec.shape, spec.value) for spec in prepared.outputs]
        outputs = tuple(spec.shaped(spec.shape) for spec in prepared.outputs)
        node = Node(len(self._nodes), label, options, inputs, **prepared._replace(outputs=outputs)._asdict())
        if results := self._fold(node):
            return [out.shaped(result.shape, read_only(result)) for out, result in zip(outputs, results, strict=True)]
        self._nodes.append(node)
        return list(outputs)

    def _fold(self, node: Node) -> list[Array] | None:
        """Constant folding, within the limits on all folding: the node's results, if its inputs are constants.

        None otherwise, and where the model's constants are only being counted.
        """
        if not all(spec.value is not None for spec in node.inputs if spec):
            return None
        values = [spec.value if spec else None for spec in node.inputs]
        if any(map(is_symbolic, values)):
            return [fold_symbolic(node, values)]
        if budget := getattr(self._context, "budget", None):  # there is none during a run
            if node.dynamic and all(spec.value is not None for spec in self._inputs):
                return None  # the whole decomposition is folded instead, and then its size is known
            budget.spend("expanded_bytes", sum(out.nbytes for out in node.outputs), "folding the model's constants")
            if budget.only_counts and not may_be_shapes(node.outputs):
                return None
        fold = partial(evaluate_once, node, values)
        seconds = self._context.limits.invoke_seconds
        return fold() if seconds is None else run_within(seconds, fold)


def takes(name: str, x: Spec) -> bool:
    """Whether the built-in op `name` lists the type of `x` among those that it takes."""
    return listed_type(x) in _builtin(name).types


def fold_symbolic(node: Node, values: Sequence[Array | None]) -> Array:
    """Fold a node whose inputs hold symbolic sizes, as part of a computed shape does during a trace.

    Such inputs are arrays of Python objects. Any op but integer arithmetic on sizes is a graph break.
    """
    if node.name not in SIZE_ARITHMETIC or node.outputs[0].dtype not in (np.int32, np.int64) or node.dynamic:
        raise GraphBreak
    returned = values[0] if node.name == "CAST" else node.op.run(*values)
    return array_of(as_sequence(returned)[0], node.outputs[0].dtype)


def _builtin(name: str) -> Registration:
    found = BUILT_IN_OPS.find(name)
    assert found
    return found


def _spec(operand: Operand) -> Spec | None:
    """An operand as a Spec. Anything that is given as a value becomes a constant."""
    if operand is None or isinstance(operand, Spec):
        return operand
    if isinstance(operand, tuple):
        sizes = read_only(array_of(operand, np.int32))  # of objects, if some size is symbolic
        return Spec(sizes.shape, np.int32, value=sizes)
    value = read_only(operand)
    return Spec(value.shape, value.dtype, value=value)
