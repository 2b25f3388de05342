"""Boxes as rows of (top, left, bottom, right)."""

import numpy as np

from flatlite.base.arrays import Array


def intersection_over_union(box: Array, others: Array) -> Array:
    """The intersection over union (IoU) of one box with each of the others; 0 where either has no area."""
    area = _area(box)
    other_areas = _area(others)
    top_left = np.maximum(box[:2], others[:, :2])
    bottom_right = np.minimum(box[2:], others[:, 2:])
    sides = np.maximum(bottom_right - top_left, 0)
    intersection = sides[:, 0] * sides[:, 1]
    union = area + other_areas - intersection
    return np.where((area <= 0) | (other_areas <= 0), 0, intersection / union)


def _area(boxes: Array) -> Array:
    area: Array = np.prod(boxes[..., 2:] - boxes[..., :2], axis=-1)
    return area
