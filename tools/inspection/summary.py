"""What `inspect` knows about a model, as plain data. `--json` prints it, and the other forms are made from it."""

from collections.abc import Mapping, Sequence
from typing import Any

from flatlite.base.arrays import Shape
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint, Port, scale_and_zero_point, usable_metadata
from flatlite.interpreter.introspection import Analysis, GraphPlan
from flatlite.predict.layouts import is_shaped_for_pictures
from flatlite.schema.metadata import Metadata, TensorMetadata
from flatlite.schema.model import ABSENT, Model, Signature, Subgraph, Tensor

Summary = dict[str, Any]

TENSOR_METADATA_FIELDS = ("name", "description", "mean", "std", "sample_rate", "labels")
MODEL_METADATA_FIELDS = ("name", "description", "version", "author", "license")


def summarize(path: str, endpoint: Endpoint, precision: str, notes: list[str]) -> Summary:
    """Describe the model, and the endpoint's subgraph in detail. If that cannot be prepared, "problem" says why."""
    graph = endpoint.graph
    model = graph.model
    subgraph = graph.subgraph
    missing_ops = graph.missing_ops()  # before the analysis gives them stand-ins
    metadata = usable_metadata(model, notes)
    analysis = graph.analyze()
    can_run = analysis.plan is not None and not analysis.absent_ops
    planning_note = graph.dynamic_planning_note() if can_run else None

    shapes = {index: tensor.shape for index, tensor in enumerate(subgraph.tensors)}
    if analysis.plan:
        shapes |= analysis.plan.shapes
    ops = [_op(subgraph, position, analysis, shapes) for position in range(len(subgraph.operators))]

    input_metadata: Sequence[TensorMetadata] = ()
    output_metadata: Sequence[TensorMetadata] = ()
    if metadata and graph.index == 0:  # it describes only the main graph
        input_metadata = metadata.inputs
        output_metadata = metadata.outputs

    inputs = _ports(subgraph, subgraph.inputs, shapes, input_metadata)
    for described, port in zip(inputs, endpoint.inputs, strict=True):
        if is_shaped_for_pictures(port):
            described["preprocessing"] = _preprocessing(endpoint, port)

    all_tensors = [tensor for each in model.subgraphs for tensor in each.tensors]
    return {
        "model": path,
        "file_bytes": len(graph.content),
        "description": model.description,
        "metadata": _model_metadata(metadata) if metadata else {},
        "subgraphs": len(model.subgraphs),
        "inputs": inputs,
        "outputs": _ports(subgraph, subgraph.outputs, shapes, output_metadata),
        "signatures": {signature.key: _signature(model, signature) for signature in model.signatures},
        "missing_ops": missing_ops,
        "problem": analysis.problem,
        "planning_note": planning_note,
        "precision": precision,
        "weight_bytes": _weight_bytes(all_tensors),
        "multiply_adds": sum(op["multiply_adds"] or 0 for op in ops) if analysis.plan else None,
        "ops": ops,
        "arena": _arena(subgraph, analysis.plan) if analysis.plan else None,
    }


def _op(subgraph: Subgraph, position: int, analysis: Analysis, shapes: Mapping[int, Shape]) -> Summary:
    """One op: what the file says of it and, if the graph could be planned, where it runs."""
    operator = subgraph.operators[position]
    inputs = [subgraph.tensors[index] for index in operator.inputs if index != ABSENT]
    summary: Summary = {
        "index": position,
        "name": operator.name,
        "backend": None,
        "declined": {},
        "output_types": [subgraph.tensors[index].type.lower() for index in operator.outputs],
        "weight_bytes": _weight_bytes(inputs),
        "multiply_adds": None,
        "output_shapes": [shapes[index] for index in operator.outputs],
    }
    if operator.name in analysis.absent_ops:
        summary["backend"] = "missing"
    elif analysis.plan:
        summary.update(analysis.plan.ops[position]._asdict())
    return summary


def _weight_bytes(tensors: Sequence[Tensor]) -> int:
    """The size of the constants among `tensors`, as stored. A buffer that several of them share counts once."""
    buffer_sizes = {}
    for tensor in tensors:
        if tensor.data is not None:
            buffer_sizes[tensor.stored.get("buffer", tensor)] = len(tensor.data)
    return sum(buffer_sizes.values())


def _ports(
    subgraph: Subgraph, indices: Sequence[int], shapes: Mapping[int, Shape], metadata: Sequence[TensorMetadata]
) -> list[Summary]:
    """The inputs or the outputs. `metadata` has an entry for each, or is empty."""
    ports = []
    for position, index in enumerate(indices):
        port = _tensor(subgraph.tensors[index], shapes[index])
        port["metadata"] = _set_fields(metadata[position], TENSOR_METADATA_FIELDS) if metadata else {}
        ports.append(port)
    return ports


def _preprocessing(endpoint: Endpoint, port: Port) -> Summary:
    """How `run` would prepare a picture for an input, and why. An unknown range has no name, mean or std."""
    from flatlite.predict.preprocessing import fit_for, range_for, reason_for_fit, why_unknown

    pixel_range = range_for(endpoint, port, ConversionOptions())
    fit = fit_for(endpoint, port, ConversionOptions())
    return {
        "pixels": str(pixel_range) if pixel_range else None,
        "mean": pixel_range.mean if pixel_range else None,
        "std": pixel_range.std if pixel_range else None,
        "pixels_reason": pixel_range.reason if pixel_range else why_unknown(endpoint, port),
        "fit": fit.method,
        "padding": fit.padding if fit.method == "pad" else None,
        "fit_reason": reason_for_fit(endpoint, port),
    }


def _signature(model: Model, signature: Signature) -> Summary:
    tensors = model.subgraphs[signature.subgraph].tensors
    return {
        "inputs": {name: _tensor(tensors[index]) for name, index in signature.inputs.items()},
        "outputs": {name: _tensor(tensors[index]) for name, index in signature.outputs.items()},
    }


def _tensor(tensor: Tensor, shape: Shape | None = None) -> Summary:
    """A tensor's name, type, shape and quantisation. The shape is the file's, unless one is given."""
    quantization = None
    if tensor.quantization and "INT" in tensor.type:
        scale, zero_point = scale_and_zero_point(tensor)
        if scale is not None:
            quantization = {"scale": scale, "zero_point": zero_point}
    return {
        "name": tensor.name,
        "type": tensor.type.lower(),
        "shape": tensor.shape if shape is None else shape,
        "shape_signature": tensor.shape_signature,
        "quantization": quantization,
    }


def _model_metadata(metadata: Metadata) -> Summary:
    summary = _set_fields(metadata, MODEL_METADATA_FIELDS)
    if metadata.files:
        summary["files"] = list(metadata.files)
    return summary


def _set_fields(record: object, names: Sequence[str]) -> Summary:
    """Those of the named attributes that are not empty."""
    fields = {name: getattr(record, name) for name in names}
    return {name: value for name, value in fields.items() if value}


def _arena(subgraph: Subgraph, plan: GraphPlan) -> Summary:
    """The memory plan. "first" and "last" are time steps of a run, and "unshared_bytes" is the size with no reuse."""
    buffers = [
        {
            "tensor": buffer.tensor,
            "name": None if buffer.tensor is None else subgraph.tensors[buffer.tensor].name,
            "offset": buffer.offset,
            "bytes": buffer.size,
            "first": buffer.first,
            "last": buffer.last,
        }
        for buffer in plan.buffers
    ]
    unshared_bytes = sum(buffer.size for buffer in plan.buffers)
    return {"bytes": plan.arena_bytes, "unshared_bytes": unshared_bytes, "buffers": buffers}
