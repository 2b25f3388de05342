"""A model as the commands see it: one graph with named inputs and outputs, on the back ends that were asked for."""

import os
import runpy
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError, ModelError
from flatlite.base.limits import Limits
from flatlite.interpreter import Interpreter, OpResolverType
from flatlite.interpreter.introspection import GraphView
from flatlite.ops.user import is_custom_op
from flatlite.schema.containers.unwrap import SUFFIXES
from flatlite.schema.metadata import Metadata, TensorMetadata, read_metadata
from flatlite.schema.model import Model, Tensor
from flatlite.schema.source import split_path

BUILT_IN = ("numpy", "native")  # the back ends that need no delegate


def names_model(argument: str) -> bool:
    """For the places where a word could be a model or something else."""
    return split_path(argument)[0].lower().endswith(SUFFIXES)


def open_interpreter(
    path: str,
    ops: Sequence[Any] | None = None,
    delegates: Sequence[str] | None = None,
    threads: int = 1,
    timeout: float | None = None,
    keep_tensors: bool = False,
    numerics: str = "litert",
) -> Interpreter:
    """Each of `ops` is an op, or the path of a file that defines some."""
    found = []
    for name in delegates or ():
        if name.lower() not in BUILT_IN:
            from flatlite.interpreter.delegates import find_delegate

            found.append(find_delegate(name))
    is_numpy = "numpy" in map(str.lower, delegates or ())
    return Interpreter(
        path,
        experimental_delegates=found,
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF if is_numpy else OpResolverType.AUTO,
        experimental_preserve_all_tensors=keep_tensors,
        ops=[op for given in ops or () for op in (load_ops(given) if isinstance(given, str) else [given])],
        limits=Limits(invoke_seconds=timeout),
        numerics=numerics,
    )


def load_ops(path: str) -> list[Any]:
    if not os.path.isfile(path):
        raise ArgumentError(f"--ops {path}: there is no such file")
    if (folder := os.path.dirname(os.path.abspath(path))) not in sys.path:
        sys.path.append(folder)  # it may import its neighbours, as a script can
    try:
        names = runpy.run_path(path, run_name="flatlite_ops")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f", line {lines[-1]}" if lines else ""
        raise ArgumentError(f"--ops {path}{where}: {type(error).__name__}: {error}") from error
    if not (ops := list(dict.fromkeys(filter(is_custom_op, names.values())))):
        raise ArgumentError(f'--ops {path} defines no op: mark each with @flatlite.custom_op("Name")')
    return ops


@dataclass(frozen=True, eq=False)
class Port:
    """An input or an output."""

    names: tuple[str, ...]  # the one to show, then the others that it answers to
    index: int
    dtype: np.dtype[Any]
    shape: Shape
    pattern: Shape  # the shape, with -1 where the file allows any size
    scale: Array | None  # None unless it is quantised; broadcasts against the tensor
    zero_point: Array
    about: TensorMetadata

    @property
    def name(self) -> str:
        return self.names[0]

    def __str__(self) -> str:
        return f"{self.name!r} ({'string' if self.dtype == object else self.dtype}{list(self.pattern)})"


def affine(tensor: Tensor) -> tuple[Array | None, Array]:
    """The scale and zero point, shaped to broadcast. A tensor that holds plain numbers has no scale."""
    q = tensor.quantization
    if q is None or tensor.dtype.kind not in "iu" or q.block_size or not (np.isfinite(q.scales) & (q.scales > 0)).all():
        return None, np.zeros((), np.int64)
    shape = () if q.scales.size == 1 else (-1, *[1] * (len(tensor.shape) - q.axis - 1))
    return q.scales.reshape(shape), q.zero_points.reshape(shape)


def usable_metadata(model: Model, notes: list[str]) -> Metadata | None:
    try:
        return read_metadata(model)
    except ModelError as error:  # the graph can run without it
        notes.append(f"the model's metadata is not used: {error}")
        return None


class Endpoint:
    """The main graph of a model, or one of its signatures. It pickles, as its interpreter does."""

    def __init__(self, interpreter: Interpreter, signature: str | None, notes: list[str]) -> None:
        self.interpreter, self.signature = interpreter, signature
        self.subgraph_index = self.graph.index
        subgraph = self.graph.subgraph
        signatures = [s for s in self.model.signatures if s.subgraph == self.subgraph_index]
        signatures = [s for s in signatures if signature in (None, s.key)]
        metadata = usable_metadata(self.model, notes) if self.subgraph_index == 0 else None

        def ports(side: str, names: Sequence[str]) -> list[Port]:
            indices = getattr(subgraph, side)
            described = getattr(metadata, side) if metadata else [TensorMetadata()] * len(indices)
            found = []
            for index, name, about in zip(indices, names, described, strict=True):
                aliases = [alias for s in signatures for alias, i in getattr(s, side).items() if i == index]
                known = (name, *aliases) if signature is None else (*aliases, name)
                tensor = subgraph.tensors[index]
                free = tensor.shape_signature or ()
                pattern = tuple(-1 if free[i : i + 1] == (-1,) else size for i, size in enumerate(tensor.shape))
                found.append(Port(known, index, tensor.dtype, tensor.shape, pattern, *affine(tensor), about))
            return found

        self.inputs = ports("inputs", [subgraph.tensors[i].name or f"input_{n}" for n, i in enumerate(subgraph.inputs)])
        self.outputs = ports("outputs", self.graph.output_names())

    @property
    def model(self) -> Model:
        return self.graph.model

    @property
    def graph(self) -> GraphView:
        return GraphView.of(self.interpreter, self.signature)

    def has_state(self) -> bool:
        return self.graph.has_state()

    def __call__(self, feed: Mapping[Port, Array]) -> dict[Port, Array]:
        arrays = {port.index: array for port, array in feed.items()}
        results = self.graph.run(arrays, [port.index for port in self.outputs])
        return {port: np.asarray(array, port.dtype) for port, array in zip(self.outputs, results, strict=True)}
