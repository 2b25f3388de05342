"""Elementwise formulas on floats and plain integers.

Operands of 8 or 16 bits arrive widened to 32, so a formula that depends on the stored type is told it as `dtype`.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.jit.functions import modulo

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value


def number(k: Builder, *, value: float, dtype: str) -> Value:
    """A scalar constant that is built into the code."""
    return k.constant(value, dtype)


def operate(k: Builder, *operands: Value, name: str) -> Value:
    """One of Python's operators, by its name in the `operator` module."""
    return getattr(operator, name)(*operands)  # type: ignore[no-any-return]


def standard(k: Builder, *operands: Value, name: str) -> Value:
    """One of LLVM's intrinsics, such as "floor", by its name."""
    return k.standard(name, *operands)


def combination(k: Builder, *terms: Value, factors: tuple[int, ...]) -> Value:
    """The linear combination Σ factor × term, in the terms' own type, however narrow. The first factor must be 1."""
    total = terms[0]
    for term, factor in zip(terms[1:], factors[1:], strict=True):
        if factor == 1:
            total = total + term
        elif factor == -1:
            total = total - term
        else:
            total = k.fma(term, factor, total)
    return total


def convert(k: Builder, x: Value, *, dtype: str, offset: int = 0) -> Value:
    """x + offset as another type, which can hold it."""
    if offset:
        x = x + offset
    wanted = np.dtype(dtype)
    if wanted.kind in "iu" and wanted.itemsize < 4 and x.dtype.kind == "i":
        return x  # formulas work in 32 bits, and the store narrows it
    return x.astype(dtype)


def to_bfloat16(k: Builder, x: Value) -> Value:
    """The bits of the nearest bfloat16."""
    return k.bfloat16_bits(x)


def cast(k: Builder, x: Value, *, dtype: str, bounds: tuple[int, int] | None) -> Value:
    """The CAST op's conversion, of values that `dtype` may not hold.

    With no `bounds` it is a plain conversion, in which integers wrap. Otherwise a float is cut towards zero and held
    within them, and a NaN becomes the upper one.
    """
    if bounds is None:
        return x.astype(dtype)
    low, high = bounds
    fits = x < high + 1.0
    in_range = k.select(fits, k.maximum(float(low), x), 0)  # LLVM leaves the conversion of any other undefined
    return k.select(fits, in_range.astype(dtype), high)


def clip(k: Builder, x: Value, *, low: Any, high: Any) -> Value:
    return k.clip(x, low, high)


def maximum(k: Builder, a: Value, b: Value) -> Value:
    return k.maximum(a, b)


def minimum(k: Builder, a: Value, b: Value) -> Value:
    return k.minimum(a, b)


def select(k: Builder, condition: Value, a: Value, b: Value) -> Value:
    return k.select(condition, a, b)


def multiply_add(k: Builder, a: Value, b: Value, c: Value) -> Value:
    return k.fma(a, b, c)


def sign(k: Builder, x: Value) -> Value:
    """1 or −1, or `x` itself if it is zero or NaN."""
    return k.select(x > 0, 1, k.select(x < 0, -1, x))


def square(k: Builder, x: Value) -> Value:
    return x * x


def squared_difference(k: Builder, a: Value, b: Value) -> Value:
    return square(k, a - b)


def inverse_sqrt(k: Builder, x: Value) -> Value:
    return 1 / k.sqrt(x)


def magnitude(k: Builder, real: Value, imaginary: Value) -> Value:
    """The absolute value of a complex number. It is found in float64, where the squares cannot overflow."""
    return k.sqrt(square(k, real.astype("float64")) + square(k, imaginary.astype("float64"))).astype("float32")


def prelu(k: Builder, x: Value, alpha: Value) -> Value:
    return k.select(x >= 0, x, x * alpha)


def hard_swish(k: Builder, x: Value) -> Value:
    """x × relu6(x + 3) / 6"""
    return x * k.clip(k.fma(x, 1 / 6, 0.5), 0, 1)


def floor_divide(k: Builder, a: Value, b: Value, *, dtype: str) -> Value:
    """floor(a / b), found in float64. A divisor of 0 counts as 1."""
    quotient = k.standard("floor", a.astype("float64") / k.select(b == 0, 1, b).astype("float64"))
    if a.dtype.kind != "f":
        quotient = quotient.astype("int64")  # so that a quotient which `dtype` cannot hold wraps
    return quotient.astype(dtype)


def floor_modulo(k: Builder, a: Value, b: Value, *, dtype: str) -> Value:
    """The remainder that has the divisor's sign. `dtype` is unused: rules pass it as they do to `floor_divide`."""
    return modulo(k, a, b)


def divide_towards_zero(k: Builder, a: Value, b: Value) -> Value:
    """Integer division, as in C. A divisor of 0 counts as 1."""
    is_negation = b == -1
    negated = -a
    safe_divisor = k.select((b == 0) | (b == -1), 1, b)  # x86 traps on 0, and on the least integer over −1
    return k.select(is_negation, negated, a.quotient(safe_divisor))


def right_shift(k: Builder, a: Value, b: Value, *, dtype: str) -> Value:
    """a >> b, with the count held between 0 and the highest bit of `dtype`."""
    return a >> k.minimum(k.maximum(b, 0), 8 * np.dtype(dtype).itemsize - 1)


def interpolate(k: Builder, a: Value, b: Value, weight_a: Value, weight_b: Value) -> Value:
    """a × weight_a + b × weight_b, in the weights' type."""
    return k.fma(a.astype(weight_a.dtype), weight_a, b.astype(weight_b.dtype) * weight_b)


ANY_WIDTH = {combination}  # the formulas that take narrow integers as they are
LIGHT = {number, operate, clip, prelu, to_bfloat16}  # those of only an instruction or two
