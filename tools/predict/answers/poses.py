"""Key points, and those of MoveNet."""

from itertools import pairwise

from flatlite.base.arrays import Array
from flatlite.tools.predict.answers.answer import MULTIPOSE_SHAPE, Answer, Entries
from flatlite.tools.predict.answers.boxes import best_rows, box_entries
from flatlite.tools.predict.answers.evidence import Evidence
from flatlite.tools.predict.labels import are_probabilities, class_entry

PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ("nose", *(f"{side} {joint}" for joint in PAIRED for side in ("left", "right")))  # in COCO's order
LIMBS = [(f"left {joint}", f"right {joint}") for joint in ("shoulder", "hip")] + [
    (start if start == "nose" else f"{side} {start}", f"{side} {end}")
    for side in ("left", "right")
    for chain in (("nose", "eye", "ear"), ("wrist", "elbow", "shoulder", "hip", "knee", "ankle"))
    for start, end in pairwise(chain)
]
POINT_THRESHOLD = 0.3


def point_entries(seen: Evidence, objects: Array) -> Entries:
    """`objects` is [object, point, 3]: x and y as fractions of the picture, and a score."""
    names = JOINTS if objects.shape[1] == len(JOINTS) else ()
    return [
        {"object": number}
        | class_entry(index, names)
        | {"score": point[2]}
        | dict(zip("xy", seen.pixels(point[:2]), strict=True))
        for number, points in enumerate(objects)
        for index, point in enumerate(points)
        if point[2] >= seen.threshold(POINT_THRESHOLD)
    ]


def read_pose(seen: Evidence) -> Answer | None:
    """A point is y, x and a score. Where there are several people, each one's points are followed by a box."""
    threshold = seen.threshold(POINT_THRESHOLD)
    reading = f"MoveNet's key points, from a score of {threshold:g}"
    for port, array in seen.outputs.items():
        is_single = array.shape == (1, 1, len(JOINTS), 3)
        if not (seen.is_told or (len(seen.outputs) == 1 and (is_single or array.shape == MULTIPOSE_SHAPE))):
            continue
        if array.ndim in (3, 4) and array.shape[-1] == 3:
            points = array.reshape(-1, *array.shape[-2:])[..., [1, 0, 2]]
            if are_probabilities(points[..., 2]) and (seen.is_told or abs(points).max() < 2):
                return seen.answer("pose", [port], reading, points=point_entries(seen, points))
        if array.ndim == 3 and array.shape[-1] == MULTIPOSE_SHAPE[-1] and are_probabilities(array[0, :, -1]):
            corners, scores = array[0][:, [-4, -5, -2, -3]], array[0, :, -1]
            rows = best_rows(corners, scores, threshold)[: seen.question.top]
            points = array[0, rows, :-5].reshape(len(rows), len(JOINTS), 3)[..., [1, 0, 2]]
            boxes = box_entries(seen, corners[rows], 0 * rows, scores[rows], ["person"])
            return seen.answer("pose", [port], reading, boxes=boxes, points=point_entries(seen, points))
    return None
