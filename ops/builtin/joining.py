"""Ops that join tensors along an axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import ALL_TYPES, axis_of, coding, require_same_coding, require_same_type, spliced
from flatlite.ops.numerics.quantization import Bounds, round_half_away, saturate
from flatlite.ops.registry import built_in


class Rescale(NamedTuple):
    """The requantisation of one uint8 input of a concatenation: round(code × scale + bias) + zero_point.

    The product and the sum each round to float32, and the result saturates.
    """

    scale: float
    bias: float
    zero_point: int

    @classmethod
    def between(cls, x: Spec, out: Spec) -> "Rescale":
        """The rescaling from the codes of `x` to those of `out`."""
        scale = np.float32(x.scale) * (np.float32(1) / np.float32(out.scale))
        require(scale < 2**23, f"the scales {x.scale} and {out.scale} are too far apart")
        bias = np.float32(-x.zero_point) * scale
        return cls(float(scale), float(bias), out.zero_point)

    def apply(self, x: Array) -> Array:
        steps = round_half_away(x * np.float32(self.scale) + np.float32(self.bias))
        return saturate(steps + self.zero_point, np.uint8)


class Concatenate(NamedTuple):
    """The inputs, joined along an axis that they all have."""

    axis: int
    rescales: tuple[Rescale | None, ...]  # for each input; None where it is copied as it is
    bounds: Bounds | None  # the fused activation, if there is one

    @property
    def takes_any_size(self) -> bool:
        return True

    def run(self, *inputs: Array) -> Array:
        parts: Sequence[Array] = inputs
        if any(self.rescales):
            parts = [rescale.apply(x) if rescale else x for x, rescale in zip(inputs, self.rescales, strict=True)]
        joined = np.concatenate(parts, self.axis)
        return self.bounds.apply(joined) if self.bounds else joined


class Pack(NamedTuple):
    """The inputs, stacked along a new axis."""

    axis: int  # of the output

    def run(self, *inputs: Array) -> Array:
        return np.stack(inputs, self.axis)


@built_in("CONCATENATION", version=7, types=ALL_TYPES)
def concatenation(first: Spec, *others: Spec, out: Spec, axis: int, fused_activation_function: str) -> Prepared:
    """Join tensors along an axis. Scalars, which have none, are stacked into a vector.

    uint8 inputs are requantised to the output's coding, and int8 inputs must already have it.
    """
    if first.ndim == 0 and fused_activation_function == "NONE":
        return pack(first, *others, out=out, axis=axis)
    inputs = (first, *others)
    require_same_type(out, *inputs)
    axis = axis_of(axis, first.ndim)
    for x in others:
        fits = x.ndim == first.ndim and spliced(x.shape, axis) == spliced(first.shape, axis)
        require(fits, f"the inputs {first} and {x} may differ only along axis {axis}")
    if out.dtype == np.int8:
        require_same_coding(out, *inputs)
    rescales = tuple(_rescale_for(x, out) for x in inputs)
    bounds = None
    if fused_activation_function != "NONE":
        require(out.dtype.kind in "fiu", f"{out.dtype} cannot have a fused activation")
        bounds = Bounds.of(fused_activation_function, out)
    joined_length = sum(x.shape[axis] for x in inputs)
    shape = spliced(first.shape, axis, joined_length)
    return Prepared(Concatenate(axis, rescales, bounds), [out.shaped(shape)])


def _rescale_for(x: Spec, out: Spec) -> Rescale | None:
    """How a concatenation requantises one input, or None if it copies it."""
    if out.dtype == np.uint8 and coding(x) != coding(out):
        return Rescale.between(x, out)
    return None


@built_in("PACK", version=5, types=ALL_TYPES)
def pack(first: Spec, *others: Spec, out: Spec, axis: int) -> Prepared:
    """Stack tensors of one shape along a new axis."""
    require_same_type(out, first, *others)
    require_same_coding(out, first, *others)
    for x in others:
        require(x.shape == first.shape, f"the inputs {first} and {x} must have the same shape")
    axis = axis_of(axis, first.ndim + 1)
    shape = (*first.shape[:axis], 1 + len(others), *first.shape[axis:])
    return Prepared(Pack(axis), [out.shaped(shape)])
