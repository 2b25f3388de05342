"""Float32 functions as vector polynomials, good to a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value

# Chebyshev fits, lowest power first.
_EXP = 0.5, 0.16666577, 0.0416665546, 0.00836317763, 0.00139261818  # (e^r − 1 − r) / r², for |r| ≤ ln 2 / 2
_SIN = 1.0, -0.166666666, 0.00833333097, -0.000198408612, 2.75252698e-06, -2.38892172e-08  # sin r / r in r², to π/2
_ERFC = (  # erfc z × e^(z²) / t in t = 2 / (2 + z)
    0.282082674, 0.282445042, 0.242572893, 0.204853655, -0.0318417578, 0.285697711, -0.493863649, 0.28776831,
    -0.059714919,
)  # fmt: skip
_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in a float's low bits
_ROUNDER64 = 1.5 * 2**52
_INVERSE_PI = [  # in pieces of 28 bits, whose products with a float32 fit a float64
    math.ldexp(0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820F >> 28 * (6 - n) & (2**28 - 1), -28 * (n + 1))
    for n in range(7)
]
_VANISHING = -88  # its power of two is 2^−127, whose bits are those of 0


def polynomial(k: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = k.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = k.fma(total, x, coefficient)
    return total


def _exp_parts(k: Builder, x: Value) -> tuple[Value, Value]:
    """The bits of a float that ends in n + 127, and m, where e^x = 2^n × (1 + m)."""
    rounded = k.fma(x, math.log2(math.e), _ROUNDER + 127)
    n = rounded - (_ROUNDER + 127)
    r = k.fma(n, _LN2_HIGH - math.log(2), k.fma(n, -_LN2_HIGH, x))
    return rounded.view("int32"), k.fma(r * r, polynomial(k, r, _EXP), r)


def exp_negative(k: Builder, x: Value) -> Value:
    """e^x for x ≤ 0, with results too small for a normal float taken as 0."""
    bits, m = _exp_parts(k, k.maximum(_VANISHING, x))
    power = (bits << 23).view("float32")
    return k.fma(m, power, power)


def exp(k: Builder, x: Value) -> Value:
    bits, m = _exp_parts(k, k.clip(x, -104, 89))
    twice = ((bits << 22) >> 22) + 127  # two factors, since 2^n alone may be out of range
    half = twice >> 1
    return (m + 1) * (half << 23).view("float32") * ((twice - half) << 23).view("float32")


def expm1_negative(k: Builder, x: Value) -> Value:
    """e^x − 1 for x ≤ 0."""
    bits, m = _exp_parts(k, k.maximum(-20, x))
    power = (bits << 23).view("float32")
    return k.fma(m, power, power - 1)


def logistic(k: Builder, x: Value) -> Value:
    e = exp_negative(k, -abs(x))
    return k.select(x < 0, e, 1) / (1 + e)


def tanh(k: Builder, x: Value) -> Value:
    e = expm1_negative(k, abs(x) * -2)
    return k.standard("copysign", e / (e + 2), x)


def elu(k: Builder, x: Value) -> Value:
    return k.select(x < 0, expm1_negative(k, k.minimum(0, x)), x)


def gelu(k: Builder, x: Value, *, approximate: bool) -> Value:
    if approximate:
        return x * logistic(k, x * k.fma(x * x, 0.044715, 1) * math.sqrt(8 / math.pi))
    t = 1 / k.fma(abs(x), math.sqrt(1 / 8), 1)
    tail = exp_negative(k, x * x * -0.5) * t * polynomial(k, t, [c / 2 for c in _ERFC])
    return x * k.select(x < 0, tail, 1 - tail)


def soft_threshold(k: Builder, x: Value, threshold: Value) -> Value:
    return k.select(abs(x) <= threshold, 0, k.select(x > 0, x - threshold, x + threshold))


def log(k: Builder, x: Value) -> Value:
    is_subnormal = x < 2**-126
    bits = k.select(is_subnormal, x * 2**23, x).view("int32")
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between √½ and √2
    m = (bits - (exponent << 23)).view("float32")
    s = (m - 1) / (m + 1)
    n = k.select(is_subnormal, exponent - 23, exponent).astype("float32")
    result = k.fma(n, math.log(2), s * polynomial(k, s * s, [2 / odd for odd in (1, 3, 5, 7, 9)]))
    return _with_limits(k, x, result)


def _with_limits(k: Builder, x: Value, result: Value) -> Value:
    """Of a logarithm."""
    special = k.select(x == 0, -math.inf, k.select(x < 0, math.nan, x))
    return k.select((x > 0) & (x < math.inf), result, special)


def exp64(k: Builder, x: Value) -> Value:
    """Of a float64, for results that end as float32."""
    x = k.clip(x, -700, 700)
    rounded = k.fma(x, math.log2(math.e), _ROUNDER64 + 1023)
    r = k.fma(rounded - (_ROUNDER64 + 1023), -math.log(2), x)
    return polynomial(k, r, [1 / math.factorial(n) for n in range(13)]) * (rounded.view("int64") << 52).view("float64")


def log64(k: Builder, x: Value) -> Value:
    """Of a float64 that is not subnormal, for results that end as float32."""
    bits = x.view("int64")
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    m = (bits - (exponent << 52)).view("float64")
    s = (m - 1) / (m + 1)
    series = s * polynomial(k, s * s, [2 / odd for odd in range(1, 15, 2)])
    return _with_limits(k, x, k.fma(exponent.astype("int32").astype("float64"), math.log(2), series))


def power(k: Builder, a: Value, b: Value) -> Value:
    """As C's pow. Integers wrap, and a negative power of one is cut towards zero."""
    a, b = k.unify(a, b)
    if a.dtype.kind != "f":
        return _whole_power(k, a, b)
    magnitude = exp64(k, log64(k, abs(a).astype("float64")) * b.astype("float64")).astype("float32")
    magnitude = k.select((abs(a) == 1) & (b == b), 1, magnitude)
    is_whole, is_even = (k.standard("floor", part) == part for part in (b, b * 0.5))
    signed = k.select(is_whole & ~is_even, k.standard("copysign", magnitude, a), magnitude)
    return k.select((b == 0) | (a == 1), 1, k.select((a < 0) & (a > -math.inf) & ~is_whole, math.nan, signed))


