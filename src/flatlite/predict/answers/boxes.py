"""Bounding boxes: what all detectors share, and the reader for an SSD (single-shot detector).

Throughout, `corners` has a row for each box: its left, top, right and bottom, as fractions of the picture.
"""

from collections.abc import Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.data.ports import Port
from flatlite.predict.answers.answer import BOX_SIDES, Answer, Entries
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.ranking import as_class_numbers, class_entry

SSD_THRESHOLD = 0.5
# The results of TFLite_Detection_PostProcess, in its order.
BOXES, CLASSES, SCORES, BOX_COUNT = range(4)


def best_rows(corners: Array, scores: Array, threshold: float) -> Array:
    """The indices of the boxes that reach the threshold, best first.

    A box must also cover some of the picture, which padding does not.
    """
    inside = corners.clip(0, 1)
    has_area = (inside[:, 2:] > inside[:, :2]).all(axis=1)
    rows = np.flatnonzero((scores >= threshold) & has_area)
    return rows[np.argsort(-scores[rows], kind="stable")]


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
    threshold = evidence.threshold(SSD_THRESHOLD)
    rows = best_rows(corners, scores, threshold)
    if BOX_COUNT in ports and not class_count:  # only the op is known to pad with zeros
        rows = rows[rows < evidence.outputs[ports[BOX_COUNT]].item()]
    rows = rows[: evidence.question.top]

    names = _class_names(evidence, list(ports.values()), class_count)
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


def _class_names(evidence: Evidence, ports: Sequence[Port], class_count: int) -> Sequence[str]:
    """The names of an SSD's classes. A list of the wrong length is used all the same, with a note."""
    labels = evidence.labels or max(map(evidence.labels_of, ports), key=lambda labels: len(labels.lines))
    if not class_count:
        return labels.lines
    names = labels.for_classes(class_count)
    if names is None and labels.lines:
        evidence.notes.append(
            f"{labels.origin} has {len(labels.lines)} labels for {class_count} classes, so names may be wrong"
        )
    return names or labels.lines
