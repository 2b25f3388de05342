"""Softmax."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from flatlite.compiler.kernels.quantized import rounding_shift
from flatlite.compiler.kernels.reduce import reduced
from flatlite.jit.functions import exp_negative

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Lanes, MemRef
    from flatlite.jit.values import Numeric, Value


def softmax(k: Builder, x: MemRef, out: MemRef, *, beta: float) -> None:
    """Of one float row, which stays in cache for all three passes."""
    top = reduced(k, x, "greater", x.dtype)

    def stored_exp(value: Value, columns: Lanes) -> Value:
        out[columns] = e = exp_negative(k, value - top if beta == 1 else (value - top) * beta)
        return e

    scale = 1 / reduced(k, x, "sum", x.dtype, stored_exp)
    for columns in k.lanes(out.shape[0], 2 * k.target.lanes):
        out[columns] = out[columns] * scale


# Of codes, as in `ops.builtin.softmax`. `zeros` counts the leading zeros of a row's total.


def leading_zeros(k: Builder, total: Value) -> Value:
    return k.leading_zeros(total)


def reciprocal_mantissa(k: Builder, total: Value, zeros: Value) -> Value:
    def times(a: Numeric, b: Numeric) -> Value:
        return k.multiply_high(a, b, 31)

    def doubled(x: Value, shift: int) -> Value:
        return k.select(x > (2**31 - 1) >> shift, 2**31 - 1, x << shift)

    half_denominator = ((total << zeros).view("uint32") >> 1).view("int32")
    estimate = times(half_denominator, round(math.ldexp(-32 / 17, 29))) + round(math.ldexp(48 / 17, 29))
    for _ in range(3):
        estimate = estimate + doubled(times(estimate, 2**29 - times(half_denominator, estimate)), 2)
    return doubled(estimate, 1)


def share(k: Builder, exp: Value, mantissa: Value, zeros: Value, *, shift: int, low: int, high: int) -> Value:
    """A probability's code. The shift can pass 31, where the answer is 0."""
    halves = k.multiply_high(mantissa, exp, 31) >> k.minimum(shift - 1 - zeros, 31)
    return k.minimum(((halves + 1) >> 1) + low, high)


def reciprocal_argument(k: Builder, total: Value, zeros: Value) -> Value:
    """For int16: the total scaled to between 1 and 2, as a code for the table of reciprocals."""
    halves = ((total << zeros).view("uint32") >> 14).view("int32")
    return k.minimum(((halves + 1) >> 1) - 3 * 2**15, 2**15 - 1)


def int16_share(k: Builder, exp: Value, inverse: Value, zeros: Value) -> Value:
    return k.minimum(rounding_shift(k, exp * inverse, 31 - zeros), 2**15 - 1)
