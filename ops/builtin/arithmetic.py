"""Sums and products of tensors."""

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
    a: Decoder
    b: Decoder
    sign: int  # of b: 1 for ADD, −1 for SUB
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        return self.output.apply(self.a.apply(a) + self.sign * self.b.apply(b))


class QuantizedMul(NamedTuple):
    a_zero_point: int
    b_zero_point: int
    output: Encoder

    def run(self, a: Array, b: Array) -> Array:
        return self.output.apply(centred(a, self.a_zero_point) * centred(b, self.b_zero_point))


@built_in("ADD", version=6, types="float32 float16 int8 uint8 int16 int32 int64")
def add(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str, pot_scale_int16: bool) -> Prepared:
    return _signed_sum(a, b, 1, out, fused_activation_function, pot_scale_int16)


@built_in("SUB", version=5, types="float32 float16 int8 uint8 int16 int32 int64")
def subtract(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str, pot_scale_int16: bool) -> Prepared:
    return _signed_sum(a, b, -1, out, fused_activation_function, pot_scale_int16)


def _signed_sum(a: Spec, b: Spec, sign: int, out: Spec, activation: str, pot_scale_int16: bool) -> Prepared:
    result = broadcast(a, b)
    if not is_quantized(a):
        return Prepared(Clamped(np.add if sign > 0 else np.subtract, Bounds.of(activation, a)), [result])
    require_symmetric_int16(a, b, out)
    if a.dtype == np.int16 and pot_scale_int16 and (shifts := _shifts_to_output(a, b, out)):
        # Doubling and then halving is exact, which leaves the shift as the only rounding.
        first, second = (Decoder(0, 1, Multiplier.of(2.0 ** (shift - 1))) for shift in shifts)
        factor = 1.0
    else:
        first, second, scale = common_scale(a, b, left_shift=15 if a.dtype == np.int16 else 20)
        factor = scale / out.scale
    return Prepared(QuantizedAdd(first, second, sign, Encoder.of(factor, out, activation)), [result])


def _shifts_to_output(a: Spec, b: Spec, out: Spec) -> tuple[int, int] | None:
    """Where all scales are powers of two and the coarser input has the output's, the exponents that align them."""
    first, second, result = (power_of_two(spec.scale) for spec in (a, b, out))
    if first is None or second is None or max(first, second) != result:
        return None
    return first - result, second - result


@built_in("MUL", version=8, types="float32 float16 int8 uint8 int16 int32 uint32 int64 complex64")
def multiply(a: Spec, b: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    result, activation = broadcast(a, b), fused_activation_function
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
    for other in others:
        same = (other.shape, other.dtype) == (first.shape, first.dtype)
        require(same, f"its inputs include {first} and {other}, expected one shape and type")
    return Prepared(Formula(_sum_in_order), [first])


def _sum_in_order(*terms: Array) -> Array:
    return reduce(np.add, terms)
