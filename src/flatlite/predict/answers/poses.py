"""Key points: the human skeleton, what all pose models share, and the reader for MoveNet."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from flatlite.base.arrays import Array
from flatlite.predict.answers.answer import MULTIPOSE_SHAPE, Answer, Entries
from flatlite.predict.answers.boxes import best_rows, box_entries
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.ranking import are_probabilities, class_entry

SIDES = ("left", "right")
PAIRED_JOINTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ("nose", *(f"{side} {joint}" for joint in PAIRED_JOINTS for side in SIDES))  # in COCO's order
SINGLE_POSE_SHAPE = (1, 1, len(JOINTS), 3)
POINT_THRESHOLD = 0.3


def _limbs() -> list[tuple[str, str]]:
    """The pairs of joints that the lines of a skeleton join."""
    limbs = [("left shoulder", "right shoulder"), ("left hip", "right hip")]
    for side in SIDES:
        head = ["nose", f"{side} eye", f"{side} ear"]
        body = [f"{side} {joint}" for joint in ("wrist", "elbow", "shoulder", "hip", "knee", "ankle")]
        limbs.extend(pairwise(head))
        limbs.extend(pairwise(body))
    return limbs


LIMBS = _limbs()


def usual_point_names(count: int) -> Sequence[str]:
    """The names of so many key points, if that is the number which COCO gives a person."""
    return JOINTS if count == len(JOINTS) else ()


def point_entries(evidence: Evidence, objects: Array, names: Sequence[Sequence[str]] | None = None) -> Entries:
    """An entry for each key point that reaches the threshold, with its position in the picture's pixels.

    `objects` is [object, point, 2 or 3]: x and y as fractions of the input, and maybe a score. Without scores, all
    points are kept. `names` has those of each object's points.
    """
    if names is None:
        names = [usual_point_names(objects.shape[1])] * len(objects)
    threshold = evidence.threshold(POINT_THRESHOLD)
    entries = []
    for number, points in enumerate(objects):
        for index, point in enumerate(points):
            score = point[2] if len(point) > 2 else None
            if score is None or score >= threshold:
                x, y = evidence.to_pixels(point[:2])
                identity = {"object": number} | class_entry(index, names[number])
                entries.append(identity | {"score": score, "x": x, "y": y})
    return entries


def read_pose(evidence: Evidence) -> Answer | None:
    """The key points of MoveNet, or None if the outputs are not those of it.

    Unless the user has named the kind, the model must have one output, of exactly one of MoveNet's shapes.
    """
    threshold = evidence.threshold(POINT_THRESHOLD)
    for port, array in evidence.outputs.items():
        is_movenet = len(evidence.outputs) == 1 and array.shape in (SINGLE_POSE_SHAPE, MULTIPOSE_SHAPE)
        if not (is_movenet or evidence.kind_is_given):
            continue
        lists = _read_points(evidence, array) or _read_people(evidence, array, threshold)
        if lists:
            return evidence.make_answer("pose", [port], f"MoveNet's key points, from a score of {threshold:g}", lists)
    return None


def _read_points(evidence: Evidence, array: Array) -> dict[str, Entries] | None:
    """The answer's lists for an output of [..., point, 3], as MoveNet SinglePose has. None for any other."""
    if array.ndim not in (3, 4) or array.shape[-1] != 3:
        return None
    points = _with_x_first(array.reshape(-1, *array.shape[-2:]))
    are_fractions = abs(points).max() < 2  # a point may lie a little outside the picture
    if not are_probabilities(points[..., 2]) or not (are_fractions or evidence.kind_is_given):
        return None
    return {"points": point_entries(evidence, points)}


def _read_people(evidence: Evidence, array: Array, threshold: float) -> dict[str, Entries] | None:
    """Decode MoveNet MultiPose's output, [1, person, 56], into "boxes" and "points". None for any other output.

    A person's row has 17 points as (y, x, score), then the top, left, bottom and right of a box, then a score.
    """
    if array.ndim != 3 or array.shape[-1] != MULTIPOSE_SHAPE[-1]:
        return None
    people = array[0]
    scores = people[:, -1]
    if not are_probabilities(scores):
        return None
    box_start = 3 * len(JOINTS)
    corners = people[:, box_start:-1][:, [1, 0, 3, 2]]  # as left, top, right, bottom
    rows = best_rows(evidence, corners, scores, threshold)[: evidence.question.top]
    points = _with_x_first(people[rows, :box_start].reshape(len(rows), len(JOINTS), 3))
    classes = np.zeros_like(rows)  # every box is of the one class, "person"
    return {
        "boxes": box_entries(evidence, corners[rows], classes, scores[rows], ["person"]),
        "points": point_entries(evidence, points),
    }


def _with_x_first(points: Array) -> Array:
    """MoveNet's points, which are y, x and a score, as x, y and the score."""
    return points[..., [1, 0, 2]]
