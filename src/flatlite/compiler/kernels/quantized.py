"""Elementwise formulas on quantised numbers, and the requantisation of sums of products.

A *code* is a stored integer, which stands for (code − zero_point) × scale. *Steps* are a value in units of the scale,
before the zero point is added. A *reach* is a bound on a value's magnitude, known while compiling, which may allow
cheaper code. Qm.n is fixed point with m integer bits and n fractional ones.

LiteRT requantises with a `Factor` and *rounds twice*: the product with the mantissa to the nearest integer, ties up,
and then the right shift, ties away from zero. Each formula rounds exactly as its namesake in
`ops.numerics.quantization` does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.jit.narrow import clipped, known_short

if TYPE_CHECKING:
    from collections.abc import Callable

    from flatlite.jit.language import Builder
    from flatlite.jit.values import Numeric, Value

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1


class Factor(NamedTuple):
    """A real multiplier in fixed point: mantissa × 2^(shift − 31)."""

    mantissa: int
    shift: int


_ONE = Factor(2**30, 1)
_HALF = Factor(2**30, 0)


class Encoding(NamedTuple):
    """How an integer result becomes an output's code: times `factor`, plus `zero_point`, within `low`…`high`."""

    factor: Factor
    zero_point: int
    low: int
    high: int


class Decoding(NamedTuple):
    """How an operand's code is brought to a scale that it shares with the other operand. See `decode`."""

    zero_point: int
    left_shift: int
    factor: Factor
    reach: int  # of a code less the zero point, once shifted


def round_half_away(k: Builder, x: Value, dtype: str = "int32") -> Value:
    """The nearest integer to `x`, ties away from zero. It must fit `dtype`.

    This adds the largest float under 0.5 and truncates. Adding 0.5 itself would take that very float up to 1.
    """
    just_under_half = 0.5 - 2.0 ** (-25 if x.dtype.itemsize == 4 else -54)
    return (x + k.standard("copysign", just_under_half, x)).astype(dtype)


def q31_multiply(k: Builder, a: Numeric, b: Numeric) -> Value:
    """a × b / 2^31, ties up: the rounding doubling high multiply, which is the product of two Q0.31 numbers."""
    return k.multiply_high(a, b, 31)


def rounding_shift(k: Builder, x: Value, shift: Numeric) -> Value:
    """x / 2^shift, ties away from zero, for any x. It tests the remainder, since adding a half could overflow."""
    x, shift = k.unify(x, shift)
    mask = (k.constant(1, x.dtype) << shift) - 1
    threshold = (mask >> 1) + (x < 0).astype(x.dtype)
    return (x >> shift) + ((x & mask) > threshold).astype(x.dtype)


def _quick_rounding_shift(x: Value, shift: int) -> Value:
    """`rounding_shift` for an int32 to which half of 2^shift can be added without overflow."""
    half = 1 << (shift - 1)
    return (x + (x >> 31) + half) >> shift  # x >> 31 is −1 for a negative x, which takes its ties down


def rescale(k: Builder, x: Value, factor: Factor, reach: int = 2**31) -> Value:
    """x × factor, rounded twice, where |x| ≤ reach. A result past 2^28 only has the right sign."""
    mantissa, shift = factor
    if factor == _ONE:
        return x
    if shift > 0:
        max_input = max(2**30 >> shift, 1)  # that the left shift cannot overflow
        if reach > max_input:
            x = k.clip(x, -max_input, max_input)
        x = x << shift
    product = q31_multiply(k, x, mantissa)
    if shift >= 0:
        return product
    if k.target.has_rounding_shift:
        return k.shift_to_nearest(product + (product >> 31), k.constant(shift, "int32"))
    if reach + 2 ** (-shift - 1) >= 2**31:
        return rounding_shift(k, product, -shift)
    return _quick_rounding_shift(product, -shift)


def encode(k: Builder, x: Value, to: Encoding, reach: int) -> Value:
    """The output's code for the integer `x`, where |x| ≤ reach."""
    return _stored(k, rescale(k, x, to.factor, reach), to)


