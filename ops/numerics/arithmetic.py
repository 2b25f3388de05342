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
from flatlite.ops.numerics.hybrid import quantize_rows
from flatlite.ops.numerics.quantization import Bounds, Multiplier, round_half_away
from flatlite.schema.model import Quantization

# From an input and weights of one type to their sums of products, with output channels last. Padding counts as 0.
Multiply = Callable[[Array, Array], Array]

# How sum × factor is rounded: by `Multiplier.apply`, by `Multiplier.apply_wide`, or in float64, halves away from zero.
Rounding = Literal["twice", "once", "float64"]


class FloatArithmetic(NamedTuple):
    """Sums of products in float32: output = activation(Σ x × weight + bias)."""

    bounds: Bounds

    @classmethod
    def of(cls, weights: Spec, bias: Spec | None, out: Spec, axis: int, activation: str) -> "FloatArithmetic":
        """Check an op's tensors, and make its arithmetic. `axis` is that of the weights' output channels."""
        require(weights.dtype == out.dtype == np.float32, f"its weights are {weights} and output {out}, not float32")
        _check_bias(bias, weights.shape[axis], "float32")
        return cls(Bounds.of(activation, out))

    def apply(self, product: Multiply, x: Array, weights: Array, bias: Array | None) -> Array:
        return self.bounds.apply(_biased(product(x, weights), bias))


class IntegerArithmetic(NamedTuple):
    """Exact integer sums of products, which are then requantised to the output's codes.

        output = round((Σ (x − its zero point) × (weight − its zero point) + bias) × factor) + its zero point

    A product of codes is in units of the input's scale × the weight's scale, and the bias is stored in the same units.
    So factor = the input's scale × the weight's scale / the output's scale.
    """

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
        """Check an op's tensors, and make its arithmetic.

        `axis` is that of the weights' output channels, and `depth` is the number of products in a sum.
        """
        _check_bias(bias, weights.shape[axis], "int32 int64" if x.dtype == np.int16 else "int32")
        scales = channel_scales(weights, axis)
        require(scales.size == 1 or weights.dtype != np.uint8, "its uint8 weights must have one scale")
        weight_zero_point = _weight_zero_point(weights)
        sum_scales = x.scale * scales.astype(np.float64)
        require_sum_coding(bias, "bias", sum_scales, out.scale)
        factor = sum_scales / out.scale
        return cls(
            input_zero_point=_zero_point(x),
            weight_zero_point=weight_zero_point,
            output_zero_point=_zero_point(out),
            factor=factor,
            multiplier=Multiplier.of(factor),
            rounding=rounding,
            bounds=Bounds.of(activation, out),
            dtype=out.dtype,
            largest_sum=depth * reach(x, x.zero_point) * reach(weights, weight_zero_point),
            wraps=x.dtype.itemsize == 1,
        ).rounded(rounding)

    def rounded(self, rounding: Rounding) -> "IntegerArithmetic":
        """The same arithmetic with that rounding, which must be able to serve its factor."""
        require(rounding != "once" or np.all(self.factor < 2**13), "its output's scale is too small for its inputs'")
        return self._replace(rounding=rounding)

    @classmethod
    def unscaled(cls, x: Spec, weights: Spec, out: Spec, axis: int, depth: int) -> "IntegerArithmetic":
        """The arithmetic whose output is the sums themselves, of int8 codes less their zero points.

        An input without a scale is plain integers.
        """
        input_zero_point = _zero_point(x) if x.quantization else 0
        weight_zero_point = _weight_zero_point(weights) if weights.quantization else 0
        input_scale = x.scale if x.quantization else 1.0
        weight_scales = channel_scales(weights, axis) if weights.quantization else np.ones(1)
        require_sum_coding(out, "output", input_scale * weight_scales.astype(np.float64))
        if out.quantization and out.quantization.scales.size > 1:
            require(out.quantization.axis == out.ndim - 1, "its output's scales must lie along its last axis")
        one = np.ones(1)
        return cls(
            input_zero_point=input_zero_point,
            weight_zero_point=weight_zero_point,
            output_zero_point=0,
            factor=one,
            multiplier=Multiplier.of(one),
            rounding="float64",
            bounds=Bounds.of("NONE", out),
            dtype=out.dtype,
            largest_sum=depth * reach(x, input_zero_point) * reach(weights, weight_zero_point),
            wraps=True,
        )

    def apply(self, product: Multiply, x: Array, weights: Array, bias: Array | None) -> Array:
        """Subtract the zero points, take the exact sums by `product`, add the bias, then requantise and clamp."""
        exact = exact_type(self.largest_sum)
        sums = product(_centred(x, self.input_zero_point, exact), _centred(weights, self.weight_zero_point, exact))
        sums = _biased(sums.astype(np.int64), bias)
        if self.wraps:
            sums = sums.astype(np.int32)
        codes = self.rescaled(sums) + self.output_zero_point
        return self.bounds.apply(codes).astype(self.dtype)

    def rescaled(self, sums: Array) -> Array:
        """sums × factor, rounded. A sum so large that the fixed-point product would overflow is rescaled in float64."""
        if self.rounding == "float64":
            return round_half_away(sums * self.factor)
        if self.rounding == "twice":
            in_fixed_point = self.multiplier.apply(sums)
            limit = 2**31
        else:
            in_fixed_point = self.multiplier.apply_wide(sums)
            limit = 2**47
        if self.wraps:
            return in_fixed_point
        fits = (-limit <= sums) & (sums < limit)
        return np.where(fits, in_fixed_point, round_half_away(sums * self.factor))


