"""MediaPipe's Landmarks2TransformMatrix: the frame (see `mediapipe`) of a crop around some landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in

Point = tuple[float, float]  # (x, y)


class FrameLandmarks(NamedTuple):
    """The record that finds a crop's frame: a rotated box around the landmarks in `subset`.

    The box is rotated so that the line from landmark `left` to landmark `right` lies at `target_angle` in it.
    With its centre and size measured along its own axes, a crop's pixel `p` is the image's

        image_scale × rotation @ (centre + size × zoom × (p − crop_centre))
    """

    subset: tuple[int, ...]
    left: int
    right: int
    target_angle: float | None  # None for level, by the smaller rotation
    zoom: Point  # a crop pixel's size as a share of the box's
    crop_centre: Point
    image_scale: Point  # from the landmarks' units to the image's pixels

    def run(self, landmarks: Array) -> Array:
        points = landmarks.reshape(len(landmarks), -1, 3)[..., :2].astype(np.float64)
        dx, dy = (points[:, self.right] - points[:, self.left]).T
        angle = np.arctan(dy / dx) if self.target_angle is None else np.arctan2(dy, dx) - self.target_angle
        rotation = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], axis=1).reshape(-1, 2, 2)

        # Multiplying rows from the right applies the inverse rotation, which gives points along the box's own axes.
        upright = points[:, self.subset] @ rotation
        low = upright.min(axis=1, keepdims=True)
        high = upright.max(axis=1, keepdims=True)

        to_image = rotation * np.array(self.image_scale)[:, None]
        linear = to_image * (high - low) * self.zoom
        translation = (to_image * (low + high) / 2 - linear * self.crop_centre).sum(axis=-1)
        frames = np.tile(np.eye(4, dtype=np.float32), (len(points), 1, 1))
        frames[:, :2, :2] = linear
        frames[:, :2, 3] = translation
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
    left = int(left_rotation_idx)
    right = int(right_rotation_idx)
    if subset_idxs is not None:
        require(min(output_width, output_height, scale_x, scale_y) > 0, "its output size and scales must be positive")
        op = FrameLandmarks(
            subset=tuple(map(int, subset_idxs)),
            left=left,
            right=right,
            target_angle=float(target_rotation_radians),
            zoom=(scale_x / output_width, scale_y / output_height),
            crop_centre=(output_width / 2, output_height / 2),
            image_scale=(1, 1),
        )
    else:
        # Version 1 measures the image and the crop from their first pixel to their last.
        image_y, image_x = (size - 1 for size in input_hw)
        crop_y, crop_x = (size - 1 for size in output_hw)
        require(
            min(image_y + 1, image_x + 1, crop_y, crop_x, landmarks_range, abs(bbox_size_multiplier)) > 0,
            "it needs subset_idxs, or else an input_hw, output_hw, landmarks_range and bbox_size_multiplier",
        )
        op = FrameLandmarks(
            subset=tuple(map(int, subset)),
            left=left,
            right=right,
            target_angle=None,
            zoom=(bbox_size_multiplier / crop_x, bbox_size_multiplier / crop_y),
            crop_centre=(crop_x / 2, crop_y / 2),
            image_scale=(image_x / landmarks_range, image_y / landmarks_range),
        )
    require(
        landmarks.ndim in (3, 4) and landmarks.size and landmarks.shape[-1] % 3 == 0 and dimensions == 3,
        f"its input is {landmarks}, expected a batch of landmarks in 3 dimensions",
    )
    batch = landmarks.shape[0]
    count = landmarks.size // batch // 3
    require(op.subset, "its subset of landmarks is empty")
    named = (*op.subset, left, right)
    require(all(0 <= index < count for index in named), f"it names a landmark outside 0..{count - 1}")
    return Prepared(op, [Spec((batch, 4, 4))])
