"""Bounding boxes: what all detectors share, and the reader for an SSD (single-shot detector).

Throughout, `corners` has a row for each box: its left, top, right and bottom, as fractions of the model's input.
"""

from collections.abc import Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.data.ports import Port
from flatlite.ops.geometry.boxes import intersection_over_union
from flatlite.predict.answers.answer import BOX_SIDES, Answer, Entries
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.calibration import calibrated_by_class
from flatlite.predict.ranking import as_class_numbers, class_entry

MAX_BOXES = 300  # that suppression keeps
SSD_THRESHOLD = 0.5
# The results of TFLite_Detection_PostProcess, in its order.
BOXES, CLASSES, SCORES, BOX_COUNT = range(4)


def to_corners(boxes: Array) -> Array:
    """Boxes that are a centre's x and y, a width and a height, as corners."""
    centres = boxes[:, :2]
    half_sizes = boxes[:, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def best_rows(evidence: Evidence, corners: Array, scores: Array, threshold: float) -> Array:
    """The indices of the boxes that reach the threshold, best first.

    A box must also cover some of the picture, unlike one in the bars beside it, or a row of zeros that fills a table.
    """
    rows = np.flatnonzero(scores >= threshold)
    inside = evidence.placement.to_picture(corners[rows]).clip(0, 1)
    has_area = (inside[:, 2:] > inside[:, :2]).all(axis=1)
    rows = rows[has_area]
    return rows[np.argsort(-scores[rows], kind="stable")]


def overlapping_groups(rows: Array, corners: Array, max_overlap: float, classes: Array | None = None) -> list[Array]:
    """Non-maximum suppression of `rows`, which are best first. Each group is a kept row, then those that it suppresses.

    A box suppresses those that it overlaps by over `max_overlap`, and only in its own class if `classes` are given.
    """
    groups: list[Array] = []
    while len(rows) and len(groups) < MAX_BOXES:
        best = rows[0]
        in_group = intersection_over_union(corners[best], corners[rows]) > max_overlap
        if classes is not None:
            in_group &= classes[rows] == classes[best]
        in_group[0] = True
        groups.append(rows[in_group])
        rows = rows[~in_group]
    return groups


def box_entries(evidence: Evidence, corners: Array, classes: Array, scores: Array, names: Sequence[str]) -> Entries:
    """An entry for each box, with its sides in the picture's pixels."""
    entries = []
    for box, index, score in zip(corners, as_class_numbers(classes), scores, strict=True):
        sides = dict(zip(BOX_SIDES, evidence.to_pixels(box), strict=True))
        entries.append(class_entry(index, names) | {"score": score} | sides)
    return entries


def read_ssd(evidence: Evidence) -> Answer | None:
    """The boxes of an SSD, or None if the outputs are not those of one."""
    ports, class_count = _outputs_by_op(evidence)
    if not ports and evidence.kind_is_given:
        ports = _outputs_by_shape(evidence)
    if not ports.keys() >= {BOXES, CLASSES, SCORES}:
        return None
    boxes = evidence.outputs[ports[BOXES]].reshape(-1)
    classes = evidence.outputs[ports[CLASSES]].reshape(-1)
    scores = evidence.outputs[ports[SCORES]].reshape(-1)
    if boxes.size != 4 * scores.size or classes.size != scores.size:
        return None

    corners = boxes.reshape(-1, 4)[:, [1, 0, 3, 2]]  # an SSD gives y before x
    classes = as_class_numbers(classes)
    if BOX_COUNT in ports and not class_count:  # only the op is known to pad with zeros
        is_box = np.arange(len(scores)) < evidence.outputs[ports[BOX_COUNT]].item()
        corners, classes, scores = corners[is_box], classes[is_box], scores[is_box]
    scores = calibrated_by_class(scores, classes, class_count, ports[SCORES], evidence.notes)
    threshold = evidence.threshold(SSD_THRESHOLD)
    rows = best_rows(evidence, corners, scores, threshold)[: evidence.question.top]

    labels = max(map(evidence.labels_of, ports.values()), key=lambda labels: len(labels.lines))
    names = evidence.detector_names(labels, class_count, classes)
    entries = box_entries(evidence, corners[rows], classes[rows], scores[rows], names)
    ordered_ports = [ports[role] for role in sorted(ports)]
    description = f"an SSD's boxes, from a score of {threshold:g}"
    return evidence.make_answer("ssd", ordered_ports, description, {"boxes": entries})


def _outputs_by_op(evidence: Evidence) -> tuple[dict[int, Port], int]:
    """The outputs that come from the post-processing op, by role, and its number of classes (0 without the op).

    Converters shuffle a model's outputs, so each is known by its place among the op's results.
    """
    ports = {}
    class_count = 0
    for port in evidence.outputs:
        op, role = evidence.producer(port)
        if op and op.name == "TFLite_Detection_PostProcess":
            ports[role] = port
            class_count = int(op.options["num_classes"])
    return ports, class_count


def _outputs_by_shape(evidence: Evidence) -> dict[int, Port]:
    """Guess the outputs' roles: boxes of [1, N, 4], classes and scores of [1, N], and maybe the number of boxes."""
    outputs = evidence.outputs

    def has_fractions(port: Port) -> bool:
        return bool((outputs[port] % 1).any())

    for boxes_port, boxes in outputs.items():
        per_box = [port for port, array in outputs.items() if array.shape == boxes.shape[:-1]]
        if boxes.ndim != 3 or boxes.shape[-1] != 4 or len(per_box) != 2:
            continue
        classes_port, scores_port = sorted(per_box, key=has_fractions)  # classes are whole numbers
        ports = {BOXES: boxes_port, CLASSES: classes_port, SCORES: scores_port}
        scalars = [port for port, array in outputs.items() if array.size == 1 and port not in per_box]
        if scalars:
            ports[BOX_COUNT] = scalars[0]
        return ports
    return {}
