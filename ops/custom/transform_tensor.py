"""MediaPipe's TransformTensor, later named TransformTensorBilinear: an affine crop of an image, given by a frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import check_frames
from flatlite.ops.registry import built_in


class TransformTensor(NamedTuple):
    """The record of an affine warp: the crop's pixel (x, y) is the image at `frame[:2, :2] @ (x, y) + frame[:2, 3]`.

    The image is sampled bilinearly. A pixel that falls outside it is 0.
    """

    height: int
    width: int
    half_pixel: bool  # the frame takes pixels' centres to lie at halves

    def run(self, image: Array, frames: Array) -> Array:
        batch, rows, columns, _ = image.shape
        # The frame's columns, each as [x or y, batch, 1, 1]: a step across the crop, a step down it, and its origin.
        across, down, _, origin = frames.reshape(batch, 4, 4)[:, :2].T[..., None, None]
        if self.half_pixel:
            origin = origin + (across + down - 1) / 2
        crop_y, crop_x = np.indices((self.height, self.width), np.float32, sparse=True)
        x, y = across * crop_x + down * crop_y + origin
        is_outside = (x < 0) | (x > columns - 1) | (y < 0) | (y > rows - 1)

        left, right, right_weight = _neighbours(x, columns)
        top, bottom, bottom_weight = _neighbours(y, rows)
        item = np.arange(batch)[:, None, None]
        upper = (1 - right_weight) * image[item, top, left] + right_weight * image[item, top, right]
        lower = (1 - right_weight) * image[item, bottom, left] + right_weight * image[item, bottom, right]
        return np.where(is_outside[..., None], 0, (1 - bottom_weight) * upper + bottom_weight * lower)


@built_in("TransformTensor", version=1, types="float32")
def transform_tensor(image: Spec, frames: Spec, *, output_size: Sequence[int], mode: str = "bilinear") -> Prepared:
    """MediaPipe's crop of an image by a frame.

    The crop's pixel (x, y) is the image at `frame[:2, :2] @ (x, y) + frame[:2, 3]`, sampled bilinearly.
    It is 0 if that lies outside the image.

    image: float32 `[batch, height, width, channels]`
    frames: float32 `[batch, 4, 4]`, as from `Landmarks2TransformMatrix`
    -> crop: float32 `[batch, *output_size, channels]`
    output_size: The crop's `[height, width]`
    mode: No other is accepted
    """
    require(mode == "bilinear", f"its mode is {mode!r}, expected 'bilinear'")
    height, width = output_size
    return _prepare_crop(image, frames, TransformTensor(int(height), int(width), half_pixel=False))


@built_in("TransformTensorBilinear", version=2, types="float32")
def transform_tensor_bilinear(
    image: Spec, frames: Spec, *, output_height: int = 0, output_width: int = 0, output_size: Sequence[int] = ()
) -> Prepared:
    """The later form of `TransformTensor`, in which pixels' centres lie at halves.

    The crop's pixel (x, y) is the image at `frame[:2, :2] @ (x + ½, y + ½) + frame[:2, 3] − ½`, sampled bilinearly.
    It is 0 if that lies outside the image.

    image: float32 `[batch, height, width, channels]`
    frames: float32 `[batch, 4, 4]`, as from `Landmarks2TransformMatrix`
    -> crop: float32 `[batch, output_height, output_width, channels]`
    output_height: The crop's height
    output_width: Its width
    output_size: Version 1: `[height, width]` in place of those two. With it, the op is `TransformTensor`
    """
    if len(output_size):  # version 1
        return transform_tensor(image, frames, output_size=output_size)
    return _prepare_crop(image, frames, TransformTensor(int(output_height), int(output_width), half_pixel=True))


def _prepare_crop(image: Spec, frames: Spec, op: TransformTensor) -> Prepared:
    """The checks and the output that both ops share."""
    require(image.ndim == 4 and image.size, f"its input is {image}, expected [batch, height, width, channels]")
    require(op.height > 0 and op.width > 0, f"its output size is {op.height}×{op.width}, expected positive numbers")
    check_frames(frames, image.shape[0])
    return Prepared(op, [Spec((image.shape[0], op.height, op.width, image.shape[3]))])


def _neighbours(position: Array, size: int) -> tuple[Array, Array, Array]:
    """The indices on either side of each position, clamped to an axis of `size`, and the weight of the second."""
    floor = np.floor(position)
    first = np.clip(floor.astype(np.intp), 0, size - 1)
    second = np.minimum(first + 1, size - 1)
    return first, second, (position - floor)[..., None]
