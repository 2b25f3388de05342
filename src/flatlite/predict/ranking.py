"""The top-k classes of a model's outputs.

A ranking is a list of entries, best first, each a dict that is ready to be written as JSON. Every entry has a class's
"index" and "label". What else it has depends on the output:

- a list of scores gives each class its "score";
- a map, such as a segmentation, gives each class the "share" of the map that it covers;
- a list of class numbers gives nothing more.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.data.conversion import dequantized
from flatlite.data.ports import Port
from flatlite.predict.calibration import sigmoid
from flatlite.predict.labels import BACKGROUND, Labels

DEFAULT_TOP = 5
ONE_CLASS_THRESHOLD = 0.5  # a lone class has no rival, so it counts from this score

Entry = dict[str, Any]
Ranking = list[Entry]


def rank_outputs(
    outputs: Mapping[Port, Array], labels: Labels | None, top: int, threshold: float | None = None
) -> dict[Port, Any]:
    """Rank the classes of each output that the labels fit. With no labels at all, of those that look like scores.

    `labels` are the user's, which take the place of those in the model's metadata and must fit some output.
    An output gets one ranking, or a list of them if it is a batch.
    """
    numeric = {}
    for port, array in outputs.items():
        if array.dtype.kind in "iuf" and array.ndim and array.size:
            numeric[port] = array

    rankings: dict[Port, Any] = {}
    for port, array in numeric.items():
        if port.about.labels_name_values:
            rankings[port] = _rank_class_numbers(array, _value_names(port, labels), top)
            continue
        names = (labels or Labels(port.about.labels)).for_classes(array.shape[-1])
        if names is None:
            continue
        if len(names) == 1 and _is_map(array):
            rankings[port] = _share_of_one_class(array, port, names, threshold)
        else:
            rankings[port] = _rank_scores(array, names, top)
    if rankings:
        return rankings

    if not labels:
        return {port: _rank_scores(array, (), top) for port, array in numeric.items() if not _is_map(array)}

    for port, array in numeric.items():
        if has_index_type(port):
            rankings[port] = _rank_class_numbers(array, labels.lines, top)
    if not rankings:
        class_counts = sorted({str(array.shape[-1]) for array in numeric.values()})
        raise labels.misfit(" or ".join(class_counts) or "no")
    return rankings


def _value_names(port: Port, labels: Labels | None) -> Sequence[str]:
    """The names for an output of class numbers. The user's must be as many as the model's own, but for a background."""
    own = port.about.labels
    if not (labels and own):
        return labels.lines if labels else own
    names = labels.for_classes(len(own))
    if names is None and BACKGROUND.fullmatch(own[0]):
        names = labels.for_classes(len(own) - 1)
    if names is None:
        raise labels.misfit(str(len(own)))
    return names


def has_index_type(port: Port) -> bool:
    """Whether an output has a type that ARG_MAX gives, and so may hold class numbers."""
    return port.dtype in (np.int32, np.int64) and port.scale is None


def _is_map(scores: Array) -> bool:
    """Whether there are several positions, such as pixels, between the batch axis and the class axis."""
    return prod(scores.shape[1:-1]) > 1


def _rank_scores(scores: Array, names: Sequence[str], top: int) -> Ranking | list[Ranking]:
    """Rank an output whose last axis scores the classes. A batch gets a ranking for each sample."""
    if _is_map(scores):
        return class_shares(scores.argmax(axis=-1), names, top)
    rankings = [top_classes(row, names, top) for row in scores.reshape(-1, scores.shape[-1])]
    return rankings[0] if len(rankings) == 1 else rankings


def _rank_class_numbers(values: Array, names: Sequence[str], top: int) -> Ranking:
    """Name the classes in an output that holds their numbers: the first few of a list, or the commonest of a map."""
    classes = as_class_numbers(values)
    if classes.ndim > 2:
        return class_shares(classes, names, top)
    return [class_entry(index, names) for index in classes.reshape(-1)[:top]]


def _share_of_one_class(scores: Array, port: Port, names: Sequence[str], threshold: float | None) -> Ranking:
    """How much of a map of one class reaches the threshold. By its score alone, that class would win everywhere."""
    if scores.dtype.kind != "f":
        scores = dequantized(scores, port.scale, port.zero_point)
    if threshold is None:
        threshold = ONE_CLASS_THRESHOLD
    share = reaches_threshold(scores, threshold).mean()
    return [class_entry(0, names) | {"share": share}]


def top_classes(scores: Array, names: Sequence[str], top: int) -> Ranking:
    """The `top` classes of a vector of scores. Of equal scores, the lower index comes first."""
    order = np.argsort(-scores.astype(float), kind="stable")
    return [class_entry(index, names) | {"score": scores[index]} for index in order[:top]]


def class_shares(classes: Array, names: Sequence[str], top: int) -> Ranking:
    """The `top` classes of a map of class numbers, such as a segmentation, by how much of it each one covers."""
    present, counts = np.unique(classes, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return [class_entry(present[i], names) | {"share": counts[i] / classes.size} for i in order[:top]]


def class_entry(index: Any, names: Sequence[str]) -> Entry:
    """The fields that every entry has. A class beyond the list of names has the label None."""
    label = names[index] if 0 <= index < len(names) else None
    return {"index": int(index), "label": label}


def reaches_threshold(scores: Array, threshold: float) -> Array:
    """Where a class's probability reaches the threshold. Scores that cannot be probabilities are taken as logits."""
    if not are_probabilities(scores):
        scores = sigmoid(scores)
    return scores >= threshold


def are_probabilities(values: Array) -> bool:
    """Whether all values lie between 0 and 1. Quantisation may take them a little past either end."""
    return bool(np.all((values > -0.02) & (values < 1.02)))


def as_class_numbers(values: Array) -> Array:
    """Any numbers as int64 class numbers: rounded, with 0 for NaN, and clamped between -1 and int32's maximum."""
    rounded = np.rint(np.nan_to_num(values.astype(float)))
    return np.asarray(rounded.clip(-1, 2**31 - 1), np.int64)
