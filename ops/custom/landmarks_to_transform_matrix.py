"""MediaPipe's attention ops: frame some landmarks, crop that frame from an image, and map what is found there back.

A frame is a 4×4 matrix, of which only the affine map from a crop's (x, y) to the image's is used.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.resolver import stock
from flatlite.schema.model import Array

Pair = tuple[float, float]  # (x, y)


class FrameLandmarks(NamedTuple):
    """The box around `subset`, turned so that the line from `left` to `right` lies at `target_angle` in it."""

    subset: tuple[int, ...]
    left: int
    right: int
    target_angle: float | None  # None for level, by the smaller turn
    zoom: Pair  # a crop pixel's size as a share of the box's
    crop_centre: Pair
    image_scale: Pair  # from the landmarks' units to the image's pixels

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


class TransformLandmarks(NamedTuple):
    """Maps each landmark's x and y, and keeps its z."""

    dimensions: int
    shift_scale: float

    def run(self, landmarks: Array, frames: Array) -> Array:
        frames = frames.reshape(-1, 4, 4)
        points = landmarks.reshape(len(frames), -1, self.dimensions).copy()
        points[..., :2] = points[..., :2] @ frames[:, :2, :2].mT + frames[:, None, :2, 3] * self.shift_scale
        return points.reshape(landmarks.shape)


class TransformTensor(NamedTuple):
    """Samples the image bilinearly at each of the crop's pixels; those that fall outside it are 0."""

    height: int
    width: int
    half_pixel: bool  # the frame takes pixels' centres to lie at halves

    def run(self, image: Array, frames: Array) -> Array:
        batch, rows, columns, _ = image.shape
        across, down, _, shift = frames.reshape(batch, 4, 4)[:, :2].T[..., None, None]  # each is [x or y, batch, 1, 1]
        if self.half_pixel:
            shift = shift + (across + down - 1) / 2
        crop_y, crop_x = np.indices((self.height, self.width), np.float32, sparse=True)
        x, y = across * crop_x + down * crop_y + shift
        outside = (x < 0) | (x > columns - 1) | (y < 0) | (y > rows - 1)
        (left, right, rightness), (top, bottom, lowness) = _neighbours(x, columns), _neighbours(y, rows)
        sample = np.arange(batch)[:, None, None]
        upper, lower = (
            (1 - rightness) * image[sample, row, left] + rightness * image[sample, row, right] for row in (top, bottom)
        )
        return np.where(outside[..., None], 0, (1 - lowness) * upper + lowness * lower)


@stock("Landmarks2TransformMatrix", version=2, types="float32")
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


@stock("TransformLandmarks", version=2, types="float32")
def transform_landmarks(landmarks: Spec, frames: Spec, *, dimensions: int = 3, scale: float = 1) -> Prepared:
    """Version 1 takes four axes, with the landmarks run together in the last; version 2 takes three."""
    require(landmarks.ndim in (3, 4) and landmarks.shape[0], f"its input is {landmarks}, expected 3 or 4 dimensions")
    depth = landmarks.shape[-1]
    op = TransformLandmarks(depth, 1) if landmarks.ndim == 3 else TransformLandmarks(int(dimensions), float(scale))
    require(
        op.dimensions in (2, 3) and depth % op.dimensions == 0,
        f"its input {landmarks} does not hold landmarks in 2 or 3 dimensions",
    )
    _check_frames(frames, landmarks.shape[0])
    return Prepared(op, [landmarks])


@stock("TransformTensor", version=1, types="float32")
def transform_tensor(image: Spec, frames: Spec, *, output_size: Sequence[int], mode: str = "bilinear") -> Prepared:
    require(mode == "bilinear", f"its mode is {mode!r}, expected 'bilinear'")
    height, width = output_size
    return _crop(image, frames, TransformTensor(int(height), int(width), half_pixel=False))


@stock("TransformTensorBilinear", version=2, types="float32")
def transform_tensor_bilinear(
    image: Spec, frames: Spec, *, output_height: int = 0, output_width: int = 0, output_size: Sequence[int] = ()
) -> Prepared:
    if len(output_size):  # version 1
        return transform_tensor(image, frames, output_size=output_size)
    return _crop(image, frames, TransformTensor(int(output_height), int(output_width), half_pixel=True))


def _crop(image: Spec, frames: Spec, op: TransformTensor) -> Prepared:
    require(image.ndim == 4 and image.size, f"its input is {image}, expected [batch, height, width, channels]")
    require(op.height > 0 and op.width > 0, f"its output size is {op.height}×{op.width}, expected positive numbers")
    _check_frames(frames, image.shape[0])
    return Prepared(op, [Spec((image.shape[0], op.height, op.width, image.shape[3]))])


def _check_frames(frames: Spec, batch: int) -> None:
    fits = frames.dtype == np.float32 and frames.size == 16 * batch
    require(fits, f"its transform is {frames}, expected float32[{batch}, 4, 4]")


def _neighbours(position: Array, size: int) -> tuple[Array, Array, Array]:
    """The indices on either side of each position, and the weight of the second."""
    floor = np.floor(position)
    first = np.clip(floor.astype(np.intp), 0, size - 1)
    return first, np.minimum(first + 1, size - 1), (position - floor)[..., None]
