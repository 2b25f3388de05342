"""Writing a `Model` as the bytes of a .tflite file.

Each part starts from its `stored` record, and only the fields that differ are replaced. So a model that is read and
written again keeps whatever `Model` has no field for.
"""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ModelError
from flatlite.base.limits import Limits
from flatlite.schema.attachments import append_attachments
from flatlite.schema.model import ABSENT, Model, Operator, Quantization, Signature, Subgraph, Tensor
from flatlite.schema.options import UNIONS, options_fields, read_options
from flatlite.schema.quantization import BLOCKWISE, read_affine
from flatlite.schema.reader import OPS, TYPES, VERSION, read_operator_code, read_tensor_map
from flatlite.schema.wire.decoder import text
from flatlite.schema.wire.encoder import encode_model
from flatlite.schema.wire.flexbuffer import read_flexbuffer_map, write_flexbuffer_map
from flatlite.schema.wire.layout import Record

_ALIGNMENT = 64  # of each buffer that follows the flatbuffer
_MAX_INLINE_BYTES = 2**31 - 2**27  # a flatbuffer ends at 2 GB; the margin is for the graph
_MAX_OLD_CODE = 127  # the older of an operator code's two fields is a signed byte


class _Blob(NamedTuple):
    """Bytes that may be stored inside the flatbuffer or after it: their record, and its fields for either way."""

    record: Record
    data_field: str
    offset_field: str
    size_field: str


def write_model(model: Model, *, buffers_after: bool = False, limits: Limits = Limits()) -> bytes:
    """The model as a .tflite file. Buffers follow the flatbuffer if `buffers_after`, or if they would not fit in it."""
    root = _Writer(model).root()
    blobs = _blobs(root)
    blob_bytes = sum(len(blob.record[blob.data_field]) for blob in blobs)
    file = io.BytesIO()
    if buffers_after or blob_bytes > _MAX_INLINE_BYTES:
        _write_with_blobs_after(file, root, blobs)
    else:
        file.write(encode_model(root))
    append_attachments(file, model, limits)
    return file.getvalue()


def _blobs(root: Record) -> list[_Blob]:
    """Every buffer, and every op's custom options, that is not empty."""
    blobs = [_Blob(buffer, "data", "offset", "size") for buffer in root["buffers"] if buffer.get("data")]
    for subgraph in root["subgraphs"]:
        for op in subgraph.get("operators", []):
            if op.get("custom_options"):
                blobs.append(_Blob(op, "custom_options", "large_custom_options_offset", "large_custom_options_size"))
    return blobs


def _write_with_blobs_after(file: io.BytesIO, root: Record, blobs: list[_Blob]) -> None:
    """Write the flatbuffer and then the blobs, whose records are changed to hold offsets in place of their bytes.

    The offsets depend on the flatbuffer's length, which does not depend on their values. So it is written first with
    placeholders, and then again over itself.
    """
    contents = []
    for blob in blobs:
        contents.append(blob.record.pop(blob.data_field))
        blob.record[blob.offset_field] = 1
        blob.record[blob.size_field] = 1
    file.write(encode_model(root))
    for blob, content in zip(blobs, contents, strict=True):
        padding = -file.tell() % _ALIGNMENT
        file.write(bytes(padding))
        blob.record[blob.offset_field] = file.tell()
        blob.record[blob.size_field] = len(content)
        file.write(content)
    file.seek(0)
    file.write(encode_model(root))


def _updated(stored: Mapping[str, Any], **fields: Any) -> Record:
    """A copy of `stored` that holds `fields`. An absent field stays absent if its value is zero or empty."""
    record = dict(stored)
    for name, value in fields.items():
        if isinstance(value, str):
            if value != text(record.get(name, b"")):
                record[name] = value.encode()
        elif value or name in record:
            record[name] = value
    return record


