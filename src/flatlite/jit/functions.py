"""Mathematical functions in the kernel language, on vectors of float32 and good to a few units in the last place.

Most work alike. Range reduction maps the argument into a short interval, a polynomial approximates the function there,
and the reduction is then undone. Special cases are selected at the end, lane by lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.values import Value

# Chebyshev fits, lowest power first.
_EXP = 0.5, 0.16666577, 0.0416665546, 0.00836317763, 0.00139261818  # (e^r − 1 − r) / r², for |r| ≤ ln 2 / 2
_SIN = 1.0, -0.166666666, 0.00833333097, -0.000198408612, 2.75252698e-06, -2.38892172e-08  # sin r / r in r², to π/2

# Minimax fits of the relative error, lowest power first.
_EXP2 = 1.0, 0.693146978, 0.24022242, 0.0555073375, 0.00967151588, 0.00132647365  # 2^r, for |r| ≤ 1 / 2
# Φ(−a) × e^(a² / 2) as a ratio of polynomials in a. The fit is closest for small a, where Φ(−a) is large.
_TAIL_NUMERATOR = 0.5, 0.329313557, 0.101464713, 0.0129368828
_TAIL_DENOMINATOR = 1.0, 1.45651073, 0.865069866, 0.253743877, 0.0324488262

_LOG2_E = math.log2(math.e)
_LN2_HIGH = 355 / 512  # ln 2 in so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in a float's low bits
_ROUNDER64 = 1.5 * 2**52
_VANISHING = -88  # for e^x, this gives the power of two 2^−127, whose bits are those of 0
_OVERFLOWING = 89  # and this gives 2^128, whose bits are those of ∞

# The layouts of float32 and float64.
_MANTISSA_BITS = 23
_MANTISSA_BITS64 = 52
_BIAS = 127
_BIAS64 = 1023
_SQRT_HALF_BITS = 0x3F3504F3
_SQRT_HALF_BITS64 = 0x3FE6A09E667F3BCD

_PIECE_BITS = 28  # the product of a float32 and a number of so many bits is exact in float64
_MAX_PLAIN_ANGLE = 2**16  # up to here, one float64 product with 1 / π is precise enough


def _inverse_pi_pieces() -> list[float]:
    """1 / π as a sum of seven floats of `_PIECE_BITS` each, largest first."""
    fraction = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820F  # its first 196 bits after the point
    pieces = []
    for bits_so_far in range(_PIECE_BITS, 196 + 1, _PIECE_BITS):
        digits = (fraction >> (196 - bits_so_far)) % 2**_PIECE_BITS
        pieces.append(math.ldexp(digits, -bits_so_far))
    return pieces


_INVERSE_PI = _inverse_pi_pieces()


def polynomial(k: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's rule. The coefficients start with the lowest power's."""
    total = k.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = k.fma(total, x, coefficient)
    return total


def _nearest_whole(k: Builder, x: Value, factor: float) -> tuple[Value, Value]:
    """Round x × factor to a whole number n. Returns an int32 whose low bits are the biased exponent n + 127, and n."""
    rounded = k.fma(x, factor, _ROUNDER + _BIAS)
    return rounded.view("int32"), rounded - (_ROUNDER + _BIAS)


def _exp_reduced(k: Builder, x: Value) -> tuple[Value, Value]:
    """Split e^x into 2^n × e^r, and return an int32 whose low bits are the biased exponent n + 127, and r.

    n is x / ln 2, rounded, which leaves r = x − n ln 2 with |r| ≤ ln 2 / 2. So that r stays precise, n ln 2 is
    subtracted in two parts, of which the first is exact (Cody–Waite reduction).
    """
    exponent, n = _nearest_whole(k, x, _LOG2_E)
    coarse = k.fma(n, -_LN2_HIGH, x)
    return exponent, k.fma(n, _LN2_HIGH - math.log(2), coarse)


def _exp_parts(k: Builder, x: Value) -> tuple[Value, Value]:
    """Split e^x into 2^n × (1 + m), and return the exponent as `_exp_reduced` does, and m."""
    exponent, r = _exp_reduced(k, x)
    return exponent, k.fma(r * r, polynomial(k, r, _EXP), r)


def _power_of_two(biased_exponent: Value) -> Value:
    """2^n as a float32, from an int32 whose low nine bits are n + 127."""
    return (biased_exponent << _MANTISSA_BITS).view("float32")


