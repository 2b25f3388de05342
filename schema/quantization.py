"""Reading a tensor's quantisation table, in any of the file's forms, as a checked `Quantization`."""

from collections.abc import Callable

import numpy as np

from flatlite.base.arrays import Array, Shape, read_only
from flatlite.base.errors import ModelError
from flatlite.schema.model import ABSENT, Quantization
from flatlite.schema.wire.layout import MODEL, Record

# The tags of the forms whose scales and zero points lie in other tensors.
BLOCKWISE = MODEL.members("QuantizationDetails").index("BlockwiseQuantization")
MULTI_AXIS = MODEL.members("QuantizationDetails").index("MultiAxisQuantization")


def read_affine(record: Record, shape: Shape) -> Quantization | None:
    """Read a table that holds its own scales: one for the tensor, or one for each index of an axis.

    The result is None if it has no scales, and so the tensor is not quantised.
    """
    count = len(record.get("scale", ()))
    if not count:
        return None
    zero_points = record.get("zero_point", ())
    axis = record.get("quantized_dimension", 0)
    if len(zero_points) != count:
        raise ModelError(f"it has {count:,} scales but {len(zero_points):,} zero points")
    if len(shape) <= 1 and axis > 0:  # old converters gave a bias its filter's axis
        axis = 0
    if not 0 <= axis < max(len(shape), 1):
        raise ModelError(f"its quantized_dimension {axis} is not an axis of its shape {shape}")
    if shape and count not in (1, shape[axis]):
        raise ModelError(f"it has {count:,} scales, but axis {axis} of its shape {shape} needs 1 or {shape[axis]:,}")
    # Only the low 32 bits of a zero point count, as in LiteRT.
    zero_points = zero_points.astype(np.int32).astype(np.int64)
    return Quantization(read_only(record["scale"].copy()), read_only(zero_points), axis)


def read_indirect(
    record: Record, shape: Shape, constant: Callable[[int, type], tuple[Array, Array]]
) -> Quantization | None:
    """Read a table whose scales and zero points are held in other tensors: a blockwise or a multi-axis one.

    The result is None unless they follow one axis, or blocks of the last, since no other layout is supported.
    `constant(index, dtype)` gives a tensor's value as stored and as `dtype`.
    """
    details = record.get("details")
    if details is None:
        raise ModelError("its quantisation details are missing")
    block_size = details.get("block_size", 0)
    axis = record.get("quantized_dimension", 0)
    stored_scales, scales = constant(details.get("scales", 0), np.float32)

    if record["details_type"] == MULTI_AXIS:
        axes = details.get("quantized_dimensions", ())
        if not axes or not all(0 <= axis < len(shape) for axis in axes):
            raise ModelError(f"its quantized_dimensions are not axes of its shape {shape}")
        if block_size or len(axes) > 1:
            return None
        axis = axes[0]
        table_shape: Shape = (shape[axis],)
    else:
        if block_shape := details.get("block_shape"):
            if block_shape[:-1] != (1,) * (len(shape) - 1):
                return None
            block_size = block_shape[-1]
        if not shape or block_size < 1 or shape[-1] % block_size:
            raise ModelError(f"quantisation blocks of {block_size} do not divide the last axis of its shape {shape}")
        table_shape = (*shape[:-1], shape[-1] // block_size)

    zero_points_index = details.get("zero_points", 0)
    if zero_points_index == ABSENT:
        zero_points = np.broadcast_to(np.int64(0), table_shape)
    else:
        _, zero_points = constant(zero_points_index, np.int64)
    if not scales.size == zero_points.size == np.prod(table_shape):
        raise ModelError(
            f"it needs {table_shape} scales and zero points, but has {scales.shape} and {zero_points.shape}"
        )
    scales = read_only(scales.reshape(table_shape))
    zero_points = read_only(zero_points.reshape(table_shape))
    return Quantization(scales, zero_points, axis, block_size, stored_scales)
