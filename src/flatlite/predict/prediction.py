"""What `Predictor.predict` gives: a model's answer as plain objects."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import StateError
from flatlite.predict.answers.answer import Answer

if TYPE_CHECKING:
    from PIL import Image

    from flatlite.data.pictures import Picture


class Category(NamedTuple):
    """A class that a classifier has scored. Its label is None if the model has no names."""

    index: int  # type: ignore[assignment]  # which hides the method of tuples
    label: str | None
    score: float


class Point(NamedTuple):
    """A key point, such as a wrist, in the picture's pixels. Its score is None if the model gives none."""

    index: int  # type: ignore[assignment]
    label: str | None
    score: float | None
    x: float
    y: float
    object: int  # which of the things in the picture it belongs to: that of the box at this place, if there are boxes


class Box(NamedTuple):
    """A thing that a detector has found, in the picture's pixels."""

    index: int  # type: ignore[assignment]
    label: str | None
    score: float
    left: float
    top: float
    right: float
    bottom: float


class Region(NamedTuple):
    """A class that a segmenter has found, with the share of the picture that it covers."""

    index: int  # type: ignore[assignment]
    label: str | None
    share: float


class Prediction:
    """A model's answer for one input. Each list has the best first, and is empty if the model gives no such thing."""

    def __init__(
        self, outputs: Mapping[str, Array], answer: Answer | None, picture: "Picture | None", notes: Sequence[str]
    ) -> None:
        self.outputs = dict(outputs)
        self.notes = list(dict.fromkeys(notes))
        self.kind = answer.kind if answer else None
        lists = answer.lists if answer else {}
        self.classes = [Category(**_fields(Category, entry)) for entry in lists.get("classes", ())]
        self.boxes = [Box(**_fields(Box, entry)) for entry in lists.get("boxes", ())]
        self.points = [Point(**_fields(Point, entry)) for entry in lists.get("points", ())]
        self.regions = [Region(**_fields(Region, entry)) for entry in lists.get("mask", ())]
        self._answer = answer
        self._picture = picture

    @cached_property
    def mask(self) -> Array | None:
        """Each pixel's class, as [height, width] of the picture. None unless the model is a segmenter."""
        if self._answer is None or self._answer.mask is None:
            return None
        from flatlite.predict.answers.masks import resized_mask

        return resized_mask(self._answer.mask, self._answer.size)

    def draw(self) -> "Image.Image":
        """A new RGB picture: the one that was given, upright, with the answer painted on it."""
        if self._picture is None:
            raise StateError("there is nothing to draw on, since the input was not one picture")
        if self._answer is None:
            raise StateError(
                "the outputs are not plainly boxes, a mask, key points or classes; if they are, give kind="
            )
        from flatlite.data.pictures import in_colour
        from flatlite.predict.answers.drawing import annotated

        return annotated(self._answer, in_colour(self._picture))

    def __repr__(self) -> str:
        lists = {"classes": self.classes, "boxes": self.boxes, "points": self.points, "regions": self.regions}
        shown = [f"{name}={entries}" for name, entries in lists.items() if entries]
        return f"Prediction({', '.join([f'outputs={list(self.outputs)}', *shown])})"


def _fields(record: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
    """An answer's entry as the fields of a record, with Python's numbers in place of NumPy's."""
    values = {name: entry.get(name) for name in record._fields}
    return {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}  # type: ignore[union-attr]
