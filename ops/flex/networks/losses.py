"""Losses. A cross-entropy also gives its gradient."""

from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.arithmetic.activations import log_softmax
from flatlite.ops.flex.renamed import FLOATS
from flatlite.ops.flex.tracing import ArrayOrTracer, traced
from flatlite.ops.geometry.indexing import check_indices, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.numerics.elementwise import broadcast_shape
from flatlite.ops.registry import foreign_op


@foreign_op("FlexL2Loss", types=FLOATS)
def l2_loss(x: Spec, *, context: Context) -> Prepared:
    return traced(lambda x: (np.square(x) * 0.5).reshape(-1).sum((0,)), context, x)


@foreign_op("FlexSoftmaxCrossEntropyWithLogits", types=FLOATS)
def cross_entropy(logits: Spec, labels: Spec, *, context: Context) -> Prepared:
    shape = broadcast_shape(logits, labels)
    require(len(shape) == 2, f"its logits are {logits} and its labels {labels}, expected matrices")

    def formula(logits: ArrayOrTracer, labels: ArrayOrTracer) -> tuple[Any, Any]:
        logs = log_softmax(logits if logits.shape == shape else logits + 0 * labels)
        return -(labels * logs).sum((1,)), np.exp(logs) - labels

    return traced(formula, context, logits, labels)


@foreign_op("FlexSparseSoftmaxCrossEntropyWithLogits", types=FLOATS)
def sparse_cross_entropy(logits: Spec, labels: Spec) -> Prepared:
    require(logits.ndim == 2 and logits.shape[1], f"its logits are {logits}, expected a matrix with a class or more")
    require_integers(labels, "labels", logits.shape[:1])

    def run(logits: Array, labels: Array) -> tuple[Array, Array]:
        check_indices(labels, logits.shape[1], "label")
        logs, is_right = log_softmax(logits), labels[:, None] == np.arange(logits.shape[1])
        return -logs[is_right], np.exp(logs) - is_right

    return Prepared(Formula(run), [logits.shaped(labels.shape), logits])
