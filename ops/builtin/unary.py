"""The rarer elementwise functions of one tensor. The common activations are in `activation`."""

from functools import cache, partial
from math import erfc, exp, pi, sqrt
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Op, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import Encoder, centred, elementwise, is_quantized, scale32, zero_point
from flatlite.ops.numerics.fixed_point import inverse_sqrt
from flatlite.ops.numerics.quantization import Multiplier, round_half_away, saturate
from flatlite.ops.numerics.tabulate import ByteTable, Function, apply_libm, byte_codes, tabulated
from flatlite.ops.registry import built_in


@built_in("NEG", version=1, types="float32 float16 bfloat16 int8 int16 int32 int64")
def negative(x: Spec) -> Prepared:
    """−x."""
    return elementwise(np.negative, x)


@built_in("SIGN", version=2, types="float32 float64 int32")
def sign(x: Spec) -> Prepared:
    """−1, 0 or 1, as x is negative, zero or positive."""
    return elementwise(np.sign, x)


@built_in("CEIL", version=1, types="float32 float16")
def ceil(x: Spec) -> Prepared:
    """x, rounded up to a whole number."""
    return elementwise(np.ceil, x)


@built_in("FLOOR", version=1, types="float32 float16 bfloat16")
def floor(x: Spec) -> Prepared:
    """x, rounded down to a whole number."""
    return elementwise(np.floor, x)


@built_in("ROUND", version=1, types="float32 float16 bfloat16")
def round_half_even(x: Spec) -> Prepared:
    """x, rounded to the nearest whole number, ties to even."""
    return elementwise(np.rint, x)


@built_in("SIN", version=2, types="float32 float16")
def sin(x: Spec) -> Prepared:
    """The sine of x, which is in radians."""
    return elementwise(np.sin, x)


@built_in("COS", version=2, types="float32 float16")
def cos(x: Spec) -> Prepared:
    """The cosine of x, which is in radians."""
    return elementwise(np.cos, x)


@built_in("SQUARE", version=1, types="float32")
def square(x: Spec) -> Prepared:
    """x²."""
    return elementwise(np.square, x)


@built_in("REAL", version=1, types="complex64 complex128")
def real(x: Spec) -> Prepared:
    """The real part of a complex x."""
    return elementwise(np.real, _component(x))


@built_in("IMAG", version=1, types="complex64 complex128")
def imag(x: Spec) -> Prepared:
    """The imaginary part of a complex x."""
    return elementwise(np.imag, _component(x))


@built_in("COMPLEX_ABS", version=1, types="complex64 complex128")
def complex_abs(x: Spec) -> Prepared:
    """The magnitude of a complex x."""
    return elementwise(np.abs, _component(x))


def _component(x: Spec) -> Spec:
    """A real tensor with the shape and the precision of a complex one."""
    return Spec(x.shape, np.float32 if x.dtype == np.complex64 else np.float64)


@built_in("ABS", version=5, types="float32 int8 int16 int32")
def absolute(x: Spec, *, out: Spec) -> Prepared:
    """|x|. Codes are requantised to the output's scale."""
    if not is_quantized(x):
        return elementwise(np.abs, x)
    zero = zero_point(x)
    output = Encoder.of(x.scale / out.scale, out)
    return elementwise(lambda codes: output.apply(np.abs(centred(codes, zero))), x)


@built_in("EXP", version=2, types="float32 int8 int16")
def exponential(x: Spec, *, out: Spec) -> Prepared:
    """e^x. Codes go through a lookup table."""
    if x.dtype == np.float32:
        return elementwise(np.exp, x)
    return tabulated(partial(apply_libm, "expf"), x, out)


@built_in("LOG", version=2, types="float32 int8 int16")
def log(x: Spec, *, out: Spec) -> Prepared:
    """The natural logarithm. Codes go through a lookup table, which gives the lowest code where x is not positive."""
    if x.dtype == np.float32:
        return elementwise(np.log, x)
    lowest = scale32(out) * (np.iinfo(x.dtype).min - out.zero_point)
    return tabulated(lambda real: np.where(real > 0, apply_libm("logf", real), lowest), x, out)


class NotNegative(NamedTuple):
    """A function of codes that refuses those below the zero point, since no code can stand for NaN."""

    zero_point: int
    unchecked: Op

    def run(self, x: Array) -> Array:
        require(np.all(x >= self.zero_point), "its input is negative, and a quantised root cannot be NaN")
        return np.asarray(self.unchecked.run(x))


@built_in("SQRT", version=2, types="float32 int8 int16")
def square_root(x: Spec, *, out: Spec) -> Prepared:
    """√x. For codes, the root is taken in float32 and truncated, not rounded, to the output's scale."""
    if x.dtype == np.float32:
        return elementwise(np.sqrt, x)
    scale = scale32(x)
    zero = zero_point(x)
    out_scale = scale32(out)
    out_zero = zero_point(out)

    def truncated_root(codes: Array) -> Array:
        root = np.sqrt(scale * centred(codes, zero).clip(0).astype(np.float32))
        return saturate(np.trunc(root / out_scale) + out_zero, x.dtype)

    return Prepared(NotNegative(zero, Formula(truncated_root)), [x])


@built_in("RSQRT", version=3, types="float32 int8 int16")
def inverse_square_root(x: Spec, *, out: Spec) -> Prepared:
    """1 / √x. Codes go through a lookup table, which is filled in fixed point for int8."""
    if x.dtype == np.float32:
        return elementwise(lambda real: 1 / np.sqrt(real), x)
    if x.dtype == np.int8:
        zero = zero_point(x)
        inverse_root = fixed_point_inverse_root(x, out)
        return Prepared(NotNegative(zero, ByteTable(inverse_root(byte_codes(x)))), [x])
    highest = scale32(out) * 32767  # the real value of the highest code, which stands in for infinity
    table = tabulated(lambda real: np.where(real > 0, 1 / np.sqrt(real), highest), x, out).op
    assert table
    return Prepared(NotNegative(0, table), [x])


