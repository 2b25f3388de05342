"""From integer sums to an output's codes, by the cheapest formula that is exact for the sums that can occur."""

import numpy as np

from flatlite.compiler.ir.task import Expression, Step, apply, need
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels import quantized
from flatlite.ops.numerics.arithmetic import IntegerArithmetic
from flatlite.schema.model import Array


def tiled(per_channel: Array, repeat: int) -> Array:
    return np.tile(per_channel, repeat) if repeat > 1 and per_channel.size > 1 else np.atleast_1d(per_channel)


def codes(arithmetic: IntegerArithmetic, total: Expression, reach: int, repeat: int, *, is_float64: bool) -> Step:
    """`reach` bounds the total, and the channels come `repeat` times."""
    zero_point, (low, high) = arithmetic.output_zero_point, arithmetic.bounds
    factor, mantissa, shift = (tiled(part, repeat) for part in (arithmetic.factor, *arithmetic.multiplier))
    right = np.where(mantissa == 0, 2, -shift)
    if arithmetic.rounding == "float64":
        most = 2**31 - 1 if arithmetic.dtype == np.int32 else 2**30
        steps = apply(quantized.scale_sum_in_float64, total, constant(factor), reach=most)
    elif arithmetic.rounding == "once":
        need(reach < 2**37, "its sums are too large")
        short = np.minimum((mantissa + 2**15) >> 16, 2**15 - 1)
        steps = apply(quantized.scale_wide_sum, total, constant(np.ldexp(short, (shift - 15).astype(np.int32))))
    elif not is_float64 and right.min() >= 1 and reach + 2 ** int(right.max() - 1) < 2**31:
        is_rectified = bool(low >= zero_point and right.min() >= 2)
        folded = zero_point if reach + ((abs(zero_point) + 1) << int(right.max())) < 2**31 else 0
        right, zero_point = right - is_rectified, zero_point - folded
        parts = constant(np.stack([mantissa, (1 << (right - 1)) + (folded << right), right]), np.int32)
        steps = apply(quantized.scale_sum, total, *(parts.at(0, i) for i in range(3)), is_rectified=is_rectified)
    else:
        fixed_point = [constant(part, np.int32) for part in (mantissa, np.maximum(shift, 0), np.maximum(-shift, 0))]
        if is_float64:
            steps = apply(quantized.scale_long_sum, total, constant(factor), *fixed_point)
        else:
            steps = apply(quantized.scale_any_sum, total, *fixed_point)
    return apply(quantized.finish_codes, steps, zero_point=zero_point, low=low, high=high)
