"""The reader for YOLO detectors and RT-DETR, whose output is a table with a row, or a column, for each candidate box.

The kind of model decides what a candidate holds:

    yolov5      centre x, centre y, width, height, objectness, a score for each class
    yolov8      centre x, centre y, width, height, a score for each class
    yolo-pose   as yolov8, then x, y and maybe a score for each key point
    yolo-nms    left, top, right, bottom, score, class, then any key points; the model has chosen its boxes itself
    rt-detr     centre x, centre y, width, height, then a score and a class or, in older exports, as yolov8

An Ultralytics export says which it is. For any other model, the table's shape and values have to tell.

A model that also segments adds the weights of its masks to each candidate, and has a second output of prototype masks.
Those are left out of the answer.
"""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.base.integers import ceil_div
from flatlite.predict.answers.answer import Answer, Entries
from flatlite.predict.answers.boxes import best_rows, box_entries, overlapping_groups, to_corners
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.answers.poses import JOINTS, point_entries, usual_point_names
from flatlite.predict.labels import Labels
from flatlite.predict.ranking import are_probabilities, as_class_numbers
from flatlite.schema.ultralytics import ExportNote

BOX_TASKS = ("detect", "segment", "pose")

# A model lays a grid over its input for each stride of one of these sets, and has candidates for each cell.
STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
ANCHORS = 3  # candidates for each cell, in the versions that have objectness
BOX_COLUMNS = 4
NMS_COLUMNS = 6
MASK_WEIGHTS = 32
HUMAN_POINTS = (len(JOINTS), 3)

YOLO_THRESHOLD = 0.25
# The intersection over union (IoU) above which a box suppresses another, in each kind's own predictor.
MAX_OVERLAPS = {"yolov5": 0.45, "yolov8": 0.7, "yolo-pose": 0.7}
MAX_FRACTION = 2  # a position may lie somewhat outside the input, but a larger one is in pixels


class Head(NamedTuple):
    """The layout of a detector's table."""

    kind: str
    is_transposed: bool = False  # the output has a column for each candidate
    point_shape: tuple[int, int] | None = None  # how many key points, and how many values each has
    mask_weights: int = 0

    @property
    def point_columns(self) -> int:
        return self.point_shape[0] * self.point_shape[1] if self.point_shape else 0


class Candidates(NamedTuple):
    """The decoded table: each array has a row for each candidate. Positions are in the model's own units."""

    corners: Array  # left, top, right and bottom
    classes: Array
    scores: Array
    class_count: int  # 0 if it is unknown


def read_yolo(evidence: Evidence) -> Answer | None:
    """The boxes, and maybe key points, of a YOLO detector, or None if the outputs are not those of one."""
    export = evidence.export
    if export.task == "obb":  # whose angle would pass for a class
        evidence.decline("the model gives rotated boxes, which are not decoded")
        return None
    if export.task and export.task not in BOX_TASKS and not evidence.kind_is_given:
        return None
    tables = [port for port, array in evidence.outputs.items() if array.ndim == 3 and len(array) == 1]
    if len(tables) != 1:
        return None
    port = tables[0]
    output = evidence.outputs[port][0]
    prototypes = [array for other, array in evidence.outputs.items() if other is not port]
    labels = evidence.labels_of(port)
    if not labels.lines:
        labels = Labels(export.names)

    head = _stated_head(output, export, evidence.question.kind)
    is_certain = head is not None or evidence.kind_is_given
    if head is None:
        has_masks = len(prototypes) == 1 and _are_prototype_masks(prototypes[0])
        if prototypes and not (has_masks or evidence.kind_is_given):
            return None
        head = _guessed_head(output, evidence, labels, MASK_WEIGHTS if has_masks else 0)

    table = output.T if head.is_transposed else output
    points_end = table.shape[1] - head.mask_weights
    points_start = points_end - head.point_columns
    if points_start <= BOX_COLUMNS:
        return None
    candidates = _decode(table[:, :points_start], head.kind, len(export.names), is_certain)
    if candidates is None:
        return None
    if head.mask_weights and "--mask" in evidence.question.files:
        raise ArgumentError("--mask: the model gives a mask for each box, and only its boxes are decoded")

    in_pixels = _is_in_pixels(table, head.kind)
    corners = candidates.corners / np.tile(evidence.input_size, 2) if in_pixels else candidates.corners
    threshold = evidence.threshold(YOLO_THRESHOLD)
    rows = best_rows(evidence, corners, candidates.scores, threshold)
    if head.kind in MAX_OVERLAPS:
        groups = overlapping_groups(rows, corners, MAX_OVERLAPS[head.kind], candidates.classes)
        rows = np.array([group[0] for group in groups], np.intp)
    rows = rows[: evidence.question.top]

    names = evidence.detector_names(labels, candidates.class_count, candidates.classes)
    classes = candidates.classes[rows]
    lists = {"boxes": box_entries(evidence, corners[rows], classes, candidates.scores[rows], names)}
    if head.point_shape:
        points = table[rows, points_start:points_end].reshape(len(rows), *head.point_shape)
        lists["points"] = _point_entries(evidence, points, classes, in_pixels)

    units = "pixels" if in_pixels else "fractions"
    description = f"{head.kind} boxes in {units} of the input, from a score of {threshold:g}"
    if head.mask_weights:
        description += ", without their masks"
    return evidence.make_answer(head.kind, [port], description, lists)


