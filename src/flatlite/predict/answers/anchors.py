"""The anchors of a MediaPipe detector, and how its boxes are coded relative to them, as its metadata says.

An anchor is a fixed box: its centre's x and y, its width and its height, as fractions of the input.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.base.integers import ceil_div
from flatlite.predict.fitting import Size
from flatlite.schema.wire.decoder import FlatBufferDecoder
from flatlite.schema.wire.layout import Layout, Record

# The names of the custom metadata.
OBJECT_DETECTOR = "DETECTOR_METADATA"
FACE_DETECTOR = "FACE_DETECTOR_METADATA"

ANCHOR_FIELDS = ("x_center", "y_center", "width", "height")
MAX_ANCHORS = 2**22  # far more than any detector has, so that a few damaged bytes cannot ask for all memory


class BoxCoding(NamedTuple):
    """How a detector's two outputs are decoded. One has a row of values for each anchor, the other a row of scores."""

    is_for_faces: bool
    anchors: Array
    class_count: int
    value_count: int
    box_columns: Array  # where x, y, the width and the height are among the values
    point_columns: Array  # [point, 2]: where each key point's x and y are
    scales: Array  # what x, y, the width and the height are divided by
    sizes_are_logarithms: bool
    scores_are_logits: bool


def box_coding(custom_metadata: Mapping[str, bytes], input_size: Size) -> BoxCoding | None:
    """The coding that a model's custom metadata describes, if any. Raises a ModelError if that is damaged."""
    for name in OBJECT_DETECTOR, FACE_DETECTOR:
        if name in custom_metadata:
            return _read_coding(custom_metadata[name], name == FACE_DETECTOR, input_size)
    return None


@lru_cache(maxsize=8)  # a detector may list 100,000 anchors, which are not to be read again for each picture
def _read_coding(data: bytes, is_for_faces: bool, input_size: Size) -> BoxCoding:
    decoder = FlatBufferDecoder(Layout("detectors.fbs"), memoryview(data))
    root = decoder.root("FaceDetector" if is_for_faces else "ObjectDetector")
    options: Record = defaultdict(int, root.get("decoding", {}))  # a field that is left out is 0
    if is_for_faces:
        anchors = _grid_anchors(defaultdict(int, root.get("anchors", {})), input_size)
    else:
        listed = root.get("anchors", {}).get("fixed", {}).get("anchors", [])
        anchors = np.array([[anchor.get(field, 0) for field in ANCHOR_FIELDS] for anchor in listed])
    if not len(anchors) or len(anchors) != options["num_boxes"]:
        raise ModelError(f"it has {len(anchors):,} anchors for {options['num_boxes']:,} boxes")

    x, y = (0, 1) if options["reverse_output_order"] else (1, 0)
    box_columns = options["box_coord_offset"] + np.array([x, y, 2 + x, 2 + y])
    point_count = options["num_keypoints"]
    if not 0 <= point_count <= min(options["num_coords"], MAX_ANCHORS):
        raise ModelError(f"it has {point_count:,} key points")
    point_starts = options["keypoint_coord_offset"] + options["num_values_per_keypoint"] * np.arange(point_count)
    point_columns = point_starts[:, None] + [x, y]
    columns = np.append(box_columns, point_columns)
    if columns.min() < 0 or columns.max() >= options["num_coords"]:
        raise ModelError(f"a box and its key points do not fit in {options['num_coords']} values")

    scales = np.array([options[f"{axis}_scale"] for axis in "xywh"], float)
    if not scales.all():
        raise ModelError("a scale is 0")
    return BoxCoding(
        is_for_faces=is_for_faces,
        anchors=anchors,
        class_count=options["num_classes"],
        value_count=options["num_coords"],
        box_columns=box_columns,
        point_columns=point_columns,
        scales=scales,
        sizes_are_logarithms=bool(options["apply_exponential_on_box_size"]),
        scores_are_logits=bool(options["sigmoid_score"]),
    )


def _grid_anchors(options: Record, input_size: Size) -> Array:
    """Lay out anchors as an SSD does: each layer has a grid over the input, with a few anchors in each cell.

    Successive layers with the same stride share a grid, in whose cells their anchors follow one another.
    """
    strides = options.get("strides", ())
    ratios = np.asarray(options.get("aspect_ratios", ()), float)
    if not strides or min(strides) < 1:
        raise ModelError("its anchors have no strides")
    per_layer = len(ratios) + (options["interpolated_scale_aspect_ratio"] > 0)
    width, height = input_size
    if per_layer * sum(ceil_div(width, stride) * ceil_div(height, stride) for stride in strides) > MAX_ANCHORS:
        raise ModelError(f"it has over {MAX_ANCHORS:,} anchors")

    if len(strides) == 1:
        scales = [(options["min_scale"] + options["max_scale"]) / 2]
    else:
        scales = np.linspace(options["min_scale"], options["max_scale"], len(strides)).tolist()
    next_scales = [*scales[1:], 1.0]

    grids = []
    for stride, layers in groupby(range(len(strides)), key=strides.__getitem__):
        sizes = np.concatenate([_anchor_sizes(options, ratios, scales[i], next_scales[i]) for i in layers])
        columns, rows = ceil_div(width, stride), ceil_div(height, stride)
        grid = np.empty((rows, columns, len(sizes), 4))
        grid[..., 0] = (np.arange(columns)[:, None] + options["anchor_offset_x"]) / columns
        grid[..., 1] = (np.arange(rows)[:, None, None] + options["anchor_offset_y"]) / rows
        grid[..., 2:] = 1 if options["fixed_anchor_size"] else sizes
        grids.append(grid.reshape(-1, 4))
    return np.concatenate(grids)


def _anchor_sizes(options: Record, ratios: Array, scale: float, next_scale: float) -> Array:
    """The widths and heights of a layer's anchors: one for each aspect ratio, and maybe one towards the next scale."""
    scales = np.full(len(ratios), scale)
    if (extra_ratio := options["interpolated_scale_aspect_ratio"]) > 0:
        ratios = np.append(ratios, extra_ratio)
        scales = np.append(scales, np.sqrt(scale * next_scale))
    return np.stack([scales * np.sqrt(ratios), scales / np.sqrt(ratios)], axis=1)
