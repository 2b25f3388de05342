"""Recognising the tool or the family that a model came from, by the marks that it leaves in the file.

What each does to a picture is what its own prediction code does. A file's name is never a mark.
"""

import re
from typing import NamedTuple

from flatlite.data.ports import Endpoint, Port
from flatlite.predict.answers.anchors import FACE_DETECTOR
from flatlite.predict.answers.answer import MULTIPOSE_SHAPE
from flatlite.predict.answers.poses import SINGLE_POSE_SHAPE
from flatlite.predict.answers.yolo import ANCHORS, cell_counts
from flatlite.predict.fitting import Fit
from flatlite.predict.layouts import layout_of

LETTERBOX = Fit("pad", padding=114, antialias=False)
END_TO_END_TABLE = (1, 300, 6)  # the output of a YOLO that chooses its own boxes
MIN_TELLING_CANDIDATES = 256  # a shorter axis could match a count of cells by chance

# Teachable Machine joins two nested Sequential models in TensorFlow.js, whose names for layers survive conversion.
NESTED_MODEL_INPUT = re.compile(r"(serving_default_)?sequential_\d+_input(:0)?")
NESTED_MODEL_OUTPUT = re.compile(r"sequential_\d+")
TFJS_DENSE_LAYER = re.compile(r"\bdense_Dense\d+\b")
TEACHABLE_MACHINE_HEAD = ["MEAN", "FULLY_CONNECTED", "FULLY_CONNECTED", "SOFTMAX"]
TEACHABLE_MACHINE_INPUT = (1, 224, 224, 3)
TEACHABLE_MACHINE_WEIGHTS = (100, 1280)  # of the hidden layer, on MobileNetV2's features


class Exporter(NamedTuple):
    """What a model's origin says about its pictures."""

    mark: str  # what shows that origin, as words to follow "because"
    fit: Fit
    pixels: str | None = None  # a key of USUAL_RANGES, if the origin tells
    is_certain: bool = True  # False if the graph's own evidence of a range is stronger


def exporter_of(endpoint: Endpoint, port: Port) -> Exporter | None:
    """The origin of a model whose input `port` takes pictures, if its file shows one."""
    layout = layout_of(port)
    if layout is None or len(port.shape) != 4:
        return None
    size = port.shape[layout.width_axis], port.shape[layout.height_axis]
    return (
        _ultralytics(endpoint, size)
        or _teachable_machine(endpoint, port)
        or _mediapipe(endpoint)
        or _movenet(endpoint)
        or _yolo(endpoint, size)
    )


def _ultralytics(endpoint: Endpoint, size: tuple[int, int]) -> Exporter | None:
    """An export with Ultralytics' note. All take 0..1, even its classifiers, whose mean is 0 and std 1."""
    note = endpoint.export
    if not note.task:  # YOLOv5's notes name none, and its classifiers have another range
        return None
    if note.task == "classify":
        width, height = size
        return Exporter("it is a classifier from Ultralytics", Fit("crop" if width == height else "stretch"), "0..1")
    if note.is_rt_detr:
        return Exporter("it is an RT-DETR from Ultralytics", LETTERBOX._replace(method="stretch"), "0..1")
    return Exporter("it is a YOLO from Ultralytics", LETTERBOX, "0..1")


def _teachable_machine(endpoint: Endpoint, port: Port) -> Exporter | None:
    """An image model of Teachable Machine: by its layers' names or, if the converter dropped those, by its head."""
    if not any(map(NESTED_MODEL_INPUT.fullmatch, port.names)):
        return None
    subgraph = endpoint.graph.subgraph
    has_layer_names = any(TFJS_DENSE_LAYER.search(tensor.name) for tensor in subgraph.tensors)
    op_names = [op.name for op in subgraph.operators if op.name not in ("QUANTIZE", "DEQUANTIZE")]
    has_head = (
        port.shape == TEACHABLE_MACHINE_INPUT
        and any(NESTED_MODEL_OUTPUT.fullmatch(name) for output in endpoint.outputs for name in output.names)
        and op_names[-len(TEACHABLE_MACHINE_HEAD) :] == TEACHABLE_MACHINE_HEAD
        and any(tensor.shape == TEACHABLE_MACHINE_WEIGHTS for tensor in subgraph.tensors)
    )
    if has_layer_names or has_head:
        return Exporter("it has the layers of a model from Teachable Machine", Fit("crop"), "-1..1")
    return None


def _mediapipe(endpoint: Endpoint) -> Exporter | None:
    """One of MediaPipe's face detectors, whose metadata has its range."""
    if endpoint.metadata and FACE_DETECTOR in endpoint.metadata.custom:
        return Exporter("it is a face detector from MediaPipe", Fit("pad", antialias=False))
    return None


def _movenet(endpoint: Endpoint) -> Exporter | None:
    """MoveNet, which is padded with black. Its graph shows its range."""
    if [output.shape for output in endpoint.outputs] in ([SINGLE_POSE_SHAPE], [MULTIPOSE_SHAPE]):
        return Exporter("it has the output of MoveNet", Fit("pad"))
    return None


def _yolo(endpoint: Endpoint, size: tuple[int, int]) -> Exporter | None:
    """A YOLO with no note, by its one table of candidates.

    All are padded, but not all take 0..1. Those do that have a row for each anchor (YOLOv3 to v7), or a column for each
    cell (YOLOv8 on). YOLOX, which takes 0..255, has a row for each cell, and starts by slicing its input.
    """
    tables = [output.shape for output in endpoint.outputs if len(output.shape) == 3]
    if len(tables) != 1:
        return None
    (table,) = tables
    _, rows, columns = table
    cells = cell_counts(*size)
    anchors = {ANCHORS * count for count in cells}
    if not ({rows, columns} & (cells | anchors) or table == END_TO_END_TABLE):
        return None

    first_ops = endpoint.graph.subgraph.operators[:4]
    starts_by_slicing = any(op.name in ("STRIDED_SLICE", "SPACE_TO_DEPTH", "GATHER") for op in first_ops)
    has_telling_layout = (rows in anchors or columns in cells) and max(rows, columns) >= MIN_TELLING_CANDIDATES
    pixels = "0..1" if has_telling_layout and not starts_by_slicing else None
    return Exporter("it has the output of a YOLO", LETTERBOX, pixels, is_certain=False)
