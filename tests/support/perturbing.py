"""Changing one quantisation parameter of a model, and the float model that says what the result then means."""

from dataclasses import replace

import numpy as np

from flatlite.schema import Quantization, read_model, write_model


def real_values(codes, table):
    """scale × (code − zero point), per tensor, per channel or per block."""
    scales, zero_points = (_spread(part, table, codes.shape) for part in (table.scales, table.zero_points))
    return ((codes.astype(np.float64) - zero_points) * scales).astype(np.float32)


def _spread(parameters, table, shape):
    if table.block_size:
        return np.repeat(parameters, table.block_size, axis=-1)
    if parameters.size == 1:
        return parameters.item()
    return parameters.reshape([-1 if axis == table.axis else 1 for axis in range(len(shape))])


def _changes(tensor):
    """Named tables that differ from the tensor's by enough to move most real values far."""
    table = tensor.quantization
    step = {"INT2": 1, "INT4": 3, "INT16": 9000, "INT32": 3000, "INT64": 10**6}.get(tensor.type, 40)
    middle = 128 if tensor.type == "UINT8" else 0
    shift = -step if table.zero_points.max() > middle else step
    yield "scale", replace(table, scales=table.scales * np.float32(1.7), stored_scales=None)
    yield "zero point", replace(table, zero_points=table.zero_points + shift)
    if table.block_size:
        return
    for axis, length in enumerate(tensor.shape):
        if length > 1:
            is_odd = np.arange(length) % 2
            scales = np.full(length, table.scales[0], np.float32)
            zero_points = np.full(length, table.zero_points[0])
            yield f"scales along {axis}", Quantization(scales * np.float32(1 + is_odd), zero_points, axis)
            yield f"zero points along {axis}", Quantization(scales, zero_points + shift * is_odd, axis)


def perturbed(content):
    """The model once for each change to one tensor's quantisation, with that tensor's index and the change's name."""
    model = read_model(content)
    graph = model.subgraphs[0]
    for index, tensor in enumerate(graph.tensors):
        for change, table in _changes(tensor) if tensor.quantization else ():
            tensors = (*graph.tensors[:index], replace(tensor, quantization=table), *graph.tensors[index + 1 :])
            yield index, change, write_model(replace(model, subgraphs=(replace(graph, tensors=tensors),)))


def float_twin(content):
    """The model with the real values of each quantised tensor as float32."""

    def widened(tensor):
        if not tensor.quantization:
            return tensor
        data = tensor.data and memoryview(real_values(tensor.array(), tensor.quantization).tobytes())
        return replace(tensor, type="FLOAT32", quantization=None, data=data, stored={})

    model = read_model(content)
    graph = model.subgraphs[0]
    return write_model(replace(model, subgraphs=(replace(graph, tensors=tuple(map(widened, graph.tensors))),)))