def fixed_point_inverse_root(x: Spec, out: Spec) -> Function:
    """Make the function that computes 1 / √x in fixed point.

    It maps the codes of `x`, less their zero point, to the codes of `out`. Zero gives the highest code.
    """
    fraction_bits = 20
    output = Encoder.of(1 / (sqrt(x.scale) * out.scale) / 2**fraction_bits, out)

    def root(steps: Array) -> Array:
        mantissa, shift = inverse_sqrt(steps.clip(0).astype(np.int64))
        roots = Multiplier(mantissa, shift + fraction_bits).apply(1)  # 1 / √steps, with those fraction bits
        return np.where(steps > 0, output.apply(roots), output.bounds.high).astype(out.dtype)

    return root


@built_in("ELU", version=1, types="float32 int8")
def elu(x: Spec, *, out: Spec) -> Prepared:
    """The exponential linear unit: e^x − 1 where x is negative, and x elsewhere. Codes go through a lookup table."""
    if x.dtype == np.float32:
        return elementwise(lambda real: np.where(real < 0, np.expm1(real), real), x)
    return tabulated(lambda real: np.where(real < 0, apply_libm("expm1f", real), real), x, out)


@built_in("GELU", version=3, types="float32 float16 int8 uint8 int16")
def gelu(x: Spec, *, out: Spec, approximate: bool) -> Prepared:
    """The Gaussian error linear unit: x times the normal distribution function at x, or its tanh approximation.

    Either formula is given its one transcendental function. Tables of codes are filled with the C library's, as in
    LiteRT. For floats that function is worked out in float64, and the rest in float32.
    """
    formula = _approximate_gelu if approximate else _gelu
    if x.dtype.kind != "f":
        in_library = partial(apply_libm, "tanhf" if approximate else "erfcf")
        return tabulated(lambda real: formula(real, in_library), x, out)
    precise = partial(_in_float64, np.tanh if approximate else _erfc)

    def run(real: Array) -> Array:
        result = formula(real.astype(np.float32, copy=False), precise)
        return result.astype(x.dtype, copy=False)

    return elementwise(run, x)


def _in_float64(function: Function, x: Array) -> Array:
    """`function` of x, worked out in float64 and rounded to float32."""
    return function(x.astype(np.float64)).astype(np.float32)


def _gelu(x: Array, erfc: Function) -> Array:
    """x × Φ(x), where the normal distribution function Φ(x) is erfc(−x / √2) / 2."""
    return np.asarray(0.5 * x * erfc(x * -sqrt(0.5)))


def _approximate_gelu(x: Array, tanh: Function) -> Array:
    """GELU with the usual approximation of Φ(x) by the tanh of a cubic."""
    return np.asarray(0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))))


def _erfc(x: Array) -> Array:
    """The complementary error function, which NumPy lacks. For a negative x it is 2 − erfc(−x)."""
    tail = np.exp(-x * x) * np.polyval(_erfc_polynomial(), 3 / (3 + np.abs(x)))
    return np.asarray(np.where(x < 0, 2 - tail, tail))


@cache
def _erfc_polynomial() -> Array:
    """The coefficients of a polynomial in t = 3 / (3 + x) that approximates erfc(x) × e^(x²).

    That product is smooth in t. It is fitted up to x = 12, where erfc has left the range of float32.
    """
    t = 0.6 + 0.4 * np.cos(np.linspace(0, pi, 64))  # Chebyshev nodes from 1 down to 0.2, which is x from 0 to 12
    samples = [erfc(x) * exp(x * x) for x in 3 / t - 3]
    return np.asarray(np.polyfit(t, samples, deg=12))


class FakeQuant(NamedTuple):
    """Floats, rounded to a grid that runs from `low` to `high` and has zero on it."""

    low: np.float32
    high: np.float32
    step: np.float32

    def run(self, x: Array) -> Array:
        steps = round_half_away((np.clip(x, self.low, self.high) - self.low) * (1 / self.step))
        return np.asarray(steps * self.step + self.low)


@built_in("FAKE_QUANT", version=2, types="float32")
def fake_quant(x: Spec, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Prepared:
    """Quantise floats to `num_bits` between `min` and `max`, and dequantise them again.

    The range is nudged so that zero is exactly one of its values.
    """
    require(not narrow_range, "narrow_range is not supported")
    require(1 <= num_bits <= 16, f"num_bits is {num_bits}, expected 1 to 16")
    require(-np.inf < min < max < np.inf, f"its range is {min} to {max}, expected a finite one that rises")
    last_code = np.float32(2**num_bits - 1)
    step = (np.float32(max) - np.float32(min)) / last_code
    zero = np.float32(np.clip(round_half_away(np.float32(-min) / step), 0, last_code))
    return Prepared(FakeQuant(low=-zero * step, high=(last_code - zero) * step, step=step), [x])


@built_in("BUCKETIZE", version=1, types="float32 float64 int32 int64")
def bucketize(x: Spec, *, boundaries: tuple[float, ...]) -> Prepared:
    """The bucket that each element falls in: the number of `boundaries` that are no greater than it."""
    edges = np.array(boundaries, np.float32)
    require(np.all(edges[:-1] <= edges[1:]), "its boundaries are not in ascending order")
    compared_as = x.dtype if x.dtype.kind == "f" else edges.dtype

    def bucket(values: Array) -> Array:
        return np.asarray(np.searchsorted(edges, values.astype(compared_as), side="right"), np.int32)

    return elementwise(bucket, Spec(x.shape, np.int32))
