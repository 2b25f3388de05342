"""MediaPipe's Landmarks2TransformMatrix: the frame around some landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in

Point = tuple[float, float]  # (x, y)


class FrameLandmarks(NamedTuple):
    """The box around `subset`, turned so that the line from `left` to `right` lies at `target_angle` in it."""

    subset: tuple[int, ...]
    left: int
    right: int
    target_angle: float | None  # None for level, by the smaller turn
    zoom: Point  # a crop pixel's size as a share of the box's
    crop_centre: Point
    image_scale: Point  # from the landmarks' units to the image's pixels

    def run(self, landmarks: Array) -> Array:
        points = landmarks.reshape(len(landmarks), -1, 3)[..., :2].astype(np.float64)
        dx, dy = (points[:, self.right] - points[:, self.left]).T
        angle = np.arctan(dy / dx) if self.target_angle is None else np.arctan2(dy, dx) - self.target_angle
        turn = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(-1, 2, 2)
        upright = points[:, self.subset] @ turn
        low, high = upright.min(axis=1, keepdims=True), upright.max(axis=1, keepdims=True)
        turn *= np.array(self.image_scale)[:, None]
        linear = turn * (high - low) * self.zoom
        frames = np.tile(np.eye(4, dtype=np.float32), (len(points), 1, 1))
        frames[:, :2, :2] = linear
        frames[:, :2, 3] = (turn * (low + high) / 2 - linear * self.crop_centre).sum(axis=-1)
        return frames


@built_in("Landmarks2TransformMatrix", version=2, types="float32")
def landmarks_to_transform_matrix(
    landmarks: Spec,
    *,
    left_rotation_idx: int = 0,
    right_rotation_idx: int = 0,
    # version 2
    subset_idxs: Sequence[int] | None = None,
    target_rotation_radians: float = 0,
    output_height: int = 0,
    output_width: int = 0,
    scale_x: float = 0,
    scale_y: float = 0,
    # version 1
    subset: Sequence[int] = (),
    input_hw: Sequence[int] = (0, 0),
    output_hw: Sequence[int] = (0, 0),
    landmarks_range: int = 0,
    bbox_size_multiplier: float = 0,
    dimensions: int = 3,
) -> Prepared:
    """MediaPipe's frame around some landmarks, for a crop.

    The frame is the box around a subset of the landmarks, turned to follow the line from one landmark to another.
    A node with `subset_idxs` takes the options of version 2, and any other takes those of version 1.

    landmarks: float32 `[batch, points, 3]` or `[batch, 1, 1, points × 3]`, as (x, y, z)
    -> frames: float32 `[batch, 4, 4]`. A crop's (x, y) is the image's `frame[:2, :2] @ (x, y) + frame[:2, 3]`
    left_rotation_idx: The landmark where the line starts
    right_rotation_idx: The landmark where it ends
    subset_idxs: Version 2: the landmarks to frame
    target_rotation_radians: Version 2: the line's angle in the crop. Version 1 levels it, by the smaller turn
    output_height: Version 2: the crop's height in pixels
    output_width: Version 2: its width
    scale_x: Version 2: multiplies the box's width
    scale_y: Version 2: multiplies its height
    subset: Version 1: the landmarks to frame
    input_hw: Version 1: the image's `[height, width]`
    output_hw: Version 1: the crop's `[height, width]`
    landmarks_range: Version 1: the coordinate that stands for the image's last pixel
    bbox_size_multiplier: Version 1: multiplies the box's size
    dimensions: Must be 3
    """
    line = int(left_rotation_idx), int(right_rotation_idx)
    if subset_idxs is not None:
        require(min(output_width, output_height, scale_x, scale_y) > 0, "its output size and scales must be positive")
        zoom, centre = (scale_x / output_width, scale_y / output_height), (output_width / 2, output_height / 2)
        op = FrameLandmarks(tuple(map(int, subset_idxs)), *line, float(target_rotation_radians), zoom, centre, (1, 1))
    else:
        (image_y, image_x), (crop_y, crop_x) = ([size - 1 for size in sizes] for sizes in (input_hw, output_hw))
        require(
            min(image_y + 1, image_x + 1, crop_y, crop_x, landmarks_range, abs(bbox_size_multiplier)) > 0,
            "it needs subset_idxs, or else an input_hw, output_hw, landmarks_range and bbox_size_multiplier",
        )
        zoom, centre = (bbox_size_multiplier / crop_x, bbox_size_multiplier / crop_y), (crop_x / 2, crop_y / 2)
        image_scale = image_x / landmarks_range, image_y / landmarks_range
        op = FrameLandmarks(tuple(map(int, subset)), *line, None, zoom, centre, image_scale)
    require(
        landmarks.ndim in (3, 4) and landmarks.size and landmarks.shape[-1] % 3 == 0 and dimensions == 3,
        f"its input is {landmarks}, expected a batch of landmarks in 3 dimensions",
    )
    count = landmarks.size // landmarks.shape[0] // 3
    require(op.subset, "its subset of landmarks is empty")
    require(all(0 <= i < count for i in (*op.subset, *line)), f"it names a landmark outside 0..{count - 1}")
    return Prepared(op, [Spec((landmarks.shape[0], 4, 4))])