class _Writer:
    """Turns a `Model` into the records that the encoder writes.

    It keeps the original file's numbering of buffers and operator codes, and appends those that are new.
    A new buffer takes the number of one that is no longer used, if there is one.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._buffers: list[Record] = [dict(buffer) for buffer in model.stored.get("buffers") or [{}]]
        self._stored_buffer_count = len(self._buffers)
        self._codes: list[Record] = list(model.stored.get("operator_codes", []))
        self._code_keys = [read_operator_code(code) for code in self._codes]

    def root(self) -> Record:
        """The record of the whole model."""
        model = self._model
        root = _updated(
            model.stored or {"operator_codes": []},
            version=VERSION,
            description=model.description,
            subgraphs=[self._subgraph(subgraph) for subgraph in model.subgraphs],
            signature_defs=[_signature(signature) for signature in model.signatures],
            metadata=self._metadata(),
            operator_codes=self._codes,
            buffers=self._buffers,
        )
        self._recycle_buffers(root)
        return root

    def _recycle_buffers(self, root: Record) -> None:
        """Empty the buffers that are no longer used, and move new ones into their places.

        So a file does not grow each time that its constants are replaced.
        """
        moved = {}
        for freed in sorted(_used_buffers(self._model.stored) - _used_buffers(root)):
            self._buffers[freed] = {}
            last = len(self._buffers) - 1
            if last >= self._stored_buffer_count:
                self._buffers[freed] = self._buffers.pop()
                moved[last] = freed
        for user in _buffer_users(root):
            if user.get("buffer") in moved:
                user["buffer"] = moved[user["buffer"]]

    def _buffer(self, data: memoryview | None, stored_index: int) -> int:
        """The index of a buffer for `data`: `stored_index` if that still holds it, 0 for no data, or a new one."""
        if stored_index < len(self._buffers):
            stored = self._buffers[stored_index].get("data")
            both_empty = not stored and not data
            if stored is data or both_empty:
                return stored_index
        if not data:
            return 0
        self._buffers.append({"data": data})
        return len(self._buffers) - 1

    def _metadata(self) -> list[Record]:
        """The records of the model's metadata: the stored ones that it still has, in their order, and then new ones."""
        wanted = self._model.metadata
        records = []
        by_name = {}  # of a repeated name, the last counts
        for stored in self._model.stored.get("metadata", []):
            name = text(stored.get("name", b""))
            if name in wanted:
                by_name[name] = dict(stored)
                records.append(by_name[name])
        for name, data in wanted.items():
            if name not in by_name:
                by_name[name] = {"name": name.encode()}
                records.append(by_name[name])
            record = by_name[name]
            buffer_index = self._buffer(data, record.get("buffer", 0))
            record.update(_updated(record, buffer=buffer_index))
        return records

    def _subgraph(self, subgraph: Subgraph) -> Record:
        """The record of a subgraph. Fields that flatlite does not model are kept as they were read."""
        tensors = list(subgraph.tensors)
        records = []
        for tensor in tensors:  # grows as tensors of blockwise scales are added
            records.append(self._tensor(tensor, tensors))
        return _updated(
            subgraph.stored or {"tensors": [], "operators": [], "inputs": (), "outputs": ()},
            name=subgraph.name,
            tensors=records,
            operators=[self._operator(op) for op in subgraph.operators],
            inputs=subgraph.inputs,
            outputs=subgraph.outputs,
        )

    def _tensor(self, tensor: Tensor, tensors: list[Tensor]) -> Record:
        """A tensor's record. `tensors` are those of its subgraph, to which new blockwise scales are appended."""
        record = _updated(
            tensor.stored or {"shape": (), "name": b"", "has_rank": True},
            name=tensor.name,
            shape=tensor.shape,
            type=TYPES.index(tensor.type),
            shape_signature=tensor.shape_signature or (),
            is_variable=tensor.is_variable,
            buffer=self._buffer(tensor.data, tensor.stored.get("buffer", 0)),
        )
        if tensor.data is not None and not tensor.sparsity and not tensor.unreadable:
            record.pop("sparsity", None)
        if _has_stored_quantization(tensor, tensors):
            return record
        if tensor.quantization is None:
            record["quantization"] = None
        else:
            record["quantization"] = _quantization(tensor.quantization, tensor.name, tensors)
        return record

    def _operator(self, op: Operator) -> Record:
        """An op's record, which keeps the stored options unless they have been edited."""
        record = _updated(
            op.stored or {"inputs": (), "outputs": ()},
            opcode_index=self._code(op),
            inputs=op.inputs,
            outputs=op.outputs,
            intermediates=op.intermediates,
        )
        if op.is_custom:
            return _updated(record, custom_options=_custom_options(op))
        has_stored_options = bool(op.stored) and op.options == read_options(op.name, op.stored)
        if not has_stored_options:
            record = {name: value for name, value in record.items() if name.removesuffix("_type") not in UNIONS}
            record |= options_fields(op.name, op.options)
        return record

    def _code(self, op: Operator) -> int:
        """The index of an op's operator code: the stored one if it still fits, or else an equal or a new one."""
        key = op.name, op.is_custom, op.version
        stored_index = op.stored.get("opcode_index", 0)
        if stored_index < len(self._code_keys) and self._code_keys[stored_index] == key:
            return int(stored_index)
        if key not in self._code_keys:
            code = builtin_code("CUSTOM" if op.is_custom else op.name)
            record = {"deprecated_builtin_code": min(code, _MAX_OLD_CODE), "builtin_code": code, "version": op.version}
            self._codes.append(_updated(record, custom_code=op.name if op.is_custom else ""))
            self._code_keys.append(key)
        return self._code_keys.index(key)


