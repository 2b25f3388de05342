"""The rarer functions of one number."""

from functools import cache, partial
from math import erfc, exp, pi, sqrt
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Op, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import Encoder, centred, elementwise, is_quantized, scale32, zero_point
from flatlite.ops.numerics.fixed_point import inverse_sqrt
from flatlite.ops.numerics.quantization import Multiplier, round_half_away, saturate
from flatlite.ops.numerics.tabulate import ByteTable, Function, byte_codes, in_c, tabulated
from flatlite.ops.registry import built_in


@built_in("NEG", version=1, types="float32 float16 bfloat16 int8 int16 int32 int64")
def negative(x: Spec) -> Prepared:
    return elementwise(np.negative, x)


@built_in("SIGN", version=2, types="float32 float64 int32")
def sign(x: Spec) -> Prepared:
    return elementwise(np.sign, x)


@built_in("CEIL", version=1, types="float32 float16")
def ceil(x: Spec) -> Prepared:
    return elementwise(np.ceil, x)


@built_in("FLOOR", version=1, types="float32 float16 bfloat16")
def floor(x: Spec) -> Prepared:
    return elementwise(np.floor, x)


@built_in("ROUND", version=1, types="float32 float16 bfloat16")
def round_half_even(x: Spec) -> Prepared:
    return elementwise(np.rint, x)


@built_in("SIN", version=2, types="float32 float16")
def sin(x: Spec) -> Prepared:
    return elementwise(np.sin, x)


@built_in("COS", version=2, types="float32 float16")
def cos(x: Spec) -> Prepared:
    return elementwise(np.cos, x)


@built_in("SQUARE", version=1, types="float32")
def square(x: Spec) -> Prepared:
    return elementwise(np.square, x)


@built_in("REAL", version=1, types="complex64 complex128")
def real(x: Spec) -> Prepared:
    return elementwise(np.real, _component(x))


@built_in("IMAG", version=1, types="complex64 complex128")
def imag(x: Spec) -> Prepared:
    return elementwise(np.imag, _component(x))


@built_in("COMPLEX_ABS", version=1, types="complex64 complex128")
def complex_abs(x: Spec) -> Prepared:
    return elementwise(np.abs, _component(x))


def _component(x: Spec) -> Spec:
    return Spec(x.shape, np.float32 if x.dtype == np.complex64 else np.float64)


@built_in("ABS", version=5, types="float32 int8 int16 int32")
def absolute(x: Spec, *, out: Spec) -> Prepared:
    if not is_quantized(x):
        return elementwise(np.abs, x)
    zero, output = zero_point(x), Encoder.of(x.scale / out.scale, out)
    return elementwise(lambda codes: output.apply(np.abs(centred(codes, zero))), x)


@built_in("EXP", version=2, types="float32 int8 int16")
def exponential(x: Spec, *, out: Spec) -> Prepared:
    return elementwise(np.exp, x) if x.dtype == np.float32 else tabulated(partial(in_c, "expf"), x, out)


@built_in("LOG", version=2, types="float32 int8 int16")
def log(x: Spec, *, out: Spec) -> Prepared:
    if x.dtype == np.float32:
        return elementwise(np.log, x)
    lowest = scale32(out) * (np.iinfo(x.dtype).min - out.zero_point)
    return tabulated(lambda real: np.where(real > 0, in_c("logf", real), lowest), x, out)


class NotNegative(NamedTuple):
    """A function of codes that refuses those below the zero point, since no code can stand for NaN."""

    zero_point: int
    unchecked: Op

    def run(self, x: Array) -> Array:
        require(np.all(x >= self.zero_point), "its input is negative, and a quantised root cannot be NaN")
        return np.asarray(self.unchecked.run(x))


@built_in("SQRT", version=2, types="float32 int8 int16")
def square_root(x: Spec, *, out: Spec) -> Prepared:
    if x.dtype == np.float32:
        return elementwise(np.sqrt, x)
    scale, zero, out_scale, out_zero = scale32(x), zero_point(x), scale32(out), zero_point(out)

    def truncated_root(codes: Array) -> Array:
        root = np.sqrt(scale * centred(codes, zero).clip(0).astype(np.float32))
        return saturate(np.trunc(root / out_scale) + out_zero, x.dtype)

    return Prepared(NotNegative(zero, Formula(truncated_root)), [x])


