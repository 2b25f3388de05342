"""Ops that change how numbers are stored: QUANTIZE, DEQUANTIZE, CAST and DENSIFY."""

from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import SHORT_FLOATS
from flatlite.ops.geometry.rearrange import reshaped
from flatlite.ops.numerics.elementwise import Encoder, Requantize, zero_point
from flatlite.ops.numerics.quantization import Bounds, round_half_away
from flatlite.ops.registry import built_in

SUB_BYTE_RANGES = {"INT2": Bounds(-2, 1), "INT4": Bounds(-8, 7), "UINT4": Bounds(0, 15)}
CAST_TYPES = f"float32 float16 {SHORT_FLOATS} float64 int8 uint8 int16 uint16 int32 uint32 int64 bool complex64"


class Quantize(NamedTuple):
    """Floats to codes: round(x / scale) + zero point, clamped. A NaN becomes the zero point."""

    scale: Array  # float32: a scalar, or one per channel, shaped to broadcast against the tensor
    zero_point: Array  # int64, shaped like `scale`
    bounds: Bounds
    dtype: np.dtype[Any]

    def run(self, x: Array) -> Array:
        steps = np.nan_to_num(round_half_away(x / self.scale))
        return self.bounds.apply(steps + self.zero_point.astype(np.float32)).astype(self.dtype)


class Dequantize(NamedTuple):
    """Codes to float32: (x − zero point) × scale."""

    scale: Array  # as in Quantize
    zero_point: Array

    def run(self, x: Array) -> Array:
        real: Array = np.subtract(x, self.zero_point.astype(np.float32), dtype=np.float32)
        real *= self.scale
        return real


class Cast(NamedTuple):
    """A change of dtype as in C: integers wrap, and floats lose their fraction.

    A float that is outside an integer type's range saturates, and NaN becomes `bounds.high`.
    """

    dtype: np.dtype[Any]
    bounds: Bounds | None = None  # set where a float becomes an integer

    def run(self, x: Array) -> Array:
        if self.dtype.kind != "c":
            x = x.real
        if self.bounds is None:
            return x.astype(self.dtype)
        low, high = self.bounds
        # high + 1 is a power of two, so unlike `high` it is exact as a float.
        is_under_limit = x < np.float64(high + 1)
        truncated = np.maximum(x, np.float64(low)).astype(self.dtype)
        return np.where(is_under_limit, truncated, high)


@built_in("QUANTIZE", version=6, types="float32 int8 uint8 int16 int32")
def quantize(x: Spec, *, out: Spec) -> Prepared:
    """Turn floats into codes, or requantise codes to the output's scale and zero point."""
    result = out.shaped(x.shape)
    allowed = ("int8", "uint8", "int16", "uint16" if x.dtype == np.float32 else "int32")
    require(out.dtype.name in allowed, f"it cannot quantise {x.dtype} to {out.dtype}, only to {', '.join(allowed)}")
    if x.dtype == np.float32:
        scale, zero = _per_channel(result)
        require(np.all((scale > 0) & (scale < np.inf)), f"its output has scale {scale.min()}, expected a positive one")
        return Prepared(Quantize(scale, zero, _code_range(out), out.dtype), [result])
    output = Encoder.of(x.scale / out.scale, out)._replace(bounds=_code_range(out))
    return Prepared(Requantize(zero_point(x), output), [result])


@built_in("DEQUANTIZE", version=9, types=f"float16 {SHORT_FLOATS} int8 uint8 int16 uint16")
def dequantize(x: Spec) -> Prepared:
    """Turn codes into the float32 values that they stand for, or widen shorter floats to float32."""
    result = Spec(x.shape, np.float32)
    if x.is_float:
        return Prepared(Cast(result.dtype), [result])
    scale, zero = _per_channel(x)
    return Prepared(Dequantize(scale, zero), [result])


def _per_channel(spec: Spec) -> tuple[Array, Array]:
    """Scales and zero points, shaped to broadcast against the tensor."""
    table = spec.quantization
    if table is None or table.block_size:
        raise OpError(f"the {spec} tensor must be quantised as a whole or per channel")
    shape: tuple[int, ...] = ()
    channels = table.scales.size
    if channels != 1:
        fits = 0 <= table.axis < spec.ndim and spec.shape[table.axis] == channels
        require(fits, f"the {spec} tensor has {channels} scales, expected one for each index of axis {table.axis}")
        shape = (channels,) + (1,) * (spec.ndim - 1 - table.axis)
    return table.scales.reshape(shape), table.zero_points.reshape(shape)


def _code_range(spec: Spec) -> Bounds:
    """The lowest and highest integer of the tensor's type in the file, which may be narrower than a byte."""
    return SUB_BYTE_RANGES.get(spec.stored_type) or Bounds.of("NONE", spec)


@built_in("CAST", version=9, types=CAST_TYPES)
def cast(x: Spec, *, out: Spec) -> Prepared:
    """Convert the stored numbers to the output's type. Scales and zero points are ignored."""
    require(out.dtype != object, f"it cannot cast numbers to {out.stored_type}")
    truncates = (x.is_float or x.dtype.kind == "c") and out.dtype.kind in "iu"
    require(truncates or out.stored_type not in SUB_BYTE_RANGES, f"only floats can be cast to {out.stored_type}")
    bounds = _code_range(out) if truncates else None
    return Prepared(Cast(out.dtype, bounds), [out.shaped(x.shape)])


@built_in("DENSIFY", version=1, types="float32 float16 int8")
def densify(x: Spec, *, out: Spec) -> Prepared:
    """Give a sparse constant as a dense tensor. The reader has already expanded it, so this is a copy."""
    given = x.quantization
    wanted = out.quantization
    if given and wanted:
        is_same = np.array_equal(given.scales, wanted.scales) and np.array_equal(given.zero_points, wanted.zero_points)
        has_same_axis = given.scales.size == 1 or given.axis == wanted.axis
        require(is_same and has_same_axis, "it cannot rescale, but its output is not quantised as its input is")
    return reshaped(x, x.shape)
