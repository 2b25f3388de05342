"""MediaPipe's TransformLandmarks, which maps landmarks from a crop's coordinates back to the image's."""

from typing import NamedTuple

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import check_frames
from flatlite.ops.registry import built_in


class TransformLandmarks(NamedTuple):
    """The record of `frame[:2, :2] @ (x, y) + shift_scale × frame[:2, 3]` for each landmark. Any z is kept."""

    dimensions: int
    shift_scale: float

    def run(self, landmarks: Array, frames: Array) -> Array:
        frames = frames.reshape(-1, 4, 4)
        points = landmarks.reshape(len(frames), -1, self.dimensions).copy()
        linear = frames[:, :2, :2].swapaxes(1, 2)  # transposed, since the points are rows
        shift = frames[:, None, :2, 3] * self.shift_scale
        points[..., :2] = points[..., :2] @ linear + shift
        return points.reshape(landmarks.shape)


@built_in("TransformLandmarks", version=2, types="float32")
def transform_landmarks(landmarks: Spec, frames: Spec, *, dimensions: int = 3, scale: float = 1) -> Prepared:
    """MediaPipe's map of landmarks from a crop back to the image.

    Each (x, y) becomes `frame[:2, :2] @ (x, y) + scale × frame[:2, 3]`, and any z is kept.

    landmarks: float32 `[batch, points, 2 or 3]`, or in version 1 `[batch, 1, 1, points × dimensions]`
    frames: float32 `[batch, 4, 4]`, as from `Landmarks2TransformMatrix`
    -> moved: float32, shaped like `landmarks`
    dimensions: 2 or 3. Only read for an input with four axes
    scale: Only read for an input with four axes, and otherwise 1
    """
    require(landmarks.ndim in (3, 4) and landmarks.shape[0], f"its input is {landmarks}, expected 3 or 4 dimensions")
    depth = landmarks.shape[-1]
    if landmarks.ndim == 3:
        op = TransformLandmarks(dimensions=depth, shift_scale=1)
    else:
        op = TransformLandmarks(dimensions=int(dimensions), shift_scale=float(scale))
    require(
        op.dimensions in (2, 3) and depth % op.dimensions == 0,
        f"its input {landmarks} does not hold landmarks in 2 or 3 dimensions",
    )
    check_frames(frames, landmarks.shape[0])
    return Prepared(op, [landmarks])