def _stored(k: Builder, steps: Value, to: Encoding) -> Value:
    """The output's code for `steps`, which are already rescaled."""
    return finish_codes(k, steps, zero_point=to.zero_point, low=to.low, high=to.high)


def decode(k: Builder, x: Value, by: Decoding) -> Value:
    """Bring a code to the scale that both operands of an op share: ((x − zero_point) << left_shift) × factor."""
    centred = x - by.zero_point
    if by.factor == _HALF and by.left_shift:
        return centred << (by.left_shift - 1)  # halving is exact
    mantissa, shift = by.factor
    if by.left_shift != 20 or not -30 < shift <= 0:
        return rescale(k, centred << by.left_shift, by.factor, by.reach)
    # A left shift of 20 is that of 8-bit codes. The product is then centred × mantissa / 2^11, and splitting the
    # mantissa at bit 11 gives two products that each fit 32 bits, so no 64-bit multiply is needed.
    high_product = centred * (mantissa >> 11)
    low_product = centred * (mantissa & (2**11 - 1))
    product = high_product + ((low_product + 2**10) >> 11)
    return _quick_rounding_shift(product, -shift) if shift else product


def requantize(k: Builder, x: Value, *, zero_point: int, to: Encoding, reach: int) -> Value:
    """A code in another scale and zero point. `reach` bounds |x − zero_point|."""
    return encode(k, x - zero_point, to, reach)


def add(k: Builder, a: Value, b: Value, *, first: Decoding, second: Decoding, sign: int, to: Encoding) -> Value:
    """The code of a + b, or of a − b if `sign` is negative."""
    a = decode(k, a, first)
    b = decode(k, b, second)
    return encode(k, a + b if sign > 0 else a - b, to, max(first.reach, second.reach))


def weighted_sum(k: Builder, total: Value, *operands: Value, shift: int, bounds: tuple[int, int]) -> Value:
    """(total + Σ weight × code) >> shift, within `bounds`. The operands are the weights, and then as many codes.

    It stands in for `add` or `requantize` on bytes, where `lowering/linear.py` has proved it equal.
    """
    count = len(operands) // 2
    for weight, code in zip(operands[:count], operands[count:], strict=True):
        total += weight * code
    return k.clip(total >> shift, *bounds)


def squared_difference(k: Builder, a: Value, b: Value, *, first: Decoding, second: Decoding, to: Encoding) -> Value:
    """The code of (a − b)²."""
    difference = decode(k, a, first) - decode(k, b, second)
    return encode(k, difference * difference, to, 2**30)


def multiply(k: Builder, a: Value, b: Value, *, zero_points: tuple[int, int], to: Encoding) -> Value:
    """The code of a × b."""
    return encode(k, (a - zero_points[0]) * (b - zero_points[1]), to, 2**30)


def prelu(k: Builder, x: Value, alpha: Value, *, zero_points: tuple[int, int], negative: Factor, to: Encoding) -> Value:
    """The code of x, or of x × alpha where x is negative. That product has its own factor, `negative`."""
    x = x - zero_points[0]
    leak = rescale(k, x * (alpha - zero_points[1]), negative, 2**24)
    return _stored(k, k.select(x >= 0, rescale(k, x, to.factor, 2**16), leak), to)


def quantize(k: Builder, x: Value, scale: Value, zero_point: Value, *, low: int, high: int) -> Value:
    """The code of the float `x`."""
    return k.clip(nearest_step(k, x / scale) + zero_point, low, high)


def nearest_step(k: Builder, steps: Value) -> Value:
    """A float rounded to an int32, ties away from zero, and held within ±2^20. A NaN becomes 0."""
    return round_half_away(k, k.select(steps == steps, k.clip(steps, -(2**20), 2**20), 0))


def fake_quantize(k: Builder, x: Value, *, low: float, high: float, step: float) -> Value:
    """The float `x` moved to the nearest of low, low + step, … high. A NaN stays one."""
    steps = (k.clip(x, low, high) - low) * (1 / k.constant(step, x.dtype))
    return k.select(x == x, nearest_step(k, steps).astype(x.dtype), x) * step + low


