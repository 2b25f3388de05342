"""Running each op on the reference's inputs, all in one graph, to tell its own error from what it is fed."""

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
LAST_BIT_FACTORS = np.array([1 - 2**-23, 1, 1 + 2**-23], np.float32)  # which move a float32 by a last bit or two


class IsolatedGraph:
    """The tested graph, with an op after each layer that can hand its readers the reference's values instead.

        x -> A -> a -> B -> b      becomes      x -> A -> a -> Correct -> a' -> B -> b -> Correct -> b'

    So `b` holds what B makes of the reference's `a`. Unlike new inputs, such ops leave constants, state, the batch
    and shapes that depend on data as they were. `reference` has each layer's right values, as its tensor stores them.
    """

    def __init__(self, tested: GraphView, reference: Mapping[Layer, Array]) -> None:
        self._feed = {index: tested.read(index) for index in tested.subgraph.inputs}
        self._reference = reference
        self._correct_before: float = inf
        self._perturbed: set[Layer] = set()
        self.always_corrected: set[Layer] = set()  # in every run, whatever its `correct_before`
        layers = [layer for layer in reference if not layer.tensor.is_variable]  # its readers also write it

        @custom_op(CORRECT)
        class Correct:
            @staticmethod
            def prepare(x: Spec, *, number: int) -> Prepared:
                return Prepared(Formula(partial(self._value_for_readers, layers[number])), [x])

        self._graph = tested.rewritten(_with_corrections(tested.subgraph, layers), [Correct])

    def run(self, correct_before: float = inf, perturbed: Iterable[Layer] = ()) -> GraphView:
        """Run on the tested graph's inputs from a fresh state, and return the graph to read its tensors from.

        The results of the ops before the position `correct_before` are corrected: by default all, and with 0 none.
        Those float32 layers in `perturbed` that are not corrected get other last bits.
        """
        self._correct_before = correct_before
        self._perturbed = {layer for layer in perturbed if layer.tensor.type == "FLOAT32"}
        self._graph.reset()
        self._graph.run(self._feed, (), resize_freely=True)
        return self._graph

    def _value_for_readers(self, layer: Layer, result: Array) -> Array:
        """What the op `Correct` gives for a layer's result in the present run."""
        is_corrected = layer.position < self._correct_before or layer in self.always_corrected
        if is_corrected and result.shape == self._reference[layer].shape:
            return self._reference[layer]
        if layer in self._perturbed:
            factors = np.random.default_rng(layer.position).choice(LAST_BIT_FACTORS, result.shape)
            return np.asarray(result * factors)
        return result


def _with_corrections(subgraph: Subgraph, layers: Sequence[Layer]) -> Subgraph:
    """Put a `Correct` op after each layer. The file's tensors keep their indices, and hold what each op itself gave."""
    first_new_index = len(subgraph.tensors)
    corrected = {layer.tensor_index: first_new_index + number for number, layer in enumerate(layers)}
    operators = []
    for operator in subgraph.operators:
        inputs = tuple(corrected.get(index, index) for index in operator.inputs)
        operators.append(replace(operator, inputs=inputs))
        for index in operator.outputs:
            if index in corrected:
                options = {"number": corrected[index] - first_new_index}
                operators.append(Operator(CORRECT, (index,), (corrected[index],), options, is_custom=True))
    tensors = (*subgraph.tensors, *(layer.tensor for layer in layers))
    return replace(subgraph, tensors=tensors, operators=tuple(operators))