def _exp_of_product(k: Builder, x: Value, factor: float) -> Value:
    """e^(factor × x), for a product from `_VANISHING` to 0, as 2^n × 2^r with n + r = factor × x / ln 2.

    The constant factor / ln 2 is rounded to a float, which costs less than the rounding that x itself has had.
    """
    exponent, n = _nearest_whole(k, x, factor * _LOG2_E)
    r = k.fma(x, factor * _LOG2_E, -n)
    return polynomial(k, r, _EXP2) * _power_of_two(exponent)


def exp_negative(k: Builder, x: Value) -> Value:
    """e^x for a rounded x ≤ 0, such as a score less the largest. Results too small for a normal float are 0."""
    return _exp_of_product(k, k.maximum(_VANISHING, x), 1)


def exp(k: Builder, x: Value) -> Value:
    """e^x for any x. It applies 2^n as two factors, since that alone may be out of a float's range."""
    exponent, m = _exp_parts(k, k.clip(x, -104, _OVERFLOWING))  # at these bounds the result is already 0 or infinite
    signed_exponent = (exponent << 22) >> 22  # its low ten bits, as n + 127 may be negative
    both_exponents = signed_exponent + _BIAS
    first_exponent = both_exponents >> 1
    return (m + 1) * _power_of_two(first_exponent) * _power_of_two(both_exponents - first_exponent)


def expm1_negative(k: Builder, x: Value) -> Value:
    """e^x − 1 for x ≤ 0, without cancellation near 0."""
    exponent, m = _exp_parts(k, k.maximum(-20, x))  # from there down, the result rounds to −1
    scale = _power_of_two(exponent)
    return k.fma(m, scale, scale - 1)


def logistic(k: Builder, x: Value) -> Value:
    """The sigmoid 1 / (1 + e^−x). Where e^−x overflows, the result is too small for a normal float, and is 0."""
    exponent, r = _exp_reduced(k, -k.clip(x, -_OVERFLOWING, -_VANISHING))
    of_exp = [coefficient * _LOG2_E**degree for degree, coefficient in enumerate(_EXP2)]  # e^r = 2^(r / ln 2)
    return 1 / k.fma(polynomial(k, r, of_exp), _power_of_two(exponent), 1)


def tanh(k: Builder, x: Value) -> Value:
    """The hyperbolic tangent. Its magnitude is −e / (e + 2), where e = e^(−2|x|) − 1."""
    e = expm1_negative(k, abs(x) * -2)
    return k.standard("copysign", e / (e + 2), x)


def elu(k: Builder, x: Value) -> Value:
    """The exponential linear unit: e^x − 1 for negative x, and otherwise x."""
    return k.select(x < 0, expm1_negative(k, k.minimum(0, x)), x)


def gelu(k: Builder, x: Value, *, approximate: bool) -> Value:
    """The Gaussian error linear unit x Φ(x), where Φ is the normal distribution function.

    The `approximate` form is the usual one with tanh, rewritten by (1 + tanh u) / 2 = logistic(2u). The exact one takes
    the tail Φ(−|x|), as e^(−x² / 2) times a rational function.
    """
    if approximate:
        return x * logistic(k, x * k.fma(x * x, 0.044715, 1) * math.sqrt(8 / math.pi))
    a = k.minimum(math.sqrt(-2 * _VANISHING), abs(x))
    ratio = polynomial(k, a, _TAIL_NUMERATOR) / polynomial(k, a, _TAIL_DENOMINATOR)
    tail = _exp_of_product(k, a * a, -0.5) * ratio
    return x * k.select(x < 0, tail, 1 - tail)


def soft_threshold(k: Builder, x: Value, threshold: Value) -> Value:
    """`x` moved towards 0 by `threshold`, and no further than 0."""
    return k.select(abs(x) <= threshold, 0, k.select(x > 0, x - threshold, x + threshold))


def log(k: Builder, x: Value) -> Value:
    """The natural logarithm, as n ln 2 + ln m, where x = 2^n × m.

    ln m is the series 2 (s + s³/3 + s⁵/5 + …) in s = (m − 1) / (m + 1). With m between √½ and √2, |s| is under 0.18.
    """
    is_subnormal = x < 2**-126
    bits = k.select(is_subnormal, x * 2**_MANTISSA_BITS, x).view("int32")
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    m = (bits - (exponent << _MANTISSA_BITS)).view("float32")
    s = (m - 1) / (m + 1)
    n = k.select(is_subnormal, exponent - _MANTISSA_BITS, exponent).astype("float32")
    series = s * polynomial(k, s * s, [2 / odd for odd in (1, 3, 5, 7, 9)])
    return _with_log_limits(k, x, k.fma(n, math.log(2), series))


