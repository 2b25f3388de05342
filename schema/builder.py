"""`ModelBuilder`, which writes a .tflite model from a few lines of Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_write, copy_permissions
from flatlite.schema.model import ABSENT, Model, Operator, Quantization, Signature, Subgraph, Tensor
from flatlite.schema.options import options_fields
from flatlite.schema.reader import TYPES, read_model
from flatlite.schema.storage import BITS, dtype_of, pack, type_of
from flatlite.schema.wire.flexbuffer import write_flexbuffer_map
from flatlite.schema.writer import builtin_code, write_model

Input = int | Array | np.generic | None
Outputs = int | Sequence[int] | None

_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no version 1 of these


class ModelBuilder:
    """Builds one subgraph of a model; `subgraph` gives builders for the others. Tensors are known by their index."""

    def __init__(self, name: str = "main") -> None:
        self.index = 0
        self._name = name
        self._tensors: list[Tensor] = []
        self._operators: list[Operator] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        # These three are shared by all of a model's builders.
        self._builders = [self]
        self._signatures: list[Signature] = []
        self._metadata: dict[str, memoryview] = {}

    def tensor(
        self,
        shape: Sequence[int] = (),
        dtype: DTypeLike = np.float32,
        *,
        name: str | None = None,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike = 0,
        axis: int = 0,
        block_size: int = 0,
    ) -> int:
        """Add a tensor for an op to write, and return its index.

        In `shape`, -1 marks a size that may change. `dtype` may be a schema name like "INT4". With a `scale` the tensor
        is quantised: as a whole, along `axis`, or in blocks of `block_size` along its last axis.
        """
        signature = tuple(int(size) for size in shape)
        sizes = tuple(1 if size == -1 else size for size in signature)
        quantization = None if scale is None else _quantization(sizes, scale, zero_point, axis, block_size)
        name = self._next_name() if name is None else name
        shape_signature = signature if -1 in signature else None
        self._tensors.append(Tensor(name, sizes, _type(dtype), quantization, shape_signature))
        return len(self._tensors) - 1

    def input(self, name: str, shape: Sequence[int] = (), dtype: DTypeLike = np.float32, **quantization: Any) -> int:
        """Add an input of this subgraph, and return its index. The keywords are those of `tensor`."""
        self._inputs.append(self.tensor(shape, dtype, name=name, **quantization))
        return self._inputs[-1]

    def variable(self, shape: Sequence[int] = (), dtype: DTypeLike = np.float32, **details: Any) -> int:
        """Add a tensor of state, which ops overwrite and which lasts from one invoke to the next."""
        index = self.tensor(shape, dtype, **details)
        self._tensors[index] = replace(self._tensors[index], is_variable=True)
        return index

    def constant(self, value: ArrayLike, *, type: str | None = None, **details: Any) -> int:
        """Add a constant of the array's own dtype, or of the schema's `type` if its values fit that."""
        array = np.asarray(value)
        if array.dtype.kind in "SU":
            array = np.asarray(value, object)  # NumPy's own string types would drop trailing zero bytes
        type = _type(type or array.dtype)
        data = memoryview(pack(_converted(array, type), type))
        index = self.tensor(array.shape, type, **details)
        self._tensors[index] = replace(self._tensors[index], data=data)
        return index

    @overload
    def op(self, op: str, /, inputs: Sequence[Input], outputs: int | None = None, **options: Any) -> int: ...
    @overload
    def op(self, op: str, /, inputs: Sequence[Input], outputs: Sequence[int], **options: Any) -> Sequence[int]: ...
    def op(
        self,
        op: str,
        /,
        inputs: Sequence[Input],
        outputs: Outputs = None,
        *,
        op_version: int | None = None,
        intermediates: Sequence[int] = (),
        **options: Any,
    ) -> int | Sequence[int]:
        """Add a builtin op and return its outputs; by default that is one new tensor like the first input.

        An input is a tensor's index, an array (which becomes a constant) or None (omitted).
        `op_version` is the operator's; `version` is an option of some.
        """
        # These two are called for their checks, so that a mistake is reported here and not by `build`.
        builtin_code(op)
        options_fields(op, options)
        version = _FIRST_VERSIONS.get(op, 1) if op_version is None else op_version
        operator = Operator(
            op, inputs=(), outputs=(), options=options, version=version, intermediates=tuple(intermediates)
        )
        return self._add(operator, inputs, outputs)

    @overload
    def custom(self, op: str, /, inputs: Sequence[Input], outputs: int | None = None, **keywords: Any) -> int: ...
    @overload
    def custom(self, op: str, /, inputs: Sequence[Input], outputs: Sequence[int], **keywords: Any) -> Sequence[int]: ...
    def custom(
        self,
        op: str,
        /,
        inputs: Sequence[Input],
        outputs: Outputs = None,
        *,
        options: Mapping[str, Any] | bytes | None = None,
        op_version: int = 1,
        **keywords: Any,
    ) -> int | Sequence[int]:
        """Add a custom op. Its options are `keywords` and `options` as a FlexBuffers map, or else raw bytes."""
        if isinstance(options, bytes | bytearray):
            if keywords:
                raise ArgumentError(f"the options of {op} are either raw bytes or keywords, not both")
            stored = bytes(options)
        else:
            stored = write_flexbuffer_map({**(options or {}), **keywords})
        operator = Operator(op, inputs=(), outputs=(), is_custom=True, version=op_version, custom_options=stored)
        return self._add(operator, inputs, outputs)

    def output(self, *tensors: int) -> None:
        """Make these tensors outputs of this subgraph, after any that it has already."""
        self._outputs += [self._checked_index(tensor) for tensor in tensors]

    def subgraph(self, name: str = "") -> "ModelBuilder":
        """A builder for another subgraph of this model; options refer to it by its `index`."""
        builder = ModelBuilder(name)
        builder.index = len(self._builders)
        builder._builders = self._builders
        builder._signatures = self._signatures
        builder._metadata = self._metadata
        self._builders.append(builder)
        return builder

    def signature(
        self,
        key: str = "serving_default",
        *,
        inputs: Mapping[str, int] | None = None,
        outputs: Mapping[str, int] | None = None,
    ) -> None:
        """Name this subgraph's inputs and outputs: by default those declared so far, by their tensors' names."""
        if inputs is None:
            inputs = {self._tensors[index].name: index for index in self._inputs}
        if outputs is None:
            outputs = {self._tensors[index].name: index for index in self._outputs}
        self._signatures.append(Signature(key, self.index, dict(inputs), dict(outputs)))

    def metadata(self, name: str, data: bytes) -> None:
        """Store bytes in the model's metadata, under a name."""
        self._metadata[name] = memoryview(bytes(data))

    def build(self) -> bytes:
        """The whole model's file. The graph is checked when it is read, so a test can build a faulty one."""
        subgraphs = tuple(builder._as_subgraph() for builder in self._builders)
        return write_model(Model(subgraphs, tuple(self._signatures), metadata=self._metadata))

    def model(self) -> Model:
        """Build the file and read it back, which checks the graph."""
        return read_model(self.build())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file atomically."""
        with atomic_write(Path(path)) as draft:
            draft.write_bytes(self.build())
            copy_permissions(Path(path), draft)

    def _as_subgraph(self) -> Subgraph:
        return Subgraph(
            self._name, tuple(self._tensors), tuple(self._operators), tuple(self._inputs), tuple(self._outputs)
        )

    def _add(self, op: Operator, inputs: Sequence[Input], outputs: Outputs) -> int | Sequence[int]:
        """Append `op` with these inputs and outputs, and return the outputs. For None, it makes one."""
        indices = tuple(self._input_index(value) for value in inputs)
        if outputs is None:
            if not indices or indices[0] == ABSENT:
                raise ArgumentError(f"{op.name} has no first input to model an output on; pass its outputs")
            like = self._tensors[indices[0]]
            self._tensors.append(replace(like, name=self._next_name(), data=None, is_variable=False))
            outputs = len(self._tensors) - 1
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        written = tuple(self._checked_index(index) for index in listed)
        self._operators.append(replace(op, inputs=indices, outputs=written))
        return outputs

    def _input_index(self, value: Input) -> int:
        """The tensor index for an op's input. An array is added as a constant, and None is `ABSENT`."""
        if isinstance(value, np.ndarray | np.generic):
            return self.constant(value)
        return ABSENT if value is None or value == ABSENT else self._checked_index(value)

    def _checked_index(self, index: int) -> int:
        """The index itself, once it is checked to be that of one of this subgraph's tensors."""
        if not isinstance(index, int) or not 0 <= index < len(self._tensors):
            raise ArgumentError(f"{index!r} is not a tensor of subgraph {self.index}; a constant must be a NumPy array")
        return index

    def _next_name(self) -> str:
        return f"tensor_{len(self._tensors)}"


