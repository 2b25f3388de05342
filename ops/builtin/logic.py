"""Comparisons, the logical operators, and the ops that select by a condition. All of them work element by element."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Op, Prepared, Spec, require
from flatlite.ops.numerics.elementwise import Decoder, broadcast, broadcast_shape, centred, zero_point
from flatlite.ops.numerics.quantization import Multiplier
from flatlite.ops.registry import built_in

ORDERED = "float32 float16 bfloat16 int8 uint8 int16 int32 int64"
SELECTABLE = f"{ORDERED} float64 uint16 uint32 uint64 bool complex64"

COMPARISON_BITS = 8  # the fraction bits of the real values that a `QuantizedComparison` compares


class QuantizedComparison(NamedTuple):
    """A comparison of codes by their real values, which are rounded to multiples of 1/256."""

    function: np.ufunc
    a: Decoder
    b: Decoder

    def run(self, a: Array, b: Array) -> Array:
        return np.asarray(self.function(self.a.apply(a), self.b.apply(b)))


class RealComparison(NamedTuple):
    """A comparison of codes by their exact real values.

    It serves scales of 1 or more, which LiteRT's arithmetic does not cover.
    """

    function: np.ufunc
    scales: tuple[float, float]
    zero_points: tuple[int, int]

    def run(self, a: Array, b: Array) -> Array:
        real_a = centred(a, self.zero_points[0]) * self.scales[0]
        real_b = centred(b, self.zero_points[1]) * self.scales[1]
        return np.asarray(self.function(real_a, real_b))


def _compare(function: np.ufunc, a: Spec, b: Spec) -> Prepared:
    """Prepare a comparison with broadcasting: of the stored values, or of the real ones if codes need rescaling."""
    result = Spec(broadcast(a, b).shape, bool)
    # int16 codes come here to be ordered only if they share a coding. LiteRT rescales them to test for equality.
    rescaled_types = ("int8", "uint8", "int16") if function in (np.equal, np.not_equal) else ("int8", "uint8")
    op: Op
    if a.dtype.name not in rescaled_types or not (a.quantization or b.quantization):
        op = Formula(function)
    elif max(a.scale, b.scale) >= 1:
        op = RealComparison(function, (a.scale, b.scale), (zero_point(a), zero_point(b)))
    else:
        decoders = [Decoder(zero_point(x), COMPARISON_BITS, Multiplier.of(x.scale)) for x in (a, b)]
        op = QuantizedComparison(function, *decoders)
    return Prepared(op, [result])


@built_in("EQUAL", version=5, types=f"{ORDERED} bool string")
def equal(a: Spec, b: Spec) -> Prepared:
    """Whether a = b."""
    return _compare(np.equal, a, b)


@built_in("NOT_EQUAL", version=4, types=f"{ORDERED} bool string")
def not_equal(a: Spec, b: Spec) -> Prepared:
    """Whether a ≠ b."""
    return _compare(np.not_equal, a, b)


@built_in("LESS", version=3, types=ORDERED)
def less(a: Spec, b: Spec) -> Prepared:
    """Whether a < b."""
    return _compare(np.less, a, b)


@built_in("LESS_EQUAL", version=2, types=ORDERED)
def less_equal(a: Spec, b: Spec) -> Prepared:
    """Whether a ≤ b."""
    return _compare(np.less_equal, a, b)


@built_in("GREATER", version=2, types=ORDERED)
def greater(a: Spec, b: Spec) -> Prepared:
    """Whether a > b."""
    return _compare(np.greater, a, b)


@built_in("GREATER_EQUAL", version=3, types=ORDERED)
def greater_equal(a: Spec, b: Spec) -> Prepared:
    """Whether a ≥ b."""
    return _compare(np.greater_equal, a, b)


@built_in("LOGICAL_AND", version=1, types="bool")
def logical_and(a: Spec, b: Spec) -> Prepared:
    """Whether both a and b are true."""
    return Prepared(Formula(np.logical_and), [broadcast(a, b)])


@built_in("LOGICAL_OR", version=1, types="bool")
def logical_or(a: Spec, b: Spec) -> Prepared:
    """Whether a or b is true."""
    return Prepared(Formula(np.logical_or), [broadcast(a, b)])


@built_in("LOGICAL_NOT", version=1, types="bool")
def logical_not(x: Spec) -> Prepared:
    """Whether x is false."""
    return Prepared(Formula(np.logical_not), [x])


class Select(NamedTuple):
    """The elements of `a` where the condition is true, and those of `b` elsewhere."""

    condition_shape: Shape  # the condition is read in this shape, and then all three inputs broadcast
    shape: Shape

    def run(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition.reshape(self.condition_shape), a, b).reshape(self.shape)


@built_in("SELECT", version=4, types=SELECTABLE, typed=1)
def select(condition: Spec, a: Spec, b: Spec, *, out: Spec) -> Prepared:
    """Choose between a and b, of one shape, by a condition that has that shape, picks whole rows, or is a scalar."""
    if condition.size == a.size == b.size == out.size == 1:
        return select_v2(condition, a, b, out=out)
    require(a.shape == b.shape, f"its choices are {a} and {b}, expected one shape")
    require(condition.shape in (a.shape, a.shape[:1], ()), f"its condition {condition} does not fit its choices {a}")
    # Broadcasting lines up last axes, so a condition that picks rows needs trailing ones.
    aligned_shape = condition.shape + (1,) * (a.ndim - condition.ndim)
    return _select(condition.shaped(aligned_shape), a, b, a.shape)


@built_in("SELECT_V2", version=2, types=SELECTABLE, typed=1)
def select_v2(condition: Spec, a: Spec, b: Spec, *, out: Spec) -> Prepared:
    """Choose between a and b by a condition, where all three broadcast."""
    shape = broadcast_shape(condition, a, b)
    if condition.size == a.size == b.size == out.size == 1:
        shape = out.shape  # for a single element, LiteRT keeps the rank that the file declares
    return _select(condition, a, b, shape)


def _select(condition: Spec, a: Spec, b: Spec, shape: Shape) -> Prepared:
    """Check the types, and prepare either kind of selection, whose result has this shape."""
    require(condition.dtype == bool, f"its condition is {condition.dtype}, expected bool")
    return Prepared(Select(condition.shape, shape), [broadcast(a, b).shaped(shape)])