def _with_log_limits(k: Builder, x: Value, result: Value) -> Value:
    """Give `result`, a logarithm of `x`, its special cases: −∞ at 0, NaN below 0, and ∞ and NaN unchanged."""
    special = k.select(x == 0, -math.inf, k.select(x < 0, math.nan, x))
    return k.select((x > 0) & (x < math.inf), result, special)


def exp64(k: Builder, x: Value) -> Value:
    """e^x of a float64, for results that end as float32. It is 2^n × e^r, with Taylor's series for r = x − n ln 2."""
    x = k.clip(x, -700, 700)  # so that 2^n is a normal float64
    rounded = k.fma(x, math.log2(math.e), _ROUNDER64 + _BIAS64)
    n = rounded - (_ROUNDER64 + _BIAS64)
    r = k.fma(n, -math.log(2), x)
    series = polynomial(k, r, [1 / math.factorial(degree) for degree in range(13)])
    scale = (rounded.view("int64") << _MANTISSA_BITS64).view("float64")
    return series * scale


def log64(k: Builder, x: Value) -> Value:
    """The logarithm of a float64 that is not subnormal, for results that end as float32. It works as `log` does."""
    bits = x.view("int64")
    exponent = (bits - _SQRT_HALF_BITS64) >> _MANTISSA_BITS64
    m = (bits - (exponent << _MANTISSA_BITS64)).view("float64")
    s = (m - 1) / (m + 1)
    series = s * polynomial(k, s * s, [2 / odd for odd in range(1, 15, 2)])
    n = exponent.astype("int32").astype("float64")
    return _with_log_limits(k, x, k.fma(n, math.log(2), series))


def power(k: Builder, a: Value, b: Value) -> Value:
    """a to the power b, with the special cases of C's pow. Integers wrap, and their negative powers are truncated.

    For floats the magnitude is e^(b ln |a|), in float64 because b magnifies the logarithm's error.
    """
    a, b = k.unify(a, b)
    if a.dtype.kind != "f":
        return _integer_power(k, a, b)
    logarithm = log64(k, abs(a).astype("float64"))
    magnitude = exp64(k, logarithm * b.astype("float64")).astype("float32")
    magnitude = k.select((abs(a) == 1) & (b == b), 1, magnitude)  # for an infinite b, 0 × ∞ gave a NaN

    half_b = b * 0.5
    is_whole = k.standard("floor", b) == b
    is_even = k.standard("floor", half_b) == half_b
    signed = k.select(is_whole & ~is_even, k.standard("copysign", magnitude, a), magnitude)
    is_one = (b == 0) | (a == 1)  # even if the other is a NaN
    is_undefined = (a < 0) & (a > -math.inf) & ~is_whole
    return k.select(is_one, 1, k.select(is_undefined, math.nan, signed))


def _integer_power(k: Builder, a: Value, b: Value) -> Value:
    """An integer power by repeated squaring, which loops until no lane has a bit of its exponent left."""
    with k.scope():
        result = k.variable(k.constant(1, a.dtype, a.lanes))
        square = k.variable(a)
        bits = k.variable(b.view(f"u{b.dtype.itemsize}"))
        with k.repeat() as again:
            is_bit_set = (bits.value & 1) != 0
            result.value = k.select(is_bit_set, result.value * square.value, result.value)
            square.value *= square.value
            bits.value >>= 1
            again.value = k.any(bits.value != 0)
        return k.select((b < 0) & (abs(a) != 1), 0, result.value)


