"""TFLite_Detection_PostProcess, where each box stands for its best class."""

from collections.abc import Iterator

import numpy as np

from flatlite.compiler.ir.kinds import Kernel, assign, assign_all
from flatlite.compiler.ir.task import Expression, Task, apply, need, result
from flatlite.compiler.ir.view import View, temporary, whole
from flatlite.compiler.kernels import detection, quantized
from flatlite.compiler.lowering.common import inputs, literal
from flatlite.compiler.lowering.reduction import reduction
from flatlite.compiler.lowering.rules import rule
from flatlite.ops.custom.detection_post_process import Affine
from flatlite.ops.graph import Node


@rule("TFLite_Detection_PostProcess")
def detection_post_process(node: Node) -> Iterator[Task]:
    op, (encodings, scores, anchors) = node.op, map(whole, inputs(node, 3))
    need(op.detections_per_class is None and op.classes_per_detection == 1, "it keeps several classes of a box")
    need(op.max_detections, "it keeps nothing")
    count = anchors.shape[0]
    edges, stores = temporary((4, count), np.float32), {}
    for axis in range(2):
        changes = [_real(encodings.at(0, 0).at(1, column), op.encodings) for column in (axis, axis + 2)]
        anchor = [_real(anchors.at(1, column), op.anchors) for column in (axis, axis + 2)]
        for side, row in (-1, axis), (1, axis + 2):
            stores[edges.at(0, row)] = apply(
                detection.edge, *changes, *anchor, divisors=op.divisors[axis::2], side=side
            )
    yield assign_all(stores)

    scores = scores.at(0, 0).cut(1, scores.shape[2] - op.classes, op.classes)
    waiting = temporary([count], np.float32, is_variable=True)
    yield reduction("max", scores, (1,), waiting, _real(result(), op.scores, scores))
    found = [temporary(spec.shape, np.float32, is_variable=True) for spec in node.outputs]  # each is written twice
    kernel = Kernel(
        detection.suppress, fault="a box has a negative size; check the anchors", score_threshold=op.score_threshold,
        iou_threshold=op.iou_threshold,
    )  # fmt: skip
    targets = [waiting.insert(0), *found[:3], found[3].insert(0)]
    yield Task(kernel, (1,), sources=[edges.insert(0), scores.insert(0)], targets=targets)
    for out, view in zip(node.outputs, found, strict=True):
        yield assign(out, view)


def _real(value: Expression, coding: Affine, like: View | None = None) -> Expression:
    if (like or value).dtype == np.float32:  # type: ignore[union-attr]
        return value
    return apply(quantized.dequantize, value, literal(coding.scale, np.float32), literal(coding.zero_point, np.int32))
