"""The reader for YOLO detectors, whose output is a table with a row, or a column, for each candidate box.

The kind of model decides what a candidate holds:

    yolov5      centre x, centre y, width, height, objectness, a score for each class
    yolov8      centre x, centre y, width, height, a score for each class
    yolo-pose   as yolov8, then x, y and a score for each key point
    yolo-nms    left, top, right, bottom, score, class; the model has done the non-maximum suppression itself

A model that also segments adds the weights of its masks to each candidate, and has a second output of prototype masks.
Those are left out of the answer.
"""

import ast
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.integers import ceil_div
from flatlite.data.ports import usable_metadata
from flatlite.ops.geometry.boxes import intersection_over_union
from flatlite.predict.answers.answer import Answer
from flatlite.predict.answers.boxes import best_rows, box_entries
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.answers.poses import JOINTS, point_entries
from flatlite.predict.labels import Labels
from flatlite.predict.ranking import are_probabilities
from flatlite.schema.model import Model

# A model lays a grid over its input for each stride of one of these sets, and has candidates for each cell.
STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
ANCHORS = 3  # candidates for each cell, in the versions that have objectness
BOX_COLUMNS = 4
NMS_COLUMNS = 6
MASK_WEIGHTS = 32

YOLO_THRESHOLD = 0.25
MAX_OVERLAP = 0.45  # intersection over union (IoU)
MAX_BOXES = 300

MAX_EXPORT_FILES = 8
MAX_EXPORT_NOTE_LENGTH = 2**18


class Candidates(NamedTuple):
    """The decoded table: each array has a row for each candidate. Positions are in the model's own units."""

    corners: Array  # left, top, right and bottom
    classes: Array
    scores: Array
    class_count: int = 0  # 0 if it is unknown
    points: Array | None = None  # [candidate, point, 3]


class ExportNote(NamedTuple):
    """What Ultralytics' exporter says about a model, in a file that it attaches."""

    task: Any = None  # such as "detect", "pose" or "obb"
    names: Sequence[str] = ()  # of the classes


def read_yolo(evidence: Evidence) -> Answer | None:
    """The boxes, and maybe key points, of a YOLO detector, or None if the outputs are not those of one."""
    tables = [port for port, array in evidence.outputs.items() if array.ndim == 3 and len(array) == 1]
    if len(tables) != 1:
        return None
    port = tables[0]
    others = [array for other, array in evidence.outputs.items() if other is not port]
    has_masks = len(others) == 1 and _are_prototype_masks(others[0])
    if others and not (has_masks or evidence.kind_is_given):
        return None

    export = _export_note(evidence.endpoint.model)
    if export.task == "obb" and not evidence.kind_is_given:  # oriented boxes, whose angle would pass for a class
        return None
    labels = evidence.labels_of(port)
    if not labels.lines:
        labels = Labels(export.names)

    cell_counts = _cell_counts(*evidence.input_size)
    anchor_counts = {ANCHORS * count for count in cell_counts}
    table, kind = _oriented_table(evidence.outputs[port][0], cell_counts | anchor_counts, evidence.question.kind)
    if has_masks:
        table = table[:, :-MASK_WEIGHTS]
    if table.shape[1] <= BOX_COLUMNS:
        return None
    if kind is None:
        kind = _guess_kind(table, len(table) in anchor_counts, labels, export.task)

    if kind == "yolo-nms":
        candidates = _decode_suppressed(table, evidence.kind_is_given)
    else:
        candidates = _decode_grid(table, kind, labels, evidence.kind_is_given)
    if candidates is None:
        return None

    in_pixels = _is_in_pixels(table, kind)
    width, height = evidence.input_size if in_pixels else (1, 1)
    corners = candidates.corners / np.array([width, height, width, height])
    threshold = evidence.threshold(YOLO_THRESHOLD)
    rows = best_rows(corners, candidates.scores, threshold)
    if kind != "yolo-nms":
        rows = _non_max_suppression(rows, corners, candidates.classes)
    rows = rows[: evidence.question.top]

    names = evidence.class_names(labels, candidates.class_count) if candidates.class_count else labels.lines
    lists = {"boxes": box_entries(evidence, corners[rows], candidates.classes[rows], candidates.scores[rows], names)}
    if candidates.points is not None:
        lists["points"] = point_entries(evidence, candidates.points[rows] / np.array([width, height, 1]))

    units = "pixels" if in_pixels else "fractions"
    description = f"{kind} boxes in {units} of the input, from a score of {threshold:g}"
    if has_masks:
        description += ", without their masks"
    return evidence.make_answer(kind, [port], description, lists)


def _are_prototype_masks(array: Array) -> bool:
    """Whether an output has a channel for each mask weight, with its channels first or last."""
    return array.ndim == 4 and MASK_WEIGHTS in (array.shape[1], array.shape[3])


def _cell_counts(width: int, height: int) -> set[int]:
    """How many cells all the grids over an input have together, for each usual set of strides."""
    counts = set()
    for strides in STRIDES:
        counts.add(sum(ceil_div(width, stride) * ceil_div(height, stride) for stride in strides))
    return counts


