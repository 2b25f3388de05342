"""The rarer elementwise functions of two tensors. All of them broadcast."""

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


def _checked_divisor(b: Array) -> Array:
    """`b` itself, after checking that it holds no zero."""
    require(b.all(), "it divides by zero")
    return b


class QuantizedDiv(NamedTuple):
    """a / b of codes: a product with a fixed-point reciprocal, with the dividend shifted up to fill 32 bits.

    For a small dividend the shift back passes 31 bits. LiteRT's overflows there, and this one does not.
    """

    a_zero_point: int
    b_zero_point: int
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        b = _checked_divisor(centred(b, self.b_zero_point))
        a = centred(a, self.a_zero_point) * np.sign(b)  # the reciprocal needs a positive number
        inverse, inverse_shift = reciprocal(np.abs(b), integer_bits=31)  # 1 / |b| = inverse / 2^inverse_shift
        headroom = 31 - bit_length(np.where(a < 0, ~a, a))  # the redundant sign bits of an int32
        quotient = doubling_high_multiply(a << headroom, inverse)

        # The output's multiplier undoes both shifts, as far as an int64 can be shifted.
        mantissa, shift = self.output.multiplier
        total_shift = np.maximum(shift - inverse_shift - headroom, -62)
        return self.output.store(Multiplier(mantissa, total_shift).apply(quotient))


@built_in("DIV", version=2, types="float32 int8 uint8 int16 int32")
def divide(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    """a / b, with a fused activation. Plain integers round towards zero, and only floats may be divided by zero."""
    result = broadcast(a, b)
    activation = fused_activation_function
    if is_quantized(a):
        output = Encoder.of(a.scale / (b.scale * out.scale), out, activation)
        return Prepared(QuantizedDiv(zero_point(a), zero_point(b), output), [result])
    function = np.divide if a.dtype == np.float32 else _divide_towards_zero
    return Prepared(Clamped(function, Bounds.of(activation, a)), [result])


def _divide_towards_zero(a: Array, b: Array) -> Array:
    """C's integer division. NumPy's rounds down, so the remainder is taken off first."""
    return np.asarray((a - np.fmod(a, _checked_divisor(b))) // b)


@built_in("FLOOR_DIV", version=3, types="float32 int8 int16 int32")
def floor_div(a: Spec, b: Spec) -> Prepared:
    """a / b, rounded down. Dividing by zero is an error, for floats too."""
    return elementwise(_floor_divide, a, b)


def _floor_divide(a: Array, b: Array) -> Array:
    quotient: Array = np.divide(a, _checked_divisor(b), dtype=np.float64)
    return np.floor(quotient).astype(a.dtype)


@built_in("FLOOR_MOD", version=2, types="float32 int8 int16 int32 int64")
def floor_mod(a: Spec, b: Spec) -> Prepared:
    """The remainder of a / b, with the sign of b. For integers, a zero in b is an error."""
    if a.dtype == np.float32:
        return elementwise(np.mod, a, b)
    return elementwise(lambda a, b: np.mod(a, _checked_divisor(b)), a, b)


class QuantizedSquaredDifference(NamedTuple):
    """(a − b)² of codes: both are rescaled to a common scale, and the square is requantised."""

    a: Decoder
    b: Decoder
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        return self.output.apply(np.square(self.a.apply(a) - self.b.apply(b)))


@built_in("SQUARED_DIFFERENCE", version=2, types="float32 int8 int32")
def squared_difference(a: Spec, b: Spec, *, out: Spec) -> Prepared:
    """(a − b)²."""
    if not is_quantized(a):
        return elementwise(lambda a, b: np.square(a - b), a, b)
    result = broadcast(a, b)
    first, second, scale = common_scale(a, b, left_shift=7)
    output = Encoder.of(scale**2 / out.scale, out)
    return Prepared(QuantizedSquaredDifference(first, second, output), [result])


@built_in("MAXIMUM", version=4, types="float32 float16 bfloat16 int8 uint8 int16 int32 int64")
def maximum(a: Spec, b: Spec) -> Prepared:
    """The larger of a and b."""
    return elementwise(np.maximum, a, b)


@built_in("MINIMUM", version=4, types="float32 float16 bfloat16 int8 uint8 int16 int32 int64")
def minimum(a: Spec, b: Spec) -> Prepared:
    """The smaller of a and b."""
    return elementwise(np.minimum, a, b)


@built_in("POW", version=1, types="float32 int32")
def power(a: Spec, b: Spec) -> Prepared:
    """a to the power b. For integers, a negative power is an error."""
    return elementwise(np.power if a.dtype == np.float32 else _integer_power, a, b)


def _integer_power(a: Array, b: Array) -> Array:
    require(np.all(b >= 0), "an integer cannot be raised to a negative power")
    return np.asarray(np.power(a, b))


@built_in("ATAN2", version=1, types="float32 float16 bfloat16 float64")
def atan2(y: Spec, x: Spec) -> Prepared:
    """The angle of the point (x, y), from −π to π."""
    return elementwise(np.arctan2, y, x)


@built_in("BITWISE_XOR", version=1, types=INTEGERS)
def bitwise_xor(a: Spec, b: Spec) -> Prepared:
    """The bitwise exclusive or of a and b."""
    return elementwise(np.bitwise_xor, a, b)


@built_in("RIGHT_SHIFT", version=1, types=INTEGERS)
def right_shift(a: Spec, b: Spec) -> Prepared:
    """a >> b, where the count is clamped to the range from 0 to one less than the type's width."""
    return elementwise(lambda a, b: a >> np.clip(b, 0, 8 * a.itemsize - 1), a, b)


@built_in("STABLEHLO_SHIFT_LEFT", version=1, types="int8 int16 int32")
def stablehlo_shift_left(a: Spec, b: Spec) -> Prepared:
    """a << b. A count that is negative, or past the type's width, gives 0."""
    return elementwise(np.left_shift, a, b)


@built_in("STABLEHLO_ADD", version=1, types=STABLEHLO_TYPES)
def stablehlo_add(a: Spec, b: Spec) -> Prepared:
    """a + b, with no activation or rescaling."""
    return elementwise(np.add, a, b)


@built_in("STABLEHLO_MULTIPLY", version=1, types=STABLEHLO_TYPES)
def stablehlo_multiply(a: Spec, b: Spec) -> Prepared:
    """a × b, with no activation or rescaling."""
    return elementwise(np.multiply, a, b)


@built_in("STABLEHLO_MAXIMUM", version=1, types=STABLEHLO_TYPES)
def stablehlo_maximum(a: Spec, b: Spec) -> Prepared:
    """The larger of a and b."""
    return elementwise(np.maximum, a, b)


@built_in("STABLEHLO_MINIMUM", version=1, types=STABLEHLO_TYPES)
def stablehlo_minimum(a: Spec, b: Spec) -> Prepared:
    """The smaller of a and b."""
    return elementwise(np.minimum, a, b)


@built_in("STABLEHLO_AND", version=1, types=f"{INTEGERS} int64 uint64 bool")
def stablehlo_and(a: Spec, b: Spec) -> Prepared:
    """The bitwise and of integers, or the logical and of booleans."""
    return elementwise(np.bitwise_and, a, b)
