"""A model seen as a classifier: which output has the scores, and what it makes of a sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint, Port
from flatlite.data.sources import find_port
from flatlite.predict.calibration import calibrated
from flatlite.predict.inputs import Given, Media
from flatlite.predict.job import Job
from flatlite.predict.labels import Labels


class Verdict(NamedTuple):
    """One model's answer to one sample, held against the sample's true class."""

    predicted: int
    rank: int  # of the true class, from 0
    score: np.float32  # of the predicted class
    true_score: np.float32

    @property
    def is_right(self) -> bool:
        return self.rank == 0


@dataclass
class Classifier:
    """A model with one output that scores each class. A lone score stands for two classes, split at `threshold`."""

    path: str
    endpoint: Endpoint
    output: Port
    score_count: int
    names: Sequence[str] | None  # of the classes
    threshold: float = 0.5  # above which a lone score means the second class
    is_logit: bool = False  # a lone score is not a probability

    @classmethod
    def of(
        cls, path: str, endpoint: Endpoint, labels: Labels | None, wanted: str | None, notes: list[str]
    ) -> "Classifier":
        """Find the output with the scores: the one that `--scores` names (`wanted`), or that the labels fit.

        With neither, the model must have just one output.
        """
        endpoint.has_state()  # which works out the outputs' shapes
        score_counts = {}
        for port in endpoint.outputs:
            shape = endpoint.graph.shape(port.index)
            if _could_hold_scores(port, shape):
                score_counts[port] = prod(shape[-1:])

        all_outputs = ", ".join(map(str, endpoint.outputs))
        candidates = [port for port in score_counts if wanted is None or port is find_port(wanted, endpoint.outputs)]
        if not candidates:
            which = "no output is" if wanted is None else f"--scores {wanted} is not"
            raise ArgumentError(f"{which} a score for each class, as a classifier gives: the model has {all_outputs}")

        names = {port: _class_names(labels or Labels(port.about.labels), score_counts[port]) for port in candidates}
        named = [port for port in candidates if names[port]]
        if labels and not named:
            label_count = sum(1 for line in labels.lines if line)
            class_counts = " or ".join(str(max(2, score_counts[port])) for port in candidates)
            raise ArgumentError(f"{labels.origin} has {label_count} labels, but the model {class_counts} classes")

        candidates = named or candidates
        has_several_outputs = len(endpoint.outputs) > 1
        is_a_guess = has_several_outputs and not named and wanted is None
        if len(candidates) > 1 or is_a_guess:
            raise ArgumentError(
                f"say which output has the classes' scores with --scores NAME: the model has {all_outputs}"
            )
        output = candidates[0]
        if has_several_outputs:
            notes.append(f"the scores are the output {output.name!r}")
        return cls(path, endpoint, output, score_counts[output], names[output])

    @property
    def class_count(self) -> int:
        return max(2, self.score_count)

    def scores(self, given: Mapping[Port, Given], settings: ConversionOptions, notes: list[str]) -> Array:
        """Run one sample, and return its real scores. Those of a long clip are the mean over its windows."""
        if self.endpoint.has_state():  # no result may depend on the order of the samples
            self.endpoint.graph.reset()
        result = Job(self.endpoint, settings, labels=None, top=None)(given, notes)
        array = result.arrays[self.output.name]
        if array.size > self.score_count:
            is_sound = any(isinstance(each.value, Media) and each.value.kind == "sound" for each in given.values())
            if not is_sound:
                raise ArgumentError(
                    f"it gives {array.size // self.score_count} rows of scores, so it is not one sample"
                )
            notes.append("the classes are ranked by their mean over the windows")
        scores = array.reshape(-1, self.score_count).mean(axis=0, dtype=np.float32)
        if np.isnan(scores).any():
            raise ArgumentError("a score is NaN")
        return calibrated(np.asarray(scores), self.output, notes)

    def settle_threshold(self, first_scores: Sequence[Array], threshold: float | None, notes: list[str]) -> None:
        """Tell from the first samples whether a lone score is a logit, and set the threshold, unless one is given."""
        self.is_logit = any(not 0 <= score <= 1 for (score,) in first_scores)
        if threshold is None:
            self.threshold = 0 if self.is_logit else 0.5
            advice = "; if not, give --threshold"
        else:
            self.threshold = threshold
            advice = ""
        kind = "a logit, as it leaves 0..1" if self.is_logit else "a probability"
        notes.append(f"{self.path} gives one score, taken for {kind}: above {self.threshold:g} means class 1{advice}")

    def verdict(self, scores: Array, truth: int) -> Verdict:
        """Rank the true class among the scores. Of equal scores the first wins, as in `argmax`."""
        if self.score_count == 1:
            return self._binary_verdict(scores[0], truth)
        higher = np.count_nonzero(scores > scores[truth])
        equal_and_earlier = np.count_nonzero(scores[:truth] == scores[truth])
        return Verdict(int(scores.argmax()), int(higher + equal_and_earlier), scores.max(), scores[truth])

    def _binary_verdict(self, score: np.float32, truth: int) -> Verdict:
        """The verdict for a lone score, which is that of class 1. Class 0 has its complement."""
        complement = 0 - score if self.is_logit else 1 - score
        class_scores = [complement, score]
        predicted = 1 if score > self.threshold else 0
        rank = 0 if predicted == truth else 1
        return Verdict(predicted, rank, class_scores[predicted], class_scores[truth])


def _could_hold_scores(port: Port, shape: Shape) -> bool:
    """Whether an output has one row for each sample, of floats, quantised values or bytes, and not of indices."""
    has_score_type = port.dtype.kind == "f" or port.scale is not None or port.dtype.itemsize == 1
    return has_score_type and prod(shape[1:-1]) == 1 and 0 not in shape


def _class_names(labels: Labels, score_count: int) -> Sequence[str] | None:
    """The names for an output with so many scores, if the labels fit it. A lone score may have two, or one."""
    if score_count == 1:
        return labels.for_classes(2) or labels.for_classes(1)
    return labels.for_classes(score_count)
