"""Non-maximum suppression: pick the best boxes, dropping or demoting those that overlap one already picked."""

import heapq
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.boxes import overlaps
from flatlite.ops.registry import built_in


class Candidate(float):
    """A box's negated score. Nothing else is compared, so equal scores leave the heap in the reference's order."""

    __slots__ = ("row", "weighed")
    row: int
    weighed: int  # how many of the picked boxes have already demoted it

    @classmethod
    def of(cls, score: float, row: int, weighed: int) -> "Candidate":
        candidate = cls(-score)
        candidate.row, candidate.weighed = row, weighed
        return candidate


class NonMaxSuppression(NamedTuple):
    """Gives the picked rows, their scores if there is a `sigma`, and their count; zeros fill the rest."""

    most: int

    def run(
        self, boxes: Array, scores: Array, most: Array, iou_limit: Array, least: Array, sigma: Array | None = None
    ) -> list[Array]:
        require(sigma is None or sigma >= 0, f"its sigma is {sigma}, expected 0 or more")
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)  # any two opposite corners may be given
        picked = self.pick(boxes, scores, float(iou_limit), float(least), 0 if sigma is None else float(sigma))
        rows, best = np.zeros(self.most, np.int32), np.zeros(self.most, np.float32)
        rows[: len(picked)], best[: len(picked)] = [c.row for c in picked], [-c for c in picked]
        return [rows, *([] if sigma is None else [best]), np.array(len(picked), np.int32)]

    def pick(self, boxes: Array, scores: Array, iou_limit: float, least: float, sigma: float) -> list[Candidate]:
        """A picked box goes back in the queue as a dropped one, which leaves equal scores in the reference's order."""
        rows = np.flatnonzero(scores > least)
        queue: list[Candidate] = []
        for row, score in zip(rows.tolist(), scores[rows].tolist(), strict=True):
            check_time()
            heapq.heappush(queue, Candidate.of(score, row, 0))
        picked: list[Candidate] = []
        dropped = np.zeros(len(boxes), bool)
        while queue and len(picked) < min(self.most, len(rows)):
            check_time()
            best = heapq.heappop(queue)
            if dropped[best.row]:
                continue
            score, weighed = -best, len(picked)
            if sigma:
                rivals = overlaps(boxes[best.row], boxes[[c.row for c in reversed(picked[best.weighed :])]])
                decays = np.exp(np.float32(-0.5 / sigma) * rivals * rivals, dtype=np.float64)
                score = float(np.cumprod([score, *decays], dtype=np.float32)[-1])
            if score == -best:
                picked.append(best)
                dropped |= overlaps(boxes[best.row], boxes) >= iou_limit
                dropped[best.row] = True  # a box of no area does not even overlap itself
            if score > least:
                heapq.heappush(queue, Candidate.of(score, best.row, weighed))
        return picked


@built_in("NON_MAX_SUPPRESSION_V4", version=1, types="float32")
@built_in("NON_MAX_SUPPRESSION_V5", version=1, types="float32")
def non_max_suppression(
    boxes: Spec, scores: Spec, most: Spec, iou_limit: Spec, least: Spec, sigma: Spec | None = None
) -> Prepared:
    require(
        scores.ndim == 1 and scores.dtype == np.float32 and boxes.shape == (scores.size, 4),
        f"its boxes and scores are {boxes} and {scores}, expected float32[n, 4] and float32[n]",
    )
    for spec in filter(None, (iou_limit, least, sigma)):
        require(spec.shape == () and spec.dtype == np.float32, f"a threshold is {spec}, expected a float32 scalar")
    require(most.shape == () and most.dtype == np.int32, f"its output size is {most}, expected an int32 scalar")
    size = int(most.constant())
    require(size >= 0, f"its output size is {size}, expected 0 or more")
    best = [Spec([size])] if sigma else []
    return Prepared(NonMaxSuppression(size), [Spec([size], np.int32), *best, Spec([], np.int32)])
