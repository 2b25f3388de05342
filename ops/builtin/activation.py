"""The common activation functions: the ReLU family, LOGISTIC, TANH and HARD_SWISH."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import Encoder, Requantize, broadcast_shape, centred, scale32, zero_point
from flatlite.ops.numerics.quantization import Bounds, Multiplier, clip16, quantize, rounding_shift, saturate
from flatlite.ops.numerics.sigmoid_int16 import Sigmoid16
from flatlite.ops.numerics.tabulate import ByteTable, apply_libm, byte_codes, tabulated
from flatlite.ops.registry import built_in


class Clamp(NamedTuple):
    """A float input, limited to a range."""

    bounds: Bounds

    def run(self, x: Array) -> Array:
        return self.bounds.apply(x)


@built_in("RELU", version=3, types="float32 int8 uint8 int16")
def relu(x: Spec, *, out: Spec) -> Prepared:
    """max(x, 0)."""
    return _clamp(x, out, Bounds(0.0, np.inf))


@built_in("RELU6", version=3, types="float32 int8 uint8 int16")
def relu6(x: Spec, *, out: Spec) -> Prepared:
    """x, clamped to the range from 0 to 6."""
    return _clamp(x, out, Bounds(0.0, 6.0))


@built_in("RELU_0_TO_1", version=1, types="float32 int8 uint8 int16")
def relu_0_to_1(x: Spec, *, out: Spec) -> Prepared:
    """x, clamped to the range from 0 to 1."""
    return _clamp(x, out, Bounds(0.0, 1.0))


@built_in("RELU_N1_TO_1", version=1, types="float32 int8 uint8 int16")
def relu_n1_to_1(x: Spec, *, out: Spec) -> Prepared:
    """x, clamped to the range from −1 to 1."""
    return _clamp(x, out, Bounds(-1.0, 1.0))


def _clamp(x: Spec, out: Spec, bounds: Bounds) -> Prepared:
    """Prepare a clamp to real bounds. Codes are requantised, and clamped to the output's codes for those bounds."""
    if x.dtype == np.float32:
        return Prepared(Clamp(bounds), [x])
    output = Encoder.of(x.scale / out.scale, out)
    lowest_code, highest_code = quantize(bounds, out).tolist()
    output = output._replace(bounds=Bounds(lowest_code, highest_code))
    return Prepared(Requantize(zero_point(x), output), [x])


@built_in("LOGISTIC", version=3, types="float32 float16 bfloat16 int8 uint8 int16")
def logistic(x: Spec, *, out: Spec) -> Prepared:
    """The sigmoid 1 / (1 + e^−x). Codes go through a lookup table."""
    if x.is_float:
        return Prepared(Formula(_logistic), [x])
    if x.dtype == np.int16:
        return Prepared(Sigmoid16.of(x, out, is_tanh=False), [x])
    return tabulated(lambda real: 1 / (1 + apply_libm("expf", -real)), x, out)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x, dtype=np.float32)), x.dtype)


@built_in("TANH", version=3, types="float32 float16 bfloat16 int8 uint8 int16")
def tanh(x: Spec, *, out: Spec) -> Prepared:
    """The hyperbolic tangent. Codes go through a lookup table."""
    if x.is_float:
        return Prepared(Formula(np.tanh), [x])
    if x.dtype == np.int16:
        return Prepared(Sigmoid16.of(x, out, is_tanh=True), [x])
    return tabulated(lambda real: apply_libm("tanhf", real), x, out)


class QuantizedPrelu(NamedTuple):
    """PRELU of codes, with one multiplier for each side of zero."""

    zero_point: int
    alpha_zero_point: int
    negative: Multiplier  # for x × alpha, where x < 0
    output: Encoder  # its multiplier is for x ≥ 0

    def run(self, x: Array, alpha: Array) -> Array:
        x = centred(x, self.zero_point)
        alpha = centred(alpha, self.alpha_zero_point)
        kept = self.output.multiplier.apply(x)
        leaked = self.negative.apply(x * alpha)
        return self.output.store(np.where(x >= 0, kept, leaked))


