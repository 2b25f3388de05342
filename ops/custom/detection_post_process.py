"""TFLite_Detection_PostProcess: decodes an SSD's boxes, and applies non-maximum suppression (NMS) to them."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.boxes import intersection_over_union
from flatlite.ops.registry import built_in


class Affine(NamedTuple):
    """How an input's values become real numbers: `(x − zero_point) × scale`. Floats stay as they are."""

    scale: float
    zero_point: int

    @classmethod
    def of(cls, spec: Spec) -> "Affine":
        require(spec.dtype in (np.float32, np.uint8, np.int8), f"an input is {spec}, expected float32, uint8 or int8")
        if spec.dtype == np.float32:
            return cls(1.0, 0)
        return cls(spec.scale, spec.zero_point)

    def real(self, x: Array) -> Array:
        if x.dtype == np.float32:
            return x
        return (x.astype(np.float32) - self.zero_point) * np.float32(self.scale)


class Selection(NamedTuple):
    """The results that suppression keeps. The three arrays broadcast against each other, to an element for each."""

    slots: Array  # its place in the outputs
    rows: Array  # its box, as a row of the inputs
    classes: Array
    detections: int  # the op's last output. A box that has several classes may count once


class DetectionPostProcess(NamedTuple):
    """The record of an SSD's last step: decode each box from its anchor, and keep the best that do not overlap.

    It gives boxes, classes and scores, best first and padded with zeros, and the number of detections.
    """

    encodings: Affine
    scores: Affine
    anchors: Affine
    divisors: tuple[float, ...]  # of the encodings' y, x, height and width
    classes: int  # the last columns of the scores; one more before them is the background
    score_threshold: float
    iou_threshold: float
    max_detections: int
    classes_per_detection: int
    detections_per_class: int | None  # set if each class is suppressed on its own, and not each box by its best class

    def run(self, encodings: Array, scores: Array, anchors: Array) -> list[Array]:
        boxes = self.decode(self.encodings.real(encodings[0, :, :4]), self.anchors.real(anchors))
        require(not (boxes[:, :2] > boxes[:, 2:]).any(), "a box has a negative size; check the anchors")
        scores = self.scores.real(scores[0, :, -self.classes :])
        if self.detections_per_class is None:
            kept = self.by_best_class(boxes, scores)
        else:
            kept = self.by_each_class(boxes, scores, self.detections_per_class)

        size = self.max_detections * self.classes_per_detection
        out_boxes = np.zeros((1, size, 4), np.float32)
        out_classes = np.zeros((1, size), np.float32)
        out_scores = np.zeros((1, size), np.float32)
        out_boxes[0, kept.slots] = boxes[kept.rows]
        out_classes[0, kept.slots] = kept.classes
        out_scores[0, kept.slots] = scores[kept.rows, kept.classes]
        return [out_boxes, out_classes, out_scores, np.array([kept.detections], np.float32)]

    def decode(self, encodings: Array, anchors: Array) -> Array:
        """Each box as (top, left, bottom, right).

        Both arguments hold (y, x, height, width): `anchors` an anchor's own, and `encodings` the changes to them.
        """
        changes = encodings / np.array(self.divisors)
        anchor_centres = anchors[:, :2]
        anchor_sizes = anchors[:, 2:]
        centres = (changes[:, :2] * anchor_sizes + anchor_centres).astype(np.float32)
        half_sizes = (0.5 * np.exp(changes[:, 2:]) * anchor_sizes).astype(np.float32)
        return np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)

    def by_best_class(self, boxes: Array, scores: Array) -> Selection:
        """Fast NMS: suppress once, by each box's best score, and give the best classes of each box that is left."""
        rows = self.suppress(boxes, scores.max(axis=1), self.max_detections)
        classes = _best_first(scores[rows])[:, : self.classes_per_detection]
        first_slots = np.arange(len(rows))[:, None] * self.classes_per_detection
        slots = first_slots + np.arange(classes.shape[1])
        return Selection(slots, rows[:, None], classes, len(rows))

    def by_each_class(self, boxes: Array, scores: Array, detections_per_class: int) -> Selection:
        """Regular NMS: suppress within each class on its own, and then keep the best of all that are left."""
        max_kept = min(detections_per_class, self.max_detections)
        rows_by_class = [self.suppress(boxes, column, max_kept) for column in scores.T]
        rows = np.concatenate(rows_by_class)
        classes = np.repeat(np.arange(self.classes), [len(kept) for kept in rows_by_class])
        best = _best_first(scores[rows, classes])[: self.max_detections]
        return Selection(np.arange(len(best)), rows[best], classes[best], len(best))

    def suppress(self, boxes: Array, scores: Array, max_kept: int) -> Array:
        """Greedy NMS: the rows of the best boxes that do not overlap a better kept one too much, best first."""
        check_time()
        candidates = np.flatnonzero(scores >= self.score_threshold)
        candidates = candidates[_best_first(scores[candidates])]
        kept: list[int] = []
        while len(candidates) and len(kept) < max_kept:
            check_time()
            best = candidates[0]
            others = candidates[1:]
            kept.append(best)
            is_suppressed = intersection_over_union(boxes[best], boxes[others]) > self.iou_threshold
            candidates = others[~is_suppressed]
        return np.array(kept, np.intp)


