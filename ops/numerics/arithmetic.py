"""The number formats of ops that sum products of inputs and weights.

Such an op's record is its geometry and one of the three records here. The geometry is a `Multiply`, which knows which
elements meet; the arithmetic readies the operands for it, and turns its sums into the output.
"""

from collections.abc import Callable
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec, require, type_name
from flatlite.ops.numerics.assumptions import require_sum_coding, require_symmetric
from flatlite.ops.numerics.hybrid import quantize_asymmetric, quantize_symmetric
from flatlite.ops.numerics.quantization import Bounds, Multiplier, round_half_away
from flatlite.schema.model import Quantization

# From an input and weights of one type to their sums of products, with output channels last. Padding counts as 0.
Multiply = Callable[[Array, Array], Array]

# How sum × factor is rounded: by `Multiplier.apply`, by `Multiplier.apply_wide`, or in float64, halves away from zero.
Rounding = Literal["twice", "once", "float64"]


class FloatArithmetic(NamedTuple):
    bounds: Bounds

    @classmethod
    def of(cls, weights: Spec, bias: Spec | None, out: Spec, axis: int, activation: str) -> "FloatArithmetic":
        """`axis` is that of the weights' output channels, here and below."""
        require(weights.dtype == out.dtype == np.float32, f"its weights are {weights} and output {out}, not float32")
        _check_bias(bias, weights.shape[axis], "float32")
        return cls(Bounds.of(activation, out))

    def apply(self, product: Multiply, x: Array, weights: Array, bias: Array | None) -> Array:
        return self.bounds.apply(_biased(product(x, weights), bias))


class IntegerArithmetic(NamedTuple):
    """output = round((Σ (x − its zero point) × (weight − its zero point) + bias) × factor) + its zero point"""

    input_zero_point: int
    weight_zero_point: int
    output_zero_point: int
    factor: Array  # float64: one for the tensor, or one for each output channel
    multiplier: Multiplier  # the same in fixed point
    rounding: Rounding
    bounds: Bounds
    dtype: np.dtype[Any]  # of the output
    largest_sum: int  # that the types and the shapes allow, without the bias
    wraps: bool  # sums of 8-bit inputs wrap at 32 bits as in LiteRT, which shows where a bias is −2^31

    @classmethod
    def of(
        cls,
        x: Spec,
        weights: Spec,
        bias: Spec | None,
        out: Spec,
        axis: int,
        activation: str,
        *,
        depth: int,
        rounding: Rounding,
    ) -> "IntegerArithmetic":
        """`depth` is the number of products in a sum."""
        _check_bias(bias, weights.shape[axis], "int32 int64" if x.dtype == np.int16 else "int32")
        scales = _channel_scales(weights, axis)
        require(scales.size == 1 or weights.dtype != np.uint8, "its uint8 weights must have one scale")
        weight_zero_point = _weight_zero_point(weights)
        sum_scales = x.scale * scales.astype(np.float64)
        require_sum_coding(bias, "bias", sum_scales, out.scale)
        factor = sum_scales / out.scale
        return cls(
            _zero_point(x),
            weight_zero_point,
            _zero_point(out),
            factor,
            Multiplier.of(factor),
            rounding,
            Bounds.of(activation, out),
            out.dtype,
            depth * reach(x, x.zero_point) * reach(weights, weight_zero_point),
            wraps=x.dtype.itemsize == 1,
        ).rounded(rounding)

    def rounded(self, rounding: Rounding) -> "IntegerArithmetic":
        require(rounding != "once" or np.all(self.factor < 2**13), "its output's scale is too small for its inputs'")
        return self._replace(rounding=rounding)

    @classmethod
    def unscaled(cls, x: Spec, weights: Spec, out: Spec, axis: int, depth: int) -> "IntegerArithmetic":
        """The sums of products of int8 codes less their zero points. An input without a scale is plain integers."""
        input_zero_point = _zero_point(x) if x.quantization else 0
        weight_zero_point = _weight_zero_point(weights) if weights.quantization else 0
        input_scale = x.scale if x.quantization else 1.0
        weight_scales = _channel_scales(weights, axis) if weights.quantization else np.ones(1)
        require_sum_coding(out, "output", input_scale * weight_scales.astype(np.float64))
        if out.quantization and out.quantization.scales.size > 1:
            require(out.quantization.axis == out.ndim - 1, "its output's scales must lie along its last axis")
        one = np.ones(1)
        return cls(
            input_zero_point,
            weight_zero_point,
            0,
            one,
            Multiplier.of(one),
            "float64",
            Bounds.of("NONE", out),
            out.dtype,
            depth * reach(x, input_zero_point) * reach(weights, weight_zero_point),
            wraps=True,
        )

    def apply(self, product: Multiply, x: Array, weights: Array, bias: Array | None) -> Array:
        exact = exact_type(self.largest_sum)
        sums = product(_centred(x, self.input_zero_point, exact), _centred(weights, self.weight_zero_point, exact))
        sums = _biased(sums.astype(np.int64), bias)
        codes = self.rescaled(sums.astype(np.int32) if self.wraps else sums) + self.output_zero_point
        return self.bounds.apply(codes).astype(self.dtype)

    def rescaled(self, sums: Array) -> Array:
        if self.rounding == "float64":
            return round_half_away(sums * self.factor)
        fast = self.multiplier.apply(sums) if self.rounding == "twice" else self.multiplier.apply_wide(sums)
        if self.wraps:
            return fast
        limit = 2**31 if self.rounding == "twice" else 2**47  # beyond which the fixed-point product overflows
        return np.where((-limit <= sums) & (sums < limit), fast, round_half_away(sums * self.factor))


