"""An op that is written as builtin ones, and so has their NumPy code and their native code."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.arrays import Array, read_only
from flatlite.base.deadline import run_within
from flatlite.ops.contract import Prepared, Spec, type_name
from flatlite.ops.evaluate import evaluate
from flatlite.ops.graph import Context, Node
from flatlite.ops.registry import BUILT_IN_OPS, Registration
from flatlite.schema.options import options_fields, read_options
from flatlite.shapes.sizes import array_of, is_symbolic
from flatlite.shapes.symbols import GraphBreak

Operand = Spec | Array | np.generic | tuple[int, ...] | None  # a tuple becomes int32, and may hold sizes that vary

SIZE_ARITHMETIC = {  # these work on Python's objects as they do on integers
    "STRIDED_SLICE", "SLICE", "GATHER", "PACK", "CONCATENATION", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST",
    "ADD", "SUB", "MUL", "REDUCE_PROD",
}  # fmt: skip


class Decomposition(NamedTuple):
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    nodes: tuple[Node, ...]

    def run(self, *inputs: Array) -> list[Array | None]:
        known = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            results = _evaluated(node, [spec and known.get(spec, spec.value) for spec in node.inputs])
            known |= zip(node.outputs, results, strict=True)
        return [known.get(spec, spec.value) for spec in self.outputs]


class DecompositionBuilder:
    """Prepares builtin ops one after another, from a node's `inputs`. Those of constants are folded at once."""

    def __init__(self, context: Context, *inputs: Spec) -> None:
        self._context, self._inputs = context, inputs
        self._nodes: list[Node] = []

    def op(self, name: str, /, *inputs: Operand, dtype: DTypeLike | None = None, **options: Any) -> Spec:
        """Its result, which by default has the type of its first input."""
        return self.ops(name, *inputs, dtypes=[dtype], **options)[0]

    def ops(self, name: str, /, *inputs: Operand, dtypes: Sequence[DTypeLike | None], **options: Any) -> list[Spec]:
        return self._add(_builtin(name), name, inputs, dtypes, options)

    def of_any_type(
        self, name: str, /, *inputs: Operand, dtypes: Sequence[DTypeLike | None], **options: Any
    ) -> list[Spec]:
        """For a builtin whose NumPy code is right for more types than it lists. Those get no native code."""
        builtin = copy(_builtin(name))
        typed = _spec(inputs[builtin.typed])
        label = name if typed and takes(name, typed) else f"{name} of another type"
        builtin.types = []
        return self._add(builtin, label, inputs, dtypes, options)

    def _add(
        self,
        builtin: Registration,
        label: str,
        arguments: Sequence[Operand],
        dtypes: Sequence[DTypeLike | None],
        options: dict[str, Any],
    ) -> list[Spec]:
        inputs = tuple(map(_spec, arguments))
        first = next(filter(None, inputs))
        declared = [first.shaped(()) if dtype is None else Spec((), dtype) for dtype in dtypes]
        options = read_options(builtin.name, options_fields(builtin.name, options))
        facts = {"context": self._context, "intermediates": (), "sparse_inputs": (), "all_options": options}
        prepared = builtin.prepare(inputs, options, out=declared[0], outputs=declared, **facts)
        for spec in (*prepared.outputs, *prepared.scratch):
            self._context.check_size(spec, "its result")
        self._context.limits.check("op_work", prepared.work, "its arithmetic")
        if prepared.op is None:
            return [spec.shaped(spec.shape, spec.value) for spec in prepared.outputs]
        outputs = tuple(spec.shaped(spec.shape) for spec in prepared.outputs)
        node = Node(len(self._nodes), label, options, inputs, **prepared._replace(outputs=outputs)._asdict())
        if all(x.value is not None for x in inputs if x) and (results := self._folded(node)):
            return [out.shaped(r.shape, read_only(r)) for out, r in zip(outputs, results, strict=True)]
        self._nodes.append(node)
        return list(outputs)

    def _folded(self, node: Node) -> list[Array] | None:
        """Within the limits on all folding. None where the model's constants are only being counted."""
        values = [x.value if x else None for x in node.inputs]
        if any(map(is_symbolic, values)):
            return [of_sizes(node, values)]
        if budget := getattr(self._context, "budget", None):  # there is none during a run
            if node.dynamic and all(x.value is not None for x in self._inputs):
                return None  # the whole node is folded instead, and then its size is known
            budget.spend("expanded_bytes", sum(out.nbytes for out in node.outputs), "folding the model's constants")
            if budget.only_counts and any(out.size > 64 for out in node.outputs):
                return None
        seconds, fold = self._context.limits.invoke_seconds, partial(_evaluated, node, values)
        return fold() if seconds is None else run_within(seconds, fold)

    def gives(self, *outputs: Spec) -> Prepared:
        """Only the last op may have shapes that depend on data."""
        if not self._nodes and all(spec.value is not None for spec in outputs):
            return Prepared(None, outputs)
        dynamic, work = any(node.dynamic for node in self._nodes), sum(node.work for node in self._nodes)
        return Prepared(Decomposition(self._inputs, outputs, tuple(self._nodes)), outputs, dynamic=dynamic, work=work)


def takes(name: str, x: Spec) -> bool:
    """Whether the builtin lists that type."""
    return ("string" if x.dtype == object else type_name(x.dtype)) in _builtin(name).types


def of_sizes(node: Node, values: Sequence[Array | None]) -> Array:
    """Part of a computed shape, during a trace."""
    if node.name not in SIZE_ARITHMETIC or node.outputs[0].dtype not in (np.int32, np.int64) or node.dynamic:
        raise GraphBreak
    result = values[0] if node.name == "CAST" else node.op.run(*values)
    return array_of(result[0] if isinstance(result, list | tuple) else result, node.outputs[0].dtype)


def _builtin(name: str) -> Registration:
    found = BUILT_IN_OPS.find(name)
    assert found
    return found


def _spec(x: Operand) -> Spec | None:
    if x is None or isinstance(x, Spec):
        return x
    value = read_only(array_of(x, np.int32) if isinstance(x, tuple) else x)
    return Spec(value.shape, np.int32 if isinstance(x, tuple) else value.dtype, value=value)


def _evaluated(node: Node, inputs: list[Any]) -> list[Array]:
    return evaluate(node, inputs, [np.empty(spec.shape, spec.dtype) for spec in node.scratch], [])
