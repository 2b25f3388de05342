"""Near ties: telling whether an op that picks the best scores picked others only because of rounding.

Such an op turns an error in a last bit into another index, and that into a large error in all that follows.
"""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.schema.model import Operator

# Ops that give the indices of the best scores in their first input, with the position of that result.
INDEX_RESULT = {"TOPK_V2": 1, "FlexTopKV2": 1, "ARG_MAX": 0, "ARG_MIN": 0}
# Ops that also choose by score, but whose results do not show which scores were close.
OPAQUE_CHOOSERS = ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TFLite_Detection_PostProcess", "STABLEHLO_SORT")


def choices_of(operator: Operator) -> tuple[int, ...]:
    """The tensors in which an op gives its choice. Most ops have none."""
    if operator.name in INDEX_RESULT:
        return (operator.outputs[INDEX_RESULT[operator.name]],)
    return operator.outputs if operator.name in OPAQUE_CHOOSERS else ()


def chosen_scores(scores: Array, indices: Array, axis: int | None) -> Array | None:
    """The scores that `indices` choose, as [..., choice], or None if they are out of range or choose one twice.

    `axis` is the one that ARG_MAX or ARG_MIN removed, and None for the best K of the last axis.
    """
    if axis is not None:
        scores = np.moveaxis(scores, axis, -1)
        indices = indices[..., np.newaxis]
    if indices.shape[:-1] != scores.shape[:-1]:
        return None
    is_in_range = np.all((indices >= 0) & (indices < scores.shape[-1]))
    has_repeats = np.any(np.diff(np.sort(indices)) == 0)
    if has_repeats or not is_in_range:
        return None
    return np.take_along_axis(scores, indices, axis=-1).astype(np.float64)


def are_near_ties(ours: Array, theirs: Array, score_error: float, relative_error: float) -> bool:
    """Whether two choices of scores are so close, place by place, that errors in the scores explain the difference.

    Two scores can change places only if they are within twice the largest error, `score_error`. They must also be
    within twice `relative_error` of the largest chosen one, since a tensor's mean error can hide one bad score.
    """
    differs = ours != theirs
    with np.errstate(all="ignore"):
        magnitude = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(axis=-1, keepdims=True)
        margin = 2 * np.fmin(score_error, relative_error * magnitude)
        return bool(np.all(np.abs(ours - theirs) <= margin, where=differs))
