"""The rarer normalisations of the last axis: log-softmax, L2 and local response."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.softmax import EXPONENT_BITS, SUM_BITS, exp_table, require_quantization, under_row_maximum
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.fixed_point import inverse_sqrt, log
from flatlite.ops.numerics.quantization import rounding_shift, saturate
from flatlite.ops.registry import built_in

LOG_FRACTION_BITS = 4  # of a quantised LOG_SOFTMAX's output
L2_FRACTION_BITS = 7  # of a quantised L2_NORMALIZATION's output
MIN_NORM = 1e-6  # a float row is never divided by less, so a row of zeros stays zeros


class LogSoftmax(NamedTuple):
    """x − log Σ e^x over each row of floats. The row's largest value is taken off first, so nothing overflows."""

    def run(self, x: Array) -> Array:
        exponents = x - x.max(axis=-1, keepdims=True, initial=-np.inf)
        return np.asarray(exponents - np.log(np.exp(exponents).sum(axis=-1, keepdims=True)))


class QuantizedLogSoftmax(NamedTuple):
    """The log-softmax of 8-bit codes, in fixed point. The highest output code stands for 0.

    Both tables are indexed by how far a code is under its row's largest.
    """

    exponents: Array  # int64 [256] in Q5
    exps: Array  # in Q0

    def run(self, x: Array) -> Array:
        distances = under_row_maximum(x)
        total = rounding_shift(self.exps[distances], SUM_BITS).sum(axis=-1, keepdims=True)
        logs = self.exponents[distances] - log(total, SUM_BITS, EXPONENT_BITS)
        steps = rounding_shift(logs, 31 - EXPONENT_BITS - LOG_FRACTION_BITS)
        return saturate(steps + np.iinfo(x.dtype).max, x.dtype)


class L2Normalization(NamedTuple):
    """x / √Σ x² over each row of floats."""

    def run(self, x: Array) -> Array:
        norm = np.sqrt((x * x).sum(axis=-1, keepdims=True))
        return np.asarray(x / np.maximum(norm, MIN_NORM))


class QuantizedL2Normalization(NamedTuple):
    """x / √Σ x² over each row of 8-bit codes. The input's scale cancels, and the output's is 1/128."""

    input_zero_point: int
    output_zero_point: int

    def run(self, x: Array) -> Array:
        centred = x.astype(np.int64) - self.input_zero_point
        over_norm = inverse_sqrt((centred * centred).sum(axis=-1, keepdims=True))
        # LiteRT rounds the two types differently: the factor 128 joins either the shift or the input.
        if x.dtype == np.int8:
            steps = over_norm._replace(shift=over_norm.shift + L2_FRACTION_BITS).apply(centred)
        else:
            steps = over_norm.apply(2**L2_FRACTION_BITS * centred)
        return saturate(steps + self.output_zero_point, x.dtype)


class LocalResponseNormalization(NamedTuple):
    """x / (bias + alpha × Σ x²)^beta, where the sum is over a window of neighbouring channels."""

    window: Window  # along the channels
    bias: float
    alpha: float
    beta: float

    def run(self, x: Array) -> Array:
        squares = np.moveaxis(x * x, -1, 1)  # a `Window` slides along the axes that follow the batch
        sums = np.moveaxis(self.window.pool(np.add, squares), 1, -1)
        return np.asarray(x * (self.bias + self.alpha * sums) ** -self.beta)


@built_in("LOG_SOFTMAX", version=2, types="float32 int8 uint8")
def log_softmax(x: Spec, *, out: Spec) -> Prepared:
    """The logarithm of the softmax over the last axis."""
    require(x.ndim, "its input is a scalar, expected rank 1 or more")
    if x.dtype == np.float32:
        return Prepared(LogSoftmax(), [x])
    require_quantization(out, 2**-LOG_FRACTION_BITS, np.iinfo(x.dtype).max)
    return Prepared(QuantizedLogSoftmax(*exp_table(x.scale)), [x])


@built_in("L2_NORMALIZATION", version=2, types="float32 int8 uint8")
def l2_normalization(x: Spec, *, out: Spec, fused_activation_function: str) -> Prepared:
    """Scale each row along the last axis to a Euclidean length of 1."""
    require(x.ndim, "its input is a scalar, expected rank 1 or more")
    require(fused_activation_function == "NONE", f"its fused activation is {fused_activation_function}, expected NONE")
    if x.dtype == np.float32:
        return Prepared(L2Normalization(), [x])
    info = np.iinfo(x.dtype)
    require(info.min <= x.zero_point <= info.max, f"its input's zero point {x.zero_point} is not a {x.dtype}")
    middle_code = info.min + 128
    require_quantization(out, 2**-L2_FRACTION_BITS, middle_code)
    return Prepared(QuantizedL2Normalization(x.zero_point, out.zero_point), [x])


@built_in("LOCAL_RESPONSE_NORMALIZATION", version=1, types="float32")
def local_response_normalization(x: Spec, *, radius: int, bias: float, alpha: float, beta: float) -> Prepared:
    """Divide each value by a power of the energy in the channels within `radius` of its own."""
    require(x.ndim == 4, f"its input is {x}, expected rank 4")
    require(radius >= 0, f"its radius is {radius}, expected 0 or more")
    width = 2 * radius + 1
    window = Window.of(x.shape[-1:], kernel=(width,), strides=(1,), padding="SAME")
    work = x.size * min(width, x.shape[-1])
    return Prepared(LocalResponseNormalization(window, bias, alpha, beta), [x], work=work)
