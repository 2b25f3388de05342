"""What is asked about a picture, and the answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.tools.loading import Endpoint

KINDS = ("ssd", "yolov5", "yolov8", "yolo-pose", "yolo-nms", "pose", "mask", "classes")
COLUMNS = {
    "boxes": ("index", "label", "score", "left", "top", "right", "bottom"),
    "points": ("object", "index", "label", "score", "x", "y"),
    "mask": ("index", "label", "share"),
    "classes": ("index", "label", "score"),
}
MULTIPOSE_SHAPE = (1, 6, 56)  # for each of six people, 17 points and a box

Entries = list[dict[str, Any]]


class Question(NamedTuple):
    kind: str | None = None  # None to work it out
    threshold: float | None = None
    top: int | None = None
    is_required: bool = False  # then to have no answer is an error
    files: Mapping[str, str] = {}  # the suffixes of the pictures to make, by "--draw" or "--mask"


class Answer(NamedTuple):
    kind: str
    size: tuple[int, int]  # the upright picture's width and height
    outputs: Sequence[str]  # those that it was read from
    lists: dict[str, Entries]  # by the keys of COLUMNS
    mask: Array | None = None  # class numbers, at the model's resolution

    def fields(self) -> dict[str, Any]:
        return {"kind": self.kind, "width": self.size[0], "height": self.size[1]} | self.lists

    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for name in COLUMNS if name in self.lists for column in COLUMNS[name]))

    def rows(self) -> Iterator[dict[str, Any]]:
        """Where there are points too, a box has their `object`, which is its own place in the list."""
        columns = self.columns()
        for entries in self.lists.values():
            for number, entry in enumerate(entries):
                yield {column: ({"object": number} | entry).get(column) for column in columns}


def settle_multipose_size(endpoint: Endpoint) -> None:
    """MoveNet for several people leaves its size free, but needs multiples of 32, and is made for about 256."""
    if [port.shape for port in endpoint.outputs] == [MULTIPOSE_SHAPE]:
        endpoint.inputs = [
            replace(port, shape=(1, 256, 256, 3)) if port.shape == (1, 1, 1, 3) and -1 in port.pattern[1:] else port
            for port in endpoint.inputs
        ]
