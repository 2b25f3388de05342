"""For each arithmetic of a sum of products: how its operands are stored, and how a sum becomes an output."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.contractions import Factors
from flatlite.compiler.ir.kinds import Kernel
from flatlite.compiler.ir.task import Expression, Step, Task, apply, need, step
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import hybrid
from flatlite.compiler.lowering.common import bounded, converted, literal, operate
from flatlite.compiler.selection.rescaling import FloatScale, codes, tiled
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import DOUBLE_DOT, FLOAT_DOT, Dot, Target
from flatlite.ops.contract import Spec
from flatlite.ops.numerics.arithmetic import Arithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from flatlite.shapes.sizes import size_hint

WORD_DOT = Dot("int32", "int32", "int32")  # for depthwise sums that float32 cannot hold
SIGNED_DOT = Dot("int8", "int8", "int32", 4)

# A whole product, which a second one can rid of an `excess`; any other; or a depthwise sum, whose rows may share a dot.
Use = Literal["whole product", "product", "rows of taps", "taps", "small weights"]


class Format:
    """Floats. The subclasses are for integer and hybrid arithmetic."""

    dot = FLOAT_DOT
    tasks: Sequence[Task] = ()  # they come before any use of `value`
    reach = 0  # of an integer sum without its bias
    has_byte_operands = False
    excess = 0  # how much too large each centred weight is, so that it fits a byte

    def __init__(self, arithmetic: Arithmetic, x: View, bias: Spec | None) -> None:
        self.bounds, self.bias = arithmetic.bounds, bias
        self.value: Step = step(x)  # an input as the dot takes it
        self.fill: Step = literal(0, np.float32)  # padding, likewise

    def centred(self, weights: Array) -> Array:
        return weights

    def weight(self, weights: View) -> Expression:
        """Weights that are not constant, as the dot takes them."""
        return weights

    def start(self, weights: Array | None, axes: int, repeat: int = 1) -> View:
        """Each sum's first value. The last `axes` of `weights` are summed over, and channels come `repeat` times."""
        return self._per_channel(self.bias, repeat) if self.bias else constant(0, np.float32)

    def finish(self, total: Expression, repeat: int = 1) -> Step:
        return bounded(total, self.bounds)

    def insert_axis(self, axis: int) -> None:
        """The output has an axis there that the input lacks."""

    @staticmethod
    def _per_channel(spec: Spec, repeat: int) -> View:
        need(repeat == 1 or spec.value is not None, "its bias is not constant")
        return whole(spec).reshape(-1) if repeat == 1 else constant(np.tile(spec.constant().reshape(-1), repeat))


def _offset(given: np.dtype[np.generic], dot: Dot) -> int:
    """What moves 8-bit codes into the range that a byte dot takes."""
    return int(np.iinfo(dot.x).min - np.iinfo(given.name).min) if np.dtype(dot.x).itemsize == 1 else 0


@memoized_by_array
def _weight_sums(weights: Array, axes: int) -> Array:
    rows = weights.reshape(*weights.shape[:-axes], -1)
    return np.asarray(np.einsum("...k->...", rows, dtype=np.int32 if rows.shape[-1] < 2**15 else np.int64), np.int64)


class IntegerFormat(Format):
    def __init__(self, tuning: Tuning, arithmetic: IntegerArithmetic, factors: Factors, use: Use) -> None:
        (x, weights, bias, out), target = factors, tuning.target
        need(bias is None or bias.value is not None, "its bias is not constant")
        self.arithmetic, self.bias = arithmetic, bias
        self.has_byte_operands = x.dtype.itemsize == weights.dtype.itemsize == 1
        self.biases = bias.constant().reshape(-1).astype(np.int64) if bias else np.zeros(1, np.int64)
        is_constant = weights.buffer.value is not None

        def reach_of(channels: Array | slice) -> Array:
            if not is_constant or len(self.biases) < weights.shape[0]:
                return np.full(weights.shape[0], arithmetic.largest_sum)[channels]
            magnitudes = np.abs(weights.array()[channels].astype(np.int32) - arithmetic.weight_zero_point)
            input_reach = 2**15 + abs(arithmetic.input_zero_point) if x.dtype == np.int16 else 255
            return np.asarray(_weight_sums(magnitudes, magnitudes.ndim - 1) * input_reach)

        is_worth_it = target.machine == "x86_64" and size_hint(out.size) >= tuning.float_scale_least_outputs
        self.in_floats = FloatScale.of(arithmetic, self.biases, reach_of) if is_worth_it else None
        self.biases = self.in_floats.biases if self.in_floats else self.biases
        self.reach, largest_bias = arithmetic.largest_sum, int(np.abs(self.biases.astype(np.float64)).max())
        if is_constant and self.reach + largest_bias >= 2**29:
            self.reach = int(reach_of(slice(None)).max())
        self.total_reach = self.reach + largest_bias
        need(self.total_reach < 2**47, "its sums are too large")
        is_narrow = arithmetic.wraps or self.total_reach < 2**31
        self.dot = self._choose_dot(tuning, weights, use) if is_narrow else DOUBLE_DOT
        self.excess = arithmetic.weight_zero_point - 128 * (weights.dtype == np.uint8) if self.dot.w == "int8" else 0
        # Constant weights let the input's zero point go into the bias. Otherwise it is subtracted.
        offset = _offset(x.dtype, self.dot) if is_constant else -arithmetic.input_zero_point
        self.zero_point = arithmetic.input_zero_point + offset
        self.value = step(x) if x.dtype == self.dot.x and not offset else converted(x, self.dot.x, offset)
        self.fill = literal(self.zero_point, self.dot.x)
        # With the zero point, a float32 sum can pass through values twice as large as its result.
        self.starts_with_bias = self.dot.total != "float32" or 2 * self.reach + self.total_reach <= 2**24

    def _choose_dot(self, tuning: Tuning, weights: View, use: Use) -> Dot:
        target, is_constant = tuning.target, weights.buffer.value is not None
        fits = self.arithmetic.weight_zero_point == 128 * (weights.dtype == np.uint8)
        fits |= use == "whole product" and weights.shape[0] >= tuning.narrow_channels
        if target.byte_dot and self.has_byte_operands and is_constant and fits and use != "taps":
            return target.byte_dot
        if "taps" in use or not is_constant:
            return FLOAT_DOT if 3 * self.reach <= 2**24 else WORD_DOT  # float32 is exact here, and quicker
        return target.word_dot

    def centred(self, weights: Array) -> Array:
        zero_point = self.arithmetic.weight_zero_point - self.excess
        if weights.dtype == np.uint8 and zero_point == 128:
            return (weights ^ 0x80).view(np.int8)
        if weights.dtype == np.uint8 or zero_point:
            return weights.astype(np.int16) - np.int16(zero_point)
        return weights

    def weight(self, weights: View) -> Expression:
        return converted(weights, self.dot.w, -self.arithmetic.weight_zero_point)

    def start(self, weights: Array | None, axes: int, repeat: int = 1) -> View:
        starts = tiled(self.biases, repeat) * self.starts_with_bias
        if self.zero_point and weights is not None:
            starts = starts - self.zero_point * (
                _weight_sums(weights, axes) - self.excess * prod(weights.shape[-axes:])
            )
        return constant(starts, self.dot.total)  # 32 bits may wrap here, and wrap back in the sum

    def finish(self, total: Expression, repeat: int = 1) -> Step:
        if self.dot.total == "float32" and not (self.in_floats and self.starts_with_bias):
            total = converted(total, np.int32)
        if not self.starts_with_bias:
            total = operate("add", total, constant(tiled(self.biases, repeat), np.int32))
        if self.in_floats:
            return self.in_floats.codes(self.arithmetic, total, repeat)
        return codes(self.arithmetic, total, self.total_reach, repeat, is_float64=self.dot == DOUBLE_DOT)


