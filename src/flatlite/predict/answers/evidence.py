"""All that can tell what a model's outputs mean, gathered for the readers of answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.ports import Endpoint, Port
from flatlite.predict.answers.answer import Answer, Entries, Question
from flatlite.predict.fitting import Placement
from flatlite.predict.labels import Labels
from flatlite.schema.model import Operator
from flatlite.schema.ultralytics import ExportNote

# The ops that leave what a value means as it is.
NEUTRAL_OPS = {
    *("CAST", "DEQUANTIZE", "QUANTIZE"),
    *("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
}


@dataclass
class Evidence:
    """One run of a model on a picture, as a reader sees it: the outputs, the graph, the labels and the user's options.

    A model's file seldom says whether an output holds boxes, a mask or key points, so readers judge that from these.
    """

    endpoint: Endpoint
    outputs: dict[Port, Array]  # real values in float32, of those outputs that hold any numbers
    picture_size: tuple[int, int]  # the upright picture's width and height
    placement: Placement  # of the picture on the model's input
    labels: Labels | None  # the user's
    question: Question
    notes: list[str]

    @property
    def input_size(self) -> tuple[int, int]:
        """The width and height that the model saw."""
        return self.placement.input_size

    @property
    def export(self) -> ExportNote:
        return self.endpoint.export

    @property
    def kind_is_given(self) -> bool:
        """Whether the user has named the kind, so that the outputs only have to fit it, and not to suggest it."""
        return self.question.kind is not None

    def threshold(self, default: float) -> float:
        """The user's threshold, or else the default for the kind."""
        return default if self.question.threshold is None else self.question.threshold

    @cached_property
    def _producers(self) -> dict[int, Operator]:
        """The op that writes each tensor, by the tensor's index."""
        return {index: op for op in self.endpoint.graph.subgraph.operators for index in op.outputs}

    def producer(self, port: Port) -> tuple[Operator | None, int]:
        """The op that computed an output's values, if any, and which of its results they are.

        It looks back through neutral ops.
        """
        index = port.index
        for _ in range(len(self._producers)):  # bounded, in case the graph has a cycle
            op = self._producers.get(index)
            if op is None:
                break
            if op.name not in NEUTRAL_OPS:
                return op, op.outputs.index(index)
            index = op.inputs[0]
        return None, 0

    def last_op(self, port: Port) -> str | None:
        """The name of an output's `producer`."""
        op, _ = self.producer(port)
        return op.name if op else None

    def labels_of(self, port: Port) -> Labels:
        """The user's labels, or else those of an output in the model's metadata, which may be empty."""
        return self.labels or Labels(port.about.labels)

    def class_names(self, labels: Labels, count: int) -> Sequence[str]:
        """The names of `count` classes, or none if the labels do not fit that many.

        A list of the user's that fits no output is refused, and a wrong one of the model's is left out.
        """
        names = labels.for_classes(count)
        if names is None and self.labels:
            last_axes = [array.shape[-1] for array in self.outputs.values() if array.ndim]
            fits_another_output = len(last_axes) > 1 and any(map(labels.for_classes, last_axes))
            if not fits_another_output:
                raise self.labels.misfit(str(count))
        return names or ()

    def detector_names(self, labels: Labels, count: int, classes: Array | None = None) -> Sequence[str]:
        """The names of a detector's `count` classes. One name too few or too many would shift all that follow it.

        A list of the user's that cannot fit is refused, and a wrong one of the model's is left out.
        If the model does not tell its number of classes, `count` is 0, and the list must name all of these `classes`.
        """
        if not any(labels.lines):
            return ()
        if count:
            names = labels.for_classes(count)
            size = str(count)
        else:
            least_count = 0 if classes is None else int(classes.max(initial=-1)) + 1
            names = labels.lines if len(labels.lines) >= least_count else None
            size = f"at least {least_count}"
        if names is None and self.labels:
            raise self.labels.misfit(size)
        if names is None:
            self.notes.append(f"the model's own {len(labels.lines)} labels are not used, since it has {size} classes")
        return names or ()

    def decline(self, reason: str) -> None:
        """Say why outputs that a reader knows give no answer: as an error if one is required, or else in a note."""
        if self.question.is_required:
            raise ArgumentError(f"{reason}; its outputs are given as they are if no answer is asked for")
        self.notes.append(reason)

    def make_answer(
        self, kind: str, ports: Sequence[Port], description: str, lists: dict[str, Entries], mask: Array | None = None
    ) -> Answer:
        """The answer that was read from the outputs `ports`. A note tells the user what they were read as."""
        advice = "" if self.kind_is_given else "; if it is something else, give --kind"
        self.notes.append(f"{ports[0].name}: read as {description}{advice}")
        return Answer(kind, self.picture_size, [port.name for port in ports], lists, mask)

    def to_pixels(self, fractions: Array) -> list[float]:
        """Convert x, y, x, y... from fractions of the input to the picture's pixels, clamped and rounded to a tenth."""
        pairs = np.nan_to_num(self.placement.to_picture(fractions)).reshape(-1, 2)
        pixels = pairs.clip(0, 1) * self.picture_size
        return [float(value) for value in pixels.round(1).flat]
