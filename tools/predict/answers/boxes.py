"""Boxes, and those of an SSD."""

from collections.abc import Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.tools.loading import Port
from flatlite.tools.predict.answers.answer import Answer, Entries
from flatlite.tools.predict.answers.evidence import Evidence
from flatlite.tools.predict.labels import as_classes, class_entry


def best_rows(corners: Array, scores: Array, threshold: float) -> Array:
    """Of the boxes that reach the threshold and cover some of the picture, which padding does not; best first."""
    inside = corners.clip(0, 1)
    rows = np.flatnonzero((scores >= threshold) & (inside[:, 2:] > inside[:, :2]).all(axis=1))
    return rows[np.argsort(-scores[rows], kind="stable")]


def box_entries(seen: Evidence, corners: Array, classes: Array, scores: Array, names: Sequence[str]) -> Entries:
    """`corners` are left, top, right and bottom, as fractions of the picture."""
    return [
        class_entry(index, names)
        | {"score": score}
        | dict(zip(("left", "top", "right", "bottom"), seen.pixels(box), strict=True))
        for box, index, score in zip(corners, as_classes(classes), scores, strict=True)
    ]


def read_ssd(seen: Evidence) -> Answer | None:
    """Converters shuffle the outputs, so each is known by its place in the post-processing op."""
    places, count = dict[int, Port](), 0
    for port in seen.outputs:
        op, place = seen.origin(port)
        if op and op.name == "TFLite_Detection_PostProcess":
            places[place], count = port, int(op.options["num_classes"])
    if not places and seen.is_told:
        places = _by_shape(seen)
    if not places.keys() >= {0, 1, 2}:
        return None
    boxes, classes, scores = (seen.outputs[places[place]].reshape(-1) for place in range(3))
    if boxes.size != 4 * scores.size or classes.size != scores.size:
        return None
    corners, threshold = boxes.reshape(-1, 4)[:, [1, 0, 3, 2]], seen.threshold(0.5)
    rows = best_rows(corners, scores, threshold)
    if 3 in places and not count:  # only the op is known to pad with zeros
        rows = rows[rows < seen.outputs[places[3]].item()]
    rows = rows[: seen.question.top]

    known = seen.labels or max(map(seen.known, places.values()), key=lambda labels: len(labels.lines))
    names = known.for_classes(count) if count else known.lines
    if names is None and known.lines:
        seen.notes.append(f"{known.origin} has {len(known.lines)} labels for {count} classes, so names may be wrong")
    entries = box_entries(seen, corners[rows], classes[rows], scores[rows], names or known.lines)
    ports = [places[place] for place in sorted(places)]
    return seen.answer("ssd", ports, f"an SSD's boxes, from a score of {threshold:g}", boxes=entries)


def _by_shape(seen: Evidence) -> dict[int, Port]:
    """Boxes of [1, N, 4], classes and scores of [1, N], and maybe their number. Classes are whole numbers."""
    for boxes, array in seen.outputs.items():
        lists = [port for port, other in seen.outputs.items() if other.shape == array.shape[:-1]]
        if array.ndim == 3 and array.shape[-1] == 4 and len(lists) == 2:
            lists.sort(key=lambda port: bool((seen.outputs[port] % 1).any()))
            counts = [port for port, other in seen.outputs.items() if other.size == 1 and port not in lists]
            return dict(enumerate([boxes, *lists, *counts[:1]]))
    return {}
