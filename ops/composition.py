"""An op that is written as builtin ones, and so has their NumPy code and their native code."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.evaluate import evaluate
from flatlite.ops.graph import Context, Node
from flatlite.ops.resolver import STOCK
from flatlite.ops.varying import is_symbolic
from flatlite.schema.model import Array
from flatlite.schema.options import options_fields, read_options

Ingredient = Spec | Array | np.generic | None


class Composition(NamedTuple):
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    nodes: tuple[Node, ...]

    def run(self, *inputs: Array) -> list[Array | None]:
        known = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            results = _evaluated(node, [spec and known.get(spec, spec.value) for spec in node.inputs])
            known |= zip(node.outputs, results, strict=True)
        return [known.get(spec, spec.value) for spec in self.outputs]


class Sketch:
    """Prepares builtin ops one after another, from a node's `inputs`. Those of constants are folded at once."""

    def __init__(self, context: Context, *inputs: Spec) -> None:
        self._context, self._inputs = context, inputs
        self._nodes: list[Node] = []

    def op(self, name: str, /, *inputs: Ingredient, dtype: DTypeLike | None = None, **options: Any) -> Spec:
        """Its result, which by default has the type of its first input."""
        return self.ops(name, *inputs, dtypes=[dtype], **options)[0]

    def ops(self, name: str, /, *arguments: Ingredient, dtypes: list[DTypeLike | None], **options: Any) -> list[Spec]:
        inputs = tuple(x if x is None or isinstance(x, Spec) else _constant(x) for x in arguments)
        builtin, first = STOCK.find(name), next(filter(None, inputs))
        assert builtin
        declared = [first.shaped(()) if dtype is None else Spec((), dtype) for dtype in dtypes]
        options = read_options(name, options_fields(name, options))
        facts = {"context": self._context, "intermediates": (), "sparse_inputs": (), "all_options": options}
        prepared = builtin.prepare(inputs, options, out=declared[0], outputs=declared, **facts)
        for spec in (*prepared.outputs, *prepared.scratch):
            self._context.check_size(spec, "its result")
        self._context.limits.check("op_work", prepared.work, "its arithmetic")
        if prepared.op is None:
            return [spec.shaped(spec.shape, spec.value) for spec in prepared.outputs]
        outputs = tuple(spec.shaped(spec.shape) for spec in prepared.outputs)
        node = Node(len(self._nodes), name, options, inputs, **prepared._replace(outputs=outputs)._asdict())
        if all(x.value is not None and not is_symbolic(x.value) for x in inputs if x):
            results = _evaluated(node, [x and x.value for x in inputs])
            return [out.shaped(r.shape, _constant(r).value) for out, r in zip(outputs, results, strict=True)]
        self._nodes.append(node)
        return list(outputs)

    def gives(self, *outputs: Spec) -> Prepared:
        """Only the last op may have shapes that depend on data."""
        if not self._nodes and all(spec.value is not None for spec in outputs):
            return Prepared(None, outputs)
        dynamic, work = any(node.dynamic for node in self._nodes), sum(node.work for node in self._nodes)
        return Prepared(Composition(self._inputs, outputs, tuple(self._nodes)), outputs, dynamic=dynamic, work=work)


def _constant(value: Array | np.generic) -> Spec:
    array = np.asarray(value, order="C").view()
    array.flags.writeable = False
    return Spec(array.shape, array.dtype, value=array)


def _evaluated(node: Node, inputs: list[Any]) -> list[Array]:
    return evaluate(node, inputs, [np.empty(spec.shape, spec.dtype) for spec in node.scratch], [])