@built_in("TFLite_Detection_PostProcess", types="float32 uint8 int8")
def detection_post_process(
    encodings: Spec,
    scores: Spec,
    anchors: Spec,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    nms_score_threshold: float = 0,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> Prepared:
    """TensorFlow's last step of an SSD: its best boxes that do not overlap.

    A box's centre is `anchor's centre + anchor's size × encoding / scale`, and its size is
    `anchor's size × exp(encoding / scale)`. Results come best first, and are padded with zeros to
    `n = max_detections × max_classes_per_detection`. Each input is float32, or uint8 or int8 with one scale and
    zero point.

    encodings: `[1, boxes, 4 or more]`, starting with (y, x, height, width)
    scores: `[1, boxes, num_classes]`, or with one more column first, for the background
    anchors: `[boxes, 4]`, as (centre's y, centre's x, height, width)
    -> boxes: float32 `[1, n, 4]`, as (top, left, bottom, right) in the anchors' units
    -> classes: float32 `[1, n]`, from 0, not counting the background
    -> scores: float32 `[1, n]`
    -> count: float32 `[1]`, the number of detections
    max_detections: How many boxes to keep
    max_classes_per_detection: How many classes to give for each box, without `use_regular_nms`
    num_classes: Not counting the background
    nms_iou_threshold: Drop a box whose intersection over union with a better one is over this
    y_scale: Divides the encodings' y
    x_scale: Divides their x
    h_scale: Divides their height
    w_scale: Divides their width
    nms_score_threshold: Drop a box that scores less
    detections_per_class: How many boxes to keep of each class, with `use_regular_nms`
    use_regular_nms: Suppress each class on its own, and not each box by its best class
    """
    count = anchors.shape[0] if anchors.shape else 0
    classes = int(num_classes)
    require(anchors.shape == (count, 4), f"its anchors are {anchors}, expected [boxes, 4]")
    require(
        encodings.ndim == 3 and encodings.shape[:2] == (1, count) and encodings.shape[2] >= 4,
        f"its box encodings are {encodings}, expected [1, {count}, 4 or more]",
    )
    require(
        classes > 0 and scores.shape in ((1, count, classes), (1, count, classes + 1)),
        f"its scores are {scores}, expected [1, {count}, {classes}], or one more class for the background",
    )
    require(0 < nms_iou_threshold <= 1, f"nms_iou_threshold is {nms_iou_threshold}, expected above 0 and at most 1")
    require(
        max_detections >= 0 and max_classes_per_detection >= 1 and (detections_per_class >= 1 or not use_regular_nms),
        "max_detections must be 0 or more, and max_classes_per_detection and detections_per_class 1 or more",
    )
    op = DetectionPostProcess(
        encodings=Affine.of(encodings),
        scores=Affine.of(scores),
        anchors=Affine.of(anchors),
        divisors=tuple(np.array([y_scale, x_scale, h_scale, w_scale], np.float32).tolist()),
        classes=classes,
        score_threshold=float(np.float32(nms_score_threshold)),
        iou_threshold=float(np.float32(nms_iou_threshold)),
        max_detections=int(max_detections),
        classes_per_detection=int(max_classes_per_detection),
        detections_per_class=int(detections_per_class) if use_regular_nms else None,
    )
    size = op.max_detections * op.classes_per_detection
    return Prepared(op, [Spec((1, size, 4)), Spec((1, size)), Spec((1, size)), Spec((1,))])


def _best_first(scores: Array) -> Array:
    """The indices that sort the last axis from the highest score down. Equal scores keep their order."""
    return np.argsort(-scores, axis=-1, kind="stable")
