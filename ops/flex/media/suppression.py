"""TensorFlow's non-maximum suppression. Unlike the builtin op, it keeps an overlap that equals the threshold, takes
equal scores in order, picks no box twice, and in its soft form has no threshold of overlap."""

import heapq
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.boxes import intersection_over_union
from flatlite.ops.geometry.indexing import integer
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

LOWEST = float(np.finfo(np.float32).min)

Similarity = Callable[[int, Array], Array]  # of one row with each of some others


def _picks(
    scores: Array, similarity: Similarity, limit: float, least: float, sigma: float = 0
) -> Iterator[tuple[float, int]]:
    """Scores and rows, from the best down."""
    rows = np.flatnonzero(scores > least)
    scores = scores[rows]
    while len(rows):
        check_time()
        best = scores.argmax()
        yield float(scores[best]), int(rows[best])
        similar = similarity(rows[best], rows)
        if sigma:
            scores = scores * np.exp(-0.5 / sigma * similar * similar).astype(scores.dtype)
        kept = scores > least if sigma else ~(similar > limit)
        kept[best] = False
        rows, scores = rows[kept], scores[kept]


def _overlapping(boxes: Array, limit: float) -> Similarity:
    """Any two opposite corners may be given."""
    require(0 <= limit <= 1, f"its threshold of overlap is {limit}, expected 0 to 1")
    first, second = boxes[:, :2], boxes[:, 2:]
    upright = np.hstack([np.minimum(first, second), np.maximum(first, second)], dtype=np.float32)
    return lambda row, others: intersection_over_union(upright[row], upright[others])


def _count(spec: Spec, name: str, least: int = 0) -> int:
    count = integer(spec, name)
    require(count >= least, f"its {name} is {count}, expected {least} or more")
    return count


def _require_thresholds(*thresholds: Spec) -> None:
    for threshold in thresholds:
        require(threshold.size == 1 and threshold.is_float, f"a threshold is {threshold}, expected one float")


def _suppression(
    boxes: Spec, scores: Spec, most: Spec, thresholds: tuple[Spec, ...], is_padded: bool, outputs: str, *preset: float
) -> Prepared:
    """`outputs` names those wanted. `preset` are the thresholds that follow those among the inputs."""
    fits = scores.ndim == 1 and scores.is_float and boxes.shape == (scores.size, 4)
    require(fits, f"its boxes and scores are {boxes} and {scores}, expected floats of shapes [n, 4] and [n]")
    _require_thresholds(*thresholds)
    size = _count(most, "output size")
    length = size if is_padded else min(size, scores.size)

    def run(boxes: Array, scores: Array, _most: Array, *thresholds: Array) -> list[Array]:
        limit, least, sigma = [threshold.item() for threshold in thresholds] + list(preset)
        require(sigma >= 0, f"its sigma is {sigma}, expected 0 or more")
        picked = list(islice(_picks(scores, _overlapping(boxes, limit), limit, least, sigma), size))
        best, rows = table = np.zeros((2, size if is_padded else len(picked)))
        table[:, : len(picked)] = np.transpose(picked)
        results: dict[str, Array] = {
            "rows": rows.astype(np.int32),
            "scores": best,
            "count": np.array(len(picked), np.int32),
        }
        return [results[name] for name in outputs.split()]

    specs = {"rows": Spec([length], np.int32), "scores": scores.shaped([length]), "count": Spec((), np.int32)}
    work = scores.size * min(size, scores.size)
    return Prepared(Formula(run), [specs[name] for name in outputs.split()], dynamic=not is_padded, work=work)


@foreign_op("FlexNonMaxSuppression", types="float32")
def suppression_v1(boxes: Spec, scores: Spec, most: Spec, *, iou_threshold: float = 0.5) -> Prepared:
    return _suppression(boxes, scores, most, (), False, "rows", iou_threshold, LOWEST, 0)


@foreign_op("FlexNonMaxSuppressionV2", types="float16 float32")
def suppression_v2(boxes: Spec, scores: Spec, most: Spec, limit: Spec) -> Prepared:
    return _suppression(boxes, scores, most, (limit,), False, "rows", LOWEST, 0)


