"""The figures, in memory that does not grow with the samples."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

from flatlite.tools.eval.classifier import Verdict
from flatlite.tools.eval.judge import Judgement

TOP = 5


def answer(verdict: Verdict, names: Sequence[str]) -> dict[str, Any]:
    index, _, score, true_score = verdict
    return {"predicted": names[index], "predicted_index": index, "score": score, "true_score": true_score}


def record(judged: Judgement, names: Sequence[str], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    found = {"input": judged.key, "label": names[judged.truth], "index": judged.truth} | answer(verdicts[0], names)
    return found | ({"vs": answer(verdicts[1], names)} if len(verdicts) > 1 else {})


class Tally:
    """One model's."""

    def __init__(self, names: Sequence[str], most_kept: int) -> None:
        self._names, self._most_kept, self._count, self._in_top = names, most_kept, 0, 0
        self._worst: list[tuple[float, int, dict[str, Any]]] = []
        self.confusion: Counter[tuple[int, int]] = Counter()  # by the true class and the predicted one

    def add(self, judged: Judgement, verdict: Verdict) -> None:
        self._count += 1
        self._in_top += verdict.rank < TOP
        self.confusion[judged.truth, verdict.predicted] += 1
        if verdict.rank:
            margin = float(verdict.score) - float(verdict.true_score)
            keep = heapq.heappush if len(self._worst) < self._most_kept else heapq.heappushpop
            keep(self._worst, (margin, -self._count, record(judged, self._names, [verdict])))

    def figures(self) -> dict[str, Any]:
        given, chosen = Counter[int](), Counter[int]()
        for (truth, predicted), count in self.confusion.items():
            given[truth] += count
            chosen[predicted] += count

        def of_class(index: int) -> dict[str, Any]:
            right = self.confusion[index, index]
            return {
                "index": index,
                "label": self._names[index],
                "samples": given[index],
                "correct": right,
                "recall": right / given[index] if given[index] else None,
                "precision": right / chosen[index] if chosen[index] else None,
                "f1": 2 * right / (given[index] + chosen[index]),
            }

        correct = sum(self.confusion[index, index] for index in given)
        return {
            "correct": correct,
            "top1": correct / self._count,
            "top5": self._in_top / self._count,
            "classes": [of_class(index) for index in sorted(given | chosen)],
            "confusion": [[*pair, count] for pair, count in sorted(self.confusion.items())],
            "worst": [mistake for *_, mistake in sorted(self._worst, reverse=True)],
        }


class Differences:
    """The samples to which two models give different classes."""

    def __init__(self, names: Sequence[str], most_kept: int) -> None:
        self._names, self._most_kept = names, most_kept
        self.figures: dict[str, Any] = {"count": 0, "only_model_right": 0, "only_vs_right": 0, "samples": []}

    def add(self, judged: Judgement) -> None:
        ours, theirs = judged.verdicts
        if ours.predicted != theirs.predicted:
            self.figures["count"] += 1
            self.figures["only_model_right"] += not ours.rank
            self.figures["only_vs_right"] += not theirs.rank
            if self.figures["count"] <= self._most_kept:
                self.figures["samples"].append(record(judged, self._names, judged.verdicts))
