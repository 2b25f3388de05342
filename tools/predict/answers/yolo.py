"""YOLO's table of candidates: a box, then scores, then maybe key points or the weights of masks."""

import ast
import json
from contextlib import suppress
from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.geometry.boxes import overlaps
from flatlite.schema.model import Model
from flatlite.tools.loading import usable_metadata
from flatlite.tools.predict.answers.answer import Answer
from flatlite.tools.predict.answers.boxes import best_rows, box_entries
from flatlite.tools.predict.answers.evidence import Evidence
from flatlite.tools.predict.answers.poses import JOINTS, point_entries
from flatlite.tools.predict.labels import Labels, are_probabilities

STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
ANCHORS = 3  # for each cell, in the versions that have objectness
MASK_WEIGHTS = 32
MAX_OVERLAP = 0.45
MAX_BOXES = 300
MAX_EXPORT_NOTE_LENGTH = 2**18


def read_yolo(seen: Evidence) -> Answer | None:
    tables = [port for port, array in seen.outputs.items() if array.ndim == 3 and len(array) == 1]
    others = [array.shape for port, array in seen.outputs.items() if port not in tables[:1]]
    has_masks = len(others) == 1 and len(others[0]) == 4 and MASK_WEIGHTS in others[0][1::2]
    if len(tables) != 1 or (others and not (has_masks or seen.is_told)):
        return None
    (port,), export = tables, _export_note(seen.endpoint.model)
    if export.get("task") == "obb" and not seen.is_told:  # turned boxes, whose angle would pass for a class
        return None
    known = seen.known(port) if seen.known(port).lines else Labels(export.get("names", ()))

    width, height = seen.input_size
    cells = {sum(ceil(width / stride) * ceil(height / stride) for stride in strides) for strides in STRIDES}
    anchored = {ANCHORS * count for count in cells}
    # A row for each candidate: as many as the grids have, or else the more.
    table = max(seen.outputs[port][0], seen.outputs[port][0].T, key=lambda t: (len(t) in cells | anchored, len(t)))
    if seen.question.kind == "yolo-nms" or (not seen.is_told and len(table) not in cells | anchored):
        table, kind = seen.outputs[port][0], "yolo-nms"
    else:
        kind = seen.question.kind or ""
    table = table[:, :-MASK_WEIGHTS] if has_masks else table
    if table.shape[1] < 5:
        return None
    kind = kind or _version(table, len(table) in anchored, known, export.get("task"))
    if (parts := _parts(table, kind, known, seen.is_told)) is None:
        return None
    corners, classes, scores, count, points = parts

    # Sizes can be several times the picture's, but no position is.
    in_pixels = np.abs(table[:, : 4 if kind == "yolo-nms" else 2]).max() > 2
    unit = np.array(seen.input_size if in_pixels else (1, 1))
    corners, threshold = corners / np.tile(unit, 2), seen.threshold(0.25)
    rows = best_rows(corners, scores, threshold)
    rows = (rows if kind == "yolo-nms" else _suppressed(rows, corners, classes))[: seen.question.top]
    names = seen.names(known, count) if count else known.lines
    lists = {"boxes": box_entries(seen, corners[rows], classes[rows], scores[rows], names)}
    if points is not None:
        lists["points"] = point_entries(seen, points[rows] / [*unit, 1])
    reading = f"{kind} boxes in {'pixels' if in_pixels else 'fractions'} of the input, from a score of {threshold:g}"
    return seen.answer(kind, [port], reading + ", without their masks" * has_masks, **lists)


def _version(table: Array, is_anchored: bool, known: Labels, task: Any) -> str:
    columns = table.shape[1]
    if is_anchored or (known.for_classes(columns - 5) and not known.for_classes(columns - 4)):
        return "yolov5"
    # Most candidates score near 0 for any class, while their points lie all over the picture.
    has_joints = columns == 5 + 3 * len(JOINTS) and not known.for_classes(columns - 4) and table[:, 5::3].mean() > 0.2
    return "yolo-pose" if task == "pose" or has_joints else "yolov8"


def _parts(
    table: Array, kind: str, known: Labels, is_told: bool
) -> tuple[Array, Array, Array, int, Array | None] | None:
    """Each row's corners, class and score, the number of classes if it is known, and the key points if any."""
    if kind == "yolo-nms":
        corners, scores, classes = table[:, :4], table[:, 4], table[:, -1]
        is_likely = not (classes % 1).any() and classes.min() >= 0 and (corners[:, 2:] >= corners[:, :2]).mean() > 0.9
        fits = table.shape[1] == 6 and are_probabilities(scores) and (is_told or (is_likely and len(table) > 6))
        return (corners, classes, scores, 0, None) if fits else None
    scores, points = table[:, 4:], None
    if kind == "yolo-pose":
        count = max(1, sum(map(bool, known.lines)))
        if scores.shape[1] <= count or (scores.shape[1] - count) % 3:
            return None
        scores, points = scores[:, :count], scores[:, count:].reshape(len(table), -1, 3)
    # Logits, or many negative numbers in the boxes, are of a head that is yet to be decoded.
    if not are_probabilities(scores) or (not is_told and (table[:, :4] < -0.02).mean() > 0.02):
        return None
    if kind == "yolov5" and scores.shape[1] > 1:
        scores = scores[:, :1] * scores[:, 1:]
    centres, halves = table[:, :2], table[:, 2:4] / 2
    corners = np.hstack([centres - halves, centres + halves])
    return corners, scores.argmax(axis=1), scores.max(axis=1), scores.shape[1], points


def _suppressed(rows: Array, corners: Array, classes: Array) -> Array:
    """Without the rows that overlap a better one of their class too much."""
    kept: list[int] = []
    while len(rows) and len(kept) < MAX_BOXES:
        best, rows = rows[0], rows[1:]
        kept.append(best)
        rows = rows[(classes[rows] != classes[best]) | (overlaps(corners[best], corners[rows]) <= MAX_OVERLAP)]
    return np.array(kept, np.intp)


@lru_cache(maxsize=1)
def _export_note(model: Model) -> dict[str, Any]:
    """The task and the names of the classes, which Ultralytics attaches as JSON, or earlier as a Python literal."""
    metadata = usable_metadata(model, [])
    for content in list(metadata.files.values())[:8] if metadata else ():
        for parse in (
            (json.loads, ast.literal_eval) if content[:1] == b"{" and len(content) < MAX_EXPORT_NOTE_LENGTH else ()
        ):
            with suppress(ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
                note = parse(content.decode())
                names = note["names"].values() if isinstance(note["names"], dict) else note["names"]
                return {"task": note.get("task"), "names": [name for name in names if isinstance(name, str)]}
    return {}
