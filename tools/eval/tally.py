"""Adding up the results of `eval` into its figures, in memory that does not grow with the samples."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

from flatlite.tools.eval.classifier import Verdict
from flatlite.tools.eval.judge import Judgement

TOP_K = 5  # of the top-5 accuracy


def record(judgement: Judgement, names: Sequence[str], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """One sample's result as plain data, for `-o` and `--json`. A second verdict goes under "vs"."""
    fields: dict[str, Any] = {"input": judgement.key, "label": names[judgement.truth], "index": judgement.truth}
    fields |= _prediction(verdicts[0], names)
    if len(verdicts) > 1:
        fields["vs"] = _prediction(verdicts[1], names)
    return fields


def _prediction(verdict: Verdict, names: Sequence[str]) -> dict[str, Any]:
    return {
        "predicted": names[verdict.predicted],
        "predicted_index": verdict.predicted,
        "score": verdict.score,
        "true_score": verdict.true_score,
    }


class Tally:
    """One model's running totals: its confusion matrix, its top-5 hits, and up to `max_kept` of its worst mistakes."""

    def __init__(self, names: Sequence[str], max_kept: int) -> None:
        self._names = names
        self._max_kept = max_kept
        self._count = 0
        self._top_k_hits = 0
        # A min-heap by how far the predicted class led the true one. Of equal mistakes the later one is dropped first.
        self._worst: list[tuple[float, int, dict[str, Any]]] = []
        self.confusion: Counter[tuple[int, int]] = Counter()  # by the true class and the predicted one

    def add(self, judgement: Judgement, verdict: Verdict) -> None:
        """Count one verdict. Of the mistakes, a min-heap keeps those that were made by the widest margins."""
        self._count += 1
        if verdict.rank < TOP_K:
            self._top_k_hits += 1
        self.confusion[judgement.truth, verdict.predicted] += 1
        if verdict.is_right:
            return
        margin = float(verdict.score) - float(verdict.true_score)
        mistake = (margin, -self._count, record(judgement, self._names, [verdict]))
        if len(self._worst) < self._max_kept:
            heapq.heappush(self._worst, mistake)
        else:
            heapq.heappushpop(self._worst, mistake)

    def figures(self) -> dict[str, Any]:
        """The accuracies, each class's recall, precision and F1, and the worst mistakes, as `--json` prints them."""
        labelled: Counter[int] = Counter()
        predicted: Counter[int] = Counter()
        for (truth, prediction), count in self.confusion.items():
            labelled[truth] += count
            predicted[prediction] += count

        def of_class(index: int) -> dict[str, Any]:
            right = self.confusion[index, index]
            return {
                "index": index,
                "label": self._names[index],
                "samples": labelled[index],
                "correct": right,
                "recall": right / labelled[index] if labelled[index] else None,
                "precision": right / predicted[index] if predicted[index] else None,
                "f1": 2 * right / (labelled[index] + predicted[index]),
            }

        correct = sum(self.confusion[index, index] for index in labelled)
        return {
            "correct": correct,
            "top1": correct / self._count,
            "top5": self._top_k_hits / self._count,
            "classes": [of_class(index) for index in sorted(labelled | predicted)],
            "confusion": [[*pair, count] for pair, count in sorted(self.confusion.items())],
            "worst": [mistake for *_, mistake in sorted(self._worst, reverse=True)],
        }


class Differences:
    """Counts the samples to which two models give different classes, and keeps the first `max_kept` of them."""

    def __init__(self, names: Sequence[str], max_kept: int) -> None:
        self._names = names
        self._max_kept = max_kept
        self.figures: dict[str, Any] = {"count": 0, "only_model_right": 0, "only_vs_right": 0, "samples": []}

    def add(self, judgement: Judgement) -> None:
        """Count a sample if the two models disagree on it, and keep the first few such samples."""
        ours, theirs = judgement.verdicts
        if ours.predicted == theirs.predicted:
            return
        self.figures["count"] += 1
        if ours.is_right:
            self.figures["only_model_right"] += 1
        if theirs.is_right:
            self.figures["only_vs_right"] += 1
        if self.figures["count"] <= self._max_kept:
            self.figures["samples"].append(record(judgement, self._names, judgement.verdicts))