class HybridArithmetic(NamedTuple):
    """A float input is quantised to int8 row by row, and multiplied with int8 weights.

    output = Σ (code − the row's zero point) × weight × (the row's scale × the weight's scale) + bias
    """

    asymmetric: bool
    row_axes: int  # how many of the input's last axes make one row
    weight_scales: Array  # float32: [1], [channels], or [channels, blocks]
    block_size: int  # how many consecutive weights of a channel share a scale; 0 for all of them
    bounds: Bounds
    largest_sum: int

    @classmethod
    def of(
        cls,
        weights: Spec,
        bias: Spec | None,
        out: Spec,
        axis: int,
        activation: str,
        *,
        depth: int,
        asymmetric: bool,
        row_axes: int,
    ) -> "HybridArithmetic":
        require(out.dtype == np.float32, f"its output is {out}, expected float32")
        _check_bias(bias, weights.shape[axis], "float32")
        require_symmetric(weights, "hybrid weights")
        block_size = _quantization(weights).block_size
        scales = _block_scales(weights, axis) if block_size else _channel_scales(weights, axis)
        return cls(asymmetric, row_axes, scales, block_size, Bounds.of(activation, out), depth * 255 * 128)

    def apply(self, product: Multiply, x: Array, weights: Array, bias: Array | None) -> Array:
        outer = x.shape[: -self.row_axes]
        rows = x.reshape(*outer, prod(x.shape[-self.row_axes :]))
        codes, scales, zero_points = quantize_asymmetric(rows) if self.asymmetric else (*quantize_symmetric(rows), 0)
        scales = scales.reshape(outer + (1,) * self.row_axes)
        weights = weights.view(np.int8)  # older converters typed these bytes UINT8
        if self.block_size:
            real = weights * np.repeat(self.weight_scales, self.block_size, axis=-1)
            sums = product(_centred(codes, zero_points, np.float32), real)
        else:
            exact = exact_type(self.largest_sum)
            sums = product(_centred(codes, zero_points, exact).reshape(x.shape), weights.astype(exact))
            scales = scales * self.weight_scales
        return self.bounds.apply(_biased(sums.astype(np.float32, copy=False) * scales, bias))


Arithmetic = FloatArithmetic | IntegerArithmetic | HybridArithmetic


def check_types(x: Spec, weights: Spec, out: Spec, *supported: str) -> None:
    """Each of `supported` names a type for the input, the weights and the output."""
    given = " ".join(type_name(spec.dtype) for spec in (x, weights, out))
    if given not in supported:
        raise OpError(f"its input, weights and output are {given}, expected one of: {', '.join(supported)}")


def exact_type(largest_sum: int) -> type[np.number[Any]]:
    """The quickest type in which whole numbers up to `largest_sum` add up exactly. BLAS has only floats."""
    return np.float32 if largest_sum <= 2**24 else np.float64 if largest_sum <= 2**53 else np.int64


def _centred(codes: Array, zero_point: Any, dtype: type[np.number[Any]]) -> Array:
    return np.asarray(np.subtract(codes, np.asarray(zero_point, dtype), dtype=dtype))


def _biased(sums: Array, bias: Array | None) -> Array:
    return sums if bias is None else sums + bias.reshape(-1)


def _check_bias(bias: Spec | None, channels: int, types: str) -> None:
    if bias and (bias.size != channels or type_name(bias.dtype) not in types.split()):
        raise OpError(f"its bias is {bias}, expected {channels} values of type {' or '.join(types.split())}")


def _zero_point(spec: Spec) -> int:
    return _checked_zero_point(spec, spec.zero_point)


def _weight_zero_point(weights: Spec) -> int:
    """The zero point that all channels of the weights share."""
    zero_points = _quantization(weights).zero_points
    low, high = int(zero_points.min()), int(zero_points.max())
    require(low == high, f"its weights' channels have zero points from {low} to {high}, expected one for all")
    return _checked_zero_point(weights, low)


def _checked_zero_point(spec: Spec, zero_point: int) -> int:
    info = np.iinfo(spec.dtype)
    low, high = (0, 0) if spec.dtype == np.int16 else (info.min, info.max)
    require(low <= zero_point <= high, f"the {spec} tensor has zero point {zero_point}, expected {low} to {high}")
    return zero_point


def reach(spec: Spec, zero_point: int) -> int:
    """How far a code of the tensor's type can lie from the zero point."""
    info = np.iinfo(spec.dtype)
    return max(info.max - zero_point, zero_point - info.min)


def _quantization(weights: Spec) -> Quantization:
    if weights.quantization is None:
        raise OpError(f"its {weights} weights must be quantised, but have no scale")
    return weights.quantization


def _channel_scales(weights: Spec, axis: int) -> Array:
    quantization, channels = _quantization(weights), weights.shape[axis]
    scales = quantization.scales
    require(not quantization.block_size, "only a FULLY_CONNECTED with a float input takes weights quantised in blocks")
    require(
        scales.size == 1 or (scales.size, quantization.axis) == (channels, axis),
        f"its weights have {scales.size} scales along axis {quantization.axis}, expected 1, or {channels} along {axis}",
    )
    require(np.all((scales >= 0) & (scales < np.inf)), "its weights have a scale that is negative or not finite")
    return scales.reshape(-1)


def _block_scales(weights: Spec, axis: int) -> Array:
    quantization = _quantization(weights)
    require(weights.ndim == 2 and axis == 0, "only weights shaped [channels, depth] may be quantised in blocks")
    channels, blocks = weights.shape[0], weights.shape[1] // quantization.block_size
    require(
        weights.shape[1] == blocks * quantization.block_size and quantization.scales.size == channels * blocks,
        f"its {weights} weights do not divide into {quantization.scales.size} blocks of {quantization.block_size}",
    )
    return quantization.scales.reshape(channels, blocks)
