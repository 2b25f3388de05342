"""The common activation functions."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import Encoder, Requantize, broadcast_shape, centred, scale32, zero_point
from flatlite.ops.numerics.quantization import Bounds, Multiplier, clip16, quantize, rounding_shift, saturate
from flatlite.ops.numerics.sigmoid_int16 import Sigmoid16
from flatlite.ops.numerics.tabulate import ByteTable, byte_codes, in_c, tabulated
from flatlite.ops.registry import built_in


class Clamp(NamedTuple):
    bounds: Bounds

    def run(self, x: Array) -> Array:
        return self.bounds.apply(x)


@built_in("RELU", version=3, types="float32 int8 uint8 int16")
def relu(x: Spec, *, out: Spec) -> Prepared:
    return _clamp(x, out, Bounds(0.0, np.inf))


@built_in("RELU6", version=3, types="float32 int8 uint8 int16")
def relu6(x: Spec, *, out: Spec) -> Prepared:
    return _clamp(x, out, Bounds(0.0, 6.0))


@built_in("RELU_0_TO_1", version=1, types="float32 int8 uint8 int16")
def relu_0_to_1(x: Spec, *, out: Spec) -> Prepared:
    return _clamp(x, out, Bounds(0.0, 1.0))


@built_in("RELU_N1_TO_1", version=1, types="float32 int8 uint8 int16")
def relu_n1_to_1(x: Spec, *, out: Spec) -> Prepared:
    return _clamp(x, out, Bounds(-1.0, 1.0))


def _clamp(x: Spec, out: Spec, bounds: Bounds) -> Prepared:
    if x.dtype == np.float32:
        return Prepared(Clamp(bounds), [x])
    output = Encoder.of(x.scale / out.scale, out)._replace(bounds=Bounds(*quantize(bounds, out).tolist()))
    return Prepared(Requantize(zero_point(x), output), [x])


@built_in("LOGISTIC", version=3, types="float32 float16 bfloat16 int8 uint8 int16")
def logistic(x: Spec, *, out: Spec) -> Prepared:
    if x.is_float:
        return Prepared(Formula(_logistic), [x])
    if x.dtype == np.int16:
        return Prepared(Sigmoid16.of(x, out, is_tanh=False), [x])
    return tabulated(lambda real: 1 / (1 + in_c("expf", -real)), x, out)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x, dtype=np.float32)), x.dtype)


@built_in("TANH", version=3, types="float32 float16 bfloat16 int8 uint8 int16")
def tanh(x: Spec, *, out: Spec) -> Prepared:
    if x.is_float:
        return Prepared(Formula(np.tanh), [x])
    if x.dtype == np.int16:
        return Prepared(Sigmoid16.of(x, out, is_tanh=True), [x])
    return tabulated(lambda real: in_c("tanhf", real), x, out)


class QuantizedPrelu(NamedTuple):
    zero_point: int
    alpha_zero_point: int
    negative: Multiplier  # for x × alpha, where x < 0
    output: Encoder  # its multiplier is for x ≥ 0

    def run(self, x: Array, alpha: Array) -> Array:
        x, alpha = centred(x, self.zero_point), centred(alpha, self.alpha_zero_point)
        return self.output.store(np.where(x >= 0, self.output.multiplier.apply(x), self.negative.apply(x * alpha)))


@built_in("PRELU", version=1, types="float32 int8 uint8 int16")
def prelu(x: Spec, alpha: Spec, *, out: Spec) -> Prepared:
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
    alpha: float

    def run(self, x: Array) -> Array:
        return _prelu(x, self.alpha)


class QuantizedLeakyRelu(NamedTuple):
    zero_point: int
    alpha_sign: int
    negative: Multiplier  # for x < 0, without alpha's sign
    output: Encoder  # its multiplier is for x ≥ 0

    def run(self, x: Array) -> Array:
        x = centred(x, self.zero_point)
        leak = self.alpha_sign * self.negative.apply(x)
        return self.output.store(np.where(x >= 0, self.output.multiplier.apply(x), leak))


@built_in("LEAKY_RELU", version=2, types="float32 int8 uint8 int16")
def leaky_relu(x: Spec, *, out: Spec, alpha: float) -> Prepared:
    if x.dtype == np.float32:
        return Prepared(LeakyRelu(alpha), [x])
    negative = Multiplier.of(x.scale * abs(alpha) / out.scale)
    output = Encoder.of(x.scale / out.scale, out)
    return Prepared(QuantizedLeakyRelu(zero_point(x), -1 if alpha < 0 else 1, negative, output), [x])


@built_in("HARD_SWISH", version=1, types="float32 int8 uint8")
def hard_swish(x: Spec, *, out: Spec) -> Prepared:
    return Prepared(Formula(_hard_swish) if x.dtype == np.float32 else _hard_swish_table(x, out), [x])


def _hard_swish(x: Array) -> Array:
    return np.asarray(x * np.clip(x + 3, 0, 6) / 6)


def _hard_swish_table(x: Spec, out: Spec) -> ByteTable:
    """x × gate in LiteRT's 16-bit arithmetic, where the gate rises from 0 at x = −3 to 1 at x = 3."""
    fine, fine_scale = byte_codes(x) << 7, scale32(x) / np.float32(128)
    to_output, to_thirds = (Multiplier.of(fine_scale / scale) for scale in (scale32(out), np.float32(3 / 2**15)))
    require(to_output.shift <= 0, f"its input's scale {x.scale} is 128 times its output's {out.scale}, or more")

    # The last doubling comes after the multiplication, so that only it decides what saturates.
    left = max(int(to_thirds.shift), 0)
    thirds = _times_mantissa(clip16(fine << max(left - 1, 0)), to_thirds)
    thirds = clip16(thirds * 2) if left else rounding_shift(thirds, -to_thirds.shift)
    gate = (thirds + 2**15) >> 1

    product = np.trunc(gate * _times_mantissa(fine, to_output) / 2**15)
    return ByteTable(saturate(rounding_shift(product, -to_output.shift) + zero_point(out), out.dtype))


def _times_mantissa(x: Array, factor: Multiplier) -> Array:
    """The Q15 product with a mantissa that is cut to 15 bits."""
    return np.asarray((x * clip16((factor.mantissa + 2**15) >> 16) + 2**14) >> 15)
