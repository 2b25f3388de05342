"""Running each op on the reference's inputs, all in one graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from flatlite.base.arrays import Array
from flatlite.interpreter.introspection import GraphView
from flatlite.ops.contract import Formula, Prepared, Spec
from flatlite.ops.user import custom_op
from flatlite.schema.model import Operator, Subgraph
from flatlite.tools.compare.layers import Layer

CORRECT = "flatlite.compare.Correct"
LAST_BITS = np.array([1 - 2**-23, 1, 1 + 2**-23], np.float32)


class Isolated:
    """The tested graph, with an op after each layer that can hand its readers the reference's values instead.

    Unlike new inputs, such ops leave constants, state, the batch and shapes that depend on data as they were.
    """

    def __init__(self, tested: GraphView, right: Mapping[Layer, Array]) -> None:
        self._feed = {index: tested.read(index) for index in tested.subgraph.inputs}
        self._right, self._before, self._shaken = right, inf, set[Layer]()
        layers = [layer for layer in right if not layer.tensor.is_variable]  # its readers also write it

        @custom_op(CORRECT)
        class Correct:
            @staticmethod
            def prepare(x: Spec, *, number: int) -> Prepared:
                return Prepared(Formula(partial(self._handed_on, layers[number])), [x])

        self._graph = tested.rewritten(_with_corrections(tested.subgraph, layers), [Correct])

    def _handed_on(self, layer: Layer, result: Array) -> Array:
        if layer.position < self._before and result.shape == self._right[layer].shape:
            return self._right[layer]
        if layer in self._shaken:
            return np.asarray(result * np.random.default_rng(layer.position).choice(LAST_BITS, result.shape))
        return result

    def run(self, before: float = inf, shaken: Iterable[Layer] = ()) -> GraphView:
        """From a fresh state. Results before that position are corrected, and the shaken ones get other last bits."""
        self._before, self._shaken = before, {layer for layer in shaken if layer.tensor.type == "FLOAT32"}
        self._graph.reset()
        self._graph.run(self._feed, (), resize_freely=True)
        return self._graph


def _with_corrections(subgraph: Subgraph, layers: Sequence[Layer]) -> Subgraph:
    """The file's tensors keep their indices, and hold what each op itself gave."""
    first = len(subgraph.tensors)
    corrected = {layer.tensor_index: first + number for number, layer in enumerate(layers)}
    operators = []
    for operator in subgraph.operators:
        operators.append(replace(operator, inputs=tuple(corrected.get(index, index) for index in operator.inputs)))
        operators += [
            Operator(CORRECT, (index,), (corrected[index],), {"number": corrected[index] - first}, is_custom=True)
            for index in operator.outputs
            if index in corrected
        ]
    tensors = (*subgraph.tensors, *(layer.tensor for layer in layers))
    return replace(subgraph, tensors=tensors, operators=tuple(operators))