def dequantize(k: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
    """The float that a code stands for."""
    return (x - zero_point).astype("float32") * scale


def rescale_byte(k: Builder, x: Value, *, scale: float, bias: float, zero_point: int) -> Value:
    """Requantise a uint8 code in float arithmetic: round(x × scale + bias) + zero_point."""
    return k.clip(nearest_step(k, x.astype("float32") * scale + bias) + zero_point, 0, 255)


def look_up(k: Builder, table: Callable[[Value], Value], code: Value) -> Value:
    """A table's entry for a code. `table` is the value of a TABLE step."""
    return table(code)


def inverse_sqrt(k: Builder, x: Value, *, part: str) -> Value:
    """The "mantissa" or the "shift" of 1 / √x as a `Factor`, as in `ops.numerics.fixed_point`. Zero counts as one.

    x is scaled by a power of 4, whose root is a shift. Five Newton steps in Q3.28 then each make the estimate
    1.5 × estimate − x / 2 × estimate³.
    """

    def saturating_shift(y: Value, shift: int) -> Value:
        return k.select(y > (INT32_MAX >> shift), INT32_MAX, k.maximum(y, INT32_MIN >> shift) << shift)

    pairs = (4 - k.leading_zeros(x)) >> 1  # dividing by 4^pairs brings x into [2^27, 2^29)
    if part == "shift":
        return k.select(x <= 1, 0, k.minimum(-11 - pairs, 0))
    scaled = (x << k.maximum(-2 * pairs, 0)) >> k.maximum(2 * pairs, 0)
    half = rounding_shift(k, scaled >> 1, 1)
    one = 2**28
    estimate = k.constant(one, "int32", x.lanes)
    for _ in range(5):
        square = q31_multiply(k, estimate, estimate)
        cube = saturating_shift(q31_multiply(k, square, estimate), 6)
        estimate = saturating_shift(q31_multiply(k, estimate, 3 * one // 2) - q31_multiply(k, half, cube), 3)
    root_half = round(2**30.5)  # √½ in Q0.31
    return k.select(x <= 1, INT32_MAX, q31_multiply(k, estimate, root_half) << k.maximum(-11 - pairs, 0))


def rounded_quotient(k: Builder, total: Value, count: Value) -> Value:
    """total / count, ties away from zero. Both are exact in float64, so a tie stays one."""
    return round_half_away(k, total.astype("float64") / count.astype("float64"))


def shift_rounding(k: Builder, x: Value, *, shift: int) -> Value:
    """`rounding_shift` by a constant, as a formula with an int32 result."""
    return rounding_shift(k, x, shift).astype("int32")


def blend_bytes(k: Builder, *operands: Value) -> Value:
    """Bilinear resizing of uint8, in LiteRT's order of float operations.

    The operands are the four corners, and then how far down and across the point lies between them, from 0 to 1.
    """
    *corners, down, across = operands
    weights = [(row, column) for column in (1 - across, across) for row in (1 - down, down)]
    terms = [corner.astype("float32") * row * column for corner, (row, column) in zip(corners, weights, strict=True)]
    return (sum(terms[1:], terms[0]) + 0.5).astype("int32")


# Requantising a sum of products, `total`, to steps of the output. `selection/rescaling.py` picks the cheapest of these
# that is exact for a layer. The factors are operands, and not constants, since they may differ for each channel.


def scale_sum(k: Builder, total: Value, mantissa: Value, addend: Value, shift: Value, *, is_rectified: bool) -> Value:
    """Both roundings with one multiply and one shift, for totals so small that nothing overflows.

    `addend` is the half that rounds the shift, and may also hold the zero point, shifted left. `total >> 31` takes a
    negative total's ties away from zero.

    If it `is_rectified`, results under the zero point are clamped away, so the sign needs no care. The product's top
    32 bits are then enough, and the caller makes `shift` one less.
    """
    if is_rectified:
        return (k.multiply_high(total, mantissa, 32) + addend) >> shift
    return (q31_multiply(k, total, mantissa) + (total >> 31) + addend) >> shift


def scale_by_rounding_shift(
    k: Builder, total: Value, mantissa: Value, shift: Value, *left: Value, is_rectified: bool, is_short: bool
) -> Value:
    """Both roundings for any int32 total, on a target that `has_rounding_shift`. `shift` is negative.

    That instruction takes ties up, so a negative product is first made one less, unless it is clamped away anyway
    (`is_rectified`). Where a factor is 1/2 or more there is a `left` shift too, and `shift` may be 0.
    If the result `is_short`, it always fits int16.
    """
    if left:
        total = k.shift_to_nearest(total, *left)
    product = q31_multiply(k, total, mantissa)
    if not is_rectified:
        # Where `shift` is 0 there are no ties. It has no sign bit there, so the mask leaves such a product alone.
        signs = product & shift if left else product
        product += signs >> 31
    steps = k.shift_to_nearest(product, shift)
    if is_short:
        return known_short(steps)
    return k.clip(steps, -(2**30), 2**30) if left else steps  # which leaves room to add a zero point


def scale_in_floats(
    k: Builder, total: Value, major: Value, minor: Value, nudge: Value, level: Value, *, is_rectified: bool
) -> Value:
    """Both roundings as floor(total × (major + minor) ± nudge + level), by two float32 multiply-adds.

    The factor is split into `major` and `minor`, as one float32 cannot hold its 31 bits. `nudge` stands for the first
    rounding, and takes the total's sign unless negative results are clamped away (`is_rectified`). `level` is the zero
    point, plus the half of the second rounding. The kernel must round down: see `rounding.py`, and
    `selection/rescaling.py` for why that is exact.
    """
    total = total.astype("float32")
    if not is_rectified:
        nudge_bits = nudge.view("int32")
        sign_bit = total.view("int32") & INT32_MIN
        nudge = (nudge_bits ^ sign_bit).view("float32")
    return k.round_to_int32(k.fma(total, major, k.fma(total, minor, nudge)) + level)


def scale_any_sum(k: Builder, total: Value, mantissa: Value, left: Value, right: Value) -> Value:
    """The general form, for any int32 total: shift `left`, multiply, and shift `right`, rounding twice.

    The total is clamped so that the left shift cannot overflow, and the result so that adding a zero point cannot.
    """
    max_total = k.select(left > 0, k.maximum(k.constant(2**30, "int32") >> left, 1), INT32_MAX)
    shifted = k.minimum(k.maximum(total, ~max_total), max_total) << left
    steps = rounding_shift(k, q31_multiply(k, shifted, mantissa), right)
    return k.clip(steps, -(2**30), 2**30)


def scale_wide_sum(k: Builder, total: Value, mantissa: Value) -> Value:
    """One rounding: floor(total × mantissa + 0.5), where `mantissa` is the whole factor, as a float64.

    It has 15 significant bits, so float64 is exact for totals under 2^37.
    """
    steps = k.fma(total.astype("float64"), mantissa, 0.5)
    return k.standard("floor", k.clip(steps, -(2**30), 2**30)).astype("int32")


def scale_sum_in_float64(k: Builder, total: Value, factor: Value, *, reach: int) -> Value:
    """total × factor in float64, ties away from zero, and held within ±reach."""
    return round_half_away(k, k.clip(total.astype("float64") * factor, -reach, reach))


def scale_long_sum(k: Builder, total: Value, factor: Value, *fixed_point: Value) -> Value:
    """For a total that is held in float64: `scale_any_sum` where it fits int32, and otherwise one float64 product.

    `fixed_point` is the same factor as the mantissa and the two shifts that `scale_any_sum` takes.
    """
    fits = abs(total + 0.5) < 2**31
    narrow = scale_any_sum(k, k.select(fits, total, 0).astype("int32"), *fixed_point)
    return k.select(fits, narrow, scale_sum_in_float64(k, total, factor, reach=2**30))


def finish_codes(k: Builder, steps: Value, *, zero_point: int, low: Any, high: Any) -> Value:
    """The last step of requantising: add the zero point, and clamp to the output's range."""
    if not zero_point:
        return k.clip(steps, low, high)
    return clipped(steps, low, high, k.clip(steps + zero_point, low, high), offset=zero_point)
