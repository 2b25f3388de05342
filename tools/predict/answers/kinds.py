"""Which kind of answer a model gives."""

from flatlite.base.errors import ArgumentError
from flatlite.tools.predict.answers.answer import KINDS, Answer
from flatlite.tools.predict.answers.boxes import read_ssd
from flatlite.tools.predict.answers.evidence import Evidence
from flatlite.tools.predict.answers.masks import read_mask
from flatlite.tools.predict.answers.poses import read_pose
from flatlite.tools.predict.answers.yolo import read_yolo
from flatlite.tools.predict.labels import DEFAULT_TOP, best_of


def read_classes(seen: Evidence) -> Answer | None:
    """Only on request, as a classifier's outputs are ranked anyway."""
    question = seen.question
    for port, array in seen.outputs.items() if question.is_required else ():
        is_implied = seen.is_told or question.top or seen.last_op(port) in ("SOFTMAX", "LOGISTIC")
        is_list = array.ndim and array.size == array.shape[-1]
        is_only = len(seen.outputs) == 1
        is_named = seen.known(port).for_classes(array.size)
        if is_list and (is_named or (is_implied and is_only) or (seen.is_told and not seen.labels)):
            best = best_of(array.reshape(-1), seen.names(seen.known(port), array.size), question.top or DEFAULT_TOP)
            classes = [entry for entry in best if entry["score"] >= seen.threshold(-float("inf"))]
            return seen.answer("classes", [port], "a score for each class", classes=classes)
    return None


READERS = {"ssd": read_ssd, "pose": read_pose, "yolo": read_yolo, "mask": read_mask, "classes": read_classes}


def find_answer(seen: Evidence) -> Answer | None:
    kind = seen.question.kind
    for family, read in READERS.items():  # --kind none is of no family
        if (kind is None or kind.startswith(family)) and (answer := read(seen)):
            return answer
    if not seen.question.is_required:
        return None
    shapes = ", ".join(str(list(array.shape)) for array in seen.outputs.values()) or "none"
    if kind:
        raise ArgumentError(f"--kind {kind} does not fit the shapes or the values of the model's outputs ({shapes})")
    raise ArgumentError(
        f"the model's outputs ({shapes}) are not plainly boxes, a mask, key points or classes: if they are, give "
        f"--kind with one of {', '.join(KINDS)}"
    )
