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
    """round(code × scale + bias) + zero_point, saturated to uint8. The product and the sum each round to float32."""

    scale: float
    bias: float
    zero_point: int

    @classmethod
    def between(cls, x: Spec, out: Spec) -> "Rescale":
        scale = np.float32(x.scale) * (np.float32(1) / np.float32(out.scale))
        require(scale < 2**23, f"the scales {x.scale} and {out.scale} are too far apart")
        return cls(float(scale), float(np.float32(-x.zero_point) * scale), out.zero_point)

    def apply(self, x: Array) -> Array:
        steps = round_half_away(x * np.float32(self.scale) + np.float32(self.bias))
        return saturate(steps + self.zero_point, np.uint8)


class Concatenate(NamedTuple):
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
    axis: int  # of the output

    def run(self, *inputs: Array) -> Array:
        return np.stack(inputs, self.axis)


@built_in("CONCATENATION", version=7, types=ALL_TYPES)
def concatenation(first: Spec, *others: Spec, out: Spec, axis: int, fused_activation_function: str) -> Prepared:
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
    rescales = tuple(
        Rescale.between(x, out) if out.dtype == np.uint8 and coding(x) != coding(out) else None for x in inputs
    )
    bounds = None
    if fused_activation_function != "NONE":
        require(out.dtype.kind in "fiu", f"{out.dtype} cannot have a fused activation")
        bounds = Bounds.of(fused_activation_function, out)
    shape = spliced(first.shape, axis, sum(x.shape[axis] for x in inputs))
    return Prepared(Concatenate(axis, rescales, bounds), [out.shaped(shape)])


@built_in("PACK", version=5, types=ALL_TYPES)
def pack(first: Spec, *others: Spec, out: Spec, axis: int) -> Prepared:
    require_same_type(out, first, *others)
    require_same_coding(out, first, *others)
    for x in others:
        require(x.shape == first.shape, f"the inputs {first} and {x} must have the same shape")
    axis = axis_of(axis, first.ndim + 1)
    return Prepared(Pack(axis), [out.shaped((*first.shape[:axis], 1 + len(others), *first.shape[axis:]))])
