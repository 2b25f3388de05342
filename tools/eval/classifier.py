"""A model seen as a classifier: which output has the scores, and what it makes of a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Settings
from flatlite.tools.io.inputs import Given
from flatlite.tools.io.sources import find_port
from flatlite.tools.loading import Endpoint, Port
from flatlite.tools.predict.job import Job
from flatlite.tools.predict.labels import Labels


class Verdict(NamedTuple):
    predicted: int
    rank: int  # of the true class, from 0
    score: np.float32
    true_score: np.float32


@dataclass
class Classifier:
    path: str
    endpoint: Endpoint
    output: Port
    size: int  # of the output
    names: Sequence[str] | None
    threshold: float = 0.5  # above which a lone score means the second class
    is_logit: bool = False

    @classmethod
    def of(
        cls, path: str, endpoint: Endpoint, labels: Labels | None, wanted: str | None, notes: list[str]
    ) -> "Classifier":
        endpoint.has_state()  # which works out the outputs' shapes
        shapes = {port: endpoint.graph.shape(port.index) for port in endpoint.outputs}
        sizes = {
            port: prod(shape[-1:])
            for port, shape in shapes.items()
            if (port.dtype.kind == "f" or port.scale is not None or port.dtype.itemsize == 1)
            and prod(shape[1:-1]) == 1
            and 0 not in shape
        }

        def names(port: Port) -> Sequence[str] | None:
            known = labels or Labels(port.about.labels)
            return (known.for_classes(2) if sizes[port] == 1 else None) or known.for_classes(sizes[port])

        listed = ", ".join(map(str, endpoint.outputs))
        found = [port for port in sizes if wanted is None or port is find_port(wanted, endpoint.outputs)]
        if not found:
            which = "no output is" if wanted is None else f"--scores {wanted} is not"
            raise ArgumentError(f"{which} a score for each class, as a classifier gives: the model has {listed}")
        named = [port for port in found if names(port)]
        if labels and not named:
            counts = " or ".join(str(max(2, sizes[port])) for port in found)
            raise ArgumentError(
                f"{labels.origin} has {sum(map(bool, labels.lines))} labels, but the model {counts} classes"
            )
        if len(named or found) > 1 or (len(shapes) > len(sizes) and not named and wanted is None):
            raise ArgumentError(f"say which output has the classes' scores with --scores NAME: the model has {listed}")
        (port,) = named or found
        if len(shapes) > 1:
            notes.append(f"the scores are the output {port.name!r}")
        return cls(path, endpoint, port, sizes[port], names(port))

    @property
    def class_count(self) -> int:
        return max(2, self.size)

    def scores(self, given: Mapping[Port, Given], settings: Settings, notes: list[str]) -> Array:
        if self.endpoint.has_state():  # no result may depend on the order of the samples
            self.endpoint.graph.reset()
        array = Job(self.endpoint, settings, None, None)(given, notes).arrays[self.output.name]
        if array.size > self.size and not any(getattr(value, "kind", "") == "sound" for _, value in given.values()):
            raise ArgumentError(f"it gives {array.size // self.size} rows of scores, so it is not one sample")
        if array.size > self.size:
            notes.append("the classes are ranked by their mean over the windows")
        if np.isnan(scores := array.reshape(-1, self.size).mean(axis=0, dtype=np.float32)).any():
            raise ArgumentError("a score is NaN")
        return np.asarray(scores)

    def settle_threshold(self, first_scores: Sequence[Array], threshold: float | None, notes: list[str]) -> None:
        self.is_logit = any(not 0 <= score <= 1 for (score,) in first_scores)
        self.threshold = threshold if threshold is not None else 0 if self.is_logit else 0.5
        kind = "a logit, as it leaves 0..1" if self.is_logit else "a probability"
        advice = "; if not, give --threshold" * (threshold is None)
        notes.append(f"{self.path} gives one score, taken for {kind}: above {self.threshold:g} means class 1{advice}")

    def verdict(self, scores: Array, truth: int) -> Verdict:
        """Of equal scores the first wins, as in `argmax`."""
        if self.size == 1:
            predicted, both = int(scores[0] > self.threshold), [(not self.is_logit) - scores[0], scores[0]]
            return Verdict(predicted, int(predicted != truth), both[predicted], both[truth])
        rank = np.count_nonzero(scores > scores[truth]) + np.count_nonzero(scores[:truth] == scores[truth])
        return Verdict(int(scores.argmax()), int(rank), scores.max(), scores[truth])
