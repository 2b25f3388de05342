"""The rarer functions of two numbers."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.elementwise import (
    Clamped,
    Decoder,
    Encoder,
    broadcast,
    centred,
    common_scale,
    elementwise,
    is_quantized,
    zero_point,
)
from flatlite.ops.numerics.fixed_point import bit_length, reciprocal
from flatlite.ops.numerics.quantization import Bounds, Multiplier, doubling_high_multiply
from flatlite.ops.registry import built_in

INTEGERS = "int8 uint8 int16 uint16 int32 uint32"
STABLEHLO_TYPES = f"float32 float16 float64 {INTEGERS} int64 uint64 bool"


def _divisor(b: Array) -> Array:
    require(b.all(), "it divides by zero")
    return b


class QuantizedDiv(NamedTuple):
    """Multiplies by a fixed-point reciprocal, with the dividend shifted up to fill 32 bits.

    For a small dividend the shift back passes 31 bits. LiteRT's overflows there, and this one does not.
    """

    a_zero_point: int
    b_zero_point: int
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        b = _divisor(centred(b, self.b_zero_point))
        a = centred(a, self.a_zero_point) * np.sign(b)
        inverse, excess = reciprocal(np.abs(b), integer_bits=31)
        headroom = 31 - bit_length(np.where(a < 0, ~a, a))
        quotient = doubling_high_multiply(a << headroom, inverse)
        mantissa, shift = self.output.multiplier
        return self.output.store(Multiplier(mantissa, np.maximum(shift - excess - headroom, -62)).apply(quotient))


@built_in("DIV", version=2, types="float32 int8 uint8 int16 int32")
def divide(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    result, activation = broadcast(a, b), fused_activation_function
    if is_quantized(a):
        output = Encoder.of(a.scale / (b.scale * out.scale), out, activation)
        return Prepared(QuantizedDiv(zero_point(a), zero_point(b), output), [result])
    function = np.divide if a.dtype == np.float32 else _divide_towards_zero
    return Prepared(Clamped(function, Bounds.of(activation, a)), [result])


def _divide_towards_zero(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, _divisor(b))) // b)


@built_in("FLOOR_DIV", version=3, types="float32 int8 int16 int32")
def floor_div(a: Spec, b: Spec) -> Prepared:
    return elementwise(lambda a, b: np.floor(np.divide(a, _divisor(b), dtype=np.float64)).astype(a.dtype), a, b)


@built_in("FLOOR_MOD", version=2, types="float32 int8 int16 int32 int64")
def floor_mod(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.mod if a.dtype == np.float32 else lambda a, b: np.mod(a, _divisor(b)), a, b)


class QuantizedSquaredDifference(NamedTuple):
    a: Decoder
    b: Decoder
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        return self.output.apply(np.square(self.a.apply(a) - self.b.apply(b)))


@built_in("SQUARED_DIFFERENCE", version=2, types="float32 int8 int32")
def squared_difference(a: Spec, b: Spec, *, out: Spec) -> Prepared:
    if not is_quantized(a):
        return elementwise(lambda a, b: np.square(a - b), a, b)
    result = broadcast(a, b)
    first, second, scale = common_scale(a, b, left_shift=7)
    return Prepared(QuantizedSquaredDifference(first, second, Encoder.of(scale**2 / out.scale, out)), [result])


@built_in("MAXIMUM", version=4, types="float32 float16 bfloat16 int8 uint8 int16 int32 int64")
def maximum(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.maximum, a, b)


@built_in("MINIMUM", version=4, types="float32 float16 bfloat16 int8 uint8 int16 int32 int64")
def minimum(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.minimum, a, b)


@built_in("POW", version=1, types="float32 int32")
def power(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.power if a.dtype == np.float32 else _integer_power, a, b)


def _integer_power(a: Array, b: Array) -> Array:
    require(np.all(b >= 0), "an integer cannot be raised to a negative power")
    return np.asarray(np.power(a, b))


@built_in("ATAN2", version=1, types="float32 float16 bfloat16 float64")
def atan2(y: Spec, x: Spec) -> Prepared:
    return elementwise(np.arctan2, y, x)


@built_in("BITWISE_XOR", version=1, types=INTEGERS)
def bitwise_xor(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.bitwise_xor, a, b)


@built_in("RIGHT_SHIFT", version=1, types=INTEGERS)
def right_shift(a: Spec, b: Spec) -> Prepared:
    return elementwise(lambda a, b: a >> np.clip(b, 0, 8 * a.itemsize - 1), a, b)


@built_in("STABLEHLO_SHIFT_LEFT", version=1, types="int8 int16 int32")
def stablehlo_shift_left(a: Spec, b: Spec) -> Prepared:
    """A count that is negative, or past the type's width, gives 0."""
    return elementwise(np.left_shift, a, b)


@built_in("STABLEHLO_ADD", version=1, types=STABLEHLO_TYPES)
def stablehlo_add(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.add, a, b)


@built_in("STABLEHLO_MULTIPLY", version=1, types=STABLEHLO_TYPES)
def stablehlo_multiply(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.multiply, a, b)


@built_in("STABLEHLO_MAXIMUM", version=1, types=STABLEHLO_TYPES)
def stablehlo_maximum(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.maximum, a, b)


@built_in("STABLEHLO_MINIMUM", version=1, types=STABLEHLO_TYPES)
def stablehlo_minimum(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.minimum, a, b)


@built_in("STABLEHLO_AND", version=1, types=f"{INTEGERS} int64 uint64 bool")
def stablehlo_and(a: Spec, b: Spec) -> Prepared:
    return elementwise(np.bitwise_and, a, b)