def _oriented_table(output: Array, grid_counts: set[int], kind: str | None) -> tuple[Array, str | None]:
    """The output with a row for each candidate, and its kind if the user or the number of rows has settled that.

    The candidates lie along the axis whose length is one of `grid_counts`, or else along the longer one. A table that
    fits no grid is taken to be what suppression has left, which is never transposed.
    """
    table = max(output, output.T, key=lambda table: (len(table) in grid_counts, len(table)))
    if kind == "yolo-nms" or (kind is None and len(table) not in grid_counts):
        return output, "yolo-nms"
    return table, kind


def _guess_kind(table: Array, has_anchors: bool, labels: Labels, task: Any) -> str:
    """Which of yolov5, yolo-pose and yolov8 a table with rows for the cells of grids is."""
    score_columns = table.shape[1] - BOX_COLUMNS
    all_are_classes = labels.for_classes(score_columns)
    has_objectness = labels.for_classes(score_columns - 1) and not all_are_classes
    if has_anchors or has_objectness:
        return "yolov5"
    if task == "pose":
        return "yolo-pose"
    if score_columns == 1 + 3 * len(JOINTS) and not all_are_classes:
        # Most candidates score near 0 for any class, while their points lie all over the picture.
        x_of_points = table[:, BOX_COLUMNS + 1 :: 3]
        if x_of_points.mean() > 0.2:
            return "yolo-pose"
    return "yolov8"


def _decode_suppressed(table: Array, kind_is_given: bool) -> Candidates | None:
    """Decode a table of the kind yolo-nms. None if it does not fit that."""
    corners = table[:, :BOX_COLUMNS]
    scores = table[:, BOX_COLUMNS]
    classes = table[:, -1]
    if table.shape[1] != NMS_COLUMNS or not are_probabilities(scores):
        return None
    if not kind_is_given:
        are_class_numbers = not (classes % 1).any() and classes.min() >= 0
        are_corners = (corners[:, 2:] >= corners[:, :2]).mean() > 0.9
        if not (are_class_numbers and are_corners and len(table) > NMS_COLUMNS):
            return None
    return Candidates(corners, classes, scores)


def _decode_grid(table: Array, kind: str, labels: Labels, kind_is_given: bool) -> Candidates | None:
    """Decode a table of the kind yolov5, yolov8 or yolo-pose. None if it does not fit that kind."""
    boxes = table[:, :BOX_COLUMNS]
    scores = table[:, BOX_COLUMNS:]
    points = None
    if kind == "yolo-pose":
        named_classes = [line for line in labels.lines if line]
        class_count = max(1, len(named_classes))
        point_columns = scores.shape[1] - class_count
        if point_columns <= 0 or point_columns % 3:
            return None
        points = scores[:, class_count:].reshape(len(table), -1, 3)
        scores = scores[:, :class_count]

    # Logits, or many negative numbers in the boxes, are of a head that is yet to be decoded.
    if not are_probabilities(scores):
        return None
    negative_share = (boxes < -0.02).mean()
    if negative_share > 0.02 and not kind_is_given:
        return None

    if kind == "yolov5" and scores.shape[1] > 1:
        objectness = scores[:, :1]
        scores = objectness * scores[:, 1:]
    centres = boxes[:, :2]
    half_sizes = boxes[:, 2:] / 2
    corners = np.hstack([centres - half_sizes, centres + half_sizes])
    return Candidates(corners, scores.argmax(axis=1), scores.max(axis=1), scores.shape[1], points)


def _is_in_pixels(table: Array, kind: str) -> bool:
    """Whether the boxes are in the input's pixels, and not in fractions of it.

    Only positions can tell, since a box's size can be several times the picture's.
    """
    positions = table[:, :BOX_COLUMNS] if kind == "yolo-nms" else table[:, :2]
    return bool(np.abs(positions).max() > 2)


def _non_max_suppression(rows: Array, corners: Array, classes: Array) -> Array:
    """`rows`, which are best first, without those whose box overlaps a kept one of the same class too much."""
    kept: list[int] = []
    while len(rows) and len(kept) < MAX_BOXES:
        best = rows[0]
        kept.append(best)
        rest = rows[1:]
        is_other_class = classes[rest] != classes[best]
        is_apart = intersection_over_union(corners[best], corners[rest]) <= MAX_OVERLAP
        rows = rest[is_other_class | is_apart]
    return np.array(kept, np.intp)


@lru_cache(maxsize=1)
def _export_note(model: Model) -> ExportNote:
    """Find the exporter's note among a model's attached files. It is JSON or, from older versions, a Python literal."""
    metadata = usable_metadata(model, [])
    if not metadata:
        return ExportNote()
    for content in list(metadata.files.values())[:MAX_EXPORT_FILES]:
        if content[:1] != b"{" or len(content) >= MAX_EXPORT_NOTE_LENGTH:
            continue
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
                note = parse(content.decode())
                names = note["names"]
                if isinstance(names, dict):
                    names = names.values()
                return ExportNote(note.get("task"), [name for name in names if isinstance(name, str)])
    return ExportNote()
