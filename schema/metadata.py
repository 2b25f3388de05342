"""What a model says about itself: its TFLITE_METADATA buffer and the files attached to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.attachments import read_attachments
from flatlite.schema.model import Model
from flatlite.schema.wire.decoder import FlatBufferDecoder, text
from flatlite.schema.wire.layout import Layout, Record

_LAYOUT = Layout("metadata.fbs")
_AXIS_LABELS = _LAYOUT.members("AssociatedFileType").index("TENSOR_AXIS_LABELS")
_VALUE_LABELS = _LAYOUT.members("AssociatedFileType").index("TENSOR_VALUE_LABELS")


@dataclass(frozen=True)
class TensorMetadata:
    name: str = ""
    description: str = ""
    mean: tuple[float, ...] = ()  # normalised = (x − mean) / std, with one value or one for each channel
    std: tuple[float, ...] = ()
    sample_rate: int = 0  # of audio
    channels: int = 0
    labels: tuple[str, ...] = ()
    labels_name_values: bool = False  # the tensor holds class numbers, rather than a score for each class


@dataclass(frozen=True)
class Metadata:
    """Whatever the model does not say is empty or zero."""

    name: str
    description: str
    version: str
    author: str
    license: str
    inputs: tuple[TensorMetadata, ...]  # one for each input of the main subgraph
    outputs: tuple[TensorMetadata, ...]
    files: Mapping[str, bytes]


def read_metadata(model: Model, limits: Limits = Limits()) -> Metadata:
    files = {entry.filename: content for entry, content in read_attachments(model, limits) or []}
    root = _decode(model.metadata.get("TFLITE_METADATA"), limits)
    described = (root.get("subgraph_metadata") or [{}])[0]
    labels: dict[str, tuple[str, ...]] = {}  # tensors often share a file

    def tensors(side: str, count: int) -> tuple[TensorMetadata, ...]:
        records = described.get(f"{side}_tensor_metadata", [])[:count]
        return (*(_tensor(record, files, labels) for record in records), *[TensorMetadata()] * (count - len(records)))

    main = model.subgraphs[0]
    return Metadata(
        **{field: text(root.get(field, b"")) for field in ("name", "description", "version", "author", "license")},
        inputs=tensors("input", len(main.inputs)),
        outputs=tensors("output", len(main.outputs)),
        files=files,
    )


def _decode(data: memoryview | None, limits: Limits) -> Record:
    if not data:
        return {}
    limits.check("metadata_bytes", len(data), "the model's metadata")
    if data[4:8].tobytes() != b"M001":
        raise ModelError("the model's TFLITE_METADATA is damaged: it lacks the identifier 'M001'")
    return FlatBufferDecoder(_LAYOUT, data).root("ModelMetadata")


def _tensor(record: Record, files: Mapping[str, bytes], labels: dict[str, tuple[str, ...]]) -> TensorMetadata:
    audio = record.get("content", {}).get("content_properties") or {}
    normalization: Record = next(
        (unit["options"] for unit in record.get("process_units", []) if unit.get("options")), {}
    )
    # Later label files are translations of the first.
    label_files = [
        file for file in record.get("associated_files", []) if file.get("type") in (_AXIS_LABELS, _VALUE_LABELS)
    ]
    label_file = text(label_files[0].get("name", b"")) if label_files else ""
    if label_file in files and label_file not in labels:
        labels[label_file] = tuple(map(text, files[label_file].splitlines()))
    return TensorMetadata(
        name=text(record.get("name", b"")),
        description=text(record.get("description", b"")),
        mean=tuple(map(float, normalization.get("mean", ()))),
        std=tuple(map(float, normalization.get("std", ()))),
        sample_rate=audio.get("sample_rate", 0),
        channels=audio.get("channels", 0),
        labels=labels.get(label_file, ()),
        labels_name_values=bool(label_files) and label_files[0]["type"] == _VALUE_LABELS,
    )
