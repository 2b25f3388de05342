"""What an Ultralytics export says of itself, in a note that the exporter attaches to the model's file."""

import ast
import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

MAX_NOTE_LENGTH = 2**20  # over twice what the 21,000 names of the full ImageNet take


class ExportNote(NamedTuple):
    """The facts in the note that tell what the outputs mean. Whatever it does not say is empty."""

    task: str = ""  # "detect", "segment", "pose", "obb", "classify", "semantic" or "depth"
    names: tuple[str, ...] = ()  # of the classes
    is_end_to_end: bool = False  # the model chooses its own boxes, by its head or by built-in suppression
    is_rt_detr: bool = False
    point_shape: tuple[int, int] | None = None  # how many key points, and whether each has 2 values or also a score
    point_names: tuple[tuple[str, ...], ...] = ()  # for each class


def read_export_note(content: bytes) -> ExportNote | None:
    """The note in an attached file, or None if that is no note. It is JSON, or once was a Python literal."""
    if content[:1] != b"{" or len(content) > MAX_NOTE_LENGTH:
        return None
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, LookupError, AttributeError, RecursionError, MemoryError):
            return _note(parse(content.decode()))
    return None


def _note(fields: dict[str, Any]) -> ExportNote:
    """The note that a parsed file stands for. Raises whatever error a field of the wrong type leads to."""
    names = _by_class(fields["names"])
    if not all(isinstance(name, str | int) for name in names):
        raise TypeError("a name is not text")

    point_shape = None
    if fields.get("kpt_shape"):
        count, values = fields["kpt_shape"]
        if not (isinstance(count, int) and count > 0 and values in (2, 3)):
            raise ValueError("no shape of key points")
        point_shape = count, int(values)

    # Exports that do not name their head have the architecture in their description.
    architecture = fields.get("head") or fields.get("description", "")
    return ExportNote(
        task=str(fields.get("task") or ""),
        names=tuple(map(str, names)),
        is_end_to_end=bool(fields.get("end2end") or (fields.get("args") or {}).get("nms")),
        is_rt_detr=bool(re.search("rt-?detr", architecture, re.I)),
        point_shape=point_shape,
        point_names=tuple(tuple(map(str, each)) for each in _by_class(fields.get("kpt_names") or [])),
    )


def _by_class(values: Any) -> list[Any]:
    """A list, or a dict by class number, as a list. JSON turns those numbers into text."""
    if isinstance(values, list):
        return values
    numbered = {int(key): value for key, value in values.items()}
    return [numbered[index] for index in range(len(numbered))]
