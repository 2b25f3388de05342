"""Reductions: ops that collapse some axes of a tensor to their sum, mean, product or extreme."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Op, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import Encoder, centred, is_quantized, require_symmetric_int16, zero_point
from flatlite.ops.numerics.quantization import Multiplier, round_half_away
from flatlite.ops.registry import built_in
from flatlite.shapes.sizes import derived

NUMBERS = "float32 int8 uint8 int16 int32 int64"


class Reduction(NamedTuple):
    """The axes that a reduction collapses, and so which elements go into each result."""

    axes: Shape  # ascending, distinct and not negative; there may be none
    keep_dims: bool
    terms: int  # the number of elements in each result

    @classmethod
    def of(cls, x: Spec, axes: Spec, keep_dims: bool) -> "Reduction":
        """The reduction of `x` over a constant tensor of axes, which may repeat or count from the end."""
        require(axes.dtype.kind == "i", f"its axes are {axes.dtype}, expected integers")
        given = set(axes.constant().ravel().tolist()) if x.ndim else set()
        for axis in given:
            require(-x.ndim <= axis < x.ndim, f"axis {axis} is out of range for {x}")
        chosen = tuple(sorted({axis % x.ndim for axis in given}))
        return cls(chosen, keep_dims, prod(x.shape[axis] for axis in chosen))

    def shape(self, of: Shape) -> Shape:
        """The result's shape, for an input of shape `of`."""
        if self.keep_dims:
            return tuple(1 if axis in self.axes else length for axis, length in enumerate(of))
        return tuple(length for axis, length in enumerate(of) if axis not in self.axes)

    def apply(self, function: np.ufunc, x: Array, dtype: Any) -> Array:
        """Reduce `x` with `function`, accumulating in `dtype`."""
        return np.asarray(function.reduce(x, self.axes, dtype, keepdims=self.keep_dims))


class Reducer(NamedTuple):
    """A reduction by one NumPy function, in the input's own type, so that integers wrap."""

    function: np.ufunc
    over: Reduction

    def run(self, x: Array, axes: Array) -> Array:
        return self.over.apply(self.function, x, x.dtype)