def _type(dtype: DTypeLike) -> str:
    """The schema's name for a type, which is given as that name or as a NumPy dtype."""
    if isinstance(dtype, str) and dtype in TYPES:
        return dtype
    try:
        name = type_of(np.dtype(dtype))
    except TypeError:
        name = ""
    if name not in TYPES:
        raise ArgumentError(f"{dtype!r} is not a tensor type; the types are: {', '.join(TYPES)}")
    return name


def _converted(array: Array, type: str) -> Array:
    """A constant's values in the dtype of `type`. Floats may round; no other value may change."""
    if type == "STRING":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise ArgumentError("a STRING constant holds only str or bytes")
        return array
    dtype = dtype_of(type) if type in BITS else None
    widest = np.complex128 if "COMPLEX" in type else float
    if dtype is None or not np.can_cast(array.dtype, widest):
        raise ArgumentError(f"cannot make a {type} constant from an array of {array.dtype}")
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype, order="C")
    kept = converted
    if BITS[type] < 8:  # packing will keep only the low bits of each byte
        spare_bits = 8 - BITS[type]
        kept = (converted << spare_bits) >> spare_bits
    if dtype.kind in "biu" and not np.array_equal(kept, array):
        raise ArgumentError(f"the constant has values that {type} cannot hold")
    return converted


def _quantization(shape: Shape, scale: ArrayLike, zero_point: ArrayLike, axis: int, block_size: int) -> Quantization:
    """A tensor's quantisation from the keywords of `ModelBuilder.tensor`. One zero point may serve all scales."""
    scales = np.array(scale, np.float32, ndmin=1)
    try:
        table_shape = (*shape[:-1], shape[-1] // block_size) if block_size else (-1,)
        scales = scales.reshape(table_shape)
        zero_points = np.broadcast_to(zero_point, scales.shape).astype(np.int64)
    except (ValueError, IndexError):
        raise ArgumentError(
            f"scales of shape {np.shape(scale)} and zero points of shape {np.shape(zero_point)} "
            f"do not fit a tensor of shape {shape}"
        ) from None
    if (zero_points != zero_point).any():
        raise ArgumentError(f"a zero point is an integer, not {zero_point!r}")
    if axis < 0:
        axis += len(shape)
    return Quantization(scales, zero_points, axis, block_size)
