"""What the user of a library sees: the graphs that can be invoked, with their inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flatlite.base.arrays import Shape
from flatlite.base.errors import ArgumentError, ModelError
from flatlite.interpreter.api.names import check_signature, distinct_names
from flatlite.schema.model import Model, Signature, Tensor

# The types of element that C and NumPy both have.
TYPES = (
    "float32", "float16", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool",
    "complex64", "complex128",
)  # fmt: skip


class Port(NamedTuple):
    """An input or an output, under the name that its graph gives it."""

    name: str
    index: int  # type: ignore[assignment]  # of the tensor in its subgraph
    tensor: Tensor


class Entry(NamedTuple):
    """A graph that can be invoked. Those of one subgraph share their tensors."""

    key: str | None  # of a signature; None for the main graph
    subgraph: int
    inputs: list[Port]
    outputs: list[Port]

    @property
    def ports(self) -> list[Port]:
        return [*self.inputs, *self.outputs]


def entries_of(model: Model, signature_keys: Sequence[str]) -> list[Entry]:
    """The main graph, and then the signatures.

    If `signature_keys` names some, the others are left out, and the first that is named serves as the main graph.
    """
    signatures = {signature.key: signature for signature in model.signatures}
    for key in signature_keys:
        if key not in signatures:
            raise ArgumentError(f"there is no signature {key!r}: the model's are {sorted(signatures)}")
    chosen = [signatures[key] for key in dict.fromkeys(signature_keys or signatures)]
    main = chosen[0].subgraph if signature_keys else 0
    return [_main_entry(model, main), *(_signature_entry(model, signature) for signature in chosen)]


def _main_entry(model: Model, index: int) -> Entry:
    subgraph = model.subgraphs[index]
    inputs = distinct_names(subgraph, subgraph.inputs, "input")
    outputs = distinct_names(subgraph, subgraph.outputs, "output")
    return Entry(None, index, _ports(subgraph.tensors, inputs), _ports(subgraph.tensors, outputs))


def _signature_entry(model: Model, signature: Signature) -> Entry:
    subgraph = model.subgraphs[signature.subgraph]
    check_signature(signature, subgraph)
    inputs = dict(sorted(signature.inputs.items()))
    outputs = dict(sorted(signature.outputs.items()))
    return Entry(signature.key, signature.subgraph, _ports(subgraph.tensors, inputs), _ports(subgraph.tensors, outputs))


def _ports(tensors: Sequence[Tensor], indices: Mapping[str, int]) -> list[Port]:
    return [Port(name, index, tensors[index]) for name, index in indices.items()]


def require_plain_types(entries: Sequence[Entry]) -> None:
    """Refuse an input or an output that is not an array of numbers."""
    for entry in entries:
        for port in entry.ports:
            if port.tensor.dtype.name not in TYPES:
                raise ModelError(
                    f"{port.name!r} is a tensor of {port.tensor.type}, which a compiled library cannot take or give: "
                    "run this model with flatlite.Interpreter, or leave that signature out by naming the others "
                    "with --signature"
                )


def input_shapes(entries: Sequence[Entry], given: Mapping[str, Shape]) -> dict[int, dict[int, Shape]]:
    """For each subgraph, the shapes that are given for its inputs, by their indices.

    A name is a tensor's or one that a signature gives it, and applies to every graph that has such an input.
    """
    shapes: dict[int, dict[int, Shape]] = {entry.subgraph: {} for entry in entries}
    inputs = [(entry.subgraph, port) for entry in entries for port in entry.inputs]
    for name, shape in given.items():
        named = [(subgraph, port) for subgraph, port in inputs if name in (port.name, port.tensor.name)]
        if not named:
            known = sorted({port.name for _, port in inputs})
            raise ArgumentError(f"--shape names no input with {name!r}: the model's inputs are {known}")
        for subgraph, port in named:
            if shapes[subgraph].setdefault(port.index, shape) != shape:
                raise ArgumentError(f"--shape gives the input {name!r} two shapes, under two of its names")
    return shapes