class Mean(NamedTuple):
    """The mean of floats or plain integers. Integers are summed in 64 bits, and the quotient rounds towards zero."""

    over: Reduction

    def run(self, x: Array, axes: Array) -> Array:
        if x.dtype.kind == "f":
            return np.asarray(self.over.apply(np.add, x, x.dtype) / self.over.terms)
        total = self.over.apply(np.add, x, np.int64)
        return np.asarray((total - np.fmod(total, self.over.terms)) // self.over.terms, x.dtype)


class QuantizedSum(NamedTuple):
    """SUM or MEAN of codes: an integer sum, requantised. A mean's division is part of the multiplier."""

    over: Reduction
    zero_point: int
    output: Encoder
    divisor: int = 1

    def factor(self) -> tuple[int, int]:
        """The mantissa and the shift of the output's multiplier over the divisor. They vary if the divisor does."""
        mantissa, shift = map(int, self.output.multiplier)
        divided_mantissa = derived(_divided_mantissa, self.divisor, mantissa, shift)
        divided_shift = derived(_divided_shift, self.divisor, shift)
        return divided_mantissa, divided_shift

    def run(self, x: Array, axes: Array) -> Array:
        total = self.over.apply(np.add, x, np.int64) - self.zero_point * self.over.terms
        mantissa, shift = self.factor()
        factor = Multiplier(np.array(mantissa, np.int64), np.array(shift, np.int64))
        # The fixed-point product takes only 32 bits, so a larger total is scaled in float64.
        real_factor = np.ldexp(float(factor.mantissa), int(factor.shift) - 31)
        scaled_in_float = round_half_away(total * real_factor)
        return self.output.store(np.where(np.abs(total) < 2**31, factor.apply(total), scaled_in_float))


def _divided_shift(divisor: int, shift: int) -> int:
    """The shift of a fixed-point multiplier, once it is divided by `divisor`.

    To keep its precision, the mantissa is raised by as many bits as the division takes from it, and the shift falls by
    as many. That is by 32 at most, and never to under −31.
    """
    raised_bits = min(divisor.bit_length() - 1, 32, 31 + shift)
    return shift - raised_bits


def _divided_mantissa(divisor: int, mantissa: int, shift: int) -> int:
    """The mantissa that goes with `_divided_shift`."""
    raised_bits = shift - _divided_shift(divisor, shift)
    return (mantissa << raised_bits) // divisor


class QuantizedProduct(NamedTuple):
    """REDUCE_PROD of codes, rescaled after each factor to stay within 32 bits.

    Those roundings fix the order, so this loops over the factors. The multiplier is applied once for each of them.
    """

    over: Reduction
    zero_point: int
    output: Encoder

    def run(self, x: Array, axes: Array) -> Array:
        gathered = np.moveaxis(centred(x, self.zero_point), self.over.axes, range(len(self.over.axes)))
        factors = gathered.reshape(self.over.terms, *self.over.shape(x.shape))
        rescale = self.output.multiplier.apply_wide
        product = factors[0]
        for factor in factors[1:]:
            check_time()
            product = np.clip(rescale(product * factor), -(2**31), 2**31 - 1)
        return self.output.store(rescale(product))


def _prepared(x: Spec, over: Reduction, make_record: Callable[[], Op], *, empty: Any) -> Prepared:
    """Prepare a reduction, whose every result is `empty` if it has no terms.

    `make_record` is called only otherwise, so the records above always have some.
    """
    result = x.shaped(over.shape(x.shape))
    if over.terms:
        return Prepared(make_record(), [result])
    return Prepared(Formula(lambda *_: np.full(result.shape, empty, x.dtype)), [result])


@built_in("MEAN", version=3, types=NUMBERS)
def mean(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """The mean along some axes. That of no elements is NaN for floats, and the integer 0 otherwise."""
    over = Reduction.of(x, axes, keep_dims)
    if is_quantized(x):
        return _prepared(x, over, lambda: _quantized_sum(x, out, over, divisor=over.terms), empty=0)
    return _prepared(x, over, lambda: Mean(over), empty=np.nan if x.dtype.kind == "f" else 0)


@built_in("SUM", version=2, types=f"{NUMBERS} bool")
def reduce_sum(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """The sum along some axes."""
    over = Reduction.of(x, axes, keep_dims)
    if is_quantized(x):
        return _prepared(x, over, lambda: _quantized_sum(x, out, over, divisor=1), empty=zero_point(out))
    return _prepared(x, over, lambda: Reducer(np.add, over), empty=0)


def _quantized_sum(x: Spec, out: Spec, over: Reduction, divisor: int) -> QuantizedSum:
    """The record that sums the codes of `x`, divides by `divisor`, and requantises for `out`."""
    require_symmetric_int16(x, out)
    return QuantizedSum(over, zero_point(x), Encoder.of(x.scale / out.scale, out), divisor)


@built_in("REDUCE_PROD", version=2, types=f"{NUMBERS} bool")
def reduce_prod(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """The product along some axes."""
    over = Reduction.of(x, axes, keep_dims)
    if x.quantization is None or not is_quantized(x):
        return _prepared(x, over, lambda: Reducer(np.multiply, over), empty=1)
    require_symmetric_int16(x, out)
    # A product of n codes must be scaled by x.scale^n / out.scale, so each of its n rescalings takes the n-th root.
    factor_per_term = x.scale / out.scale ** (1 / max(over.terms, 1))
    output = Encoder.of(factor_per_term, out)
    require(output.multiplier.shift < 15, f"its scales {x.scale} and {out.scale} are too far apart")
    code_of_one = output.store(round_half_away(1 / out.scale))
    return _prepared(x, over, lambda: QuantizedProduct(over, zero_point(x), output), empty=code_of_one)


@built_in("REDUCE_MAX", version=3, types=f"{NUMBERS} bool")
def reduce_max(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """The largest element along some axes."""
    return _extreme(np.maximum, x, out, Reduction.of(x, axes, keep_dims))


@built_in("REDUCE_MIN", version=3, types=f"{NUMBERS} bool")
def reduce_min(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """The smallest element along some axes."""
    return _extreme(np.minimum, x, out, Reduction.of(x, axes, keep_dims))


@built_in("REDUCE_ANY", version=1, types="bool")
def reduce_any(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """Whether any element along some axes is true, which is their maximum."""
    return _extreme(np.maximum, x, out, Reduction.of(x, axes, keep_dims))


@built_in("REDUCE_ALL", version=1, types="bool")
def reduce_all(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    """Whether every element along some axes is true, which is their minimum."""
    return _extreme(np.minimum, x, out, Reduction.of(x, axes, keep_dims))


def _extreme(function: np.ufunc, x: Spec, out: Spec, over: Reduction) -> Prepared:
    """Prepare a reduction by `np.maximum` or `np.minimum`. Codes are not rescaled, so both codings must be equal."""
    if is_quantized(x) and (x.quantization or out.quantization):
        given = (x.scale, x.zero_point)
        wanted = (out.scale, out.zero_point)
        require(given == wanted, f"its output has scale and zero point {wanted}, expected its input's {given}")
    lowest, highest = finite_range(x.dtype)
    identity = lowest if function is np.maximum else highest
    return _prepared(x, over, lambda: Reducer(function, over), empty=identity)


def finite_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest finite value of a type."""
    if dtype.kind == "b":
        return False, True
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return info.min, info.max
