"""What ops that work element by element share: broadcasting, and turning integer results into codes."""

from collections.abc import Callable
from functools import reduce
from itertools import zip_longest
from math import log2
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.numerics.quantization import Bounds, Multiplier
from flatlite.shapes.sizes import statically_equal


def broadcast_shape(*specs: Spec) -> Shape:
    """The shape to which tensors broadcast together, by NumPy's rule."""
    shape = []
    for extents in zip_longest(*(reversed(spec.shape) for spec in specs), fillvalue=1):
        # A dynamic extent is compared with 1 only if the extents disagree, since each comparison adds a guard.
        not_ones = [extent for extent in extents if not statically_equal(extent, 1)]
        if any(extent != not_ones[0] for extent in not_ones):
            not_ones = [extent for extent in not_ones if extent != 1]
        if any(extent != not_ones[0] for extent in not_ones):
            raise OpError(f"the shapes of its inputs {specs} cannot be broadcast together")
        shape.append(not_ones[0] if not_ones else 1)
    return tuple(reversed(shape))


def broadcast(a: Spec, b: Spec) -> Spec:
    """The Spec of the result of combining two tensors of one type."""
    require(a.dtype == b.dtype, f"its inputs are {a} and {b}, expected one type")
    return a.shaped(broadcast_shape(a, b))


def elementwise(function: Callable[..., Any], *operands: Spec) -> Prepared:
    """Prepare an op that is just a NumPy function of tensors of one type."""
    return Prepared(Formula(function), [reduce(broadcast, operands)])


def is_quantized(x: Spec) -> bool:
    """Whether `x` holds codes, for an op that takes 8-bit integers only as codes, and 16-bit ones either way."""
    return x.dtype in (np.int8, np.uint8) or (x.dtype == np.int16 and x.quantization is not None)


def zero_point(spec: Spec) -> int:
    """The zero point, checked to be one of the codes: fixed-point arithmetic counts on that for its headroom."""
    require(spec.dtype.kind in "iu", f"the {spec} tensor is used as a quantised one, so it must hold integers")
    zero = spec.zero_point
    codes = np.iinfo(spec.dtype)
    require(codes.min <= zero <= codes.max, f"the {spec} tensor has zero point {zero}, which its type cannot hold")
    return zero


def require_symmetric_int16(*specs: Spec) -> None:
    """Refuse any int16 tensor among these whose zero point is not 0."""
    for spec in specs:
        if spec.dtype == np.int16:
            require(spec.zero_point == 0, f"the {spec} tensor has zero point {spec.zero_point}, expected 0")


def scale32(spec: Spec) -> np.float32:
    """The scale, for what LiteRT works out in float32."""
    return np.float32(spec.scale)


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that is a power of two, as nearly as LiteRT asks. None for any other scale."""
    exponent = round(log2(scale))
    return exponent if abs(log2(scale) - exponent) < 1e-3 else None


class Clamped(NamedTuple):
    """The record of a function of floats or plain integers with a fused activation."""

    function: Callable[..., Array]
    bounds: Bounds

    def run(self, *inputs: Array) -> Array:
        return self.bounds.apply(self.function(*inputs))


class Decoder(NamedTuple):
    """Takes one input's codes to 32-bit values, on a scale that two inputs share. `common_scale` makes the pair."""

    zero_point: int
    left_shift: int
    multiplier: Multiplier

    def apply(self, x: Array) -> Array:
        return self.multiplier.apply(centred(x, self.zero_point) << self.left_shift)


def common_scale(a: Spec, b: Spec, left_shift: int) -> tuple[Decoder, Decoder, float]:
    """How to bring two inputs to one scale, so that they can be added or compared, and that scale.

    The scale is twice the larger of theirs, divided by 2^left_shift. The left shift gives extra precision for the
    rescaling to round away. Doubling makes both multipliers at most 1/2, which leaves room for a sum.
    """
    twice_larger = 2 * max(a.scale, b.scale)
    first, second = (Decoder(zero_point(x), left_shift, Multiplier.of(x.scale / twice_larger)) for x in (a, b))
    return first, second, twice_larger / 2**left_shift


class Encoder(NamedTuple):
    """Requantisation of 32-bit values to an output's codes: multiply, add the zero point, and clamp."""

    multiplier: Multiplier
    zero_point: int
    bounds: Bounds
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, factor: ArrayLike, out: Spec, activation: str = "NONE") -> "Encoder":
        """The encoder for `out`, where `factor` is the scale of the values divided by its own."""
        return cls(Multiplier.of(factor), zero_point(out), Bounds.of(activation, out), out.dtype)

    def apply(self, x: Array) -> Array:
        return self.store(self.multiplier.apply(x))

    def store(self, steps: Array) -> Array:
        """The codes of values that are already on the output's scale."""
        return self.bounds.apply(steps + self.zero_point).astype(self.dtype)


class Requantize(NamedTuple):
    """The record of an op that gives the same real numbers other codes, and maybe clamps them."""

    zero_point: int
    output: Encoder

    def run(self, x: Array) -> Array:
        return self.output.apply(centred(x, self.zero_point))


def centred(codes: Array, zero_point: int) -> Array:
    """Codes less their zero point, as int64."""
    return np.asarray(np.subtract(codes, zero_point, dtype=np.int64))
