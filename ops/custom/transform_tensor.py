"""MediaPipe's TransformTensor, later named TransformTensorBilinear: a frame's crop of an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.custom.mediapipe import check_frames
from flatlite.ops.registry import built_in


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
    return _crop(image, frames, TransformTensor(int(height), int(width), half_pixel=False))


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
    return _crop(image, frames, TransformTensor(int(output_height), int(output_width), half_pixel=True))


def _crop(image: Spec, frames: Spec, op: TransformTensor) -> Prepared:
    require(image.ndim == 4 and image.size, f"its input is {image}, expected [batch, height, width, channels]")
    require(op.height > 0 and op.width > 0, f"its output size is {op.height}×{op.width}, expected positive numbers")
    check_frames(frames, image.shape[0])
    return Prepared(op, [Spec((image.shape[0], op.height, op.width, image.shape[3]))])


def _neighbours(position: Array, size: int) -> tuple[Array, Array, Array]:
    """The indices on either side of each position, and the weight of the second."""
    floor = np.floor(position)
    first = np.clip(floor.astype(np.intp), 0, size - 1)
    return first, np.minimum(first + 1, size - 1), (position - floor)[..., None]
