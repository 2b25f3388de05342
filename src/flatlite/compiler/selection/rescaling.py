"""From integer sums to an output's codes, by the cheapest formula that is exact for the sums that can occur."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Expression, Step, apply, need
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels import quantized
from flatlite.ops.numerics.arithmetic import IntegerArithmetic
from flatlite.ops.numerics.quantization import Multiplier


def tiled(per_channel: Array, repeat: int) -> Array:
    return np.tile(per_channel, repeat) if repeat > 1 and per_channel.size > 1 else np.atleast_1d(per_channel)


class FloatScale(NamedTuple):
    """The operands of `scale_in_floats`, and the biases that go with them.

    It is exact for a total that float32 holds, since rounding down never takes a number past a threshold that lies on
    its grid. The inner sum is at most 2^shift, so its grid has every multiple of the major factor's last place.
    """

    operands: Array  # [4, channels]
    biases: Array

    @classmethod
    def of(
        cls, arithmetic: IntegerArithmetic, biases: Array, reach_of: Callable[[Array], Array]
    ) -> "FloatScale | None":
        """`reach_of` bounds the sums of some channels."""
        if arithmetic.rounding != "twice" or arithmetic.dtype.itemsize > 1:
            return None
        mantissa, shift, biases = map(np.array, np.broadcast_arrays(*arithmetic.multiplier, biases))
        reach = np.abs(biases) + arithmetic.largest_sum
        if np.any((shift > 0) & (np.ldexp(reach, shift.astype(np.int32)) >= 2**30)):
            return None
        factor = np.ldexp(mantissa, (shift - 31).astype(np.int32))
        major, level = factor.astype(np.float32), np.full(len(biases), arithmetic.output_zero_point + 0.5)
        operands = np.stack([major, factor - major, np.where(shift < 0, 2.0 ** (shift - 1), 0), level])
        # With a larger factor, a total that float32 would round is clamped anyway.
        if (faint := np.flatnonzero((shift < -15) & (reach > 2**24))).size:
            reach = reach_of(faint)
            faint, reach = (x[np.abs(biases[faint]) + reach > 2**24] for x in (faint, reach))
            scale, middle = Multiplier(mantissa[faint], shift[faint]), biases[faint]
            low, high = scale.apply(middle - reach), scale.apply(middle + reach)
            if np.any((high - low > 1) | (np.abs(middle) + reach >= 2**31)):
                return None
            # These dead channels have one step at most. The bias moves it to 0, where any small factor finds it.
            product = ((2 * high - 1) << (-scale.shift - 1)) + (high <= 0)
            biases[faint] = (high > low) * (middle + (2**30 - (product << 31)) // scale.mantissa)
            operands[:3, faint] = 0
            operands[0, faint], operands[3, faint] = (high > low) * 2.0**-32, high + arithmetic.output_zero_point
        return cls(operands.astype(np.float32), biases)

    def codes(self, arithmetic: IntegerArithmetic, total: Expression, repeat: int) -> Step:
        operands, (low, high) = constant([tiled(row, repeat) for row in self.operands]), arithmetic.bounds
        is_rectified = bool(low >= arithmetic.output_zero_point)
        steps = apply(
            quantized.scale_in_floats, total, *(operands.at(0, i) for i in range(4)), is_rectified=is_rectified
        )
        return apply(quantized.finish_codes, steps, zero_point=0, low=low, high=high)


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
