"""Pairing the layers of two runs, and measuring how far apart they are."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.interpreter.introspection import GraphView
from flatlite.ops.numerics.quantization import round_half_away, saturate
from flatlite.schema.model import Tensor
from flatlite.tools.io.conversion import dequantized
from flatlite.tools.loading import Endpoint, affine


class Layer(NamedTuple):
    """One output of one op."""

    position: int
    op: str
    backend: str
    tensor_index: int
    tensor: Tensor
    shape: Shape


class Gap(NamedTuple):
    max_error: float
    relative_error: float  # the root mean square of the errors, over that of the reference
    differing: int
    size: int


class Values(NamedTuple):
    """The tensors of a run."""

    tensors: Mapping[int, Tensor]
    read: Callable[[int], Array]

    def real(self, index: int) -> Array:
        return dequantized(self.read(index), *affine(self.tensors[index]))

    def stored_as(self, index: int, tensor: Tensor) -> Array:
        """The nearest values that a tensor of the other side can hold."""
        array, (scale, zero_point) = self.read(index), affine(tensor)
        their_scale, their_zero_point = affine(self.tensors[index])
        if array.dtype == tensor.dtype and np.all(their_scale == scale) and np.all(their_zero_point == zero_point):
            return array
        with np.errstate(all="ignore"):
            if scale is None:
                return self.real(index).astype(tensor.dtype)
            return saturate(round_half_away(self.real(index) / scale).astype(np.float64) + zero_point, tensor.dtype)


def values_of(graph: GraphView) -> Values:
    return Values(dict(enumerate(graph.subgraph.tensors)), graph.read)


def layers(endpoint: Endpoint) -> list[Layer]:
    """Of an endpoint that has run, keeping its tensors."""
    graph = endpoint.graph
    tensors, backends = graph.subgraph.tensors, graph.backends()
    return [
        Layer(position, operator.name, backends[position], index, tensors[index], graph.read(index).shape)
        for position, operator in enumerate(graph.subgraph.operators)
        for index in operator.outputs
        if backends[position] != "folded" and tensors[index].type not in ("RESOURCE", "VARIANT")
    ]


def paired(reference: list[Layer], tested: list[Layer]) -> Iterator[tuple[Layer, Layer]]:
    """Twins' layers go by name where the converter kept it, or else by their order, op and shape."""
    by_name = defaultdict(list)
    for layer in reference:
        by_name[layer.op, layer.shape, layer.tensor.name].append(layer)
    twins = {
        layer: found[0] for layer in tested if len(found := by_name[layer.op, layer.shape, layer.tensor.name]) == 1
    }
    taken = set(twins.values())
    left, right = [layer for layer in reference if layer not in taken], [x for x in tested if x not in twins]
    outlines = [[(layer.op, layer.shape) for layer in side] for side in (left, right)]
    for i, j, count in SequenceMatcher(None, outlines[0], outlines[1], autojunk=False).get_matching_blocks():
        twins.update(zip(right[j : j + count], left[i : i + count], strict=True))
    return ((twins[layer], layer) for layer in tested if layer in twins)


def gap(want: Array, got: Array) -> Gap:
    if want.shape != got.shape:
        return Gap(np.inf, np.inf, max(want.size, got.size), max(want.size, got.size))
    differs = (want != got) & ((want == want) | (got == got))  # two NaNs agree
    if not (count := int(np.count_nonzero(differs))):
        return Gap(0.0, 0.0, 0, want.size)
    if object in (want.dtype, got.dtype):
        return Gap(np.inf, np.inf, count, want.size)
    wide = np.result_type(want, got, np.float64)
    with np.errstate(all="ignore"):
        errors = np.abs(want[differs].astype(wide) - got[differs].astype(wide))
        errors[np.isnan(errors)] = np.inf
        relative = np.linalg.norm(errors) / np.linalg.norm(want[np.isfinite(want)].astype(wide))
    return Gap(float(errors.max()), float(relative), count, want.size)
