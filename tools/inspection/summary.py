"""What there is to know about a model, as plain data."""

from collections.abc import Sequence
from typing import Any

from flatlite.base.errors import FlatliteError
from flatlite.interpreter.api.profile import multiply_adds
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.prepare.op_finder import compiled_elsewhere
from flatlite.ops.contract import Formula, Prepared, Spec
from flatlite.ops.graph import Graph
from flatlite.ops.registry import Registration
from flatlite.schema.metadata import Metadata, TensorMetadata
from flatlite.schema.model import ABSENT, ACCELERATORS, Subgraph, Tensor
from flatlite.tools.loading import affine, usable_metadata

Summary = dict[str, Any]


def summarize(path: str, session: Session, notes: list[str]) -> Summary:
    loaded, index = session.loaded, session.index
    model, missing = loaded.model, loaded.ops.missing()
    subgraph = model.subgraphs[index]
    metadata = usable_metadata(model, notes)
    absent = {op.name for graph in model.subgraphs for op in graph.operators if not loaded.ops.find(op)}
    for name in absent:
        loaded.ops.given[name] = Registration(name, _stand_in)

    ops = [_op(subgraph, position) for position in range(len(subgraph.operators))]
    shapes = {position: tensor.shape for position, tensor in enumerate(subgraph.tensors)}
    arena = problem = None
    try:
        if compiled := next((op for op in subgraph.operators if op.name in ACCELERATORS and op.name in absent), None):
            raise compiled_elsewhere(compiled.name)
        with loaded.reading():
            graph = loaded.prepare(index, {})
            program = loaded.program(graph)
    except FlatliteError as error:
        problem = str(error)
    else:
        shapes |= {position: spec.shape for position, spec in graph.tensors.items() if spec not in graph.dynamic}
        arena = _arena(subgraph, graph, program)
        for op, node, backend, declined in zip(
            ops, graph.nodes, program.backends.values(), program.refusals, strict=True
        ):
            op |= {"backend": backend, "declined": declined, "multiply_adds": multiply_adds(node)}
    for op, operator in zip(ops, subgraph.operators, strict=True):
        op["output_shapes"] = [shapes[position] for position in operator.outputs]
        if operator.name in absent:
            op |= {"backend": "missing", "declined": {}, "multiply_adds": None}

    def ports(side: str) -> list[Summary]:
        described = getattr(metadata, side) if metadata and index == 0 else ()
        return [
            _tensor(subgraph.tensors[i], shapes[i]) | {"metadata": _about(described[n]) if described else {}}
            for n, i in enumerate(getattr(subgraph, side))
        ]

    constants = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    return {
        "model": path,
        "file_bytes": len(loaded.source.data),
        "description": model.description,
        "metadata": _metadata(metadata) if metadata else {},
        "subgraphs": len(model.subgraphs),
        "inputs": ports("inputs"),
        "outputs": ports("outputs"),
        "signatures": {
            s.key: {
                side: {name: _tensor(model.subgraphs[s.subgraph].tensors[i]) for name, i in getattr(s, side).items()}
                for side in ("inputs", "outputs")
            }
            for s in model.signatures
        },
        "missing_ops": missing,
        "problem": problem,
        "weight_bytes": _weight_bytes(constants),
        "multiply_adds": None if problem else sum(op["multiply_adds"] or 0 for op in ops),
        "ops": ops,
        "arena": arena,
    }


def _stand_in(*_: Spec | None, outputs: Sequence[Spec]) -> Prepared:
    """Lets the ops after a missing one be prepared, from the shapes in the file. Files write [] for unknown ones."""
    return Prepared(Formula(_stand_in), outputs, dynamic=not all(out.shape for out in outputs))


def _op(subgraph: Subgraph, position: int) -> Summary:
    operator = subgraph.operators[position]
    return {
        "index": position,
        "name": operator.name,
        "backend": None,
        "declined": {},
        "output_types": [subgraph.tensors[index].type.lower() for index in operator.outputs],
        "weight_bytes": _weight_bytes([subgraph.tensors[index] for index in operator.inputs if index != ABSENT]),
        "multiply_adds": None,
    }


def _weight_bytes(tensors: Sequence[Tensor]) -> int:
    """As stored. Tensors may share a buffer."""
    return sum({t.stored.get("buffer", t): len(t.data) for t in tensors if t.data is not None}.values())


def _tensor(tensor: Tensor, shape: Sequence[int] | None = None) -> Summary:
    scale, zero_point = affine(tensor) if tensor.quantization and "INT" in tensor.type else (None, None)
    return {
        "name": tensor.name,
        "type": tensor.type.lower(),
        "shape": tensor.shape if shape is None else shape,
        "shape_signature": tensor.shape_signature,
        "quantization": None if scale is None else {"scale": scale, "zero_point": zero_point},
    }


def _about(about: TensorMetadata) -> Summary:
    fields = {name: getattr(about, name) for name in ("name", "description", "mean", "std", "sample_rate", "labels")}
    return {name: value for name, value in fields.items() if value}


def _metadata(metadata: Metadata) -> Summary:
    fields = {name: getattr(metadata, name) for name in ("name", "description", "version", "author", "license")}
    return {name: value for name, value in (fields | {"files": list(metadata.files)}).items() if value}


def _arena(subgraph: Subgraph, graph: Graph, program: Program) -> Summary:
    """Time counts the steps of a run. A buffer with no tensor is an op's scratch, or a back end's own."""
    indices = {spec: index for index, spec in graph.tensors.items()}
    plan = program.plan
    buffers = [
        {
            "tensor": indices.get(spec),
            "name": subgraph.tensors[indices[spec]].name if spec in indices else None,
            "offset": offset,
            "bytes": life.size,
            "first": life.first,
            "last": life.last,
        }
        for spec, offset, life in zip(program.planned, plan.offsets, plan.lifetimes, strict=True)
    ]
    return {"bytes": plan.size, "unshared_bytes": sum(life.size for life in plan.lifetimes), "buffers": buffers}
