"""Ops that put a border around a tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    PLAIN_TYPES,
    margins,
    require_same_coding,
    require_same_type,
    require_single,
    zero_code,
)
from flatlite.ops.registry import built_in

Amounts = tuple[tuple[int, int], ...]  # before and after, for each axis


def padded_shape(shape: Shape, amounts: Sequence[tuple[int, int]]) -> Shape:
    """The shape with the amounts added before and after each axis."""
    return tuple(before + length + after for length, (before, after) in zip(shape, amounts, strict=True))


class Pad(NamedTuple):
    """The input inside a border of one value."""

    amounts: Amounts
    fill: Any  # the stored value, as a Python number; None if the third input gives it at run time

    def run(self, x: Array, _amounts: Array | None = None, fill: Array | None = None) -> Array:
        value = self.fill if fill is None else fill.item()
        result = np.full(padded_shape(x.shape, self.amounts), value, x.dtype)
        interior = [slice(before, before + length) for length, (before, _) in zip(x.shape, self.amounts, strict=True)]
        result[*interior] = x
        return result


@built_in("PAD", version=6, types=f"{PLAIN_TYPES} bfloat16")
@built_in("PADV2", version=6, types=f"{PLAIN_TYPES} bfloat16")
def pad(x: Spec, paddings: Spec, fill: Spec | None = None, *, out: Spec) -> Prepared:
    """Put a border of `fill` around the input. Without that input, the border is the code for zero."""
    if fill:
        require_single(fill, "fill value")
        require_same_type(x, fill)
        if x.quantization and x.dtype.itemsize <= 2:
            require_same_coding(out, fill)
    if fill is None:
        value = zero_code(out)
    elif fill.value is not None:
        value = fill.value.item()
    else:
        value = None
    amounts = margins(paddings, "paddings", x.ndim)
    return Prepared(Pad(amounts, value), [x.shaped(padded_shape(x.shape, amounts))])


class MirrorPad(NamedTuple):
    """The input inside a border that reflects it."""

    amounts: Amounts  # never more than one reflection holds
    repeats_edge: bool  # SYMMETRIC: ba|abc|cb. Otherwise REFLECT: cb|abc|ba

    def run(self, x: Array, _amounts: Array) -> Array:
        if x.ndim == 0:
            return x
        return np.pad(x, self.amounts, "symmetric" if self.repeats_edge else "reflect")


@built_in("MIRROR_PAD", version=3, types=PLAIN_TYPES)
def mirror_pad(x: Spec, paddings: Spec, *, out: Spec, mode: str) -> Prepared:
    """Put a border around the input that mirrors it, with its edge repeated (SYMMETRIC) or not (REFLECT)."""
    require(mode in ("REFLECT", "SYMMETRIC"), f"the mode {mode} is not supported, only REFLECT, SYMMETRIC")
    require_same_coding(x, out)
    amounts = margins(paddings, "paddings", x.ndim)
    repeats_edge = mode == "SYMMETRIC"
    skipped = 0 if repeats_edge else 1
    for length, pair in zip(x.shape, amounts, strict=True):
        limit = max(length - skipped, 0)
        require(max(pair) <= limit, f"{mode} can pad an axis of length {length} by at most {limit}, not {max(pair)}")
    return Prepared(MirrorPad(amounts, repeats_edge), [x.shaped(padded_shape(x.shape, amounts))])
