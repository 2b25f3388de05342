"""The record shared by every op that only reads its input in another order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec
from flatlite.shapes.sizes import statically_equal


class Walk(NamedTuple):
    """A strided walk over a dense tensor, counted in elements."""

    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Sequence[int]) -> "Walk":
        return cls(0, tuple(shape), dense_strides(shape))

    def transpose(self, axes: Sequence[int]) -> "Walk":
        return Walk(self.offset, tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def broadcast(self, shape: Shape) -> "Walk":
        return Walk(self.offset, shape, broadcast_strides(self.shape, self.strides, shape))

    def at(self, *index: slice | int | None) -> "Walk":
        """NumPy's basic indexing, with positions that are in range."""
        offset, axes, kept = self.offset, zip(self.shape, self.strides, strict=True), []
        for entry in index:
            extent, stride = (1, 0) if entry is None else next(axes)
            if isinstance(entry, slice):
                start, stop, step = clamped(entry, extent)
                kept.append((max(-((start - stop) // step), 0), stride * step))
                offset += start * stride
            elif entry is None:
                kept.append((extent, stride))
            else:
                offset += entry * stride
        kept += axes
        return Walk(offset, tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept))


def clamped(part: slice, length: int) -> tuple[int, int, int]:
    """As `slice.indices`, for sizes that vary too."""
    step = part.step or 1
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def place(given: int | None, default: int) -> int:
        return default if given is None else min(max(given + length if given < 0 else given, low), high)

    first, last = (low, high) if step > 0 else (high, low)
    return place(part.start, first), place(part.stop, last), step


class Rearrange(NamedTuple):
    """Each output is one walk over input number `source`, poured into the output's shape."""

    source: int
    walks: tuple[Walk, ...]
    shapes: tuple[Shape, ...]

    def run(self, *inputs: Array) -> list[Array]:
        flat = np.ascontiguousarray(inputs[self.source]).reshape(-1)
        return [
            np.lib.stride_tricks.as_strided(
                flat[offset:], walked, [stride * flat.itemsize for stride in strides], writeable=False
            ).reshape(shape)
            for (offset, walked, strides), shape in zip(self.walks, self.shapes, strict=True)
        ]


def rearrange(x: Spec, *walks: Walk, shape: Shape | None = None, source: int = 0) -> Prepared:
    """Prepare an op that has a walk over `x` for each output. `shape` is theirs, if not the walks' own."""
    walks = tuple(walk if all(walk.shape) else walk._replace(offset=0) for walk in walks)
    shapes = tuple(walk.shape if shape is None else tuple(shape) for walk in walks)
    return Prepared(Rearrange(source, walks, shapes), [x.shaped(shape) for shape in shapes])


def reshaped(x: Spec, shape: Shape) -> Prepared:
    """Prepare an op that keeps the order of the elements."""
    return rearrange(x, Walk.dense(shape))


def dense_strides(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def broadcast_strides(shape: Shape, strides: Shape, wider: Shape) -> Shape:
    new = len(wider) - len(shape)
    axes = zip(shape, strides, wider[new:], strict=True)
    return (
        *[0] * new,
        *[s if (statically_equal(n, m) and not statically_equal(n, 1)) or n > 1 else 0 for n, s, m in axes],
    )