def atan2(k: Builder, y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from −π to π.

    Symmetry reduces it to at most π/4, and the half-angle formula to π/8, where the arctangent's series is short.
    """
    y, x = k.unify(y, x)
    low = k.minimum(abs(y), abs(x))
    high = k.maximum(abs(y), abs(x))
    tangent = k.select(high == 0, 0, k.select(low == high, 1, low / high))  # 0 / 0 and ∞ / ∞ would be NaN
    t = tangent / (k.sqrt(k.fma(tangent, tangent, 1)) + 1)  # the tangent of half the angle
    angle = t * polynomial(k, t * t, [2 * (-1) ** n / (2 * n + 1) for n in range(9)])
    angle = k.select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = k.select(x.view("int32") < 0, math.pi - angle, angle)  # by its sign bit, so −0 counts
    return k.standard("copysign", angle, y)


def modulo(k: Builder, a: Value, b: Value) -> Value:
    """The remainder with the divisor's sign, as Python's % gives. With an integer divisor of 0 it is 0."""
    a, b = k.unify(a, b)
    if a.dtype.kind == "f":
        rest = _remainder(k, a, b)
    else:
        divisor = _safe_divisor(k, b)
        rest = a - a.quotient(divisor) * divisor
    return k.select(_has_opposite_sign(rest, b), rest + b, rest)


def floor_quotient(k: Builder, a: Value, b: Value) -> Value:
    """The quotient rounded down, as by NumPy's //, which agrees with its %. With an integer divisor of 0 it is 0."""
    if a.dtype.kind != "f":
        divisor = _safe_divisor(k, b)
        truncated = a.quotient(divisor)
        is_safe = divisor == b
        floored = truncated - _has_opposite_sign(a - truncated * b, b).astype(a.dtype)
        return k.select(is_safe, floored, a * b)  # where b is 0 or −1, the product is the answer
    rest = _remainder(k, a, b)
    nearly_whole = (a - rest) / b - _has_opposite_sign(rest, b).astype(a.dtype)
    below = k.standard("floor", nearly_whole)
    whole = k.select(nearly_whole - below > 0.5, below + 1, below)
    return k.select(b == 0, a / b, k.standard("copysign", whole, a / b))


def _safe_divisor(k: Builder, b: Value) -> Value:
    """An integer divisor with 1 in place of 0 and, if it is signed, of −1. x86's division can trap on those."""
    is_signed = b.dtype.kind == "i"
    return k.select((b == 0) | ((b == -1) & is_signed), 1, b)


def _has_opposite_sign(rest: Value, divisor: Value) -> Value:
    """Whether a remainder is not 0 and differs from the divisor in sign. Then truncating is not flooring."""
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _remainder(k: Builder, a: Value, b: Value) -> Value:
    """The exact remainder of two float32s, with the dividend's sign, as C's fmod gives.

    It is long division in float64, where each `_PIECE_BITS` of the quotient leave an exact rest. Ten more steps cover
    the largest ratio of two float32s, and run only if some lane needs more than one.
    """

    def less_multiples(x: Value, unit: Value) -> Value:
        return k.select(abs(x) < abs(unit), x, x - unit * k.standard("trunc", x / unit))

    with k.scope():
        rest = k.variable(a.astype("float64"))
        divisor = b.astype("float64")
        with k.when(k.any(abs(rest.value) > abs(divisor) * 2**_PIECE_BITS)):
            for bits in range(10 * _PIECE_BITS, 0, -_PIECE_BITS):
                rest.value = less_multiples(rest.value, divisor * 2.0**bits)
        return less_multiples(rest.value, divisor).astype("float32")


def _half_turns(k: Builder, x: Value) -> Value:
    """An angle in units of π: x / π in float64, less an even number, with its fraction right for every float32.

    A large angle is multiplied by each piece of 1 / π, which is exact, and each product drops its whole turns before
    they are added (Payne–Hanek reduction).
    """
    wide = x.astype("float64")
    with k.scope():
        result = k.variable(wide * (1 / math.pi))
        with k.when(k.any(abs(x) > _MAX_PLAIN_ANGLE)):
            products = [wide * piece for piece in _INVERSE_PI]
            reduced = [product - k.standard("rint", product * 0.5) * 2 for product in products]
            precise = sum(reduced[1:], reduced[0])
            # A small angle keeps the plain product, so that its result does not depend on the other lanes.
            result.value = k.select(abs(x) > _MAX_PLAIN_ANGLE, precise, wide * (1 / math.pi))
        return result.value


def sine(k: Builder, x: Value, *, quarter_turns: int) -> Value:
    """sin(x + quarter_turns × π/2), so that one quarter turn gives the cosine.

    The angle is split into nπ + r with |r| ≤ π/2. Its sine is that of r, negated where n is odd.
    """
    half_turns = _half_turns(k, x) + quarter_turns / 2
    whole = k.standard("rint", half_turns)
    is_odd = k.standard("rint", whole * 0.5) * 2 != whole
    r = ((half_turns - whole) * math.pi).astype("float32")
    result = r * polynomial(k, r * r, _SIN)
    return k.select(is_odd, -result, result)
