"""What a model says about itself: its TFLITE_METADATA buffer and the files attached to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.attachments import read_attachments
from flatlite.schema.model import Model
from flatlite.schema.ultralytics import ExportNote, read_export_note
from flatlite.schema.wire.decoder import FlatBufferDecoder, text
from flatlite.schema.wire.layout import Layout, Record

_LAYOUT = Layout("metadata.fbs")
_AXIS_LABELS = _LAYOUT.members("AssociatedFileType").index("TENSOR_AXIS_LABELS")
_VALUE_LABELS = _LAYOUT.members("AssociatedFileType").index("TENSOR_VALUE_LABELS")
_CALIBRATION_FILE = _LAYOUT.members("AssociatedFileType").index("TENSOR_AXIS_SCORE_CALIBRATION")
_MAX_EXPORT_FILES = 8  # among which an exporter's note is sought
_UNITS = _LAYOUT.members("ProcessUnitOptions")
# For each tokeniser's options: its kind, and the field that names its vocabulary.
_TOKENIZERS = {
    _UNITS.index("RegexTokenizerOptions"): ("regex", "vocab_file"),
    _UNITS.index("BertTokenizerOptions"): ("WordPiece", "vocab_file"),
    _UNITS.index("SentencePieceTokenizerOptions"): ("SentencePiece", "sentencepiece_model"),
}


@dataclass(frozen=True)
class TokenizerMetadata:
    """How text becomes the token ids that a model takes."""

    kind: str  # "regex", "WordPiece" or "SentencePiece"
    vocabulary: bytes = field(repr=False)  # the attached file, or nothing if it is missing
    delimiter: bytes  # the regular expression between words, for "regex"
    is_for_bert: bool  # it belongs to the whole graph, and fills three inputs: ids, a mask and segments


class Calibration(NamedTuple):
    """How an output's scores are to be calibrated, which `predict/calibration.py` explains."""

    transform: str  # "IDENTITY", "LOG" or "INVERSE_LOGISTIC"
    default_score: float
    parameters: str  # the attached file, which has a line for each class


@dataclass(frozen=True)
class TensorMetadata:
    """What a model says about one of its inputs or outputs. Whatever it does not say is empty or zero."""

    name: str = ""
    description: str = ""
    mean: tuple[float, ...] = ()  # normalised = (x − mean) / std, with one value or one for each channel
    std: tuple[float, ...] = ()
    sample_rate: int = 0  # of audio
    channels: int = 0
    labels: tuple[str, ...] = ()
    labels_name_values: bool = False  # the tensor holds class numbers, rather than a score for each class
    tokenizer: TokenizerMetadata | None = None
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Metadata:
    """A model's description of itself, and its attached `files` by name. Whatever it does not say is empty."""

    name: str
    description: str
    version: str
    author: str
    license: str
    inputs: tuple[TensorMetadata, ...]  # one for each input of the main subgraph
    outputs: tuple[TensorMetadata, ...]
    files: Mapping[str, bytes]
    custom: Mapping[str, bytes] = field(default_factory=dict)  # data in formats of their own, such as anchors, by name
    export: ExportNote = field(default_factory=ExportNote)


