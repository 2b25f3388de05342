"""An SSD detector's post-processing, as its NumPy op does it: decoding boxes, and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flatlite.compiler.kernels.reduce import first_extreme
from flatlite.jit.functions import exp64

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef
    from flatlite.jit.values import Value


def edge(
    k: Builder, shift: Value, growth: Value, centre: Value, size: Value, *, divisors: Sequence[float], side: int
) -> Value:
    """One edge of a box along one axis: the far one if `side` is positive, and otherwise the near one.

    `centre` and `size` are the anchor's. The model predicts a `shift` of the centre, in anchor sizes, and a logarithmic
    `growth` of the size, each times its divisor. Like the reference, this decodes in float64.
    """
    shift, growth, centre, size = (value.astype("float64") for value in (shift, growth, centre, size))
    middle = (shift / divisors[0] * size + centre).astype("float32")
    half = (0.5 * exp64(k, growth / divisors[1]) * size).astype("float32")
    return middle + half if side > 0 else middle - half


def suppress(
    k: Builder, edges: MemRef, scores: MemRef, waiting: MemRef, boxes: MemRef, classes: MemRef, best: MemRef,
    count: MemRef, *, score_threshold: float, iou_threshold: float,
) -> None:  # fmt: skip
    """Greedy non-maximum suppression (NMS), over all classes at once.

    `edges` is [4, boxes]: top, left, bottom and right. `scores` is [boxes, classes]. `waiting` starts as each box's
    best score, and is overwritten with NaN for a box that is out: under the threshold, chosen or suppressed.

    Each slot of the outputs `boxes`, `classes` and `best` takes the best waiting box, which suppresses those that
    overlap it. A slot for which none is left holds zeros, and `count` says how many were filled.
    The kernel fails if a box has a negative size.
    """
    for columns in k.lanes(waiting.shape[0]):
        top, left, bottom, right = _box(edges, columns)
        k.require(~k.any((top > bottom) | (left > right)))
        waiting[columns] = k.select(waiting[columns] >= score_threshold, waiting[columns], math.nan)

    count[0] = 0
    with k.loop(best.shape[0]) as slot:
        for side in range(4):
            boxes[slot, side] = 0
        classes[slot] = 0
        best[slot] = 0
        chosen = first_extreme(k, waiting, "max")
        is_waiting = waiting[chosen] == waiting[chosen]  # not NaN
        with k.when(is_waiting):
            box = _box(edges, chosen)
            for side in range(4):
                boxes[slot, side] = box[side]
            best_class = first_extreme(k, scores.at(chosen), "max").astype("float32")
            best_score = waiting[chosen]
            classes[slot] = best_class
            best[slot] = best_score
            count[0] += 1
            waiting[chosen] = math.nan
            for columns in k.lanes(waiting.shape[0]):
                overlap = _intersection_over_union(k, box, _box(edges, columns))
                waiting[columns] = k.select(overlap > iou_threshold, math.nan, waiting[columns])


def _box(edges: MemRef, which: Value | Lanes) -> list[Value]:
    """The top, left, bottom and right of one box, or of a vector of boxes."""
    return [edges[side, which] for side in range(4)]


def _intersection_over_union(k: Builder, box: Sequence[Value], other: Sequence[Value]) -> Value:
    """The IoU of two boxes, which is 0 if either has no area."""
    top, left, bottom, right = box
    other_top, other_left, other_bottom, other_right = other
    area = (bottom - top) * (right - left)
    other_area = (other_bottom - other_top) * (other_right - other_left)
    height = k.maximum(0, k.minimum(bottom, other_bottom) - k.maximum(top, other_top))
    width = k.maximum(0, k.minimum(right, other_right) - k.maximum(left, other_left))
    shared = height * width
    return k.select((area <= 0) | (other_area <= 0), 0, shared / (area + other_area - shared))