@foreign_op("FlexNonMaxSuppressionV3", types="float16 float32")
def suppression_v3(boxes: Spec, scores: Spec, most: Spec, limit: Spec, least: Spec) -> Prepared:
    return _suppression(boxes, scores, most, (limit, least), False, "rows", 0)


@foreign_op("FlexNonMaxSuppressionV4", types="float16 float32")
def suppression_v4(
    boxes: Spec, scores: Spec, most: Spec, limit: Spec, least: Spec, *, pad_to_max_output_size: bool = False
) -> Prepared:
    return _suppression(boxes, scores, most, (limit, least), pad_to_max_output_size, "rows count", 0)


@foreign_op("FlexNonMaxSuppressionV5", types="float16 float32")
def suppression_v5(
    boxes: Spec,
    scores: Spec,
    most: Spec,
    limit: Spec,
    least: Spec,
    sigma: Spec,
    *,
    pad_to_max_output_size: bool = False,
) -> Prepared:
    return _suppression(boxes, scores, most, (limit, least, sigma), pad_to_max_output_size, "rows scores count")


@foreign_op("FlexNonMaxSuppressionWithOverlaps", types="float32")
def suppression_with_overlaps(table: Spec, scores: Spec, most: Spec, limit: Spec, least: Spec) -> Prepared:
    fits = scores.ndim == 1 and scores.is_float and table.shape == (scores.size, scores.size)
    require(fits, f"its overlaps and scores are {table} and {scores}, expected floats of shapes [n, n] and [n]")
    _require_thresholds(limit, least)
    size = _count(most, "output size")

    def run(table: Array, scores: Array, _most: Array, limit: Array, least: Array) -> Array:
        picks = _picks(scores, lambda row, others: table[others, row], limit.item(), least.item())
        return np.array([row for _, row in islice(picks, size)], np.int32)

    return Prepared(Formula(run), [Spec([min(size, scores.size)], np.int32)], dynamic=True)


@foreign_op("FlexCombinedNonMaxSuppression", types="float32")
def combined_suppression(
    boxes: Spec,
    scores: Spec,
    most_per_class: Spec,
    most: Spec,
    limit: Spec,
    least: Spec,
    *,
    context: Context,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Prepared:
    """Each class is suppressed by itself, but only as far as its picks are among the best of all."""
    require(scores.ndim == 3 and scores.is_float, f"its scores are {scores}, expected float32[batch, boxes, classes]")
    batch, count, classes = scores.shape
    fits = boxes.shape in ((batch, count, 1, 4), (batch, count, classes, 4))
    require(fits, f"its boxes are {boxes}, expected [{batch}, {count}, 1 or {classes}, 4]")
    _require_thresholds(limit, least)
    per_class, size = _count(most_per_class, "size for each class", 1), _count(most, "output size", 1)
    size = min(size, per_class * classes) if pad_per_class else size
    context.check_size(Spec((classes, 512)), "its list of classes")

    def detections(boxes: Array, scores: Array, limit: float, least: float) -> Iterator[list[float]]:
        similarities = [_overlapping(boxes[:, kind], limit) for kind in range(boxes.shape[1])]

        def of_class(kind: int) -> Iterator[list[float]]:
            own = kind % len(similarities)
            for score, row in islice(_picks(scores[:, kind], similarities[own], limit, least), per_class):
                yield [*boxes[row, own], score, kind]

        return heapq.merge(*map(of_class, range(classes)), key=lambda detection: -detection[4])

    def run(boxes: Array, scores: Array, _per_class: Array, _most: Array, limit: Array, least: Array) -> list[Array]:
        table, counts = np.zeros((batch, size, 6), np.float32), np.zeros(batch, np.int32)
        for image in range(batch if scores.size else 0):
            check_time()
            found = list(islice(detections(boxes[image], scores[image], limit.item(), least.item()), size))
            table[image, : len(found)], counts[image] = np.reshape(found, (-1, 6)), len(found)
        return [np.clip(table[..., :4], 0, 1) if clip_boxes else table[..., :4], table[..., 4], table[..., 5], counts]

    outputs = [Spec((batch, size, 4)), Spec((batch, size)), Spec((batch, size)), Spec([batch], np.int32)]
    return Prepared(Formula(run), outputs, work=batch * count * min(size, count * classes))