@built_in("RSQRT", version=3, types="float32 int8 int16")
def inverse_square_root(x: Spec, *, out: Spec) -> Prepared:
    if x.dtype == np.float32:
        return elementwise(lambda real: 1 / np.sqrt(real), x)
    if x.dtype == np.int8:
        return Prepared(NotNegative(zero_point(x), ByteTable(fixed_point_inverse_root(x, out)(byte_codes(x)))), [x])
    highest = scale32(out) * 32767
    table = tabulated(lambda real: np.where(real > 0, 1 / np.sqrt(real), highest), x, out).op
    assert table
    return Prepared(NotNegative(0, table), [x])


def fixed_point_inverse_root(x: Spec, out: Spec) -> Function:
    """A function of codes less their zero point."""
    fraction_bits = 20
    output = Encoder.of(1 / (sqrt(x.scale) * out.scale) / 2**fraction_bits, out)

    def root(steps: Array) -> Array:
        mantissa, shift = inverse_sqrt(steps.clip(0).astype(np.int64))
        roots = Multiplier(mantissa, shift + fraction_bits).apply(1)
        return np.where(steps > 0, output.apply(roots), output.bounds.high).astype(out.dtype)

    return root


@built_in("ELU", version=1, types="float32 int8")
def elu(x: Spec, *, out: Spec) -> Prepared:
    if x.dtype == np.float32:
        return elementwise(lambda real: np.where(real < 0, np.expm1(real), real), x)
    return tabulated(lambda real: np.where(real < 0, in_c("expm1f", real), real), x, out)


@built_in("GELU", version=3, types="float32 float16 int8 uint8 int16")
def gelu(x: Spec, *, out: Spec, approximate: bool) -> Prepared:
    function = _approximate_gelu if approximate else _gelu
    if x.dtype.kind != "f":
        in_library = partial(in_c, "tanhf" if approximate else "erfcf")
        return tabulated(lambda real: function(real, in_library), x, out)
    precise = partial(_in_float64, np.tanh if approximate else _erfc)
    return elementwise(
        lambda real: function(real.astype(np.float32, copy=False), precise).astype(x.dtype, copy=False), x
    )


def _in_float64(function: Function, x: Array) -> Array:
    return function(x.astype(np.float64)).astype(np.float32)


def _gelu(x: Array, erfc: Function) -> Array:
    return np.asarray(0.5 * x * erfc(x * -sqrt(0.5)))


def _approximate_gelu(x: Array, tanh: Function) -> Array:
    return np.asarray(0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))))


def _erfc(x: Array) -> Array:
    tail = np.exp(-x * x) * np.polyval(_erfc_polynomial(), 3 / (3 + np.abs(x)))
    return np.asarray(np.where(x < 0, 2 - tail, tail))


@cache
def _erfc_polynomial() -> Array:
    """erfc(x) × e^(x²), which is smooth in t = 3 / (3 + x), fitted up to x = 12, where erfc has left float32."""
    t = 0.6 + 0.4 * np.cos(np.linspace(0, pi, 64))
    return np.asarray(np.polyfit(t, [erfc(x) * exp(x * x) for x in 3 / t - 3], deg=12))


class FakeQuant(NamedTuple):
    """Rounds to a grid that runs from `low` to `high`, and has zero on it."""

    low: np.float32
    high: np.float32
    step: np.float32

    def run(self, x: Array) -> Array:
        steps = round_half_away((np.clip(x, self.low, self.high) - self.low) * (1 / self.step))
        return np.asarray(steps * self.step + self.low)


@built_in("FAKE_QUANT", version=2, types="float32")
def fake_quant(x: Spec, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Prepared:
    require(not narrow_range, "narrow_range is not supported")
    require(1 <= num_bits <= 16, f"num_bits is {num_bits}, expected 1 to 16")
    require(-np.inf < min < max < np.inf, f"its range is {min} to {max}, expected a finite one that rises")
    last = np.float32(2**num_bits - 1)
    step = (np.float32(max) - np.float32(min)) / last
    zero = np.float32(np.clip(round_half_away(np.float32(-min) / step), 0, last))
    return Prepared(FakeQuant(-zero * step, (last - zero) * step, step), [x])


@built_in("BUCKETIZE", version=1, types="float32 float64 int32 int64")
def bucketize(x: Spec, *, boundaries: tuple[float, ...]) -> Prepared:
    edges = np.array(boundaries, np.float32)
    require(np.all(edges[:-1] <= edges[1:]), "its boundaries are not in ascending order")
    compared_as = x.dtype if x.dtype.kind == "f" else edges.dtype

    def bucket(values: Array) -> Array:
        return np.asarray(np.searchsorted(edges, values.astype(compared_as), side="right"), np.int32)

    return elementwise(bucket, Spec(x.shape, np.int32))