@built_in("PRELU", version=1, types="float32 int8 uint8 int16")
def prelu(x: Spec, alpha: Spec, *, out: Spec) -> Prepared:
    """x where it is not negative, and x × alpha elsewhere. alpha is a tensor that broadcasts to x."""
    expected = np.dtype(np.int8) if x.dtype == np.int16 else x.dtype
    require(alpha.dtype == expected, f"its alpha is {alpha.dtype}, expected {expected}")
    require(broadcast_shape(x, alpha) == x.shape, f"its alpha {alpha} does not broadcast to its input {x}")
    if x.dtype == np.float32:
        return Prepared(Formula(_prelu), [x])
    negative = Multiplier.of(x.scale * alpha.scale / out.scale)
    output = Encoder.of(x.scale / out.scale, out)
    return Prepared(QuantizedPrelu(zero_point(x), zero_point(alpha), negative, output), [x])


def _prelu(x: Array, alpha: Array | float) -> Array:
    return np.where(x >= 0, x, x * alpha)


class LeakyRelu(NamedTuple):
    """LEAKY_RELU of floats: negative values are multiplied by `alpha`."""

    alpha: float

    def run(self, x: Array) -> Array:
        return _prelu(x, self.alpha)


class QuantizedLeakyRelu(NamedTuple):
    """LEAKY_RELU of codes, with one multiplier for each side of zero."""

    zero_point: int
    alpha_sign: int
    negative: Multiplier  # for x < 0, without alpha's sign
    output: Encoder  # its multiplier is for x ≥ 0

    def run(self, x: Array) -> Array:
        x = centred(x, self.zero_point)
        kept = self.output.multiplier.apply(x)
        leaked = self.alpha_sign * self.negative.apply(x)
        return self.output.store(np.where(x >= 0, kept, leaked))


@built_in("LEAKY_RELU", version=2, types="float32 int8 uint8 int16")
def leaky_relu(x: Spec, *, out: Spec, alpha: float) -> Prepared:
    """x where it is not negative, and x × alpha elsewhere. alpha is an option."""
    if x.dtype == np.float32:
        return Prepared(LeakyRelu(alpha), [x])
    negative = Multiplier.of(x.scale * abs(alpha) / out.scale)
    output = Encoder.of(x.scale / out.scale, out)
    alpha_sign = -1 if alpha < 0 else 1
    return Prepared(QuantizedLeakyRelu(zero_point(x), alpha_sign, negative, output), [x])


@built_in("HARD_SWISH", version=1, types="float32 int8 uint8")
def hard_swish(x: Spec, *, out: Spec) -> Prepared:
    """x × relu6(x + 3) / 6. Codes go through a lookup table."""
    if x.dtype == np.float32:
        return Prepared(Formula(_hard_swish), [x])
    return Prepared(_hard_swish_table(x, out), [x])


def _hard_swish(x: Array) -> Array:
    return np.asarray(x * np.clip(x + 3, 0, 6) / 6)


def _hard_swish_table(x: Spec, out: Spec) -> ByteTable:
    """Tabulate x × gate for each 8-bit code, in LiteRT's 16-bit arithmetic.

    The gate rises from 0 at x = −3 to 1 at x = 3. It is (x / 3 + 1) / 2, where x / 3 is held with 15 fraction bits, so
    that saturating to int16 is what clamps it.
    """
    # Seven more bits of precision make a code, less its zero point, fill an int16.
    fine = byte_codes(x) << 7
    fine_scale = scale32(x) / np.float32(2**7)
    to_output = Multiplier.of(fine_scale / scale32(out))
    to_thirds = Multiplier.of(fine_scale / np.float32(3 / 2**15))
    require(to_output.shift <= 0, f"its input's scale {x.scale} is 128 times its output's {out.scale}, or more")

    if to_thirds.shift > 0:
        # The last doubling comes after the multiplication, so that only it decides what saturates.
        raised = clip16(fine << (int(to_thirds.shift) - 1))
        thirds = clip16(_times_mantissa(raised, to_thirds) * 2)
    else:
        thirds = rounding_shift(_times_mantissa(clip16(fine), to_thirds), -to_thirds.shift)
    gate = (thirds + 2**15) >> 1

    product = np.trunc(gate * _times_mantissa(fine, to_output) / 2**15)
    steps = rounding_shift(product, -to_output.shift)
    return ByteTable(saturate(steps + zero_point(out), out.dtype))


def _times_mantissa(x: Array, factor: Multiplier) -> Array:
    """x times the factor's mantissa, which is first rounded to 15 bits. The factor's shift is not applied."""
    short_mantissa = clip16((factor.mantissa + 2**15) >> 16)
    return np.asarray((x * short_mantissa + 2**14) >> 15)
