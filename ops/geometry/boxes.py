"""Boxes as rows of (top, left, bottom, right)."""

import numpy as np

from flatlite.base.arrays import Array


def overlaps(box: Array, others: Array) -> Array:
    """The intersection over union of one box with each of the others; 0 where either has no area."""
    area, areas = (np.prod(b[..., 2:] - b[..., :2], axis=-1) for b in (box, others))
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    return np.where((area <= 0) | (areas <= 0), 0, shared / (area + areas - shared))
