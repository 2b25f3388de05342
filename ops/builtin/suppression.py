"""Non-maximum suppression: pick the best boxes, dropping or demoting those that overlap one already picked."""

import heapq
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.boxes import intersection_over_union
from flatlite.ops.registry import built_in


class Candidate(float):
    """A box in the priority queue. As a float it is the box's negated score, since `heapq` pops the smallest.

    Nothing else is compared, so equal scores leave the heap in the same order as in LiteRT's reference kernel.
    """

    __slots__ = ("picks_applied", "row")
    row: int
    picks_applied: int  # how many of the picked boxes have already demoted it

    @classmethod
    def of(cls, score: float, row: int, picks_applied: int) -> "Candidate":
        candidate = cls(-score)
        candidate.row = row
        candidate.picks_applied = picks_applied
        return candidate

    @property
    def score(self) -> float:
        return -self


class NonMaxSuppression(NamedTuple):
    """Greedy non-maximum suppression (NMS), which is Soft-NMS if there is a positive `sigma`.

    It gives the picked rows, their scores if there is a `sigma`, and their count. Zeros fill the rest of the outputs.
    """

    max_boxes: int  # the length of the outputs

    def run(
        self,
        boxes: Array,
        scores: Array,
        max_boxes: Array,
        iou_limit: Array,
        score_limit: Array,
        sigma: Array | None = None,
    ) -> list[Array]:
        require(sigma is None or sigma >= 0, f"its sigma is {sigma}, expected 0 or more")
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)  # any two opposite corners may be given
        softness = 0 if sigma is None else float(sigma)
        picked = self.pick(boxes, scores, float(iou_limit), float(score_limit), softness)

        count = np.array(len(picked), np.int32)
        rows = np.zeros(self.max_boxes, np.int32)
        rows[: len(picked)] = [candidate.row for candidate in picked]
        if sigma is None:
            return [rows, count]
        picked_scores = np.zeros(self.max_boxes, np.float32)
        picked_scores[: len(picked)] = [candidate.score for candidate in picked]
        return [rows, picked_scores, count]

    def pick(self, boxes: Array, scores: Array, iou_limit: float, score_limit: float, sigma: float) -> list[Candidate]:
        """Pick boxes that score over `score_limit`, best first.

        Each pick drops the boxes whose intersection over union (IoU) with it is `iou_limit` or more. Soft-NMS also
        lowers the scores of the rest, lazily: a box meets the newer picks only when it reaches the head of the queue,
        and is picked if they leave its score as it is. Otherwise it queues again with the lower score.

        A picked box goes back in the queue as a dropped one, which leaves equal scores in the reference's order.
        """
        rows = np.flatnonzero(scores > score_limit)
        queue: list[Candidate] = []
        for row, score in zip(rows.tolist(), scores[rows].tolist(), strict=True):
            check_time()
            heapq.heappush(queue, Candidate.of(score, row, picks_applied=0))
        picked: list[Candidate] = []
        dropped = np.zeros(len(boxes), bool)
        while queue and len(picked) < min(self.max_boxes, len(rows)):
            check_time()
            best = heapq.heappop(queue)
            if dropped[best.row]:
                continue
            score = best.score
            picks_applied = len(picked)
            if sigma:
                newer_rows = [pick.row for pick in reversed(picked[best.picks_applied :])]
                score = _demoted(score, intersection_over_union(boxes[best.row], boxes[newer_rows]), sigma)
            if score == best.score:
                picked.append(best)
                dropped |= intersection_over_union(boxes[best.row], boxes) >= iou_limit
                dropped[best.row] = True  # a box of no area does not even overlap itself
            if score > score_limit:
                heapq.heappush(queue, Candidate.of(score, best.row, picks_applied))
        return picked


def _demoted(score: float, ious: Array, sigma: float) -> float:
    """Soft-NMS's Gaussian decay: the score times e^(−IoU² / 2 sigma) for each overlap, in order and in float32."""
    decays = np.exp(np.float32(-0.5 / sigma) * ious * ious, dtype=np.float64)
    return float(np.cumprod([score, *decays], dtype=np.float32)[-1])


@built_in("NON_MAX_SUPPRESSION_V4", version=1, types="float32")
@built_in("NON_MAX_SUPPRESSION_V5", version=1, types="float32")
def non_max_suppression(
    boxes: Spec, scores: Spec, max_boxes: Spec, iou_limit: Spec, score_limit: Spec, sigma: Spec | None = None
) -> Prepared:
    """Pick up to `max_boxes` of the best boxes that overlap little. V5 adds Soft-NMS's `sigma`."""
    require(
        scores.ndim == 1 and scores.dtype == np.float32 and boxes.shape == (scores.size, 4),
        f"its boxes and scores are {boxes} and {scores}, expected float32[n, 4] and float32[n]",
    )
    for spec in filter(None, (iou_limit, score_limit, sigma)):
        require(spec.shape == () and spec.dtype == np.float32, f"a threshold is {spec}, expected a float32 scalar")
    is_int32_scalar = max_boxes.shape == () and max_boxes.dtype == np.int32
    require(is_int32_scalar, f"its output size is {max_boxes}, expected an int32 scalar")
    size = int(max_boxes.constant())
    require(size >= 0, f"its output size is {size}, expected 0 or more")
    rows = Spec([size], np.int32)
    count = Spec([], np.int32)
    if sigma is None:
        return Prepared(NonMaxSuppression(size), [rows, count])
    picked_scores = Spec([size], np.float32)
    return Prepared(NonMaxSuppression(size), [rows, picked_scores, count])
