"""Softmax: a kernel for floats, and the fixed-point formulas from which the quantised forms are put together."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import INT32_MAX, q31_multiply, rounding_shift
from flatlite.compiler.kernels.reduce import reduced
from flatlite.jit.functions import exp_negative

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef
    from flatlite.jit.values import Value


def softmax(k: Builder, x: MemRef, out: MemRef, *, beta: float) -> None:
    """The softmax of one float row: out = exp(beta × (x − max x)), divided by its sum.

    It takes three passes, for the maximum, the exponentials and the division. The row stays in cache for all of them.
    """
    maximum = reduced(k, x, "greater", x.dtype)

    def stored_exp(value: Value, columns: Lanes) -> Value:
        difference = value - maximum
        exp = exp_negative(k, difference if beta == 1 else difference * beta)
        out[columns] = exp
        return exp

    scale = 1 / reduced(k, x, "sum", x.dtype, stored_exp)
    for columns in k.lanes(out.shape[0], 2 * k.target.lanes):
        out[columns] = out[columns] * scale


# The formulas round exactly as `ops.builtin.softmax` does. `total` is the sum of a row's exponentials, and `zeros`
# counts its leading zeros: `total << zeros` is then its mantissa, an unsigned number that stands for one in [1, 2).


def leading_zeros(k: Builder, total: Value) -> Value:
    return k.leading_zeros(total)


def reciprocal_mantissa(k: Builder, total: Value, zeros: Value) -> Value:
    """For 8-bit inputs: 1 over the total's mantissa, in Q0.31 fixed point.

    This is Newton-Raphson division. For d, half of the mantissa, the estimate of 1 / d starts as 48/17 − 32/17 × d, in
    Q2.29, and three times gains estimate × (1 − d × estimate).
    """

    def saturating_shift(x: Value, shift: int) -> Value:
        return k.select(x > (INT32_MAX >> shift), INT32_MAX, x << shift)

    one = 2**29
    half_denominator = ((total << zeros).view("uint32") >> 1).view("int32")
    estimate = q31_multiply(k, half_denominator, round(-32 / 17 * one)) + round(48 / 17 * one)
    for _ in range(3):
        error = one - q31_multiply(k, half_denominator, estimate)
        estimate = estimate + saturating_shift(q31_multiply(k, estimate, error), 2)
    return saturating_shift(estimate, 1)


def share(k: Builder, exp: Value, mantissa: Value, zeros: Value, *, shift: int, low: int, high: int) -> Value:
    """For 8-bit inputs: a probability's code, which is exp × mantissa / 2^(shift − zeros), rounded, plus `low`.

    `mantissa` comes from `reciprocal_mantissa`. The shift can pass 31, where the quotient is 0.
    """
    halves = q31_multiply(k, mantissa, exp) >> k.minimum(shift - 1 - zeros, 31)
    return k.minimum(((halves + 1) >> 1) + low, high)


def reciprocal_argument(k: Builder, total: Value, zeros: Value) -> Value:
    """For int16: the total's mantissa as a code for the table of reciprocals, with [1, 2) spread over all of int16."""
    halves = ((total << zeros).view("uint32") >> 14).view("int32")
    mantissa = (halves + 1) >> 1  # from 2^16 to 2^17
    return k.minimum(mantissa - 3 * 2**15, 2**15 - 1)


def int16_share(k: Builder, exp: Value, inverse: Value, zeros: Value) -> Value:
    """For int16: a probability's code, where `inverse` is the table's reciprocal of the total's mantissa."""
    return k.minimum(rounding_shift(k, exp * inverse, 31 - zeros), 2**15 - 1)
