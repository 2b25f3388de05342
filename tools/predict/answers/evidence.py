"""All that can tell what a model's outputs mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flatlite.base.arrays import Array
from flatlite.schema.model import Operator
from flatlite.tools.loading import Endpoint, Port
from flatlite.tools.predict.answers.answer import Answer, Entries, Question
from flatlite.tools.predict.labels import Labels

# The ops that leave what a value means as it is.
NEUTRAL = {"CAST", "DEQUANTIZE", "QUANTIZE", "EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE"}
NEUTRAL |= {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}


@dataclass
class Evidence:
    endpoint: Endpoint
    outputs: dict[Port, Array]  # real values
    size: tuple[int, int]  # the picture's width and height
    input_size: tuple[int, int]  # those that the model saw
    labels: Labels | None
    question: Question
    notes: list[str]

    @property
    def is_told(self) -> bool:
        """The user has named the kind, so outputs only have to fit it."""
        return self.question.kind is not None

    def threshold(self, default: float) -> float:
        return default if self.question.threshold is None else self.question.threshold

    @cached_property
    def _makers(self) -> dict[int, Operator]:
        return {index: op for op in self.endpoint.graph.subgraph.operators for index in op.outputs}

    def origin(self, port: Port) -> tuple[Operator | None, int]:
        """The op that computed an output's values, and which of its results they are."""
        index = port.index
        for _ in self._makers:
            if (op := self._makers.get(index)) is None:
                break
            if op.name not in NEUTRAL:
                return op, op.outputs.index(index)
            index = op.inputs[0]
        return None, 0

    def last_op(self, port: Port) -> str | None:
        op, _ = self.origin(port)
        return op.name if op else None

    def known(self, port: Port) -> Labels:
        return self.labels or Labels(port.about.labels)

    def names(self, known: Labels, count: int) -> Sequence[str]:
        """A list of the user's that fits no output is refused, and a wrong one of the model's is left out."""
        names, sizes = known.for_classes(count), [array.shape[-1] for array in self.outputs.values() if array.ndim]
        if names is None and self.labels and not (len(sizes) > 1 and any(map(known.for_classes, sizes))):
            raise self.labels.misfit(str(count))
        return names or ()

    def answer(
        self, kind: str, ports: Sequence[Port], reading: str, mask: Array | None = None, /, **lists: Entries
    ) -> Answer:
        advice = "" if self.is_told else "; if it is something else, give --kind"
        self.notes.append(f"{ports[0].name}: read as {reading}{advice}")
        return Answer(kind, self.size, [port.name for port in ports], lists, mask)

    def pixels(self, fractions: Array) -> list[float]:
        """Pairs of x and y, as fractions of the picture, in its pixels and within it."""
        pairs = np.nan_to_num(fractions).astype(float).reshape(-1, 2)
        return list(map(float, (pairs.clip(0, 1) * self.size).round(1).flat))
