"""Elementwise sums and products: ADD, SUB, MUL and ADD_N."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import (
    Clamped,
    Decoder,
    Encoder,
    broadcast,
    centred,
    common_scale,
    is_quantized,
    power_of_two,
    require_symmetric_int16,
    zero_point,
)
from flatlite.ops.numerics.quantization import Bounds, Multiplier
from flatlite.ops.registry import built_in


class QuantizedAdd(NamedTuple):
    """a ± b of codes: both are rescaled to a common scale, added in integers, and requantised."""

    a: Decoder
    b: Decoder
    sign: int  # of b: 1 for ADD, −1 for SUB
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        return self.output.apply(self.a.apply(a) + self.sign * self.b.apply(b))


class QuantizedMul(NamedTuple):
    """a × b of codes: the integer product of the codes less their zero points, requantised."""

    a_zero_point: int
    b_zero_point: int
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        return self.output.apply(centred(a, self.a_zero_point) * centred(b, self.b_zero_point))


@built_in("ADD", version=6, types="float32 float16 int8 uint8 int16 int32 int64")
def add(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str, pot_scale_int16: bool) -> Prepared:
    """a + b, with broadcasting and a fused activation."""
    return _signed_sum(a, b, 1, out, fused_activation_function, pot_scale_int16)


@built_in("SUB", version=5, types="float32 float16 int8 uint8 int16 int32 int64")
def subtract(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str, pot_scale_int16: bool) -> Prepared:
    """a − b, with broadcasting and a fused activation."""
    return _signed_sum(a, b, -1, out, fused_activation_function, pot_scale_int16)


def _signed_sum(a: Spec, b: Spec, sign: int, out: Spec, activation: str, pot_scale_int16: bool) -> Prepared:
    """Prepare a + sign × b.

    `pot_scale_int16` allows LiteRT's arithmetic for int16 scales that are powers of two, which only shifts the inputs.
    """
    result = broadcast(a, b)
    if not is_quantized(a):
        function = np.add if sign > 0 else np.subtract
        return Prepared(Clamped(function, Bounds.of(activation, a)), [result])

    require_symmetric_int16(a, b, out)
    may_only_shift = a.dtype == np.int16 and pot_scale_int16
    shifts = _shifts_to_output(a, b, out) if may_only_shift else None
    if shifts:
        # Doubling and then halving is exact, which leaves the shift as the only rounding.
        first, second = (
            Decoder(zero_point=0, left_shift=1, multiplier=Multiplier.of(2.0 ** (shift - 1))) for shift in shifts
        )
        factor = 1.0
    else:
        first, second, scale = common_scale(a, b, left_shift=15 if a.dtype == np.int16 else 20)
        factor = scale / out.scale
    output = Encoder.of(factor, out, activation)
    return Prepared(QuantizedAdd(first, second, sign, output), [result])


def _shifts_to_output(a: Spec, b: Spec, out: Spec) -> tuple[int, int] | None:
    """The exponents of two that take each input to the output's scale, or None if shifts cannot.

    All three scales must be powers of two, and the coarser input must have the output's.
    """
    first, second, result = (power_of_two(spec.scale) for spec in (a, b, out))
    if first is None or second is None or max(first, second) != result:
        return None
    return first - result, second - result


@built_in("MUL", version=8, types="float32 float16 int8 uint8 int16 int32 uint32 int64 complex64")
def multiply(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    """a × b, with broadcasting and a fused activation. int16 codes may give 8-bit ones."""
    result = broadcast(a, b)
    activation = fused_activation_function
    if not is_quantized(a):
        require(a.dtype.kind != "c" or activation == "NONE", f"complex numbers cannot go through {activation}")
        return Prepared(Clamped(np.multiply, Bounds.of(activation, a)), [result])
    require_symmetric_int16(a, b, out)
    factor = a.scale * b.scale / out.scale
    output = Encoder.of(factor, out, activation)
    if a.dtype == np.int16 and out.dtype in (np.int8, np.uint8):
        result = out.shaped(result.shape)
        if power_of_two(factor) == -23:
            # An LSTM's last step, Q15 × Q15 to Q7: LiteRT rounds it to Q15, and then by eight bits more.
            output = output._replace(multiplier=Multiplier(np.array(2**16), np.array(-8)))
    return Prepared(QuantizedMul(zero_point(a), zero_point(b), output), [result])


@built_in("ADD_N", version=1, types="float32 int32")
def add_n(first: Spec, *others: Spec) -> Prepared:
    """The elementwise sum of tensors of one shape, added from first to last."""
    for other in others:
        matches = (other.shape, other.dtype) == (first.shape, first.dtype)
        require(matches, f"its inputs include {first} and {other}, expected one shape and type")
    return Prepared(Formula(_sum_in_order), [first])


def _sum_in_order(*terms: Array) -> Array:
    return reduce(np.add, terms)