def read_metadata(model: Model, limits: Limits = Limits()) -> Metadata:
    """Read a model's TFLITE_METADATA and its attached files. It need have neither."""
    attachments = read_attachments(model, limits) or []
    files = {entry.filename: content for entry, content in attachments}
    root = _decode(model.metadata.get("TFLITE_METADATA"), limits)
    subgraphs = root.get("subgraph_metadata")
    described = subgraphs[0] if subgraphs else {}
    export_file, export = _find_export_note(files)
    # Tensors often share a file of labels. Older exports by Ultralytics declare their note as one, which it is not.
    labels: dict[str, tuple[str, ...]] = {export_file: ()}

    def tensors(side: str, count: int) -> tuple[TensorMetadata, ...]:
        """Exactly `count` descriptions of the "input" or "output" tensors, however many the model gives."""
        records = described.get(f"{side}_tensor_metadata", [])[:count]
        given = [_tensor(record, files, labels) for record in records]
        missing = [TensorMetadata()] * (count - len(given))
        return (*given, *missing)

    main = model.subgraphs[0]
    inputs = tensors("input", len(main.inputs))
    if tokenizer := _tokenizer(described.get("input_process_units", []), files, is_for_bert=True):
        inputs = tuple(replace(about, tokenizer=about.tokenizer or tokenizer) for about in inputs)
    outputs = tensors("output", len(main.outputs))
    if export.task in ("classify", "semantic") and len(outputs) == 1 and not outputs[0].labels:
        outputs = (replace(outputs[0], labels=export.names),)
    custom = {
        text(each.get("name", b"")): bytes(each.get("data", b"")) for each in described.get("custom_metadata", [])
    }
    return Metadata(
        name=text(root.get("name", b"")),
        description=text(root.get("description", b"")),
        version=text(root.get("version", b"")),
        author=text(root.get("author", b"")),
        license=text(root.get("license", b"")),
        inputs=inputs,
        outputs=outputs,
        files=files,
        custom=custom,
        export=export,
    )


def _find_export_note(files: Mapping[str, bytes]) -> tuple[str, ExportNote]:
    """The name of the attached file that is Ultralytics' note, and that note. Both are empty if there is none."""
    for name in list(files)[:_MAX_EXPORT_FILES]:
        if (note := read_export_note(files[name])) is not None:
            return name, note
    return "", ExportNote()


def _decode(data: memoryview | None, limits: Limits) -> Record:
    """The record in a TFLITE_METADATA buffer, which is a flatbuffer of its own. It is empty if there is no buffer."""
    if not data:
        return {}
    limits.check("metadata_bytes", len(data), "the model's metadata")
    if data[4:8].tobytes() != b"M001":
        raise ModelError("the model's TFLITE_METADATA is damaged: it lacks the identifier 'M001'")
    return FlatBufferDecoder(_LAYOUT, data).root("ModelMetadata")


def _tensor(record: Record, files: Mapping[str, bytes], labels: dict[str, tuple[str, ...]]) -> TensorMetadata:
    """Read one tensor's record. `labels` keeps the lines of each label file that has been read, by its name."""
    audio = record.get("content", {}).get("content_properties") or {}
    normalization = _process_unit(record, "NormalizationOptions") or {}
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
        tokenizer=_tokenizer(record.get("process_units", []), files, is_for_bert=False),
        calibration=_calibration(record, files),
    )


def _process_unit(record: Record, table: str) -> Record | None:
    """The options of a tensor's first process unit of this type, if it has one."""
    tag = _UNITS.index(table)
    units = record.get("process_units", [])
    return next((unit.get("options") for unit in units if unit.get("options_type") == tag), None)


def _calibration(record: Record, files: Mapping[str, bytes]) -> Calibration | None:
    """A tensor's score calibration, if it has one of a kind that is known."""
    options = _process_unit(record, "ScoreCalibrationOptions")
    if options is None:
        return None
    transforms = dict(enumerate(_LAYOUT.members("ScoreTransformationType")))
    transform = transforms.get(options.get("score_transformation", 0))
    if transform is None:
        return None
    names = [
        file.get("name", b"") for file in record.get("associated_files", []) if file.get("type") == _CALIBRATION_FILE
    ]
    content = files.get(text(names[0]), b"") if names else b""
    return Calibration(transform, options.get("default_score", 0.0), text(content))


def _tokenizer(units: list[Record], files: Mapping[str, bytes], is_for_bert: bool) -> TokenizerMetadata | None:
    """The first tokeniser among some process units. Only the regex tokeniser is defined for a single tensor."""
    for unit in units:
        if unit.get("options") and unit["options_type"] in _TOKENIZERS:
            kind, vocabulary_field = _TOKENIZERS[unit["options_type"]]
            if is_for_bert or kind == "regex":
                named = unit["options"].get(vocabulary_field) or [{}]
                vocabulary = files.get(text(named[0].get("name", b"")), b"")
                delimiter = bytes(unit["options"].get("delim_regex_pattern", b""))
                return TokenizerMetadata(kind, vocabulary, delimiter, is_for_bert)
    return None
