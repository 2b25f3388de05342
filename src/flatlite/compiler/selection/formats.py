"""Number formats for a sum of products: how its operands are stored, and how a sum becomes an output.

An algorithm deals only with geometry, and asks a `Format` for the rest. Every algorithm computes

    out = form.finish(form.start(weights) + Σ form.value × form.centred(weights))

by the multiply-add step `form.dot`. There is a format for each arithmetic of `ops.numerics.arithmetic`: float, integer
and hybrid. Where an algorithm takes several pixels as the channels of one, the channels come `repeat` times.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from math import prod

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.memo import memoized_by_array
from flatlite.compiler.ir.contractions import Factors
from flatlite.compiler.ir.kinds import Kernel
from flatlite.compiler.ir.task import Expression, Step, Task, apply, need, step
from flatlite.compiler.ir.view import View, constant, temporary, whole
from flatlite.compiler.kernels import formulas, hybrid
from flatlite.compiler.lowering.common import bounded, converted, literal, operate
from flatlite.compiler.selection.rescaling import MAX_EXACT_FLOAT32, FloatScale, requantized, tiled
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import DOUBLE_DOT, FLOAT_DOT, Dot, Target
from flatlite.ops.contract import Spec
from flatlite.ops.numerics.arithmetic import Arithmetic, FloatArithmetic, HybridArithmetic, IntegerArithmetic
from flatlite.shapes.sizes import size_hint

INT32_DOT = Dot("int32", "int32", "int32")  # for depthwise sums that float32 cannot hold
SIGNED_DOT = Dot("int8", "int8", "int32", 4)  # the kernel for small weights takes signed inputs on every target

MAX_LOOSE_REACH = 2**29  # from here on, a total's bound is worked out from the weights, and not just from their type


class Use(Enum):
    """What an algorithm will do with its format, which limits the dots that can serve."""

    PRODUCT = auto()  # any matrix product
    WHOLE_PRODUCT = auto()  # one whose channels all read the same inputs, so that it can be rid of an `excess`
    WINOGRAD = auto()  # a product of transformed numbers, which need more bits than the originals
    SMALL_WEIGHTS = auto()  # a product with 2- or 4-bit weights
    DEPTHWISE = auto()  # a sum over taps, one at a time
    DEPTHWISE_BY_ROWS = auto()  # a sum over taps, in which several rows may share a byte dot

    @property
    def is_depthwise(self) -> bool:
        return self in (Use.DEPTHWISE, Use.DEPTHWISE_BY_ROWS)


class Format:
    """The format for float arithmetic, and the interface of the integer and hybrid ones."""

    dot = FLOAT_DOT
    tasks: Sequence[Task] = ()  # they come before any use of `value`
    reach = 0  # a bound on the magnitude of an integer sum, without its bias
    has_byte_operands = False
    excess = 0  # how much too large each centred weight is, so that it fits a byte

    def __init__(self, arithmetic: Arithmetic, x: View, bias: Spec | None) -> None:
        self.bounds = arithmetic.bounds
        self.bias = bias
        self.value: Step = step(x)  # an input as the dot takes it
        self.fill: Step = literal(0, np.float32)  # padding, likewise

    def centred(self, weights: Array) -> Array:
        """Constant weights less their zero point, and plus the `excess`."""
        return weights

    def weight(self, weights: View) -> Expression:
        """Weights that are not constant, as the dot takes them."""
        return weights

    def start(self, weights: Array | None, axes: int, repeat: int = 1) -> View:
        """Each sum's first value, such as its bias.

        `weights` are the centred ones, or None if they are not constant. Their last `axes` are summed over.
        """
        return self._per_channel(self.bias, repeat) if self.bias else constant(0, np.float32)

    def finish(self, total: Expression, repeat: int = 1) -> Step:
        """The output for a sum that began at `start`, with the activation applied."""
        return bounded(total, self.bounds)

    def insert_axis(self, axis: int) -> None:
        """Take note that the grid of the sums has an axis there that the input lacks."""

    @staticmethod
    def _per_channel(bias: Spec, repeat: int) -> View:
        """The bias, `repeat` times over. Only a constant one can be repeated."""
        if repeat == 1:
            return whole(bias).reshape(-1)
        need(bias.value is not None, "its bias is not constant")
        return constant(np.tile(bias.constant().reshape(-1), repeat))


class Bfloat16Format(Format):
    """The format for floats under `precision="bfloat16"`: both operands are rounded to that, and summed in float32."""

    def __init__(self, arithmetic: Arithmetic, x: View, bias: Spec | None, dot: Dot) -> None:
        super().__init__(arithmetic, x, bias)
        self.dot = dot
        self.value = apply(formulas.to_bfloat16, x)
        self.fill = literal(0, dot.x)

    @staticmethod
    def suits(target: Target, weights: View, use: Use) -> bool:
        """Whether the target has a bfloat16 dot, and it would make the product quicker without changing its NaNs.

        A depth that is not whole groups would be filled up with other numbers, which a weight of 0 does not cancel
        if they are not finite. A product with few channels gains more by joining pixels, which needs float32.
        """
        dot = target.float_dot
        if dot == FLOAT_DOT or use not in (Use.PRODUCT, Use.WHOLE_PRODUCT):
            return False
        if weights.buffer.value is None or weights.buffer.is_variable:
            return False
        return weights.shape[-1] % dot.group == 0 and 2 * weights.shape[0] > target.lanes

    def centred(self, weights: Array) -> Array:
        return _bfloat16_bits(weights)


class IntegerFormat(Format):
    """The format for quantised inputs and weights, whose sums are exact and are requantised to the output's codes.

    With constant weights w, centred, the input's zero point z need not be subtracted from each input:

        Σ (x − z) × w + bias = Σ x × w + (bias − z × Σ w)

    The last term is each sum's `start`, and padding is filled with z.
    """

    def __init__(self, tuning: Tuning, arithmetic: IntegerArithmetic, factors: Factors, use: Use) -> None:
        x, weights, bias, out = factors
        need(bias is None or bias.value is not None, "its bias is not constant")
        has_constant_weights = weights.buffer.value is not None
        self.target = tuning.target
        self.arithmetic = arithmetic
        self.bias = bias
        self.has_byte_operands = x.dtype.itemsize == weights.dtype.itemsize == 1
        self.biases = bias.constant().reshape(-1).astype(np.int64) if bias else np.zeros(1, np.int64)
        reach_of = partial(self._reach_of, x, weights)

        self.float_scale: FloatScale | None = None
        if tuning.target.can_round_down and size_hint(out.size) >= tuning.min_float_scale_outputs:
            self.float_scale = FloatScale.of(arithmetic, self.biases, reach_of)
        if self.float_scale:
            self.biases = self.float_scale.biases

        largest_bias = int(np.abs(self.biases.astype(np.float64)).max())
        self.reach = arithmetic.largest_sum
        if has_constant_weights and self.reach + largest_bias >= MAX_LOOSE_REACH:
            self.reach = int(reach_of(slice(None)).max())
        self.total_reach = self.reach + largest_bias
        need(self.total_reach < 2**47, "its sums are too large")  # for the reference's fixed-point product

        fits_32_bits = arithmetic.wraps or self.total_reach < 2**31
        self.dot = self._choose_dot(tuning, weights, use) if fits_32_bits else DOUBLE_DOT
        if self.dot.w == "int8":
            self.excess = arithmetic.weight_zero_point - _middle_code(weights)

        # Constant weights let the input's zero point go into the bias. Otherwise it is subtracted.
        offset = _offset_for_dot(x.dtype, self.dot) if has_constant_weights else -arithmetic.input_zero_point
        self.zero_point = arithmetic.input_zero_point + offset  # of `value`
        self.value = step(x) if x.dtype == self.dot.x and not offset else converted(x, self.dot.x, offset)
        self.fill = literal(self.zero_point, self.dot.x)

        # With the zero point, a float32 sum can pass through values twice as large as its result.
        # If the bias as well would make it inexact, the bias is added afterwards, in int32.
        self.starts_with_bias = self.dot.total != "float32" or 2 * self.reach + self.total_reach <= MAX_EXACT_FLOAT32

    def _reach_of(self, x: View, weights: View, channels: Array | slice) -> Array:
        """A bound on the sum of each of some channels, without its bias.

        It comes from the channel's own weights if they are constant and each channel has a bias of its own.
        """
        arithmetic = self.arithmetic
        if weights.buffer.value is None or len(self.biases) < weights.shape[0]:
            return np.full(weights.shape[0], arithmetic.largest_sum)[channels]
        magnitudes = np.abs(weights.array()[channels].astype(np.int32) - arithmetic.weight_zero_point)
        input_reach = 2**15 + abs(arithmetic.input_zero_point) if x.dtype == np.int16 else 255
        return np.asarray(_weight_sums(magnitudes, magnitudes.ndim - 1) * input_reach)

    def _choose_dot(self, tuning: Tuning, weights: View, use: Use) -> Dot:
        """The quickest multiply-add step that is exact, for sums of 32 bits."""
        target = tuning.target
        has_constant_weights = weights.buffer.value is not None
        if self.has_byte_operands and has_constant_weights:
            # Weights that are not symmetric fit a byte only with an `excess`. Taking that out costs a product with one
            # channel, which must be spread over enough of them.
            excess = self.arithmetic.weight_zero_point - _middle_code(weights)
            is_wide = use is Use.WHOLE_PRODUCT and weights.shape[0] >= tuning.narrow_channels
            dot = None
            if not excess or is_wide:
                dot = _byte_dot(target, weights, use, lowest_code=_middle_code(weights) - 128)
            if dot and not (dot.steps > 1 and excess == -128):  # every weight of that product is the excess
                return dot
        if use.is_depthwise or not has_constant_weights:
            is_exact_in_float32 = 3 * self.reach <= MAX_EXACT_FLOAT32  # as for `starts_with_bias`, without a bias
            return FLOAT_DOT if is_exact_in_float32 else INT32_DOT  # floats are quicker
        return target.word_dot

    def centred(self, weights: Array) -> Array:
        zero_point = self.arithmetic.weight_zero_point - self.excess
        if weights.dtype == np.uint8 and zero_point == 128:
            return (weights ^ 0x80).view(np.int8)  # flipping the top bit subtracts 128
        if weights.dtype == np.uint8 or zero_point:
            return weights.astype(np.int16) - np.int16(zero_point)
        return weights

    def weight(self, weights: View) -> Expression:
        return converted(weights, self.dot.w, -self.arithmetic.weight_zero_point)

    def start(self, weights: Array | None, axes: int, repeat: int = 1) -> View:
        """Each sum's first value, bias − z × Σ w, which takes the input's zero point z out of the sum.

        Σ w is over the last `axes` of the centred `weights`. They are None if they are not constant, and z is then
        subtracted from each input instead.
        """
        starts = tiled(self.biases, repeat)
        if not self.starts_with_bias:  # it would make a float32 sum inexact, so `finish` adds it
            starts = np.zeros_like(starts)
        if self.zero_point and weights is not None:
            terms = prod(weights.shape[-axes:])
            true_sums = _weight_sums(weights, axes) - self.excess * terms  # each weight is `excess` too large
            starts = starts - self.zero_point * true_sums
        return constant(starts, self.dot.total)  # 32 bits may wrap here, and wrap back in the sum

    def finish(self, total: Expression, repeat: int = 1) -> Step:
        """Requantise a sum to the output's codes, first adding the bias if `start` left it out."""
        stays_float = self.float_scale is not None and self.starts_with_bias
        if self.dot.total == "float32" and not stays_float:
            total = converted(total, np.int32)
        if not self.starts_with_bias:
            total = operate("add", total, constant(tiled(self.biases, repeat), np.int32))
        if self.float_scale:
            return self.float_scale.requantized(self.arithmetic, total, repeat)
        is_float64 = self.dot == DOUBLE_DOT
        return requantized(self.target, self.arithmetic, total, self.total_reach, repeat, is_float64=is_float64)


