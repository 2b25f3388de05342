"""Score calibration, which makes the scores of different classes comparable, as a model's metadata prescribes.

Each class has a sigmoid of its own, on a line "scale,slope,offset" or "scale,slope,offset,minimum" of an attached file:

    calibrated = scale * sigmoid(slope * transform(score) + offset)

A class whose line is empty gets a default score, and so does a score under its class's minimum.
"""

from functools import lru_cache

import numpy as np

from flatlite.base.arrays import Array
from flatlite.data.conversion import dequantized
from flatlite.data.ports import Port

SMALLEST_LOG_ARGUMENT = 1e-16


def calibrated(scores: Array, port: Port, notes: list[str]) -> Array:
    """An output's scores, which have a class at each place of their last axis, calibrated if its metadata says how."""
    if port.about.calibration is None or not scores.ndim:
        return scores
    class_count = scores.shape[-1]
    return calibrated_by_class(scores, np.arange(class_count), class_count, port, notes)


def calibrated_by_class(scores: Array, classes: Array, class_count: int, port: Port, notes: list[str]) -> Array:
    """As `calibrated`, for scores that each come with the number of their class, as those of a detector's boxes do.

    `class_count` is 0 if it is unknown.
    """
    calibration = port.about.calibration
    if calibration is None:
        return scores
    try:
        table = _parameters(calibration.parameters, class_count)
    except ValueError as error:
        notes.append(f"{port.name}: the score calibration in the model's metadata is not used: {error}")
        return scores
    notes.append(f"{port.name}: scores are calibrated as the model's metadata says")

    if scores.dtype.kind != "f":
        scores = dequantized(scores, port.scale, port.zero_point)
    is_listed = (classes >= 0) & (classes < len(table))
    scale, slope, offset, minimum = table[np.where(is_listed, classes, 0)].T
    with np.errstate(all="ignore"):
        results = scale * sigmoid(slope * _transformed(scores.astype(float), calibration.transform) + offset)
    has_default = ~is_listed | np.isnan(scale) | (scores < minimum)
    return np.where(has_default, calibration.default_score, results).astype(np.float32)


def sigmoid(values: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


def _transformed(scores: Array, transform: str) -> Array:
    if transform == "LOG":
        return _log(scores)
    if transform == "INVERSE_LOGISTIC":
        return np.asarray(_log(scores) - _log(1 - scores))
    return scores


def _log(values: Array) -> Array:
    """The logarithm, continued to 0 and below by its mirror image, so that it stays finite and keeps the order."""
    least = SMALLEST_LOG_ARGUMENT
    return np.where(values < least, 2 * np.log(least) - np.log(2 * least - values), np.log(values))


@lru_cache(maxsize=8)
def _parameters(text: str, class_count: int) -> Array:
    """The file as a row of scale, slope, offset and minimum for each class, or of NaN for an empty line."""
    if not text:
        raise ValueError("its file is missing or empty")
    lines = [line.strip() for line in text.split("\n")]
    # The file may end with a line end, or with the empty line of a last class.
    if class_count and (len(lines) < class_count or any(lines[class_count:])):
        raise ValueError(f"its file has {len(text.splitlines())} lines for {class_count} classes")

    table = np.full((len(lines), 4), np.nan)
    for number, line in enumerate(lines):
        if not line:
            continue
        cells = line.split(",")
        if len(cells) not in (3, 4):
            raise ValueError(f"line {number + 1} of its file has {len(cells)} values, not 3 or 4")
        table[number, : len(cells)] = [float(cell) for cell in cells]
    return table
