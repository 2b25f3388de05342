"""Recognising the tool or the family that a model came from, by the marks that it leaves in the file."""

from typing import NamedTuple

from flatlite.data.ports import Endpoint, Port
from flatlite.predict.answers.anchors import FACE_DETECTOR
from flatlite.predict.answers.answer import MULTIPOSE_SHAPE
from flatlite.predict.answers.poses import SINGLE_POSE_SHAPE
from flatlite.predict.answers.yolo import ANCHORS, cell_counts
from flatlite.predict.fitting import Fit

LETTERBOX = Fit("pad", padding=114, antialias=False)


class Exporter(NamedTuple):
    """Where a model came from, and how that fits pictures."""

    name: str
    fit: Fit


def exporter_of(endpoint: Endpoint, port: Port) -> Exporter | None:
    """The origin of a model whose input `port` takes pictures, if its file shows one."""
    note = endpoint.export
    if note.task == "classify":
        return Exporter("Ultralytics", Fit("crop"))
    if note.is_rt_detr:
        return Exporter("Ultralytics", LETTERBOX._replace(method="stretch"))
    if endpoint.metadata and FACE_DETECTOR in endpoint.metadata.custom:
        return Exporter("MediaPipe", Fit("pad", antialias=False))
    shapes = [output.shape for output in endpoint.outputs]
    if shapes in ([SINGLE_POSE_SHAPE], [MULTIPOSE_SHAPE]):
        return Exporter("MoveNet", Fit("pad"))
    if note.task:
        return Exporter("Ultralytics", LETTERBOX)
    tables = [shape for shape in shapes if len(shape) == 3]
    if len(port.shape) == 4 and len(tables) == 1:
        cells = cell_counts(*(port.shape[1:3] if port.shape[3] <= 4 else port.shape[2:]))
        if set(tables[0]) & (cells | {ANCHORS * count for count in cells}):
            return Exporter("YOLO", LETTERBOX)
    return None