class HybridFormat(Format):
    """The format for a float input and quantised weights (dynamic range quantisation).

    A first task finds a scale and a zero point for each row of the input. The rows are quantised to int8 as they are
    staged, multiplied in integers, and the sums scaled back to floats, to which the bias is added.

    `start` must be called before `finish`, as it also finds the `weight_sums`. An algorithm that lays the channels out
    in its own way replaces those and the `weight_scales`.
    """

    has_byte_operands = True
    weight_sums: View  # Σ w for each channel, by which the rows' zero points are taken out of the sums

    def __init__(self, arithmetic: HybridArithmetic, factors: Factors, target: Target, use: Use) -> None:
        x, weights, bias, _ = factors
        max_sum = MAX_EXACT_FLOAT32 // 2 if use.is_depthwise else 2**31
        need(arithmetic.largest_sum < max_sum, "its sums are too large")
        self.arithmetic = arithmetic
        self.bounds = arithmetic.bounds
        self.bias = bias
        self.reach = arithmetic.largest_sum
        self.weight_scales = arithmetic.weight_scales
        if use.is_depthwise:
            self.dot = FLOAT_DOT
        elif use is Use.SMALL_WEIGHTS:
            self.dot = SIGNED_DOT
        else:
            lowest_code = 128 if weights.dtype == np.uint8 else -128  # see `centred`
            byte_dot = _byte_dot(target, weights, use, lowest_code=lowest_code, block_size=arithmetic.block_size)
            self.dot = byte_dot or target.word_dot
        self.offset = _offset_for_dot(np.dtype(np.int8), self.dot)

        rows = x.shape[: -arithmetic.row_axes]
        codings = temporary((*rows, 3), np.float32)  # each row's scale, the inverse of that, and its zero point
        kernel = Kernel(hybrid.row_scales, asymmetric=arithmetic.asymmetric)
        self.tasks = [Task(kernel, (1, *rows), sources=[x.insert(0)], targets=[codings.insert(0)])]
        per_row = (*rows, *[1] * arithmetic.row_axes)  # broadcasts against the input
        self.row_scales, inverses, self.zero_points = (codings.at(-1, field).reshape(*per_row) for field in range(3))

        codes = apply(hybrid.quantize, x, inverses, self.zero_points, asymmetric=arithmetic.asymmetric)
        self.value = converted(codes, self.dot.x, self.offset)
        self.fill = converted(converted(self.zero_points, np.int32), self.dot.x, self.offset)

    def centred(self, weights: Array) -> Array:
        return weights.view(np.int8)  # they are symmetric, and older converters typed them uint8

    def insert_axis(self, axis: int) -> None:
        self.row_scales = self.row_scales.insert(axis)
        self.zero_points = self.zero_points.insert(axis)

    def start(self, weights: Array | None, axes: int, repeat: int = 1) -> View:
        """Each sum's first value, which makes up for the `offset` of the inputs. This also sets `weight_sums`."""
        assert weights is not None
        needs_sums = self.offset or self.arithmetic.asymmetric
        sums = _weight_sums(weights, axes) if needs_sums else np.zeros(1)
        self.weight_sums = constant(sums, self.dot.total)
        return constant(-self.offset * sums, self.dot.total)

    def finish(self, total: Expression, repeat: int = 1) -> Step:
        return self.biased(self.dequantized(total, repeat), repeat)

    def dequantized(self, total: Expression, repeat: int = 1) -> Step:
        """The first half of `finish`: the real number that a sum stands for."""
        if self.arithmetic.asymmetric:
            total = apply(hybrid.recentre, total, self.zero_points, self.weight_sums)
        return apply(hybrid.dequantize, total, self.row_scales, constant(tiled(self.weight_scales, repeat)))

    def biased(self, real: Step, repeat: int = 1) -> Step:
        """The second half of `finish`: a real sum with the bias added and the activation applied."""
        if self.bias:
            real = operate("add", real, self._per_channel(self.bias, repeat))
        return bounded(real, self.bounds)


