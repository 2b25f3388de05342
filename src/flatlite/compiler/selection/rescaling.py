"""Requantisation: from integer sums to an output's codes, by the cheapest formula that is exact for every possible sum.

The reference (`Multiplier.apply`) scales a total t by a factor f = m × 2^(s − 31), with a 31-bit mantissa m and
a shift s. For the usual s < 0, let r = −s. It rounds twice:

    p = floor(t × m / 2^31 + 1/2)                 the doubling high multiply: ties go up
    q = floor((p + 2^(r − 1) − [p < 0]) / 2^r)    the rounding shift: ties go away from zero

Here [c] is 1 if c holds, and otherwise 0. The code is q plus the output's zero point, clamped to its bounds.

Two facts merge those roundings into one. First, [t < 0] can stand for [p < 0]: they differ only where p = 0, and q is
then 0 either way. Second, floor((floor(x) + n) / 2^r) = floor((x + n) / 2^r) for a whole n. So

    q = floor(t × f + 1/2 ± 2^(s − 1))            with − for t < 0                              (1)

For s ≥ 0 the total is shifted left first, and only the first rounding is left: q = floor(t × f + 1/2).

On x86, `FloatScale` computes (1) by two float32 multiply-adds that round down. Arm has an instruction for each of the
two roundings. Otherwise `requantized` takes one multiply and one shift, or a slower formula where those could overflow.
The formulas themselves are in `kernels/quantized.py`. A *reach* is a bound on a number's magnitude.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.task import Expression, Step, apply, need
from flatlite.compiler.ir.view import constant
from flatlite.compiler.kernels import quantized
from flatlite.jit.targets import Target
from flatlite.ops.numerics.arithmetic import IntegerArithmetic
from flatlite.ops.numerics.quantization import Multiplier

MAX_EXACT_FLOAT32 = 2**24  # float32 holds every whole number up to this
MIN_SATURATING_SHIFT = -15  # the factor is then at least 2^−16, so a total over 2^24 is outside any byte's range

MAJOR, MINOR, NUDGE, LEVEL = range(4)  # the rows of `FloatScale.operands`


def tiled(per_channel: Array, repeat: int) -> Array:
    """Values for each channel, for channels that come `repeat` times over. A single value stays one, and broadcasts."""
    if repeat > 1 and per_channel.size > 1:
        return np.tile(per_channel, repeat)
    return np.atleast_1d(per_channel)


class FloatScale(NamedTuple):
    """Requantisation to bytes in float32: the operands of `scale_in_floats`, and the biases that go with them.

    The factor has 31 bits, so it is split into its nearest float32, `major`, and the rest, `minor`, which is exact.
    With nudge = 2^(s − 1) and level = 1/2 + the zero point, formula (1) of the module is

        code = floor(fma(t, major, fma(t, minor, ±nudge)) + level)

    That is exact for a total that float32 holds, if each operation rounds down, since rounding down never takes
    a number past a threshold that float32 holds too. The code is at least n just when each of these is:

    - the last sum is at least n, a small whole number;
    - the outer multiply-add is at least n − level, a small multiple of 1/2;
    - the inner one is at least n − level − t × major, a multiple of the major factor's last place, 2^(s − 24).
      As |minor| ≤ 2^(s − 25), the inner sum is at most 2^s, and up to there float32 has every such multiple.

    Float32 would round a total over 2^24. That does no harm unless the factor is tiny, as its code is clamped anyway.
    `_as_step_function` deals with the channels that have both a tiny factor and such totals.
    """

    operands: Array  # float32 [4, channels]: major, minor, nudge and level
    biases: Array  # to use in place of the model's

    @classmethod
    def of(
        cls, arithmetic: IntegerArithmetic, biases: Array, reach_of: Callable[[Array], Array]
    ) -> "FloatScale | None":
        """The operands for an arithmetic, or None if floats would not be exact for it.

        `reach_of` bounds the sums of some channels, without their biases, more tightly than `largest_sum` does.
        """
        if arithmetic.rounding != "twice" or arithmetic.dtype.itemsize > 1:
            return None
        mantissa, shift, biases = (np.array(each) for each in np.broadcast_arrays(*arithmetic.multiplier, biases))
        total_reach = np.abs(biases) + arithmetic.largest_sum
        left_shift_may_saturate = (shift > 0) & (np.ldexp(total_reach, shift.astype(np.int32)) >= 2**30)
        if np.any(left_shift_may_saturate):
            return None

        factor = np.ldexp(mantissa, (shift - 31).astype(np.int32))
        major = factor.astype(np.float32)
        nudge = np.where(shift < 0, 2.0 ** (shift - 1), 0)
        level = np.full(len(biases), arithmetic.output_zero_point + 0.5)
        operands = np.stack([major, factor - major, nudge, level])

        suspects = np.flatnonzero((shift < MIN_SATURATING_SHIFT) & (total_reach > MAX_EXACT_FLOAT32))
        if suspects.size:
            sum_reach = reach_of(suspects)
            is_inexact = np.abs(biases[suspects]) + sum_reach > MAX_EXACT_FLOAT32
            faint = suspects[is_inexact]
            step = _as_step_function(Multiplier(mantissa[faint], shift[faint]), biases[faint], sum_reach[is_inexact])
            if step is None:
                return None
            biases[faint] = step.biases
            operands[MAJOR, faint] = step.factors
            operands[MINOR, faint] = 0
            operands[NUDGE, faint] = 0
            operands[LEVEL, faint] = step.highs + arithmetic.output_zero_point
        return cls(operands.astype(np.float32), biases)

    def requantized(self, arithmetic: IntegerArithmetic, total: Expression, repeat: int) -> Step:
        """The output's code for a total, whose channels come `repeat` times."""
        low, high = arithmetic.bounds
        table = constant([tiled(row, repeat) for row in self.operands])
        operands = [table.at(0, row) for row in (MAJOR, MINOR, NUDGE, LEVEL)]
        is_rectified = bool(low >= arithmetic.output_zero_point)  # negative totals are clamped, so ± can be +
        unclamped = apply(quantized.scale_in_floats, total, *operands, is_rectified=is_rectified)
        return apply(quantized.finish_codes, unclamped, zero_point=0, low=low, high=high)


