"""Decoding an SSD's boxes, and suppressing those that overlap a better one, as its NumPy op does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flatlite.compiler.kernels.reduce import first_extreme
from flatlite.jit.functions import exp64

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef
    from flatlite.jit.values import Value


def edge(
    k: Builder, shift: Value, growth: Value, centre: Value, size: Value, *, divisors: Sequence[float], side: int
) -> Value:
    shift, growth, centre, size = (value.astype("float64") for value in (shift, growth, centre, size))
    middle = (shift / divisors[0] * size + centre).astype("float32")
    half = (0.5 * exp64(k, growth / divisors[1]) * size).astype("float32")
    return middle + half if side > 0 else middle - half


def suppress(
    k: Builder, edges: MemRef, scores: MemRef, waiting: MemRef, boxes: MemRef, classes: MemRef, best: MemRef,
    count: MemRef, *, score_threshold: float, iou_threshold: float,
) -> None:  # fmt: skip
    """`edges` is [4, boxes]. `waiting` starts as each box's best score, and holds NaN for those that are out."""
    for columns in k.lanes(waiting.shape[0]):
        top, left, bottom, right = (edges[side, columns] for side in range(4))
        k.require(~k.any((top > bottom) | (left > right)))
        waiting[columns] = k.select(waiting[columns] >= score_threshold, waiting[columns], math.nan)
    count[0] = 0
    with k.loop(best.shape[0]) as slot:
        for side in range(4):
            boxes[slot, side] = 0
        classes[slot], best[slot] = 0, 0
        chosen = first_extreme(k, waiting, "max")
        with k.when(waiting[chosen] == waiting[chosen]):
            box = [edges[side, chosen] for side in range(4)]
            for side in range(4):
                boxes[slot, side] = box[side]
            classes[slot], best[slot] = first_extreme(k, scores.at(chosen), "max").astype("float32"), waiting[chosen]
            count[0] += 1
            waiting[chosen] = math.nan
            for columns in k.lanes(waiting.shape[0]):
                overlap = _overlap(k, box, [edges[side, columns] for side in range(4)])
                waiting[columns] = k.select(overlap > iou_threshold, math.nan, waiting[columns])


def _overlap(k: Builder, a: Sequence[Value], b: Sequence[Value]) -> Value:
    area, areas = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    height, width = (k.maximum(0, k.minimum(a[i + 2], b[i + 2]) - k.maximum(a[i], b[i])) for i in (0, 1))
    shared = height * width
    return k.select((area <= 0) | (areas <= 0), 0, shared / (area + areas - shared))