def _whole_power(k: Builder, a: Value, b: Value) -> Value:
    with k.scope():
        result, square = k.variable(k.constant(1, a.dtype, a.lanes)), k.variable(a)
        bits = k.variable(b.view(f"u{b.dtype.itemsize}"))
        with k.repeat() as again:
            result.value = k.select(bits.value & 1 != 0, result.value * square.value, result.value)
            square.value *= square.value
            bits.value >>= 1
            again.value = k.any(bits.value != 0)
        return k.select((b < 0) & (abs(a) != 1), 0, result.value)


def atan2(k: Builder, y: Value, x: Value) -> Value:
    y, x = k.unify(y, x)
    low, high = k.minimum(abs(y), abs(x)), k.maximum(abs(y), abs(x))
    t = k.select(high == 0, 0, k.select(low == high, 1, low / high))
    half = t / (k.sqrt(k.fma(t, t, 1)) + 1)  # the tangent of half the angle
    angle = half * polynomial(k, half * half, [2 * (-1) ** n / (2 * n + 1) for n in range(9)])
    angle = k.select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return k.standard("copysign", k.select(x.view("int32") < 0, math.pi - angle, angle), y)


def modulo(k: Builder, a: Value, b: Value) -> Value:
    """As Python's %. With an integer divisor of 0 it is 0."""
    a, b = k.unify(a, b)
    rest = _remainder(k, a, b) if a.dtype.kind == "f" else a - a.quotient(safe := _safe_divisor(k, b)) * safe
    return k.select(_is_opposed(rest, b), rest + b, rest)


def floor_quotient(k: Builder, a: Value, b: Value) -> Value:
    """As NumPy's //, which agrees with its %. With an integer divisor of 0 it is 0."""
    if a.dtype.kind != "f":
        cut = a.quotient(safe := _safe_divisor(k, b))
        return k.select(safe == b, cut - _is_opposed(a - cut * b, b).astype(a.dtype), a * b)  # b is 0 or −1
    rest = _remainder(k, a, b)
    nearly = (a - rest) / b - _is_opposed(rest, b).astype(a.dtype)
    below = k.standard("floor", nearly)
    whole = k.select(nearly - below > 0.5, below + 1, below)
    return k.select(b == 0, a / b, k.standard("copysign", whole, a / b))


def _safe_divisor(k: Builder, b: Value) -> Value:
    return k.select((b == 0) | ((b == -1) & (b.dtype.kind == "i")), 1, b)  # x86 would trap on those


def _is_opposed(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _remainder(k: Builder, a: Value, b: Value) -> Value:
    """As C's fmod. In float64, each 28 bits of the quotient leave an exact rest."""

    def less_multiples(x: Value, unit: Value) -> Value:
        return k.select(abs(x) < abs(unit), x, x - unit * k.standard("trunc", x / unit))

    with k.scope():
        rest, unit = k.variable(a.astype("float64")), b.astype("float64")
        with k.when(k.any(abs(rest.value) > abs(unit) * 2**28)):
            for bits in range(280, 0, -28):
                rest.value = less_multiples(rest.value, unit * 2.0**bits)
        return less_multiples(rest.value, unit).astype("float32")


def _half_turns(k: Builder, x: Value) -> Value:
    """x / π in float64, less an even number, with its fraction right for every float32."""
    wide = x.astype("float64")
    with k.scope():
        turns = k.variable(wide * (1 / math.pi))
        with k.when(k.any(abs(x) > 2**16)):
            products = [wide * piece for piece in _INVERSE_PI]  # each is exact
            turns.value = reduce(add, [product - k.standard("rint", product * 0.5) * 2 for product in products])
            turns.value = k.select(abs(x) > 2**16, turns.value, wide * (1 / math.pi))  # whatever the other lanes hold
        return turns.value


def sine(k: Builder, x: Value, *, quarter_turns: int) -> Value:
    """sin(x + quarter_turns × π/2)"""
    half_turns = _half_turns(k, x) + quarter_turns / 2
    whole = k.standard("rint", half_turns)
    is_odd = k.standard("rint", whole * 0.5) * 2 != whole
    r = ((half_turns - whole) * math.pi).astype("float32")
    result = r * polynomial(k, r * r, _SIN)
    return k.select(is_odd, -result, result)
