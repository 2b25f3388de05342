"""What MediaPipe's ops share: reading their options, and checking their frames.

The options of its layers are C structs of 32-bit integers. Its attention ops pass frames: 4×4 matrices, of which only
the affine map from a crop's (x, y) to the image's is used.
"""

import struct

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.ops.contract import Spec, require

PADDINGS = {1: "SAME", 2: "VALID"}


def padding_and_strides(raw_options: bytes) -> tuple[str, Shape]:
    """The first three fields of a layer's options, as the padding's name and the strides (down, across)."""
    padding, across, down = int32_fields(raw_options, 3)
    require(padding in PADDINGS, f"its padding is {padding}, expected 1 (SAME) or 2 (VALID)")
    require(min(down, across) > 0, f"its stride is {[down, across]}, expected positive numbers")
    return PADDINGS[padding], (down, across)


def int32_fields(raw_options: bytes, count: int) -> tuple[int, ...]:
    """The first `count` little-endian int32 of a layer's options."""
    size = 4 * count
    require(len(raw_options) >= size, f"its options are {len(raw_options)} bytes, expected at least {size}")
    return struct.unpack_from(f"<{count}i", raw_options)


def check_frames(frames: Spec, batch: int) -> None:
    """Require a float32 tensor, of any shape, that holds one 4×4 matrix for each item of the batch."""
    fits = frames.dtype == np.float32 and frames.size == 4 * 4 * batch
    require(fits, f"its transform is {frames}, expected float32[{batch}, 4, 4]")
