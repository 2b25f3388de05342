"""Elementwise formulas on codes. Each rounds exactly as its namesake in `ops.numerics.quantization` does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable

    from flatlite.jit.language import Builder
    from flatlite.jit.values import Numeric, Value


class Factor(NamedTuple):
    """mantissa × 2^(shift − 31)"""

    mantissa: int
    shift: int


class Encoding(NamedTuple):
    factor: Factor
    zero_point: int
    low: int
    high: int


class Decoding(NamedTuple):
    zero_point: int
    left_shift: int
    factor: Factor
    reach: int  # of a code less the zero point, once shifted


def round_half_away(k: Builder, x: Value, dtype: str = "int32") -> Value:
    """The nearest integer to `x`, which must fit."""
    just_under_half = 0.5 - 2.0 ** (-25 if x.dtype.itemsize == 4 else -54)
    return (x + k.standard("copysign", just_under_half, x)).astype(dtype)


def rounding_shift(k: Builder, x: Value, shift: Numeric) -> Value:
    """x / 2^shift, ties away from zero, for any x."""
    x, shift = k.unify(x, shift)
    mask = (k.constant(1, x.dtype) << shift) - 1
    threshold = (mask >> 1) + (x < 0).astype(x.dtype)
    return (x >> shift) + ((x & mask) > threshold).astype(x.dtype)


def rescale(k: Builder, x: Value, factor: Factor, reach: int = 2**31) -> Value:
    """x × factor, rounded twice, where |x| ≤ reach. A result past 2^28 only has the right sign."""
    mantissa, shift = factor
    if factor == (2**30, 1):
        return x
    if shift > 0:
        most = max(2**30 >> shift, 1)
        x = (x if reach <= most else k.clip(x, -most, most)) << shift
    product = k.multiply_high(x, mantissa, 31)
    if shift >= 0:
        return product
    if reach + 2 ** (-shift - 1) >= 2**31:
        return rounding_shift(k, product, -shift)
    return (product + (product >> 31) + (1 << -shift - 1)) >> -shift


def encode(k: Builder, x: Value, to: Encoding, reach: int) -> Value:
    return _stored(k, rescale(k, x, to.factor, reach), to)


def _stored(k: Builder, steps: Value, to: Encoding) -> Value:
    return finish_codes(k, steps, zero_point=to.zero_point, low=to.low, high=to.high)


def decode(k: Builder, x: Value, by: Decoding) -> Value:
    if by.factor == (2**30, 0) and by.left_shift:
        return (x - by.zero_point) << (by.left_shift - 1)  # halving is exact
    (mantissa, shift), centred = by.factor, x - by.zero_point
    if by.left_shift != 20 or not -30 < shift <= 0:
        return rescale(k, centred << by.left_shift, by.factor, by.reach)
    # These are 8-bit codes, so the mantissa's two halves each give a product that fits 32 bits.
    product = centred * (mantissa >> 11) + ((centred * (mantissa & 0x7FF) + 0x400) >> 11)
    return (product + (product >> 31) + (1 << -shift - 1)) >> -shift if shift else product


def requantize(k: Builder, x: Value, *, zero_point: int, to: Encoding, reach: int) -> Value:
    return encode(k, x - zero_point, to, reach)


def add(k: Builder, a: Value, b: Value, *, first: Decoding, second: Decoding, sign: int, to: Encoding) -> Value:
    a, b = decode(k, a, first), decode(k, b, second)
    return encode(k, a + b if sign > 0 else a - b, to, max(first.reach, second.reach))


def weighted_sum(k: Builder, total: Value, *operands: Value, shift: int, bounds: tuple[int, int]) -> Value:
    """The operands are weights, and then as many codes."""
    for weight, code in zip(operands, operands[len(operands) // 2 :], strict=False):
        total += weight * code
    return k.clip(total >> shift, *bounds)


def squared_difference(k: Builder, a: Value, b: Value, *, first: Decoding, second: Decoding, to: Encoding) -> Value:
    difference = decode(k, a, first) - decode(k, b, second)
    return encode(k, difference * difference, to, 2**30)


def multiply(k: Builder, a: Value, b: Value, *, zero_points: tuple[int, int], to: Encoding) -> Value:
    return encode(k, (a - zero_points[0]) * (b - zero_points[1]), to, 2**30)


def prelu(k: Builder, x: Value, alpha: Value, *, zero_points: tuple[int, int], negative: Factor, to: Encoding) -> Value:
    x = x - zero_points[0]
    leak = rescale(k, x * (alpha - zero_points[1]), negative, 2**24)
    return _stored(k, k.select(x >= 0, rescale(k, x, to.factor, 2**16), leak), to)


def quantize(k: Builder, x: Value, scale: Value, zero_point: Value, *, low: int, high: int) -> Value:
    return k.clip(nearest_step(k, x / scale) + zero_point, low, high)


def nearest_step(k: Builder, steps: Value) -> Value:
    """Rounded, and held within ±2^20. A NaN becomes 0."""
    return round_half_away(k, k.select(steps == steps, k.clip(steps, -(2**20), 2**20), 0))


def fake_quantize(k: Builder, x: Value, *, low: float, high: float, step: float) -> Value:
    steps = (k.clip(x, low, high) - low) * (1 / k.constant(step, x.dtype))
    return k.select(x == x, nearest_step(k, steps).astype(x.dtype), x) * step + low


def dequantize(k: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
    return (x - zero_point).astype("float32") * scale


def rescale_byte(k: Builder, x: Value, *, scale: float, bias: float, zero_point: int) -> Value:
    return k.clip(nearest_step(k, x.astype("float32") * scale + bias) + zero_point, 0, 255)


def look_up(k: Builder, table: Callable[[Value], Value], code: Value) -> Value:
    return table(code)


def inverse_sqrt(k: Builder, x: Value, *, part: str) -> Value:
    """The "mantissa" or the "shift" of 1 / √x, as in `ops.numerics.fixed_point`."""

    def times(a: Numeric, b: Numeric) -> Value:
        return k.multiply_high(a, b, 31)

    def raised(y: Value, shift: int) -> Value:
        return k.select(y > (2**31 - 1) >> shift, 2**31 - 1, k.maximum(y, -(2**31) >> shift) << shift)

    pairs = (4 - k.leading_zeros(x)) >> 1
    if part == "shift":
        return k.select(x <= 1, 0, k.minimum(-11 - pairs, 0))
    half = rounding_shift(k, (x << k.maximum(-2 * pairs, 0) >> k.maximum(2 * pairs, 0)) >> 1, 1)
    estimate = k.constant(2**28, "int32", x.lanes)
    for _ in range(5):
        cube = raised(times(times(estimate, estimate), estimate), 6)
        estimate = raised(times(estimate, 3 * 2**27) - times(half, cube), 3)
    return k.select(x <= 1, 2**31 - 1, times(estimate, round(2**30.5)) << k.maximum(-11 - pairs, 0))


def rounded_quotient(k: Builder, total: Value, count: Value) -> Value:
    """total / count, ties away from zero. Both are exact in float64, so a tie stays one."""
    return round_half_away(k, total.astype("float64") / count.astype("float64"))


def shift_rounding(k: Builder, x: Value, *, shift: int) -> Value:
    return rounding_shift(k, x, shift).astype("int32")


def blend_bytes(k: Builder, *operands: Value) -> Value:
    """Bilinear resizing of uint8, in LiteRT's order of float operations."""
    *corners, down, across = operands
    weights = [(row, column) for column in (1 - across, across) for row in (1 - down, down)]
    terms = [corner.astype("float32") * row * column for corner, (row, column) in zip(corners, weights, strict=True)]
    return (sum(terms[1:], terms[0]) + 0.5).astype("int32")


