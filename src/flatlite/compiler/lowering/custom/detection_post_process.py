"""The rule for TFLite_Detection_PostProcess, in the form where each box stands for its best class."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign, assign_all
from flatlite.compiler.ir.task import Expression, Fault, Task, apply, need, result
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels import detection, quantized
from flatlite.compiler.lowering.common import inputs, literal
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.custom.detection_post_process import Affine
from flatlite.ops.graph import Node


@rule("TFLite_Detection_PostProcess")
def detection_post_process(node: Node) -> Iterator[Task]:
    """Lower to a task that decodes the boxes, a reduction to each one's best score, and non-maximum suppression.

    Declines suppression class by class, more than one class for a box, and a limit of no detections.
    """
    op = node.op
    encodings, scores, anchors = map(whole, inputs(node, 3))
    need(op.detections_per_class is None and op.classes_per_detection == 1, "it keeps several classes of a box")
    need(op.max_detections, "it keeps nothing")
    box_count = anchors.shape[0]
    edges = temporary((4, box_count), np.float32)
    yield _decode_boxes(op, encodings.at(0, 0), anchors, edges)

    background_classes = scores.shape[2] - op.classes
    scores = scores.at(0, 0).cut(1, background_classes, op.classes)
    best_scores = temporary([box_count], np.float32, is_variable=True)  # the kernel strikes boxes out of it
    yield reduction("max", scores, (1,), best_scores, _dequantized(result(), scores.dtype, op.scores))

    results = [temporary(spec.shape, np.float32, is_variable=True) for spec in node.outputs]  # each is written twice
    boxes, classes, kept_scores, count = results
    kernel = Kernel(
        detection.suppress,
        fault=Fault("a box has a negative size; check the anchors"),
        score_threshold=op.score_threshold,
        iou_threshold=op.iou_threshold,
    )
    targets = [best_scores.insert(0), boxes, classes, kept_scores, count.insert(0)]
    yield Task(kernel, (1,), sources=[edges.insert(0), scores.insert(0)], targets=targets)
    for out, view in zip(node.outputs, results, strict=True):
        yield assign(out, view)


def _decode_boxes(op: Any, encodings: View, anchors: View, edges: View) -> Task:
    """The task that writes each box's top, left, bottom and right to the four rows of `edges`.

    The columns of `anchors` are the centre's y and x, the height and the width. Those of `encodings` change them.
    """
    stores = {}
    for axis in range(2):
        columns = axis, axis + 2
        changes = [_dequantized(encodings.at(1, column), encodings.dtype, op.encodings) for column in columns]
        anchor = [_dequantized(anchors.at(1, column), anchors.dtype, op.anchors) for column in columns]
        divisors = op.divisors[axis::2]
        stores[edges.at(0, axis)] = apply(detection.edge, *changes, *anchor, divisors=divisors, side=-1)
        stores[edges.at(0, axis + 2)] = apply(detection.edge, *changes, *anchor, divisors=divisors, side=1)
    return assign_all(stores)


def _dequantized(value: Expression, dtype: np.dtype[Any], coding: Affine) -> Expression:
    """`value`, which has the type `dtype`, as a float."""
    if dtype == np.float32:
        return value
    return apply(quantized.dequantize, value, literal(coding.scale, np.float32), literal(coding.zero_point, np.int32))