def builtin_code(name: str) -> int:
    """The schema's number for a built-in op. For an unknown name, an ArgumentError lists them all."""
    if name not in OPS:
        raise ArgumentError(f"there is no builtin op {name!r}; the builtin ops are: {', '.join(sorted(OPS))}")
    return OPS.index(name)


def _custom_options(op: Operator) -> bytes:
    """The bytes of a custom op's options: the stored ones, unless `options` was edited and the op is not Flex."""
    if not op.options or op.name.startswith("Flex") or op.options == read_flexbuffer_map(op.custom_options):
        return op.custom_options
    return write_flexbuffer_map(op.options)


def _buffer_users(root: Mapping[str, Any]) -> list[Record]:
    """The records in a model's record that may name a buffer: its metadata and its tensors."""
    users = list(root.get("metadata", []))
    for subgraph in root.get("subgraphs", []):
        users += subgraph.get("tensors", [])
    return users


def _used_buffers(root: Mapping[str, Any]) -> set[int]:
    """The indices of the buffers that a model's record refers to."""
    used = {user.get("buffer", 0) for user in _buffer_users(root)}
    used.discard(0)  # which stands for no buffer
    used.update(root.get("metadata_buffer", ()))
    return used


def _signature(signature: Signature) -> Record:
    """A signature's record, which keeps the stored lists of inputs and outputs unless they have been edited."""
    stored = signature.stored or {"signature_key": b""}
    record = _updated(stored, signature_key=signature.key, subgraph_index=signature.subgraph)
    for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs)):
        if tensors != read_tensor_map(record.get(side, [])):
            record[side] = [{"name": name.encode(), "tensor_index": index} for name, index in tensors.items()]
    return record


def _has_stored_quantization(tensor: Tensor, tensors: list[Tensor]) -> bool:
    """Whether the stored quantisation table still describes the tensor, and so can be kept."""
    table = tensor.stored.get("quantization", {})
    details = table.get("details") or {}
    if "scales" in details or "zero_points" in details:
        return _has_stored_indirect_scales(tensor, details, tensors)
    try:
        stored = read_affine(table, tensor.shape)
    except ModelError:  # the shape has changed
        return False
    current = tensor.quantization
    if stored is None or current is None:
        return stored is current
    same_layout = (stored.axis, stored.block_size) == (current.axis, current.block_size)
    return same_layout and _same(stored.scales, current.scales) and _same(stored.zero_points, current.zero_points)


def _has_stored_indirect_scales(tensor: Tensor, details: Record, tensors: list[Tensor]) -> bool:
    """Whether the tensors that the stored `details` point to still hold this one's scales and zero points."""
    current = tensor.quantization
    if current is None:
        return bool(tensor.unreadable)  # the reader does not support its layout, which is then kept as it is
    indices = details.get("scales", 0), details.get("zero_points", 0)
    if max(indices) >= len(tensors) or any(index != ABSENT and tensors[index].data is None for index in indices):
        return False
    zeros = np.zeros(current.scales.size)
    scales, zero_points = (zeros if index == ABSENT else tensors[index].array() for index in indices)
    return _same(scales, current.scales) and _same(zero_points, current.zero_points)


def _same(a: Array, b: Array) -> bool:
    """Whether two arrays hold the same numbers, whatever their shapes and dtypes. A NaN equals a NaN."""
    return np.array_equal(a.reshape(-1), b.reshape(-1), equal_nan=True)


def _quantization(quantization: Quantization, name: str, tensors: list[Tensor]) -> Record:
    """A new quantisation table for the tensor `name`. Blockwise scales and zero points are appended to `tensors`."""
    scales = quantization.scales
    zero_points = quantization.zero_points
    if not quantization.block_size:
        return {"scale": scales, "zero_point": zero_points, "quantized_dimension": quantization.axis}

    def append(role: str, values: Array) -> int:
        type = values.dtype.name.upper()
        tensors.append(Tensor(f"{name}_{role}", values.shape, type, data=memoryview(values.tobytes())))
        return len(tensors) - 1

    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)  # the only type that LiteRT's kernels read
    details = {
        "scales": append("scales", halves if _same(halves, scales) else scales),
        "zero_points": append("zero_points", zero_points.astype(np.int32)) if zero_points.any() else ABSENT,
        "block_size": quantization.block_size,
    }
    return {"details_type": BLOCKWISE, "details": details, "quantized_dimension": quantization.axis}
