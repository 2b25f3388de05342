"""The reader for MediaPipe's object and face detectors, which give offsets from the anchors in their metadata."""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.data.ports import Port
from flatlite.predict.answers.anchors import BoxCoding, box_coding
from flatlite.predict.answers.answer import Answer
from flatlite.predict.answers.boxes import best_rows, box_entries, overlapping_groups, to_corners
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.answers.poses import point_entries
from flatlite.predict.calibration import calibrated, sigmoid

MEDIAPIPE_THRESHOLD = 0.5
MAX_OVERLAP = 0.3  # intersection over union (IoU), between boxes of any class


def read_mediapipe(evidence: Evidence) -> Answer | None:
    """The boxes, and maybe key points, of a detector whose metadata has its anchors. None for any other model."""
    metadata = evidence.endpoint.metadata
    try:
        coding = box_coding(metadata.custom if metadata else {}, evidence.input_size)
        if coding is None:
            return None
        values_port, scores_port = _outputs(evidence, coding)
    except ModelError as error:
        evidence.decline(f"the detector's metadata cannot be used: {error}")
        return None

    class_scores = evidence.outputs[scores_port].reshape(-1, coding.class_count)
    if coding.scores_are_logits:
        class_scores = sigmoid(class_scores)
    class_scores = calibrated(class_scores, scores_port, evidence.notes)
    classes = class_scores.argmax(axis=1)
    scores = class_scores.max(axis=1)
    corners, points = _decode(evidence.outputs[values_port].reshape(-1, coding.value_count), coding)

    threshold = evidence.threshold(MEDIAPIPE_THRESHOLD)
    groups = overlapping_groups(best_rows(evidence, corners, scores, threshold), corners, MAX_OVERLAP)
    groups = groups[: evidence.question.top]
    rows = np.array([group[0] for group in groups], np.intp)
    if coding.is_for_faces:  # a face is the mean of all that found it, which keeps it steady from frame to frame
        for group in groups:
            weights = np.maximum(scores[group], np.finfo(np.float32).tiny)
            corners[group[0]] = np.average(corners[group], axis=0, weights=weights)
            points[group[0]] = np.average(points[group], axis=0, weights=weights)

    names = evidence.detector_names(evidence.labels_of(scores_port), coding.class_count)
    lists = {"boxes": box_entries(evidence, corners[rows], classes[rows], scores[rows], names)}
    if len(coding.point_columns):
        lists["points"] = point_entries(evidence, points[rows], [()] * len(rows))
    description = f"boxes around the anchors in the model's metadata, from a score of {threshold:g}"
    return evidence.make_answer("mediapipe", [values_port, scores_port], description, lists)


def _outputs(evidence: Evidence, coding: BoxCoding) -> tuple[Port, Port]:
    """The output with the boxes' values, and that with their scores.

    Their sizes tell which is which. With as many classes as values, the metadata's names do, or else their order.
    """
    ports = sorted(evidence.outputs, key=lambda port: port.about.name == "score")
    wanted = [len(coding.anchors) * count for count in (coding.value_count, coding.class_count)]
    for ordered in ports, ports[::-1]:
        if [evidence.outputs[port].size for port in ordered] == wanted:
            return ordered[0], ordered[1]
    raise ModelError(f"it describes two outputs, of {wanted[0]:,} and {wanted[1]:,} values, which the model lacks")


def _decode(values: Array, coding: BoxCoding) -> tuple[Array, Array]:
    """Each anchor's box as corners, and its key points as [anchor, point, 2], in fractions of the input."""
    anchor_centres = coding.anchors[:, :2]
    anchor_sizes = coding.anchors[:, 2:]
    boxes = values[:, coding.box_columns] / coding.scales
    centres = anchor_centres + boxes[:, :2] * anchor_sizes
    sizes = np.exp(boxes[:, 2:]) if coding.sizes_are_logarithms else boxes[:, 2:]
    corners = to_corners(np.hstack([centres, sizes * anchor_sizes]))

    offsets = values[:, coding.point_columns] / coding.scales[:2]
    return corners, anchor_centres[:, None] + offsets * anchor_sizes[:, None]
