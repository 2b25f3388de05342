"""Reading a .tflite file's bytes as a validated `Model`.

The decoder turns the bytes into records, `_Reader` checks each record and makes its part of the model, and the
validator checks how the parts fit together. A cold start runs this on up to 15,000 tables, so work per table counts.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.unwrap import unwrapped
from flatlite.schema.model import Model, Operator, Signature, Subgraph, Tensor
from flatlite.schema.options import read_options
from flatlite.schema.quantization import BLOCKWISE, MULTI_AXIS, read_affine, read_indirect
from flatlite.schema.source import byte_view
from flatlite.schema.sparsity import Sparsity, read_sparsity
from flatlite.schema.storage import BITS, stored_size, string_bounds
from flatlite.schema.validator import validate
from flatlite.schema.wire.decoder import FlatBufferDecoder, text
from flatlite.schema.wire.flexbuffer import read_flexbuffer_map
from flatlite.schema.wire.layout import MODEL, Record

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

VERSION = 3
OPS = MODEL.members("BuiltinOperator")
TYPES = MODEL.members("TensorType")

_NO_BYTES = memoryview(b"")
_MAX_ELEMENTS = 2**58  # NumPy cannot describe a larger array, even an empty one


def read_model(source: "ReadableBuffer", limits: Limits = Limits()) -> Model:
    """Read a .tflite file's bytes. Constants stay in `source`, which must not change while the model is in use."""
    model = _Reader(unwrapped(byte_view(source), limits), limits).model()
    validate(model, limits)
    return model


def read_operator_code(record: Record) -> tuple[str, bool, int]:
    """Read an OperatorCode record as the op's name, whether it is custom, and its version."""
    # Old files have only the first field, a signed byte. New ones cap it, and hold the true code in the second.
    code = max(record.get("deprecated_builtin_code", 0), record.get("builtin_code", 0))
    version = record.get("version", 1)
    name = OPS[code] if 0 <= code < len(OPS) else f"BUILTIN_{code}"
    if name != "CUSTOM":
        return name, False, version
    return text(record.get("custom_code", b"")), True, version


def read_tensor_map(records: list[Record]) -> Mapping[str, int]:
    """Read a signature's inputs or outputs, as tensor indices by name."""
    return MappingProxyType({text(record.get("name", b"")): record.get("tensor_index", 0) for record in records})


def _item(items: list[Any], index: int, noun: str) -> Any:
    """`items[index]` for an index from the file, which may be out of range. `noun` names the item in the error."""
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {noun} {index}, but there are {len(items)}")
    return items[index]