# The ends of sums of products. Their mantissas and shifts may differ for each channel.


def scale_sum(k: Builder, total: Value, mantissa: Value, addend: Value, shift: Value, *, is_rectified: bool) -> Value:
    """Both roundings at the cost of one, where nothing overflows. `addend` rounds, and may hold the zero point.

    If results under the zero point are clamped away, the sign needs no care and the product's top half is enough.
    """
    if is_rectified:
        return (k.multiply_high(total, mantissa, 32) + addend) >> shift
    return (k.multiply_high(total, mantissa, 31) + (total >> 31) + addend) >> shift


def scale_in_floats(
    k: Builder, total: Value, major: Value, minor: Value, nudge: Value, level: Value, *, is_rectified: bool
) -> Value:
    """Both roundings are floor(total × (major + minor) ± nudge + level). Its kernel must round down."""
    total = total.astype("float32")
    if not is_rectified:
        nudge = (nudge.view("int32") ^ (total.view("int32") & -(2**31))).view("float32")
    return k.whole(k.fma(total, major, k.fma(total, minor, nudge)) + level)


def scale_any_sum(k: Builder, total: Value, mantissa: Value, left: Value, right: Value) -> Value:
    most = k.select(left > 0, k.maximum(k.constant(2**30, "int32") >> left, 1), 2**31 - 1)
    raised = k.minimum(k.maximum(total, ~most), most) << left
    return k.clip(rounding_shift(k, k.multiply_high(raised, mantissa, 31), right), -(2**30), 2**30)


def scale_wide_sum(k: Builder, total: Value, mantissa: Value) -> Value:
    """floor(total × mantissa + 0.5), where `mantissa` has 15 bits: float64 is exact for totals under 2^37."""
    steps = k.fma(total.astype("float64"), mantissa, 0.5)
    return k.standard("floor", k.clip(steps, -(2**30), 2**30)).astype("int32")


def scale_sum_in_float64(k: Builder, total: Value, factor: Value, *, reach: int) -> Value:
    return round_half_away(k, k.clip(total.astype("float64") * factor, -reach, reach))


def scale_long_sum(k: Builder, total: Value, factor: Value, *fixed_point: Value) -> Value:
    """Of a float64 total: rounded twice where it fits 32 bits."""
    fits = abs(total + 0.5) < 2**31
    narrow = scale_any_sum(k, k.select(fits, total, 0).astype("int32"), *fixed_point)
    return k.select(fits, narrow, scale_sum_in_float64(k, total, factor, reach=2**30))


def finish_codes(k: Builder, steps: Value, *, zero_point: int, low: Any, high: Any) -> Value:
    return k.clip(steps + zero_point if zero_point else steps, low, high)
