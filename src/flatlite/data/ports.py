"""A model as its data sees it: one graph, with named inputs and outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ModelError
from flatlite.interpreter import Interpreter
from flatlite.interpreter.introspection import GraphView
from flatlite.schema.metadata import Metadata, TensorMetadata, read_metadata
from flatlite.schema.model import Model, Tensor
from flatlite.schema.ultralytics import ExportNote


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output of a model. Ports compare by identity, so they can be keys."""

    names: tuple[str, ...]  # the one to show, then the others that it answers to
    index: int  # of its tensor in the subgraph
    dtype: np.dtype[Any]
    shape: Shape
    pattern: Shape  # the shape, with -1 where the file allows any size
    scale: Array | None  # None unless it is quantised; broadcasts against the tensor
    zero_point: Array
    about: TensorMetadata  # empty if the model's metadata says nothing of it

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def is_tokenized(self) -> bool:
        """Whether it takes text as well as token ids, because the model's metadata has a tokeniser for it."""
        return self.about.tokenizer is not None and self.dtype != object

    def __str__(self) -> str:
        type_name = "string" if self.dtype == object else self.dtype
        return f"{self.name!r} ({type_name}{list(self.pattern)})"


def scale_and_zero_point(tensor: Tensor) -> tuple[Array | None, Array]:
    """A tensor's scale and zero point, shaped to broadcast against it.

    The scale is None for plain numbers, and also for blockwise quantisation and for scales that make no sense.
    """
    quantization = tensor.quantization
    unquantized = None, np.zeros((), np.int64)
    if quantization is None or tensor.dtype.kind not in "iu" or quantization.block_size:
        return unquantized
    scales = quantization.scales
    if not (np.isfinite(scales) & (scales > 0)).all():
        return unquantized
    later_axes = len(tensor.shape) - quantization.axis - 1
    shape = () if scales.size == 1 else (-1, *[1] * later_axes)
    return scales.reshape(shape), quantization.zero_points.reshape(shape)


def usable_metadata(model: Model, notes: list[str]) -> Metadata | None:
    """The model's metadata, or None if it has none. Damaged metadata gets a note, and counts as none."""
    try:
        return read_metadata(model)
    except ModelError as error:  # the graph can run without it
        notes.append(f"the model's metadata is not used: {error}")
        return None


class Endpoint:
    """The main graph of a model or one of its signatures, as a function from input ports' arrays to output ports'.

    It pickles, as its interpreter does.
    """

    def __init__(self, interpreter: Interpreter, signature: str | None, notes: list[str]) -> None:
        self.interpreter = interpreter
        self.signature = signature
        graph = self.graph
        subgraph = graph.subgraph
        metadata = usable_metadata(graph.model, notes) if graph.index == 0 else None  # it describes only the main graph
        self.metadata = metadata
        signatures = [
            each
            for each in graph.model.signatures
            if each.subgraph == graph.index and (signature is None or each.key == signature)
        ]

        tensors = subgraph.tensors
        input_names = [tensors[index].name or f"input_{position}" for position, index in enumerate(subgraph.inputs)]
        input_aliases = [each.inputs for each in signatures]
        self.inputs = self._ports(subgraph.inputs, input_names, input_aliases, metadata.inputs if metadata else None)
        output_aliases = [each.outputs for each in signatures]
        self.outputs = self._ports(
            subgraph.outputs, graph.output_names(), output_aliases, metadata.outputs if metadata else None
        )

    def _ports(
        self,
        indices: Sequence[int],
        names: Sequence[str],
        alias_tables: Sequence[Mapping[str, int]],
        metadata: Sequence[TensorMetadata] | None,
    ) -> list[Port]:
        """The inputs or the outputs. `alias_tables` has each signature's names for them, with their tensors' indices.

        A port is shown by its name in the signature if one was asked for, or else by its tensor's name.
        """
        if metadata is None:
            metadata = [TensorMetadata()] * len(indices)
        tensors = self.graph.subgraph.tensors
        ports = []
        for index, name, about in zip(indices, names, metadata, strict=True):
            aliases = [alias for table in alias_tables for alias, aliased in table.items() if aliased == index]
            all_names = (name, *aliases) if self.signature is None else (*aliases, name)
            tensor = tensors[index]
            scale, zero_point = scale_and_zero_point(tensor)
            ports.append(Port(all_names, index, tensor.dtype, tensor.shape, _pattern(tensor), scale, zero_point, about))
        return ports

    @property
    def model(self) -> Model:
        return self.graph.model

    @property
    def export(self) -> ExportNote:
        """What the model says of itself if Ultralytics exported it. Otherwise it is empty."""
        return self.metadata.export if self.metadata else ExportNote()

    @property
    def graph(self) -> GraphView:
        """The subgraph's tensors and state. The view is made each time, so that it is no part of a pickle."""
        return GraphView.of(self.interpreter, self.signature)

    def has_state(self) -> bool:
        """Whether a run can depend on earlier runs. The graph is allocated, if it is not yet."""
        return self.graph.has_state()

    def __call__(self, feed: Mapping[Port, Array]) -> dict[Port, Array]:
        """Run once, on arrays of the inputs' own types, and return a copy of each output."""
        arrays = {port.index: array for port, array in feed.items()}
        results = self.graph.run(arrays, [port.index for port in self.outputs])
        return {port: np.asarray(array, port.dtype) for port, array in zip(self.outputs, results, strict=True)}


def _pattern(tensor: Tensor) -> Shape:
    """A tensor's shape, with -1 on each axis where its shape signature has that."""
    free_axes = {axis for axis, size in enumerate(tensor.shape_signature or ()) if size == -1}
    return tuple(-1 if axis in free_axes else size for axis, size in enumerate(tensor.shape))
