"""A `Model` to bytes. Each part starts from its `stored` record, and only the fields that differ are replaced."""

import io
from collections.abc import Mapping
from typing import Any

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

_ALIGNMENT = 64
_MAX_INLINE_BYTES = 2**31 - 2**27  # a flatbuffer ends at 2 GB; the margin is for the graph
_OLD_CODE_LIMIT = 127


def write_model(model: Model, *, buffers_after: bool = False, limits: Limits = Limits()) -> bytes:
    """The model as a .tflite file. Buffers follow the flatbuffer if `buffers_after`, or if they would not fit in it."""
    root = _Writer(model).root()
    operators = [op for subgraph in root["subgraphs"] for op in subgraph.get("operators", [])]
    blobs = [(buffer, "data", "offset", "size") for buffer in root["buffers"] if buffer.get("data")]
    large_options = ("custom_options", "large_custom_options_offset", "large_custom_options_size")
    blobs += [(op, *large_options) for op in operators if op.get("custom_options")]

    file = io.BytesIO()
    if buffers_after or sum(len(record[data]) for record, data, _, _ in blobs) > _MAX_INLINE_BYTES:
        contents = [record.pop(data) for record, data, _, _ in blobs]
        for record, _, offset, size in blobs:
            record[offset] = record[size] = 1  # placeholders: the flatbuffer's length does not depend on their values
        file.write(encode_model(root))
        for (record, _, offset, size), content in zip(blobs, contents, strict=True):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            record[offset], record[size] = file.tell(), len(content)
            file.write(content)
        file.seek(0)
    file.write(encode_model(root))
    append_attachments(file, model, limits)
    return file.getvalue()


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
    """Keeps the file's numbering of buffers and operator codes, and appends those that are new."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._buffers: list[Record] = [dict(buffer) for buffer in model.stored.get("buffers") or [{}]]
        self._codes: list[Record] = list(model.stored.get("operator_codes", []))
        self._code_keys = [read_operator_code(code) for code in self._codes]

    def root(self) -> Record:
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
        for index in _used_buffers(model.stored) - _used_buffers(root):
            self._buffers[index] = {}
        return root

    def _buffer(self, data: memoryview | None, stored_index: int) -> int:
        stored = self._buffers[stored_index].get("data") if stored_index < len(self._buffers) else b"other"
        if stored is data or not (stored or data):
            return stored_index
        if not data:
            return 0
        self._buffers.append({"data": data})
        return len(self._buffers) - 1

    def _metadata(self) -> list[Record]:
        wanted = self._model.metadata
        records = [dict(entry) for entry in self._model.stored.get("metadata", [])]
        records = [record for record in records if text(record.get("name", b"")) in wanted]
        named = {text(record.get("name", b"")): record for record in records}  # of a repeated name, the last counts
        for name, data in wanted.items():
            if name not in named:
                records.append(named.setdefault(name, {"name": name.encode()}))
            named[name] |= _updated(named[name], buffer=self._buffer(data, named[name].get("buffer", 0)))
        return records

    def _subgraph(self, subgraph: Subgraph) -> Record:
        tensors, records = list(subgraph.tensors), []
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
        if not _has_stored_quantization(tensor, tensors):
            record["quantization"] = tensor.quantization and _quantization(tensor.quantization, tensor.name, tensors)
        return record

    def _operator(self, op: Operator) -> Record:
        record = _updated(
            op.stored or {"inputs": (), "outputs": ()},
            opcode_index=self._code(op),
            inputs=op.inputs,
            outputs=op.outputs,
            intermediates=op.intermediates,
        )
        if op.is_custom:
            return _updated(record, custom_options=_custom_options(op))
        if not (op.stored and op.options == read_options(op.name, op.stored)):
            record = {name: value for name, value in record.items() if name.removesuffix("_type") not in UNIONS}
            record |= options_fields(op.name, op.options)
        return record

    def _code(self, op: Operator) -> int:
        key, stored_index = (op.name, op.is_custom, op.version), op.stored.get("opcode_index", 0)
        if self._code_keys[stored_index : stored_index + 1] == [key]:
            return int(stored_index)
        if key not in self._code_keys:
            code = builtin_code("CUSTOM" if op.is_custom else op.name)
            record = {
                "deprecated_builtin_code": min(code, _OLD_CODE_LIMIT),
                "builtin_code": code,
                "version": op.version,
            }
            self._codes.append(_updated(record, custom_code=op.name if op.is_custom else ""))
            self._code_keys.append(key)
        return self._code_keys.index(key)


def builtin_code(name: str) -> int:
    if name not in OPS:
        raise ArgumentError(f"there is no builtin op {name!r}; the builtin ops are: {', '.join(sorted(OPS))}")
    return OPS.index(name)


def _custom_options(op: Operator) -> bytes:
    """The stored bytes, unless `options` was edited."""
    if not op.options or op.name.startswith("Flex") or op.options == read_flexbuffer_map(op.custom_options):
        return op.custom_options
    return write_flexbuffer_map(op.options)


def _used_buffers(root: Mapping[str, Any]) -> set[int]:
    users = [tensor for subgraph in root.get("subgraphs", []) for tensor in subgraph.get("tensors", [])]
    return {user.get("buffer", 0) for user in users + root.get("metadata", [])} - {0} | {
        *root.get("metadata_buffer", ())
    }


def _signature(signature: Signature) -> Record:
    stored = signature.stored or {"signature_key": b""}
    record = _updated(stored, signature_key=signature.key, subgraph_index=signature.subgraph)
    for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs)):
        if tensors != read_tensor_map(record.get(side, [])):
            record[side] = [{"name": name.encode(), "tensor_index": index} for name, index in tensors.items()]
    return record


def _has_stored_quantization(tensor: Tensor, tensors: list[Tensor]) -> bool:
    """Whether the stored table still describes the tensor."""
    current, table = tensor.quantization, tensor.stored.get("quantization", {})
    if "scales" in (details := table.get("details") or {}) or "zero_points" in details:
        if current is None:
            return bool(tensor.unreadable)
        indices = details.get("scales", 0), details.get("zero_points", 0)
        if max(indices) >= len(tensors) or any(i != ABSENT and tensors[i].data is None for i in indices):
            return False
        scales, zero_points = (np.zeros(current.scales.size) if i == ABSENT else tensors[i].array() for i in indices)
        return _same(scales, current.scales) and _same(zero_points, current.zero_points)
    try:
        stored = read_affine(table, tensor.shape)
    except ModelError:  # the shape has changed
        return False
    if stored is None or current is None:
        return stored is current
    same_layout = (stored.axis, stored.block_size) == (current.axis, current.block_size)
    return same_layout and _same(stored.scales, current.scales) and _same(stored.zero_points, current.zero_points)


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a.reshape(-1), b.reshape(-1), equal_nan=True)


def _quantization(quantization: Quantization, name: str, tensors: list[Tensor]) -> Record:
    """A new table. Blockwise scales and zero points are appended to `tensors`."""
    scales, zero_points, axis = quantization.scales, quantization.zero_points, quantization.axis
    if not quantization.block_size:
        return {"scale": scales, "zero_point": zero_points, "quantized_dimension": axis}

    def append(role: str, values: Array) -> int:
        tensors.append(
            Tensor(f"{name}_{role}", values.shape, values.dtype.name.upper(), data=memoryview(values.tobytes()))
        )
        return len(tensors) - 1

    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)  # the only type that LiteRT's kernels read
    details = {
        "scales": append("scales", halves if _same(halves, scales) else scales),
        "zero_points": append("zero_points", zero_points.astype(np.int32)) if zero_points.any() else ABSENT,
        "block_size": quantization.block_size,
    }
    return {"details_type": BLOCKWISE, "details": details, "quantized_dimension": axis}