def cell_counts(width: int, height: int) -> set[int]:
    """How many cells all the grids over an input have together, for each usual set of strides."""
    counts = set()
    for strides in STRIDES:
        counts.add(sum(ceil_div(width, stride) * ceil_div(height, stride) for stride in strides))
    return counts


def _stated_head(output: Array, export: ExportNote, given_kind: str | None) -> Head | None:
    """The layout that an export's note describes. None if it describes none, or if the output or the user disagrees."""
    if export.task not in BOX_TASKS or (export.task == "pose" and not export.point_shape):
        return None
    head = Head(
        kind="yolo-pose" if export.task == "pose" else "yolov8",
        is_transposed=True,
        point_shape=export.point_shape,
        mask_weights=MASK_WEIGHTS if export.task == "segment" else 0,
    )
    extra_columns = head.point_columns + head.mask_weights
    chosen_columns = NMS_COLUMNS + extra_columns
    scored_columns = BOX_COLUMNS + len(export.names) + extra_columns
    rows, columns = output.shape
    if export.is_rt_detr:
        head = head._replace(kind="rt-detr", is_transposed=False)
        fits = columns in (chosen_columns, scored_columns)
    elif export.is_end_to_end and columns == chosen_columns:
        head = head._replace(kind="yolo-nms", is_transposed=False)
        fits = True
    else:
        fits = rows == scored_columns and columns != chosen_columns  # older end-to-end exports do not say that they are
    return head if fits and given_kind in (None, head.kind) else None


def _guessed_head(output: Array, evidence: Evidence, labels: Labels, mask_weights: int) -> Head:
    """The layout that the output's shape and values suggest, within the kind that the user may have given.

    The candidates lie along the axis that has a length which fits grids over the input, or else along the longer one.
    A table that fits no grid is taken to be what suppression has left, which is never transposed.
    """
    kind = evidence.question.kind
    cells = cell_counts(*evidence.input_size)
    anchors = {ANCHORS * count for count in cells}
    table = max(output, output.T, key=lambda table: (len(table) in cells | anchors, len(table)))
    is_transposed = table is not output

    if kind == "rt-detr":
        return Head(kind)
    if kind == "yolo-nms" or (kind is None and len(table) not in cells | anchors):
        has_people = output.shape[1] - mask_weights == NMS_COLUMNS + 3 * len(JOINTS)
        point_shape = evidence.export.point_shape or (HUMAN_POINTS if has_people else None)
        return Head("yolo-nms", False, point_shape, mask_weights)

    scores = table[:, BOX_COLUMNS : table.shape[1] - mask_weights]
    if kind is None and len(table) in anchors:
        kind = "yolov5"
    elif kind is None:
        kind = _kind_without_anchors(scores, is_transposed, labels, evidence.export)
    point_shape = _point_shape(scores.shape[1], labels, evidence.export) if kind == "yolo-pose" else None
    return Head(kind, is_transposed, point_shape, mask_weights)


def _kind_without_anchors(scores: Array, is_transposed: bool, labels: Labels, export: ExportNote) -> str:
    """The kind of a table that has one candidate for each cell. `scores` are its columns after the box."""
    if export.task:
        return "yolo-pose" if export.task == "pose" else "yolov8"
    count = scores.shape[1]
    # Most candidates score near 0 for any class, while their points lie all over the picture.
    if count == 1 + 3 * len(JOINTS) and not labels.for_classes(count) and scores[:, 1::3].mean() > 0.2:
        return "yolo-pose"
    # Heads with objectness give rows. For one that gives columns, a list that is one short is only a wrong list.
    has_objectness = labels.for_classes(count - 1) and not labels.for_classes(count) and not is_transposed
    return "yolov5" if has_objectness else "yolov8"


