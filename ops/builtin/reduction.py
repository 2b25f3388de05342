"""Ops that collapse some axes of a tensor."""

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
    """Which elements go into each result."""

    axes: Shape  # ascending, distinct and not negative; there may be none
    keep_dims: bool
    terms: int  # the number of elements in each result

    @classmethod
    def of(cls, x: Spec, axes: Spec, keep_dims: bool) -> "Reduction":
        require(axes.dtype.kind == "i", f"its axes are {axes.dtype}, expected integers")
        given = set(axes.constant().ravel().tolist()) if x.ndim else set()
        for axis in given:
            require(-x.ndim <= axis < x.ndim, f"axis {axis} is out of range for {x}")
        chosen = tuple(sorted({axis % x.ndim for axis in given}))
        return cls(chosen, keep_dims, prod(x.shape[axis] for axis in chosen))

    def shape(self, of: Shape) -> Shape:
        return tuple(1 if i in self.axes else n for i, n in enumerate(of) if self.keep_dims or i not in self.axes)

    def apply(self, function: np.ufunc, x: Array, dtype: Any) -> Array:
        return np.asarray(function.reduce(x, self.axes, dtype, keepdims=self.keep_dims))


class Reducer(NamedTuple):
    """In the input's own type, so integers wrap."""

    function: np.ufunc
    over: Reduction

    def run(self, x: Array, axes: Array) -> Array:
        return self.over.apply(self.function, x, x.dtype)


class Mean(NamedTuple):
    """Integers are summed in 64 bits, and the quotient rounds towards zero."""

    over: Reduction

    def run(self, x: Array, axes: Array) -> Array:
        if x.dtype.kind == "f":
            return np.asarray(self.over.apply(np.add, x, x.dtype) / self.over.terms)
        total = self.over.apply(np.add, x, np.int64)
        return np.asarray((total - np.fmod(total, self.over.terms)) // self.over.terms, x.dtype)


class QuantizedSum(NamedTuple):
    """SUM, and MEAN too, whose division is part of the multiplier."""

    over: Reduction
    zero_point: int
    output: Encoder
    divisor: int = 1

    def factor(self) -> tuple[int, int]:
        """The mantissa and the shift of the output's multiplier over the divisor. They vary if the divisor does."""
        mantissa, shift = map(int, self.output.multiplier)
        return derived(_divided_mantissa, self.divisor, mantissa, shift), derived(_divided_shift, self.divisor, shift)

    def run(self, x: Array, axes: Array) -> Array:
        total = self.over.apply(np.add, x, np.int64) - self.zero_point * self.over.terms
        factor = Multiplier(*(np.array(part, np.int64) for part in self.factor()))
        wide = round_half_away(total * np.ldexp(float(factor.mantissa), int(factor.shift) - 31))
        return self.output.store(np.where(np.abs(total) < 2**31, factor.apply(total), wide))


def _divided_shift(divisor: int, shift: int) -> int:
    """The mantissa is raised by as many bits as the division takes from it, while the shift stays in range."""
    return shift - min(divisor.bit_length() - 1, 32, 31 + shift)


def _divided_mantissa(divisor: int, mantissa: int, shift: int) -> int:
    return (mantissa << shift - _divided_shift(divisor, shift)) // divisor


class QuantizedProduct(NamedTuple):
    """Rescales after each factor, to stay within 32 bits. Those roundings fix the order, so this loops over factors."""

    over: Reduction
    zero_point: int
    output: Encoder

    def run(self, x: Array, axes: Array) -> Array:
        gathered = np.moveaxis(centred(x, self.zero_point), self.over.axes, range(len(self.over.axes)))
        factors = gathered.reshape(self.over.terms, *self.over.shape(x.shape))
        rescale, product = self.output.multiplier.apply_wide, factors[0]
        for factor in factors[1:]:
            check_time()
            product = np.clip(rescale(product * factor), -(2**31), 2**31 - 1)
        return self.output.store(rescale(product))


def _prepared(x: Spec, over: Reduction, empty: Any, op: Callable[[], Op]) -> Prepared:
    """`empty` is the result where there are no terms, so the records above always have some."""
    result = x.shaped(over.shape(x.shape))
    return Prepared(op() if over.terms else Formula(lambda *_: np.full(result.shape, empty, x.dtype)), [result])


@built_in("MEAN", version=3, types=NUMBERS)
def mean(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    over = Reduction.of(x, axes, keep_dims)
    if is_quantized(x):
        return _prepared(x, over, 0, lambda: _quantized_sum(x, out, over, divisor=over.terms))
    return _prepared(x, over, np.nan if x.dtype.kind == "f" else 0, lambda: Mean(over))


@built_in("SUM", version=2, types=f"{NUMBERS} bool")
def reduce_sum(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    over = Reduction.of(x, axes, keep_dims)
    if is_quantized(x):
        return _prepared(x, over, zero_point(out), lambda: _quantized_sum(x, out, over, divisor=1))
    return _prepared(x, over, 0, lambda: Reducer(np.add, over))


def _quantized_sum(x: Spec, out: Spec, over: Reduction, divisor: int) -> QuantizedSum:
    require_symmetric_int16(x, out)
    return QuantizedSum(over, zero_point(x), Encoder.of(x.scale / out.scale, out), divisor)


@built_in("REDUCE_PROD", version=2, types=f"{NUMBERS} bool")
def reduce_prod(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    over = Reduction.of(x, axes, keep_dims)
    if x.quantization is None or not is_quantized(x):
        return _prepared(x, over, 1, lambda: Reducer(np.multiply, over))
    require_symmetric_int16(x, out)
    output = Encoder.of(x.scale / out.scale ** (1 / max(over.terms, 1)), out)
    require(output.multiplier.shift < 15, f"its scales {x.scale} and {out.scale} are too far apart")
    one = output.store(round_half_away(1 / out.scale))
    return _prepared(x, over, one, lambda: QuantizedProduct(over, zero_point(x), output))


@built_in("REDUCE_MAX", version=3, types=f"{NUMBERS} bool")
def reduce_max(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    return _extreme(np.maximum, x, out, Reduction.of(x, axes, keep_dims))


@built_in("REDUCE_MIN", version=3, types=f"{NUMBERS} bool")
def reduce_min(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    return _extreme(np.minimum, x, out, Reduction.of(x, axes, keep_dims))


@built_in("REDUCE_ANY", version=1, types="bool")
def reduce_any(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    return _extreme(np.maximum, x, out, Reduction.of(x, axes, keep_dims))


@built_in("REDUCE_ALL", version=1, types="bool")
def reduce_all(x: Spec, axes: Spec, *, out: Spec, keep_dims: bool) -> Prepared:
    return _extreme(np.minimum, x, out, Reduction.of(x, axes, keep_dims))


def _extreme(function: np.ufunc, x: Spec, out: Spec, over: Reduction) -> Prepared:
    if is_quantized(x) and (x.quantization or out.quantization):
        given, wanted = (x.scale, x.zero_point), (out.scale, out.zero_point)
        require(given == wanted, f"its output has scale and zero point {wanted}, expected its input's {given}")
    lowest, highest = _range(x.dtype)
    return _prepared(x, over, lowest if function is np.maximum else highest, lambda: Reducer(function, over))


def _range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return info.min, info.max