class _StepFunction(NamedTuple):
    """Some channels' requantisation, as q = floor((sum + bias) × factor + high)."""

    biases: Array
    factors: Array
    highs: Array


def _as_step_function(multiplier: Multiplier, biases: Array, sum_reach: Array) -> _StepFunction | None:
    """Requantisation for faint channels, in a form that needs only the sign of a total. None if there is none.

    A faint channel has a tiny factor, and totals that float32 would round. It is nearly always a dead one: its weights
    are almost 0, so their scale is tiny, and its bias, in units of that scale, is huge. Its q then hardly depends on
    the sum. Let `low` and `high` be q for the least and the greatest total. If they are equal, q is a constant.
    If they differ by 1, q steps up at one total T, which follows from undoing the module's two roundings:

        q ≥ high   just when   p ≥ P,  where P = (2 × high − 1) × 2^(r − 1) + [high ≤ 0]
        p ≥ P      just when   t ≥ T,  where T = ceil((P × 2^31 − 2^30) / m)

    Taking T from the bias moves the step to 0. Any 32-bit total times 2^−32 then lies between −1 and 1, and keeps its
    sign however float32 rounds it. So floor(total × 2^−32 + high) is `high` from the step on, and `low` before it.
    """
    low = multiplier.apply(biases - sum_reach)
    high = multiplier.apply(biases + sum_reach)
    may_wrap = np.abs(biases) + sum_reach >= 2**31
    if np.any((high - low > 1) | may_wrap):
        return None
    right_shift = -multiplier.shift
    min_product = ((2 * high - 1) << (right_shift - 1)) + np.where(high <= 0, 1, 0)  # P
    min_total = -((2**30 - (min_product << 31)) // multiplier.mantissa)  # T
    has_step = high > low
    return _StepFunction(np.where(has_step, biases - min_total, 0), np.where(has_step, 2.0**-32, 0), high)


def requantized(
    target: Target, arithmetic: IntegerArithmetic, total: Expression, reach: int, repeat: int, *, is_float64: bool
) -> Step:
    """The output's code for a total, by the cheapest exact formula that needs no change of the rounding mode.

    `reach` bounds the total, which is int32 unless it `is_float64`. Its channels come `repeat` times.
    """
    factor = tiled(arithmetic.factor, repeat)
    mantissa, shift = (tiled(part, repeat) for part in arithmetic.multiplier)
    right_shift = np.where(mantissa == 0, 2, -shift)  # any shift serves a factor of 0, and 2 rules out no formula
    zero_point = arithmetic.output_zero_point

    if arithmetic.rounding == "float64":
        max_result = 2**31 - 1 if arithmetic.dtype == np.int32 else 2**30  # leaves room to add a zero point
        scaled = apply(quantized.scale_sum_in_float64, total, constant(factor), reach=max_result)
    elif arithmetic.rounding == "once":
        # As `Multiplier.apply_wide`. A mantissa of 15 bits times a total of 37 is exact in float64.
        need(reach < 2**37, "its sums are too large")
        short_mantissa = np.minimum((mantissa + 2**15) >> 16, 2**15 - 1)
        short_factor = np.ldexp(short_mantissa, (shift - 15).astype(np.int32))
        scaled = apply(quantized.scale_wide_sum, total, constant(short_factor))
    elif not is_float64 and target.has_rounding_shift:
        scaled = _by_rounding_shift(arithmetic, total, reach, mantissa, right_shift)
    elif not is_float64 and right_shift.min() >= 1 and reach + 2 ** int(right_shift.max() - 1) < 2**31:
        scaled, zero_point = _multiply_and_shift(arithmetic, total, reach, mantissa, right_shift)
    else:
        # Both roundings, as the reference does them.
        parts = (mantissa, np.maximum(shift, 0), np.maximum(-shift, 0))
        fixed_point = [constant(part, np.int32) for part in parts]
        if is_float64:
            scaled = apply(quantized.scale_long_sum, total, constant(factor), *fixed_point)
        else:
            scaled = apply(quantized.scale_any_sum, total, *fixed_point)
    low, high = arithmetic.bounds
    return apply(quantized.finish_codes, scaled, zero_point=zero_point, low=low, high=high)


def _by_rounding_shift(
    arithmetic: IntegerArithmetic, total: Expression, reach: int, mantissa: Array, right_shift: Array
) -> Step:
    """q by an instruction for each of the two roundings."""
    parts = [mantissa, -np.maximum(right_shift, 0)]
    if right_shift.min() < 1:
        parts.append(np.maximum(-right_shift, 0))
    table = constant(np.stack(parts), np.int32)
    operands = [table.at(0, row) for row in range(len(parts))]
    largest_factor = np.ldexp(mantissa, (-31 - right_shift).astype(np.int32)).max()
    return apply(
        quantized.scale_by_rounding_shift,
        total,
        *operands,
        is_rectified=bool(arithmetic.bounds.low >= arithmetic.output_zero_point),
        is_short=bool(reach * largest_factor + 2 < 2**15),  # the roundings add less than 2
    )


def _multiply_and_shift(
    arithmetic: IntegerArithmetic, total: Expression, reach: int, mantissa: Array, right_shift: Array
) -> tuple[Step, int]:
    """q by one multiply and one shift, where p + 2^(r − 1) fits 32 bits; and the zero point that is still to be added.

        q = (p − [t < 0] + addend) >> r,  where addend = 2^(r − 1)

    The addend takes in the zero point too, times 2^r, if that cannot overflow. If the activation clamps away all that
    is under the zero point, the sign needs no care. The top 32 bits of the product, floor(p / 2), are then enough,
    with an r that is one less. That r must still be at least 1, for its addend to be whole.
    """
    zero_point = arithmetic.output_zero_point
    is_rectified = bool(arithmetic.bounds.low >= zero_point and right_shift.min() >= 2)
    has_room = reach + ((abs(zero_point) + 1) << int(right_shift.max())) < 2**31
    folded_zero_point = zero_point if has_room else 0
    if is_rectified:
        right_shift = right_shift - 1
    addend = (1 << (right_shift - 1)) + (folded_zero_point << right_shift)
    table = constant(np.stack([mantissa, addend, right_shift]), np.int32)
    operands = [table.at(0, row) for row in range(3)]
    return apply(quantized.scale_sum, total, *operands, is_rectified=is_rectified), zero_point - folded_zero_point