class HybridArithmetic(NamedTuple):
    """Sums of products of a float input, which is quantised to int8 row by row, and int8 weights.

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
        """Check an op's tensors, and make its arithmetic. `axis` and `depth` are as for `IntegerArithmetic`."""
        require(out.dtype == np.float32, f"its output is {out}, expected float32")
        _check_bias(bias, weights.shape[axis], "float32")
        require_symmetric(weights, "hybrid weights")
        block_size = _quantization(weights).block_size
        scales = _block_scales(weights, axis) if block_size else channel_scales(weights, axis)
        largest_sum = depth * 255 * 128  # a code lies within 255 of its zero point, and a weight within 128 of 0
        return cls(asymmetric, row_axes, scales, block_size, Bounds.of(activation, out), largest_sum)

    def apply(self, product: Multiply, x: Array, weights: Array, bias: Array | None) -> Array:
        """Quantise each row of `x`, take the sums by `product`, scale them back to floats, add the bias and clamp."""
        outer = x.shape[: -self.row_axes]
        rows = x.reshape(*outer, prod(x.shape[-self.row_axes :]))
        codes, scales, zero_points = quantize_rows(rows, asymmetric=self.asymmetric)
        scales = scales.reshape(outer + (1,) * self.row_axes)
        weights = weights.view(np.int8)  # older converters typed these bytes UINT8
        if self.block_size:  # the weights' scale changes within a sum, so it is applied first
            real = weights * np.repeat(self.weight_scales, self.block_size, axis=-1)
            sums = product(_centred(codes, zero_points, np.float32), real)
        else:
            exact = exact_type(self.largest_sum)
            sums = product(_centred(codes, zero_points, exact).reshape(x.shape), weights.astype(exact))
            scales = scales * self.weight_scales
        return self.bounds.apply(_biased(sums.astype(np.float32, copy=False) * scales, bias))


Arithmetic = FloatArithmetic | IntegerArithmetic | HybridArithmetic


def check_types(x: Spec, weights: Spec, out: Spec, *supported: str) -> None:
    """Refuse an op's types unless they are one of `supported`, which each read like "int8 int8 int32".

    The three are the types of the input, the weights and the output.
    """
    given = " ".join(type_name(spec.dtype) for spec in (x, weights, out))
    if given not in supported:
        raise OpError(f"its input, weights and output are {given}, expected one of: {', '.join(supported)}")


def exact_type(largest_sum: int) -> type[np.number[Any]]:
    """The quickest type in which whole numbers up to `largest_sum` add up exactly.

    BLAS has only floats, and those are exact for as many bits as their significands have.
    """
    if largest_sum <= 2**24:
        return np.float32
    if largest_sum <= 2**53:
        return np.float64
    return np.int64


def _centred(codes: Array, zero_point: Any, dtype: type[np.number[Any]]) -> Array:
    """Codes less their zero point, in `dtype`."""
    return np.asarray(np.subtract(codes, np.asarray(zero_point, dtype), dtype=dtype))


def _biased(sums: Array, bias: Array | None) -> Array:
    return sums if bias is None else sums + bias.reshape(-1)


def _check_bias(bias: Spec | None, channels: int, types: str) -> None:
    """Refuse a bias unless it has a value for each channel, and one of `types`, which spaces separate."""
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
    """The zero point, which must be one of the codes, and 0 for int16."""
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


def channel_scales(weights: Spec, axis: int) -> Array:
    """The weights' scales as a vector: one for all, or one for each output channel, along `axis`."""
    quantization = _quantization(weights)
    channels = weights.shape[axis]
    scales = quantization.scales
    require(not quantization.block_size, "only a FULLY_CONNECTED with a float input takes weights quantised in blocks")
    require(
        scales.size == 1 or (scales.size, quantization.axis) == (channels, axis),
        f"its weights have {scales.size} scales along axis {quantization.axis}, expected 1, or {channels} along {axis}",
    )
    require(np.all((scales >= 0) & (scales < np.inf)), "its weights have a scale that is negative or not finite")
    return scales.reshape(-1)


def _block_scales(weights: Spec, axis: int) -> Array:
    """The scales of weights that are quantised in blocks along their depth, as [channels, blocks]."""
    quantization = _quantization(weights)
    require(weights.ndim == 2 and axis == 0, "only weights shaped [channels, depth] may be quantised in blocks")
    channels, depth = weights.shape
    blocks = depth // quantization.block_size
    require(
        depth == blocks * quantization.block_size and quantization.scales.size == channels * blocks,
        f"its {weights} weights do not divide into {quantization.scales.size} blocks of {quantization.block_size}",
    )
    return quantization.scales.reshape(channels, blocks)