class HybridFormat(Format):
    has_byte_operands = True

    def __init__(self, arithmetic: HybridArithmetic, x: View, bias: Spec | None, target: Target, use: Use) -> None:
        depthwise = "taps" in use
        need(arithmetic.largest_sum < (2**23 if depthwise else 2**31), "its sums are too large")
        self.arithmetic, self.bounds, self.bias = arithmetic, arithmetic.bounds, bias
        self.dot = (
            FLOAT_DOT if depthwise else SIGNED_DOT if use == "small weights" else target.byte_dot or target.word_dot
        )
        self.reach = arithmetic.largest_sum
        self.offset = _offset(np.dtype(np.int8), self.dot)

        outer = x.shape[: -arithmetic.row_axes]
        found = temporary((*outer, 3), np.float32)
        kernel = Kernel(hybrid.row_scales, asymmetric=arithmetic.asymmetric)
        self.tasks = [Task(kernel, (1, *outer), sources=[x.insert(0)], targets=[found.insert(0)])]
        shape = (*outer, *[1] * arithmetic.row_axes)
        self.row_scales, inverses, self.zero_points = (found.at(-1, i).reshape(*shape) for i in range(3))
        rounded = apply(hybrid.quantize, x, inverses, self.zero_points, asymmetric=arithmetic.asymmetric)
        self.value = converted(rounded, self.dot.x, self.offset)
        self.fill = converted(converted(self.zero_points, np.int32), self.dot.x, self.offset)
        self.weight_scales = arithmetic.weight_scales

    def centred(self, weights: Array) -> Array:
        return weights.view(np.int8)

    def insert_axis(self, axis: int) -> None:
        self.row_scales, self.zero_points = self.row_scales.insert(axis), self.zero_points.insert(axis)

    def start(self, weights: Array | None, axes: int, repeat: int = 1) -> View:
        assert weights is not None
        sums = _weight_sums(weights, axes) if self.offset or self.arithmetic.asymmetric else np.zeros(1)
        self.weight_sums = constant(sums, self.dot.total)
        return constant(-self.offset * sums, self.dot.total)

    def real(self, total: Expression, repeat: int = 1) -> Step:
        if self.arithmetic.asymmetric:
            total = apply(hybrid.recentre, total, self.zero_points, self.weight_sums)
        return apply(hybrid.dequantize, total, self.row_scales, constant(tiled(self.weight_scales, repeat)))

    def finish(self, total: Expression, repeat: int = 1) -> Step:
        return self.biased(self.real(total, repeat), repeat)

    def biased(self, real: Step, repeat: int = 1) -> Step:
        return bounded(operate("add", real, self._per_channel(self.bias, repeat)) if self.bias else real, self.bounds)


def format_of(tuning: Tuning, arithmetic: Arithmetic, factors: Factors, use: Use = "product") -> Format:
    """The weights have the output channels first."""
    x, weights, bias, _ = factors
    need(prod(weights.shape), "its weights are empty")
    if isinstance(arithmetic, FloatArithmetic):
        return Format(arithmetic, x, bias)
    if isinstance(arithmetic, IntegerArithmetic):
        return IntegerFormat(tuning, arithmetic, factors, use)
    need(weights.buffer.value is not None, "its quantised weights are not constant")
    return HybridFormat(arithmetic, x, bias, tuning.target, use)