def _point_shape(columns: int, labels: Labels, export: ExportNote) -> tuple[int, int]:
    """The shape of the key points among so many columns of class scores and points.

    If none fits, it is one that leaves no column for a class.
    """
    if export.point_shape:
        return export.point_shape
    if columns == 1 + 3 * len(JOINTS) and not export.names:
        return HUMAN_POINTS
    class_count = len(export.names) or max(1, sum(1 for line in labels.lines if line))
    point_count, rest = divmod(columns - class_count, 3)
    return (point_count, 3) if point_count > 0 and not rest else (columns, 3)


def _are_prototype_masks(array: Array) -> bool:
    """Whether an output has a channel for each mask weight, with its channels first or last."""
    return array.ndim == 4 and MASK_WEIGHTS in (array.shape[1], array.shape[3])


def _decode(table: Array, kind: str, stated_classes: int, is_certain: bool) -> Candidates | None:
    """Decode a table that has no key points or mask weights. None if it does not fit the kind.

    `stated_classes` is the number of classes in the export's note, or 0. Unless the kind `is_certain`, the values must
    also look like boxes.
    """
    if kind == "yolo-nms":
        return _decode_chosen(table, table[:, :BOX_COLUMNS], stated_classes, is_certain)
    # With two classes, both of RT-DETR's layouts have six columns. But no score is a whole number throughout.
    if kind == "rt-detr" and table.shape[1] == NMS_COLUMNS and not (table[:, -1] % 1).any():
        return _decode_chosen(table, to_corners(table[:, :BOX_COLUMNS]), stated_classes, is_certain)
    return _decode_scored(table, kind, is_certain)


def _decode_chosen(table: Array, corners: Array, class_count: int, is_certain: bool) -> Candidates | None:
    """Decode a table with one score and a class for each box."""
    scores = table[:, BOX_COLUMNS]
    classes = table[:, -1]
    if table.shape[1] != NMS_COLUMNS or not are_probabilities(scores):
        return None
    if not is_certain:
        are_class_numbers = not (classes % 1).any() and classes.min() >= 0
        are_corners = (corners[:, 2:] >= corners[:, :2]).mean() > 0.9
        if not (are_class_numbers and are_corners and len(table) > NMS_COLUMNS):
            return None
    return Candidates(corners, as_class_numbers(classes), scores, class_count)


def _decode_scored(table: Array, kind: str, is_certain: bool) -> Candidates | None:
    """Decode a table with a score for each class of each box."""
    boxes = table[:, :BOX_COLUMNS]
    scores = table[:, BOX_COLUMNS:]

    # Logits, or many negative numbers in the boxes, are of a head that is yet to be decoded.
    if not are_probabilities(scores):
        return None
    negative_share = (boxes < -0.02).mean()
    if negative_share > 0.02 and not is_certain:
        return None

    if kind == "yolov5" and scores.shape[1] > 1:
        objectness = scores[:, :1]
        scores = objectness * scores[:, 1:]
    return Candidates(to_corners(boxes), scores.argmax(axis=1), scores.max(axis=1), scores.shape[1])


def _is_in_pixels(table: Array, kind: str) -> bool:
    """Whether the boxes are in the input's pixels, and not in fractions of it.

    Only positions can tell, since a box's size can be several times the picture's.
    """
    positions = table[:, :BOX_COLUMNS] if kind == "yolo-nms" else table[:, :2]
    return bool(np.abs(positions).max() > MAX_FRACTION)


def _point_entries(evidence: Evidence, points: Array, classes: Array, boxes_are_in_pixels: bool) -> Entries:
    """The entries for the chosen boxes' key points. Some exports give them in pixels, beside boxes in fractions."""
    if not len(points):
        return []
    points = points.copy()
    if boxes_are_in_pixels or np.abs(points[..., :2]).mean() > MAX_FRACTION:
        points[..., :2] /= evidence.input_size
    names_by_class = dict(enumerate(evidence.export.point_names))
    usual_names = usual_point_names(points.shape[1])
    return point_entries(evidence, points, [names_by_class.get(index, usual_names) for index in classes.tolist()])
