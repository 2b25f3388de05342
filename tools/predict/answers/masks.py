"""A class for each position of the picture."""

from collections.abc import Iterator

import numpy as np

from flatlite.base.arrays import Array
from flatlite.tools.loading import Port
from flatlite.tools.predict.answers.answer import Answer
from flatlite.tools.predict.answers.evidence import Evidence
from flatlite.tools.predict.labels import ONE_CLASS_THRESHOLD, as_classes, covered, shares


def read_mask(seen: Evidence) -> Answer | None:
    maps = {port: layout for port in seen.outputs for layout in _layouts(seen, port)}
    likely = [port for port, values in maps.items() if _is_segmentation(seen, port, values)]
    if not (ports := likely or list(maps) if seen.is_told else likely if len(likely) == 1 else []):
        return None
    port = max(ports, key=lambda port: maps[port][..., 0].size)
    values, known = maps[port], seen.known(port)
    if values.shape[-1] > 1:
        mask, names, reading = values.argmax(axis=-1), seen.names(known, values.shape[-1]), "each class's score"
    elif _holds_classes(seen, port):
        mask = as_classes(values[..., 0]).clip(0, 2**16 - 1)
        names, reading = known.lines, "class numbers"
    else:
        threshold = seen.threshold(ONE_CLASS_THRESHOLD)
        mask, reading = covered(values[..., 0], threshold).astype(np.intp), f"one class, from a score of {threshold:g}"
        names = known.for_classes(2) or ["background", *(seen.names(known, 1) or ["foreground"])]
    entries = shares(mask, names, mask.size)
    return seen.answer("mask", [port], f"a mask of {reading}", mask, mask=entries)


def _layouts(seen: Evidence, port: Port) -> Iterator[Array]:
    """As [height, width, channel], if the output has the proportions of the input. The likeliest comes last."""
    array, (width, height) = seen.outputs[port], seen.input_size
    if array.ndim == 4 and len(array) == 1:
        layouts = [array[0].transpose(1, 2, 0), array[0]]
    elif array.ndim == 3:
        layouts = [array[0, ..., None]] if len(array) == 1 else [array.transpose(1, 2, 0), array]
    else:
        layouts = [array[..., None]] if array.ndim == 2 else []

    def is_alike(layout: Array) -> bool:
        rows, columns, _ = layout.shape
        return bool(abs(rows * width - columns * height) < max(width, height))

    for layout in sorted(layouts, key=lambda layout: (is_alike(layout), layout.shape[:2] == (height, width))):
        if min(layout.shape[:2]) > 1 and (is_alike(layout) or seen.is_told):
            yield layout


def _holds_classes(seen: Evidence, port: Port) -> bool:
    is_index = port.dtype in (np.int32, np.int64) and port.scale is None
    is_whole = seen.is_told and port.dtype.kind in "iu" and port.scale is None
    return is_index or is_whole or port.about.labels_name_values or seen.last_op(port) == "ARG_MAX"


def _is_segmentation(seen: Evidence, port: Port, values: Array) -> bool:
    """Pictures, depths, features and heat maps have such shapes too."""
    rows, columns, channels = values.shape
    if seen.known(port).for_classes(channels):
        return True
    if channels == 1:
        return _holds_classes(seen, port) or seen.last_op(port) == "LOGISTIC"
    return seen.last_op(port) == "SOFTMAX" or ((columns, rows) == seen.input_size and channels not in (3, 4))