class _Reader:
    """Makes a `Model` from the records of one file, checking each of them and the limits.

    Errors are raised about "it", and the method that loops over the ops or tensors adds which one that was.
    """

    def __init__(self, data: memoryview, limits: Limits) -> None:
        self._limits = limits
        self._op_count = 0
        self._expanded_bytes = 0  # of the sparse constants so far, once they are dense
        # Tensors of scales or zero points that have been read, each as stored and as converted.
        self._scale_tables: dict[tuple[Any, ...], tuple[Array, Array]] = {}
        self._decoder = FlatBufferDecoder(MODEL, data, self._count_ops)
        self._root = self._decoder.root("Model")
        self._codes = [read_operator_code(record) for record in self._root.get("operator_codes", [])]
        self._buffers = self._root.get("buffers", [])

    def model(self) -> Model:
        """Check the root table, and build the `Model` from it."""
        root = self._root
        if root.get("version") != VERSION:
            raise ModelError(f"the model has schema version {root.get('version', 0)}; only {VERSION} is supported")
        if not root.get("subgraphs"):
            raise ModelError("the model has no subgraphs")
        for index, buffer in enumerate(self._buffers):
            self._inline(buffer, "data", "offset", "size", f"buffer {index}")
        return Model(
            subgraphs=tuple(self._subgraph(record, index) for index, record in enumerate(root["subgraphs"])),
            signatures=tuple(self._signature(record) for record in root.get("signature_defs", [])),
            description=text(root.get("description", b"")),
            metadata=MappingProxyType(dict(self._metadata(record) for record in root.get("metadata", []))),
            tail=self._decoder.data[self._decoder.bytes_end :],
            stored=root,
        )

    def _count_ops(self, table: str, count: int) -> None:
        """The decoder's hook for each vector of tables. It refuses too many ops before they are decoded."""
        if table == "Operator":
            self._op_count += count
            self._limits.check("ops", self._op_count, "the model's list of ops")

    def _inline(self, record: Record, data_field: str, offset_field: str, size_field: str, subject: str) -> None:
        """Move bytes stored after the flatbuffer into the record, as if they had been stored inside it."""
        if record.get(offset_field, 0) > 1:  # 1 is a writer's placeholder
            start = record.pop(offset_field)
            size = record.pop(size_field, 0)
            if data_field not in record:
                record[data_field] = self._decoder.span(start, size, subject)

    def _metadata(self, record: Record) -> tuple[str, memoryview]:
        """Read one entry of the model's metadata, as its name and its buffer's bytes."""
        name = text(record.get("name", b""))
        index = record.get("buffer", 0)
        if index >= len(self._buffers):
            raise ModelError(f"metadata {name!r} refers to buffer {index}, but there are {len(self._buffers)}")
        return name, self._buffers[index].get("data", _NO_BYTES)

    def _signature(self, record: Record) -> Signature:
        return Signature(
            key=text(record.get("signature_key", b"")),
            subgraph=record.get("subgraph_index", 0),
            inputs=read_tensor_map(record.get("inputs", [])),
            outputs=read_tensor_map(record.get("outputs", [])),
            stored=record,
        )

    def _subgraph(self, record: Record, number: int) -> Subgraph:
        """Read a subgraph: its ops first, since they tell which tensors are computed, and then its tensors."""
        inputs = record.get("inputs", ())
        outputs = record.get("outputs", ())
        operators: list[Operator] = []
        try:
            for stored in record.get("operators", []):
                operators.append(self._operator(stored))
        except ModelError as error:
            raise ModelError(f"op {len(operators)} of subgraph {number} is damaged: {error}") from None

        computed = set(inputs).union(*(op.outputs + op.intermediates for op in operators))
        records = record.get("tensors", [])
        tensors = []
        index = 0
        try:
            for index, stored in enumerate(records):
                tensors.append(self._tensor(stored, index in computed))
            # A second pass, since the scales may be in a later tensor.
            for index, stored in enumerate(records):
                if stored.get("quantization", {}).get("details_type") in (BLOCKWISE, MULTI_AXIS):
                    tensors[index] = self._with_indirect_scales(tensors[index], tensors)
        except ModelError as error:
            name = text(records[index].get("name", b""))
            raise ModelError(f"tensor {index} ({name!r}) of subgraph {number} is damaged: {error}") from None
        return Subgraph(text(record.get("name", b"")), tuple(tensors), tuple(operators), inputs, outputs, record)

    def _operator(self, record: Record) -> Operator:
        """Read an op, whose options are a table if it is built in, a NodeDef if it is Flex, or else a FlexBuffer."""
        name, is_custom, version = _item(self._codes, record.get("opcode_index", 0), "operator code")
        self._inline(
            record, "custom_options", "large_custom_options_offset", "large_custom_options_size", "its options"
        )
        if is_custom:
            stored_options = record.get("custom_options", b"")
            # Many ops may share one long name, or one stretch of the file as their options.
            self._decoder.spend((len(name) + len(stored_options)) // 2)
            custom_options = bytes(stored_options)
            if name.startswith("Flex"):
                from flatlite.schema.wire.node_def import read_attributes  # few models need it

                options = read_attributes(custom_options)
            else:
                options = read_flexbuffer_map(custom_options)
        else:
            custom_options = b""
            options = read_options(name, record)
        inputs = record.get("inputs", ())
        outputs = record.get("outputs", ())
        intermediates = record.get("intermediates", ())
        return Operator(
            name, inputs, outputs, MappingProxyType(options), is_custom, version, intermediates, custom_options, record
        )

    def _tensor(self, record: Record, is_computed: bool) -> Tensor:
        """Read a tensor, apart from any scales that lie in other tensors.

        `is_computed` says that it is an input of the subgraph, or an op's output or intermediate.
        """
        name = text(record.get("name", b""))
        shape = record.get("shape", ())
        signature = record.get("shape_signature") or None
        is_variable = record.get("is_variable", False)
        type_code = record.get("type", 0)
        if not 0 <= type_code < len(TYPES):
            raise ModelError(f"it has the unknown type {type_code}")
        type = TYPES[type_code]
        self._limits.check("rank", max(len(shape), len(signature or ())), f"the shape of tensor {name!r}")
        if shape:
            if min(shape) < 0:
                raise ModelError(f"its shape {shape} is negative")
            if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
                raise ModelError(f"its shape {shape} is impossibly large")

        data = None
        buffer_index = record.get("buffer", 0)
        if buffer_index:  # buffer 0 stands for none
            data = _item(self._buffers, buffer_index, "buffer").get("data") or None
        if data is None and not is_computed and not is_variable and (0 in shape or "sparsity" in record):
            data = _NO_BYTES  # a constant with no values has no bytes to mark it as one

        sparsity = None
        unreadable = ""
        if record.get("external_buffer"):
            data = _NO_BYTES
            unreadable = "its data is in an external file, which flatlite does not support"
        elif data is not None:
            if is_variable:
                raise ModelError("it is a variable, but has constant data")
            sparsity = self._check_constant(record, name, shape, type, data)

        quantization = None
        table = record.get("quantization")
        if table and table.get("details_type") not in (BLOCKWISE, MULTI_AXIS):
            quantization = read_affine(table, shape)
        return Tensor(name, shape, type, quantization, signature, is_variable, data, sparsity, unreadable, record)

    def _check_constant(self, record: Record, name: str, shape: Shape, type: str, data: memoryview) -> Sparsity | None:
        """Check that a constant's buffer holds all its values, within the limits. Return its sparsity, if any."""
        count = math.prod(shape)
        item_bytes = max(BITS.get(type, 8) // 8, 1)  # once it is unpacked
        dense_bytes = count * item_bytes
        sparsity = None
        if "sparsity" in record:
            if type not in BITS:
                raise ModelError(f"it is sparse, which a {type} tensor cannot be")
            sparsity = read_sparsity(record["sparsity"], shape)
            count = sparsity.stored_count
            self._expanded_bytes += dense_bytes
            self._limits.check("expanded_bytes", self._expanded_bytes, "expanding the model's sparse weights")
        if type == "STRING":
            string_bounds(data, count)
            self._decoder.spend(count)
        elif type in BITS and len(data) < stored_size(type, count):
            needed = stored_size(type, count)
            raise ModelError(f"{type} {shape} needs {needed:,} bytes, but its buffer has {len(data):,}")
        self._limits.check("tensor_bytes", dense_bytes, f"tensor {name!r}")
        return sparsity

    def _with_indirect_scales(self, tensor: Tensor, tensors: list[Tensor]) -> Tensor:
        """The tensor with its quantisation, whose scales and zero points lie in others of `tensors`.

        If their layout is not supported, a constant is only marked unreadable, and any other tensor is an error.
        """

        def constant(index: int, dtype: type) -> tuple[Array, Array]:
            table: Tensor = _item(tensors, index, "the scales or zero points in tensor")
            allowed_kinds = "f" if dtype is np.float32 else "iu"
            if table.data is None or table.sparsity or table.dtype.kind not in allowed_kinds:
                raise ModelError(f"tensor {index} is not a dense constant of the type for its scales or zero points")
            key = (table.stored.get("buffer"), table.type, table.shape, dtype)
            if key not in self._scale_tables:  # a model's signatures share their weights
                self._decoder.spend(len(table.data))
                stored = table.array()
                with np.errstate(all="ignore"):
                    self._scale_tables[key] = stored, stored.astype(dtype)
            return self._scale_tables[key]

        quantization = read_indirect(tensor.stored["quantization"], tensor.shape, constant)
        if quantization is not None:
            return replace(tensor, quantization=quantization)
        problem = "it is quantised along several axes, which flatlite does not support"
        if tensor.data is None:
            raise ModelError(problem)
        return replace(tensor, unreadable=problem)
