"""Strided views, and the record of every op that only reads its input in another order.

Reshapes, transposes, slices and broadcasts are all walks, so each back end needs only one way to run them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec
from flatlite.shapes.sizes import statically_equal


class Walk(NamedTuple):
    """A strided view of a dense tensor, counted in elements.

    Its element [i, j, ...] is the tensor's element number offset + i × strides[0] + j × strides[1] + ...
    """

    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Sequence[int]) -> "Walk":
        """The walk over a whole tensor, in row-major order."""
        return cls(0, tuple(shape), dense_strides(shape))

    def transpose(self, axes: Sequence[int]) -> "Walk":
        shape = tuple(self.shape[axis] for axis in axes)
        strides = tuple(self.strides[axis] for axis in axes)
        return Walk(self.offset, shape, strides)

    def broadcast(self, shape: Shape) -> "Walk":
        return Walk(self.offset, shape, broadcast_strides(self.shape, self.strides, shape))

    def at(self, *index: slice | int | None) -> "Walk":
        """A part of the walk, by NumPy's basic indexing. Integer positions must be in range, and not negative."""
        offset = self.offset
        axes = zip(self.shape, self.strides, strict=True)
        kept = []  # the extent and stride of each axis of the result
        for entry in index:
            if entry is None:  # a new axis
                kept.append((1, 0))
                continue
            extent, stride = next(axes)
            if isinstance(entry, slice):
                start, stop, step = clamped(entry, extent)
                length = -((start - stop) // step)  # (stop − start) / step, rounded up
                kept.append((max(length, 0), stride * step))
                offset += start * stride
            else:
                offset += entry * stride
        kept.extend(axes)  # those that the index does not reach
        return Walk(offset, tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept))


def clamped(part: slice, length: int) -> tuple[int, int, int]:
    """The start, stop and step of a slice of an axis. It is `slice.indices`, but also takes dynamic sizes."""
    step = part.step or 1
    if step > 0:
        low, high = 0, length
        default_start, default_stop = low, high
    else:
        low, high = -1, length - 1
        default_start, default_stop = high, low

    def position(given: int | None, default: int) -> int:
        if given is None:
            return default
        if given < 0:
            given = given + length
        return min(max(given, low), high)

    return position(part.start, default_start), position(part.stop, default_stop), step


class Rearrange(NamedTuple):
    """The record of an op whose outputs are each one walk over input number `source`, reshaped to that output."""

    source: int
    walks: tuple[Walk, ...]
    shapes: tuple[Shape, ...]  # of the outputs

    def run(self, *inputs: Array) -> list[Array]:
        flat = np.ascontiguousarray(inputs[self.source]).reshape(-1)
        results = []
        for walk, shape in zip(self.walks, self.shapes, strict=True):
            byte_strides = [stride * flat.itemsize for stride in walk.strides]
            view = np.lib.stride_tricks.as_strided(flat[walk.offset :], walk.shape, byte_strides, writeable=False)
            results.append(view.reshape(shape))
        return results


def rearrange(x: Spec, *walks: Walk, shape: Shape | None = None, source: int = 0) -> Prepared:
    """Prepare an op that has a walk over `x` for each output. `shape` is theirs, if not the walks' own."""
    # An empty walk's offset may lie outside the tensor.
    walks = tuple(walk if all(walk.shape) else walk._replace(offset=0) for walk in walks)
    shapes = tuple(walk.shape if shape is None else tuple(shape) for walk in walks)
    return Prepared(Rearrange(source, walks, shapes), [x.shaped(shape) for shape in shapes])


def reshaped(x: Spec, shape: Shape) -> Prepared:
    """Prepare an op that keeps the order of the elements."""
    return rearrange(x, Walk.dense(shape))


def dense_strides(shape: Sequence[int]) -> Shape:
    """The row-major strides of a shape, in elements."""
    strides = []
    stride = 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def broadcast_strides(shape: Shape, strides: Shape, wider: Shape) -> Shape:
    """The strides that read a view as if it had the shape `wider`: 0 along each new axis, and each of extent 1."""
    new_axes = len(wider) - len(shape)
    result = [0] * new_axes
    for extent, stride, wide_extent in zip(shape, strides, wider[new_axes:], strict=True):
        # Where both are the same dynamic size, the stride is right at any value. That saves a guard on `extent > 1`.
        is_unchanged = statically_equal(extent, wide_extent) and not statically_equal(extent, 1)
        result.append(stride if is_unchanged or extent > 1 else 0)
    return tuple(result)
