"""Elementwise formulas on floats and plain integers."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.jit.functions import modulo

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value


def number(k: Builder, *, value: float, dtype: str) -> Value:
    return k.constant(value, dtype)


def operate(k: Builder, *operands: Value, name: str) -> Value:
    """One of Python's operators, by its name in the `operator` module."""
    return getattr(operator, name)(*operands)  # type: ignore[no-any-return]


def standard(k: Builder, *operands: Value, name: str) -> Value:
    return k.standard(name, *operands)


def combination(k: Builder, *terms: Value, factors: tuple[int, ...]) -> Value:
    """In the terms' own type, however narrow. The first factor is 1."""
    total = terms[0]
    for term, factor in zip(terms[1:], factors[1:], strict=True):
        total = total + term if factor == 1 else total - term if factor == -1 else k.fma(term, factor, total)
    return total


def convert(k: Builder, x: Value, *, dtype: str, offset: int = 0) -> Value:
    """x + offset as another type, which can hold it."""
    x = x + offset if offset else x
    return (
        x if np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize < 4 and x.dtype.kind == "i" else x.astype(dtype)
    )


def cast(k: Builder, x: Value, *, dtype: str, bounds: tuple[int, int] | None) -> Value:
    """Integers wrap. A float is cut towards zero and held within `bounds`, and a NaN becomes the upper one."""
    if bounds is None:
        return x.astype(dtype)
    low, high = bounds
    fits = x < high + 1.0
    return k.select(fits, k.select(fits, k.maximum(float(low), x), 0).astype(dtype), high)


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
    return k.select(x > 0, 1, k.select(x < 0, -1, x))


def square(k: Builder, x: Value) -> Value:
    return x * x


def squared_difference(k: Builder, a: Value, b: Value) -> Value:
    return square(k, a - b)


def inverse_sqrt(k: Builder, x: Value) -> Value:
    return 1 / k.sqrt(x)


def magnitude(k: Builder, real: Value, imaginary: Value) -> Value:
    """In float64, where the squares cannot overflow."""
    return k.sqrt(square(k, real.astype("float64")) + square(k, imaginary.astype("float64"))).astype("float32")


def prelu(k: Builder, x: Value, alpha: Value) -> Value:
    return k.select(x >= 0, x, x * alpha)


def hard_swish(k: Builder, x: Value) -> Value:
    return x * k.clip(k.fma(x, 1 / 6, 0.5), 0, 1)


def floor_divide(k: Builder, a: Value, b: Value, *, dtype: str) -> Value:
    quotient = k.standard("floor", a.astype("float64") / k.select(b == 0, 1, b).astype("float64"))
    return (quotient if a.dtype.kind == "f" else quotient.astype("int64")).astype(dtype)


def floor_modulo(k: Builder, a: Value, b: Value, *, dtype: str) -> Value:
    return modulo(k, a, b)


def divide_towards_zero(k: Builder, a: Value, b: Value) -> Value:
    return k.select(b == -1, -a, a.quotient(k.select((b == 0) | (b == -1), 1, b)))  # x86 would trap on those two


def right_shift(k: Builder, a: Value, b: Value, *, dtype: str) -> Value:
    return a >> k.minimum(k.maximum(b, 0), 8 * np.dtype(dtype).itemsize - 1)


def interpolate(k: Builder, a: Value, b: Value, weight_a: Value, weight_b: Value) -> Value:
    return k.fma(a.astype(weight_a.dtype), weight_a, b.astype(weight_b.dtype) * weight_b)


ANY_WIDTH = {combination}  # the formulas that take narrow integers as they are
LIGHT = {number, operate, clip, prelu}  # those of only an instruction or two