def format_of(tuning: Tuning, arithmetic: Arithmetic, factors: Factors, use: Use = Use.PRODUCT) -> Format:
    """The format for a contraction, whose weights have the output channels first. Raises `Unsupported` if none fits."""
    x, weights, bias, _ = factors
    need(prod(weights.shape), "its weights are empty")
    if isinstance(arithmetic, FloatArithmetic):
        if Bfloat16Format.suits(tuning.target, weights, use):
            return Bfloat16Format(arithmetic, x, bias, tuning.target.float_dot)
        return Format(arithmetic, x, bias)
    if isinstance(arithmetic, IntegerArithmetic):
        return IntegerFormat(tuning, arithmetic, factors, use)
    need(weights.buffer.value is not None, "its quantised weights are not constant")
    return HybridFormat(arithmetic, factors, tuning.target, use)


def _byte_dot(target: Target, weights: View, use: Use, *, lowest_code: int, block_size: int = 0) -> Dot | None:
    """The quickest dot that can take constant 8-bit weights as int8, in which their `lowest_code` becomes −128."""
    if use is Use.WINOGRAD:
        return None
    if target.matrix_dot and not use.is_depthwise and _fills_groups(target.matrix_dot, weights, block_size):
        return target.matrix_dot
    if target.byte_dot and use is not Use.DEPTHWISE:
        return target.byte_dot
    if target.paired_dot and not _may_overflow_in_pairs(weights, lowest_code):
        return target.paired_dot._replace(group=1) if use.is_depthwise else target.paired_dot
    return None


