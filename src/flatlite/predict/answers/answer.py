"""What is asked about a picture, and the answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.ports import Endpoint

YOLO_KINDS = ("yolov5", "yolov8", "yolo-pose", "yolo-nms", "rt-detr")
KINDS = ("ssd", "mediapipe", *YOLO_KINDS, "pose", "mask", "classes")
BOX_SIDES = ("left", "top", "right", "bottom")
# The lists that an answer may have, and the fields of their entries.
COLUMNS = {
    "boxes": ("index", "label", "score", *BOX_SIDES),
    "points": ("object", "index", "label", "score", "x", "y"),
    "mask": ("index", "label", "share"),
    "classes": ("index", "label", "score"),
}
MULTIPOSE_SHAPE = (1, 6, 56)  # for each of six people, 17 points and a box

Entries = list[dict[str, Any]]


class Question(NamedTuple):
    """The user's options for decoding a model's outputs about a picture."""

    kind: str | None = None  # one of KINDS, "none", or None to work it out
    threshold: float | None = None  # None for the kind's own default
    top: int | None = None
    is_required: bool = False  # then to have no answer is an error
    files: Mapping[str, str] = {}  # the suffixes of the pictures to make, by "--draw" or "--mask"
    includes_classes: bool = False  # a ranking of scores is an answer too, whatever the input was

    @classmethod
    def parse(cls, kind: str | None, threshold: float | None, top: int | None) -> "Question":
        """The question that the options of these names ask. To name a kind is to require an answer."""
        if kind is not None:
            kind = str(kind).lower()
        if kind not in (None, "none", *KINDS):
            raise ArgumentError(f"--kind takes {', '.join(KINDS)} or none, not {kind!r}")
        if threshold is not None and math.isnan(threshold):
            raise ArgumentError("--threshold takes a number")
        return cls(kind, threshold, top, is_required=kind in KINDS)


class Answer(NamedTuple):
    """What a model found in a picture: boxes, key points, a mask or classes. Positions are in the picture's pixels."""

    kind: str  # one of KINDS
    size: tuple[int, int]  # the upright picture's width and height
    outputs: Sequence[str]  # the names of those that it was read from
    lists: dict[str, Entries]  # by the keys of COLUMNS
    mask: Array | None = None  # class numbers over the whole picture, at about the model's resolution
    rankings: Mapping[str, Entries] = {}  # of outputs whose own ranking would be of the input, and not of the picture

    def fields(self) -> dict[str, Any]:
        """The answer as a JSON object."""
        width, height = self.size
        return {"kind": self.kind, "width": width, "height": height} | self.lists

    def columns(self) -> list[str]:
        """The header of the answer as a table: the fields of all its lists, each once."""
        columns: list[str] = []
        for name, fields in COLUMNS.items():
            if name in self.lists:
                columns += [field for field in fields if field not in columns]
        return columns

    def rows(self) -> Iterator[dict[str, Any]]:
        """The answer as a table: a row for each entry, with None in the columns that it lacks.

        Where there are points too, a box has their `object`, which is its own place in the list.
        """
        columns = self.columns()
        for entries in self.lists.values():
            for position, entry in enumerate(entries):
                cells = {"object": position} | entry
                yield {column: cells.get(column) for column in columns}


def settle_multipose_size(endpoint: Endpoint) -> None:
    """Give MoveNet MultiPose an input of 256 by 256, and leave other models as they are.

    It leaves its size free, but needs multiples of 32, and is made for about 256.
    """
    if [port.shape for port in endpoint.outputs] != [MULTIPOSE_SHAPE]:
        return
    inputs = []
    for port in endpoint.inputs:
        if port.shape == (1, 1, 1, 3) and -1 in port.pattern[1:]:
            port = replace(port, shape=(1, 256, 256, 3))
        inputs.append(port)
    endpoint.inputs = inputs
