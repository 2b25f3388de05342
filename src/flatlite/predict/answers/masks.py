"""The reader for semantic segmentation, which gives a class for each position of the picture."""

import numpy as np

from flatlite.base.arrays import Array
from flatlite.data.ports import Port
from flatlite.predict.answers.answer import Answer
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.ranking import (
    ONE_CLASS_THRESHOLD,
    as_class_numbers,
    class_shares,
    has_index_type,
    reaches_threshold,
)

MAX_CLASS_NUMBER = 2**16 - 1  # the most that a pixel of a PNG holds


def read_mask(evidence: Evidence) -> Answer | None:
    """The mask of a segmenter, or None if no output is plainly one.

    The output may hold a score for each class, class numbers, or the score of a single class.
    """
    maps = {}
    for port, array in evidence.outputs.items():
        if (values := _as_map(evidence, array)) is not None:
            maps[port] = values
    candidates = [port for port in maps if _is_segmentation(evidence, port, maps[port])]
    if evidence.kind_is_given and not candidates:
        candidates = list(maps)
    if not candidates or (len(candidates) > 1 and not evidence.kind_is_given):
        return None
    port = max(candidates, key=lambda port: maps[port][..., 0].size)  # the one with the finest resolution

    values = maps[port]
    labels = evidence.labels_of(port)
    channels = values.shape[-1]
    if channels > 1:
        mask = values.argmax(axis=-1)
        names = evidence.class_names(labels, channels)
        content = "each class's score"
    elif _holds_class_numbers(evidence, port):
        mask = as_class_numbers(values[..., 0]).clip(0, MAX_CLASS_NUMBER)
        names = labels.lines
        content = "class numbers"
    else:
        threshold = evidence.threshold(ONE_CLASS_THRESHOLD)
        mask = reaches_threshold(values[..., 0], threshold).astype(np.intp)
        names = labels.for_classes(2) or ()
        if not names:
            foreground = evidence.class_names(labels, 1) or ["foreground"]
            names = ["background", *foreground]
        content = f"one class, from a score of {threshold:g}"
    entries = class_shares(mask, names, top=mask.size)
    return evidence.make_answer("mask", [port], f"a mask of {content}", {"mask": entries}, mask)


def _as_map(evidence: Evidence, array: Array) -> Array | None:
    """An output as [height, width, channel] in its likeliest layout, or None if it is no map of the input.

    A map must have the proportions of the input, unless the user has said that there is a mask.
    """
    width, height = evidence.input_size

    def has_input_proportions(layout: Array) -> bool:
        rows, columns, _ = layout.shape
        # rows / columns == height / width, but for rounding by less than a row or a column.
        return bool(abs(rows * width - columns * height) < max(width, height))

    def likelihood(layout: Array) -> tuple[bool, bool]:
        return has_input_proportions(layout), layout.shape[:2] == (height, width)

    layouts = [layout for layout in _possible_layouts(array) if min(layout.shape[:2]) > 1]
    if not evidence.kind_is_given:
        layouts = [layout for layout in layouts if has_input_proportions(layout)]
    return max(layouts, key=likelihood, default=None)


def _possible_layouts(array: Array) -> list[Array]:
    """Each way of seeing an array as [height, width, channel]: with its channels last, then with them first."""
    if array.ndim == 4 and len(array) == 1:
        return [array[0], array[0].transpose(1, 2, 0)]
    if array.ndim == 3 and len(array) == 1:
        return [array[0, ..., None]]
    if array.ndim == 3:
        return [array, array.transpose(1, 2, 0)]
    if array.ndim == 2:
        return [array[..., None]]
    return []


def _holds_class_numbers(evidence: Evidence, port: Port) -> bool:
    """Whether a map of one channel holds the numbers of classes, and not the score of one."""
    if has_index_type(port) or port.about.labels_name_values:
        return True
    if evidence.kind_is_given and port.dtype.kind in "iu" and port.scale is None:
        return True
    return evidence.last_op(port) == "ARG_MAX"


def _is_segmentation(evidence: Evidence, port: Port, values: Array) -> bool:
    """Whether there is a sign that a map holds classes. Pictures, depths, features and heat maps have its shape too."""
    rows, columns, channels = values.shape
    if evidence.labels_of(port).for_classes(channels):
        return True
    if channels == 1:
        return _holds_class_numbers(evidence, port) or evidence.last_op(port) == "LOGISTIC"
    if evidence.last_op(port) == "SOFTMAX":
        return True
    could_be_colours = channels in (3, 4)
    return (columns, rows) == evidence.input_size and not could_be_colours
