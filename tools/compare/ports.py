"""Pairing the inputs and outputs of the two sides of a comparison, and giving both the same real values."""

from collections.abc import Mapping

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers, dequantized, fit_to_port
from flatlite.data.ports import Endpoint, Port
from flatlite.data.sources import find_port
from flatlite.predict.inputs import PortArrays, one_feed
from flatlite.tools.compare.layers import Layer


def twin_outputs(tested: Endpoint, reference: Endpoint, twins: Mapping[Layer, int]) -> dict[Port, Port]:
    """Pair each tested output with its layer's twin, if that is an output too, or else by name or order."""
    reference_outputs = {port.index: port for port in reference.outputs}
    twin_indices = {layer.tensor_index: twin for layer, twin in twins.items()}
    pairs = _twin_ports(tested.outputs, reference.outputs)
    for ours in pairs:
        if twin_indices.get(ours.index) in reference_outputs:
            pairs[ours] = reference_outputs[twin_indices[ours.index]]
    return pairs


def same_feeds(
    arguments: list[str], reference: Endpoint, tested: Endpoint, settings: ConversionOptions, notes: list[str]
) -> tuple[PortArrays, PortArrays]:
    """The feeds of the reference and of the tested model, in that order.

    The inputs are read for the quantised model, and the other one gets the real values that it saw.
    """
    if len(reference.inputs) != len(tested.inputs):
        raise ArgumentError(f"the model has {len(tested.inputs)} inputs, but the reference has {len(reference.inputs)}")
    if _has_quantized_input(reference) and not _has_quantized_input(tested):
        reference_feed = one_feed(arguments, reference, settings, notes)
        return reference_feed, _converted_feed(reference_feed, reference, tested, notes)
    tested_feed = one_feed(arguments, tested, settings, notes)
    return _converted_feed(tested_feed, tested, reference, notes), tested_feed


def _has_quantized_input(endpoint: Endpoint) -> bool:
    return any(port.scale is not None for port in endpoint.inputs)


def _converted_feed(feed: PortArrays, source: Endpoint, destination: Endpoint, notes: list[str]) -> PortArrays:
    """A feed for `destination` with the same real values as `feed` has for `source`."""
    converted = {}
    for port, twin in _twin_ports(source.inputs, destination.inputs).items():
        converted[twin] = fit_to_port(Numbers(_values_for_twin(feed[port], port, twin)), twin, False, notes)
    return converted


def _values_for_twin(array: Array, port: Port, twin: Port) -> Array:
    """The array itself if it means the same to both ports, or else its real values."""
    real = dequantized(array, port.scale, port.zero_point)
    if port.dtype == twin.dtype and np.array_equal(real, dequantized(array, twin.scale, twin.zero_point)):
        return array
    return real


def _twin_ports(ours: list[Port], theirs: list[Port]) -> dict[Port, Port]:
    """Pair ports by name if each of ours finds another one so, or else in order."""
    by_name = {}
    for port in ours:
        for name in port.names:
            if twin := find_port(name, theirs):
                by_name[port] = twin
    if len(set(by_name.values())) == len(ours):
        return by_name
    return dict(zip(ours, theirs, strict=False))