def _fills_groups(dot: Dot, weights: View, block_size: int) -> bool:
    """Whether a matrix dot beats a byte dot: over half of its groups must be real, and there must be several.

    A convolution's groups may run on from one tap to the next in a row.
    """
    depth = weights.shape[-1]
    run = depth * weights.shape[-2] if len(weights.shape) > 3 else depth
    return 2 * run > dot.group and prod(weights.shape[1:]) > dot.group and block_size % dot.group == 0


def _may_overflow_in_pairs(weights: View, lowest_code: int) -> bool:
    """Whether some channel has two weights that a paired dot takes as −128. Converters give int8 weights none."""
    codes = weights.array()
    if codes.min() > lowest_code:
        return False
    counts = np.count_nonzero(codes == lowest_code, axis=tuple(range(1, codes.ndim)))
    return bool(counts.max() > 1)


def _middle_code(weights: View) -> int:
    """The zero point with which weights of this type are symmetric."""
    return 128 if weights.dtype == np.uint8 else 0


def _offset_for_dot(given: np.dtype[np.generic], dot: Dot) -> int:
    """What must be added to 8-bit codes to move them into the range that a byte dot takes. It is 0 for other dots."""
    if np.dtype(dot.x).itemsize > 1:
        return 0
    return int(np.iinfo(dot.x).min - np.iinfo(given.name).min)


def _bfloat16_bits(weights: Array) -> Array:
    """The bits of the nearest bfloat16 to each weight."""
    import ml_dtypes  # only here, as it is slow to import

    return weights.astype(ml_dtypes.bfloat16).view(np.uint16)


@memoized_by_array
def _weight_sums(weights: Array, axes: int) -> Array:
    """The sums of integer weights over their last `axes`, as int64."""
    rows = weights.reshape(*weights.shape[:-axes], -1)
    accumulator = np.int32 if rows.shape[-1] < 2**15 else np.int64  # so few numbers of 16 bits cannot overflow 32
    return np.asarray(np.einsum("...k->...", rows, dtype=accumulator), np.int64)
