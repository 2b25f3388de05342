"""The layers of a run: listing them, pairing those of two runs, and measuring how far apart they are."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.data.conversion import dequantized
from flatlite.data.ports import scale_and_zero_point
from flatlite.interpreter.introspection import GraphView
from flatlite.ops.numerics.quantization import round_half_away, saturate
from flatlite.schema.model import Tensor


class Layer(NamedTuple):
    """One output of one op."""

    position: int  # of the op in the subgraph
    op: str
    backend: str
    tensor_index: int
    tensor: Tensor
    shape: Shape


class Gap(NamedTuple):
    """How far an array is from its reference."""

    max_error: float
    relative_error: float  # the root mean square of the errors, over that of the reference
    differing: int  # how many elements
    size: int


class Values(NamedTuple):
    """The tensors of a finished run, by index: their descriptions, and a function that reads each as it is stored."""

    tensors: Mapping[int, Tensor]
    read: Callable[[int], Array]

    def real(self, index: int) -> Array:
        """A tensor's values, dequantised if they are quantised."""
        return dequantized(self.read(index), *scale_and_zero_point(self.tensors[index]))

    def stored_as(self, index: int, tensor: Tensor) -> Array:
        """A tensor's values, requantised to the nearest that `tensor`, its twin on the other side, can hold."""
        array = self.read(index)
        own_scale, own_zero_point = scale_and_zero_point(self.tensors[index])
        scale, zero_point = scale_and_zero_point(tensor)
        if array.dtype == tensor.dtype and np.all(own_scale == scale) and np.all(own_zero_point == zero_point):
            return array
        with np.errstate(all="ignore"):
            if scale is None:
                return self.real(index).astype(tensor.dtype)
            steps = round_half_away(self.real(index) / scale).astype(np.float64)
            return saturate(steps + zero_point, tensor.dtype)


def values_of(graph: GraphView) -> Values:
    return Values(dict(enumerate(graph.subgraph.tensors)), graph.read)


def layers_of(graph: GraphView) -> list[Layer]:
    """The layers of a graph that has run and kept its tensors. Folded constants, resources and variants are none."""
    backends = graph.backends()
    layers = []
    for position, operator in enumerate(graph.subgraph.operators):
        for index in operator.outputs:
            tensor = graph.subgraph.tensors[index]
            if backends[position] != "folded" and tensor.type not in ("RESOURCE", "VARIANT"):
                shape = graph.read(index).shape
                layers.append(Layer(position, operator.name, backends[position], index, tensor, shape))
    return layers


def pair_layers(reference: list[Layer], tested: list[Layer]) -> dict[Layer, Layer]:
    """The twin in another model of each tested layer that has one, in the order of `tested`.

    Twins have the same op and shape. They go by their tensor's name where the converter kept it. The others are
    aligned in order, as a diff aligns lines.
    """
    by_name = defaultdict(list)
    for layer in reference:
        by_name[layer.op, layer.shape, layer.tensor.name].append(layer)
    twins = {}
    for layer in tested:
        namesakes = by_name[layer.op, layer.shape, layer.tensor.name]
        if len(namesakes) == 1:
            twins[layer] = namesakes[0]

    taken = set(twins.values())
    other_reference = [layer for layer in reference if layer not in taken]
    other_tested = [layer for layer in tested if layer not in twins]
    matcher = SequenceMatcher(
        a=[(layer.op, layer.shape) for layer in other_reference],
        b=[(layer.op, layer.shape) for layer in other_tested],
        autojunk=False,
    )
    for reference_start, tested_start, count in matcher.get_matching_blocks():
        for offset in range(count):
            twins[other_tested[tested_start + offset]] = other_reference[reference_start + offset]
    return {layer: twins[layer] for layer in tested if layer in twins}


def gap(want: Array, got: Array) -> Gap:
    """Measure `got` against `want`. Two NaNs agree. One NaN, another string or another shape is an infinite error."""
    if want.shape != got.shape:
        size = max(want.size, got.size)
        return Gap(np.inf, np.inf, size, size)
    both_nan = (want != want) & (got != got)  # unlike `isnan`, this also takes strings
    differs = np.logical_and(want != got, np.logical_not(both_nan))
    count = int(np.count_nonzero(differs))
    if not count:
        return Gap(0.0, 0.0, 0, want.size)
    if object in (want.dtype, got.dtype):
        return Gap(np.inf, np.inf, count, want.size)
    wide = np.result_type(want, got, np.float64)
    with np.errstate(all="ignore"):
        errors = np.abs(want[differs].astype(wide) - got[differs].astype(wide))
        errors[np.isnan(errors)] = np.inf
        relative = np.linalg.norm(errors) / np.linalg.norm(want[np.isfinite(want)].astype(wide))
    return Gap(float(errors.max()), float(relative), count, want.size)
