"""SOFTMAX over the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.numerics.fixed_point import bit_length, exp_of_negative, reciprocal
from flatlite.ops.numerics.quantization import Multiplier, doubling_high_multiply, rounding_shift, saturate
from flatlite.ops.numerics.tabulate import SEGMENTS, InterpolatedTable
from flatlite.ops.registry import built_in

# The fixed-point formats of 8-bit softmax, by their integer bits: Q5 for an exponent, and Q12 for a row's total.
EXPONENT_BITS = 5
SUM_BITS = 12

INT16_CUTOFF = 10  # int16 softmax tabulates e^x from −this to 0


class Softmax(NamedTuple):
    """e^(beta × x) over its sum along each row, in float32.

    The row's largest value is taken off first, which leaves the result as it is and keeps e^x from overflowing.
    """

    beta: float

    def run(self, x: Array) -> Array:
        real = x.astype(np.float32, copy=False)
        exps = np.exp((real - real.max(axis=-1, keepdims=True, initial=-np.inf)) * self.beta)
        return np.asarray(exps / exps.sum(axis=-1, keepdims=True), x.dtype)


class QuantizedSoftmax(NamedTuple):
    """The softmax of 8-bit codes, in fixed point. The output's codes, from lowest to highest, span 0 to 1."""

    exps: Array  # int64 [256] in Q0, indexed by how far a code is under its row's largest
    dtype: np.dtype[Any]  # of the output

    def run(self, x: Array) -> Array:
        exps = self.exps[under_row_maximum(x)]
        total = rounding_shift(exps, SUM_BITS).sum(axis=-1, keepdims=True)
        mantissa, shift = reciprocal(total, SUM_BITS)
        output_bits = 8 * self.dtype.itemsize
        steps = rounding_shift(doubling_high_multiply(mantissa, exps), shift + 31 - output_bits)
        return saturate(steps + np.iinfo(self.dtype).min, self.dtype)


class Int16Softmax(NamedTuple):
    """The softmax of int16 codes, by interpolated tables of e^x and 1 / x. Both give 15 fractional bits."""

    to_table: Multiplier  # from a difference of codes to steps of `exp`
    exp: InterpolatedTable
    one_over: InterpolatedTable  # of 1 to 2

    def run(self, x: Array) -> Array:
        # The highest code of `exp` stands for an exponent of 0.
        exponents = saturate(self.to_table.apply(-under_row_maximum(x)) + 32767, np.int16)
        exps = self.exp.run(exponents)
        total = exps.sum(axis=-1, keepdims=True, dtype=np.int64)

        # The total is shifted to between 1 and 2, where `one_over` is tabulated, and the last shift makes up for that.
        bits = bit_length(total)
        one_to_two = rounding_shift(total << 17, bits)  # with 16 fractional bits
        inverse = self.one_over.run(saturate(one_to_two - 3 * 2**15, np.int16))  # its code 0 stands for 1.5
        return saturate(rounding_shift(exps.astype(np.int64) * inverse, bits - 1), np.int16)


@built_in("SOFTMAX", version=4, types="float32 float16 int8 uint8 int16")
def softmax(x: Spec, *, out: Spec, beta: float) -> Prepared:
    """e^(beta × x), divided by its sum along the last axis."""
    require(x.ndim, "its input is a scalar, expected rank 1 or more")
    if x.dtype.kind == "f":
        return Prepared(Softmax(beta), [x])
    require(beta >= 0, f"its beta is {beta}, but a quantised input needs one that is not negative")
    require(out.dtype in (x.dtype, np.int16), f"its output is {out}, expected {x.dtype} or int16")
    if x.dtype == np.int16:
        require_quantization(out, 2**-15, 0)
        to_table = Multiplier.of(float(np.float32(x.scale) * np.float32(beta)) / (INT16_CUTOFF / 65535))
        exp = _table(np.exp, -INT16_CUTOFF, 0)
        one_over = _table(np.reciprocal, 1, 2)
        return Prepared(Int16Softmax(to_table, exp, one_over), [x])
    if out.quantization or out.dtype == np.int8:
        codes = np.iinfo(out.dtype)
        require_quantization(out, 2.0**-codes.bits, codes.min)
    _, exps = exp_table(x.scale * beta)
    return Prepared(QuantizedSoftmax(exps, out.dtype), [out.shaped(x.shape)])


def under_row_maximum(x: Array) -> Array:
    """How far each code is under the largest of its row, as int64."""
    return np.asarray(x.max(axis=-1, keepdims=True, initial=np.iinfo(x.dtype).min) - x.astype(np.int64))


def exp_table(scale: float) -> tuple[Array, Array]:
    """Two tables for distances d from 0 to 255: the exponent −d × scale in Q5, and its exponential in Q0.

    Where the exponent might overflow, it is the lowest number of Q5, and the exponential is 0.
    """
    fraction_bits = 31 - EXPONENT_BITS
    to_exponent = Multiplier.of(min(scale * 2**fraction_bits, 2**30 - 1))
    max_magnitude = (2**EXPONENT_BITS - 1) << fraction_bits
    max_distance = max_magnitude >> max(int(to_exponent.shift), 0)
    distances = np.arange(256)
    is_in_range = distances <= max_distance
    exponents = np.where(is_in_range, to_exponent.apply(-distances), -(2**31))
    exps = np.where(is_in_range, exp_of_negative(exponents, EXPONENT_BITS), 0)
    return exponents, exps


def require_quantization(out: Spec, scale: float, zero_point: int) -> None:
    """Refuse an output unless it has this zero point, and this scale to within a thousandth."""
    require(
        abs(out.scale / scale - 1) <= 1e-3 and out.zero_point == zero_point,
        f"its output has scale {out.scale} and zero point {out.zero_point}, expected {scale} and {zero_point}",
    )


def _table(function: Callable[[Array], Array], first: float, last: float) -> InterpolatedTable:
    """Tabulate a function with 15 fractional bits, so that the int16 codes span arguments from `first` to `last`."""
    samples = function(np.linspace(first, last, 2 * SEGMENTS + 1)) * 2**15
    ends = samples[::2]
    midpoints = samples[1::2]
    return InterpolatedTable.through(ends, midpoints, samples[-1:])
