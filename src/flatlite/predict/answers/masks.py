"""The reader for semantic segmentation, which gives a class for each position of the picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from flatlite.base.arrays import Array
from flatlite.data.ports import Port
from flatlite.predict.answers.answer import Answer
from flatlite.predict.answers.evidence import Evidence
from flatlite.predict.fitting import Size
from flatlite.predict.labels import BACKGROUND
from flatlite.predict.ranking import (
    ONE_CLASS_THRESHOLD,
    Entry,
    as_class_numbers,
    class_entry,
    class_shares,
    has_index_type,
    reaches_threshold,
)

MAX_CLASS_NUMBER = 2**16 - 1  # the most that a pixel of a PNG holds


def read_mask(evidence: Evidence) -> Answer | None:
    """The mask of a segmenter, or None if no output is plainly one.

    The output may hold a score for each class, class numbers, or the score of a single class.
    """
    if evidence.export.task not in ("", "semantic") and not evidence.kind_is_given:
        return None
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
    is_one_class = channels == 1 and not _holds_class_numbers(evidence, port)
    if channels > 1:
        mask = values.argmax(axis=-1)
        names = evidence.class_names(labels, channels)
        content = "each class's score"
    elif not is_one_class:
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

    if not evidence.placement.is_exact:
        mask, names = _over_picture(evidence, mask, names)
    entries = class_shares(mask, names, top=mask.size)
    answer = evidence.make_answer("mask", [port], f"a mask of {content}", {"mask": entries}, mask)
    if evidence.placement.is_exact:
        return answer
    # A lone class is class 1 of the mask, but class 0 of the output.
    ranking = [class_entry(0, names[1:]) | {"share": np.mean(mask == 1)}] if is_one_class else entries
    return answer._replace(rankings={port.name: ranking})


def _over_picture(evidence: Evidence, mask: Array, names: Sequence[str]) -> tuple[Array, Sequence[str]]:
    """A mask of a padded or cropped input as one of the whole picture, and the names of its classes.

    What was cropped away is background. If class 0 is something else, the background is a new class after the last.
    """
    place = evidence.placement
    size = min(place.size, evidence.picture_size)  # cropping can scale a long strip to a vast size
    left, top, right, bottom = np.rint(place.seen_part() * np.tile(size, 2)).astype(int).tolist()
    left = min(left, size[0] - 1)
    top = min(top, size[1] - 1)
    seen_size = max(1, right - left), max(1, bottom - top)
    box = place.overlap() * np.tile(mask.shape[::-1], 2) / np.tile(place.input_size, 2)
    seen = resized_mask(mask, seen_size, box.tolist())
    if seen_size == size:
        return seen, names

    background = 0
    if not is_background(class_entry(0, names)):
        background = min(max(len(names), int(mask.max()) + 1), MAX_CLASS_NUMBER)
        names = [*names, *[""] * (background - len(names)), "background"]
    evidence.notes.append(f"what was cropped away is given class {background}, as background")
    whole = np.full(size[::-1], background, seen.dtype)
    whole[top : top + seen_size[1], left : left + seen_size[0]] = seen
    return whole, names


def is_background(entry: Entry) -> bool:
    """Whether a class is named as the background or, with no name, is class 0."""
    if entry["label"]:
        return bool(BACKGROUND.fullmatch(entry["label"]))
    return bool(entry["index"] == 0)


def resized_mask(mask: Array, size: Size, box: tuple[float, float, float, float] | None = None) -> Array:
    """A map of class numbers, or a box of it, at another width and height.

    Interpolating the numbers would make up classes. So each class's presence is interpolated by itself, and each pixel
    gets the class that is most present around it, which also gives smooth edges.
    """
    width, height = size
    classes = np.zeros((height, width), np.uint16)
    max_presence = np.zeros((height, width), np.uint8)
    for index in np.unique(mask).tolist():
        silhouette = Image.fromarray(np.where(mask == index, np.uint8(255), np.uint8(0)))
        presence = np.asarray(silhouette.resize(size, Image.Resampling.BILINEAR, box))
        classes[presence > max_presence] = index
        np.maximum(max_presence, presence, out=max_presence)
    return classes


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
    is_known_mask = evidence.kind_is_given or evidence.export.task == "semantic"
    if is_known_mask and port.dtype.kind in "iu" and port.scale is None:
        return True
    return evidence.last_op(port) == "ARG_MAX"


def _is_segmentation(evidence: Evidence, port: Port, values: Array) -> bool:
    """Whether there is a sign that a map holds classes. Pictures, depths, features and heat maps have its shape too."""
    rows, columns, channels = values.shape
    if evidence.export.task == "semantic" or evidence.labels_of(port).for_classes(channels):
        return True
    if channels == 1:
        return _holds_class_numbers(evidence, port) or evidence.last_op(port) == "LOGISTIC"
    if evidence.last_op(port) == "SOFTMAX":
        return True
    could_be_colours = channels in (3, 4)
    return (columns, rows) == evidence.input_size and not could_be_colours
