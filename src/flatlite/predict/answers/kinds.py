"""Finding which kind of answer a model gives, by trying the reader of each kind in order."""

import math

from flatlite.base.errors import ArgumentError
from flatlite.data.ports import Port
from flatlite.predict.answers.answer import KINDS, YOLO_KINDS, Answer
from flatlite.predict.answers.boxes import read_ssd
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.answers.masks import read_mask
from flatlite.predict.answers.mediapipe import read_mediapipe
from flatlite.predict.answers.poses import read_pose
from flatlite.predict.answers.yolo import read_yolo
from flatlite.predict.calibration import calibrated
from flatlite.predict.ranking import DEFAULT_TOP, top_classes


def read_classes(evidence: Evidence) -> Answer | None:
    """The best classes of a classifier, or None if no output is a list of class scores.

    This is an answer only when one is required, as a classifier's outputs are ranked anyway.
    """
    if not evidence.question.is_required:
        return None
    for port, array in evidence.outputs.items():
        if _holds_class_scores(evidence, port):
            names = evidence.class_names(evidence.labels_of(port), array.size)
            scores = calibrated(array.reshape(-1), port, evidence.notes)
            best = top_classes(scores, names, evidence.question.top or DEFAULT_TOP)
            threshold = evidence.threshold(-math.inf)
            entries = [entry for entry in best if entry["score"] >= threshold]
            return evidence.make_answer("classes", [port], "a score for each class", {"classes": entries})
    return None


def _holds_class_scores(evidence: Evidence, port: Port) -> bool:
    """Whether an output is one vector, and its labels, its last op or the user's options say that it scores classes."""
    array = evidence.outputs[port]
    if not array.ndim or array.size != array.shape[-1]:
        return False
    if evidence.labels_of(port).for_classes(array.size):
        return True
    if evidence.kind_is_given and not evidence.labels:
        return True
    if len(evidence.outputs) > 1:
        return False
    return evidence.kind_is_given or bool(evidence.question.top) or evidence.last_op(port) in ("SOFTMAX", "LOGISTIC")


# Each reader, with the kinds that it gives. "--kind none" is for none of them.
READERS = {
    read_ssd: ("ssd",),
    read_mediapipe: ("mediapipe",),
    read_pose: ("pose",),
    read_yolo: YOLO_KINDS,
    read_mask: ("mask",),
    read_classes: ("classes",),
}


def find_answer(evidence: Evidence) -> Answer | None:
    """The answer of the first reader that recognises the outputs. None if none does, unless an answer is required."""
    kind = evidence.question.kind
    for read, kinds in READERS.items():
        if kind is not None and kind not in kinds:
            continue
        if answer := read(evidence):
            return answer
    if not evidence.question.is_required:
        return None

    shapes = ", ".join(str(list(array.shape)) for array in evidence.outputs.values()) or "none"
    if kind:
        raise ArgumentError(f"--kind {kind} does not fit the shapes or the values of the model's outputs ({shapes})")
    raise ArgumentError(
        f"the model's outputs ({shapes}) are not plainly boxes, a mask, key points or classes: if they are, give "
        f"--kind with one of {', '.join(KINDS)}"
    )
