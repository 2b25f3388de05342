"""Strided views of buffers. A buffer is a `Spec`: a tensor of the graph, a constant, or a temporary."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress
from math import prod
from operator import ge, mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.rearrange import broadcast_strides, dense_strides
from flatlite.shapes.sizes import size_hint, statically_equal, sym_min, unmarked


class View(NamedTuple):
    buffer: Spec
    dtype: np.dtype[Any]
    offset: int  # in elements, like the strides
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    def strided(self, shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> "View":
        return View(self.buffer, self.dtype, self.offset + offset, tuple(shape), tuple(strides))

    def cut(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        if statically_equal(start, 0) and step == 1 and count is self.shape[axis]:
            return self
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.strided(shape, strides, start * self.strides[axis])

    def at(self, axis: int, position: int) -> "View":
        """One position of an axis, without that axis."""
        shape, strides = list(self.shape), list(self.strides)
        del shape[axis]
        return self.strided(shape, strides, strides.pop(axis) * position)

    def transpose(self, axes: Sequence[int]) -> "View":
        return self.strided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def insert(self, axis: int, extent: int = 1) -> "View":
        """A new axis, along which nothing changes."""
        shape, strides = self.shape, self.strides
        return self.strided((*shape[:axis], extent, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))

    def broadcast(self, shape: Shape) -> "View":
        if len(shape) == len(self.shape) and all(map(statically_equal, shape, self.shape)):
            return self
        return self.strided(shape, broadcast_strides(self.shape, self.strides, shape))

    def reshape(self, *shape: int) -> "View":
        """The same elements in another shape, which the strides must allow. One extent may be −1."""
        shape = tuple(self.size // -prod(shape) if extent < 0 else extent for extent in shape)
        if self.strides == dense_strides(self.shape):
            return View(self.buffer, self.dtype, self.offset, shape, dense_strides(shape))
        reshaped = View(self.buffer, self.dtype, 0, shape, dense_strides(shape)).through(self)
        assert reshaped
        return reshaped

    def reinterpret(self, dtype: DTypeLike) -> "View":
        return self._replace(dtype=np.dtype(dtype))

    def array(self) -> Array:
        """A constant's elements."""
        flat = np.ascontiguousarray(self.buffer.constant()).reshape(-1).view(self.dtype)
        return np.ndarray(
            self.shape, self.dtype, flat, self.offset * flat.itemsize, [s * flat.itemsize for s in self.strides]
        )

    def bytes_touched(self) -> int:
        touched = prod(map(unmarked, compress(self.shape, self.strides)))
        return sym_min(touched * self.dtype.itemsize, self.buffer.nbytes)

    def bounds(self) -> tuple[int, int]:
        """The first element that it touches, and the one after the last."""
        low = high = unmarked(self.offset)
        for extent, stride in zip(map(unmarked, self.shape), map(unmarked, self.strides), strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high + 1

    def dense_order(self) -> list[int] | None:
        """The order of axes in which it walks its whole buffer from start to end, if there is one."""
        if not (
            statically_equal(self.offset, 0) and statically_equal(self.size * self.dtype.itemsize, self.buffer.nbytes)
        ):
            return None
        order = sorted(range(len(self.shape)), key=lambda axis: -size_hint(self.strides[axis]))
        expected = 1
        for axis in reversed(order):
            if not (statically_equal(self.shape[axis], 1) or statically_equal(self.strides[axis], expected)):
                return None
            expected *= unmarked(self.shape[axis])
        return order

    def through(self, home: "View") -> "View | None":
        """This view, were its buffer's elements really those of `home`, in order. None if strides cannot say that."""
        extents, (strides,) = merge_axes(home.shape, [home.strides])
        if len(extents) == 1:
            low, high = self.bounds()
            moved = self.strides if strides[0] == 1 else [stride * strides[0] for stride in self.strides]
            return (
                home.strided(self.shape, moved, self.offset * strides[0]) if low >= 0 and high <= extents[0] else None
            )
        # Write the offset and each stride as digits of home's shape: the walk is strided if no digit ever carries.
        places = dense_strides(extents)

        def digits(number: int) -> list[int]:
            return [number // places[0], *(number // p % e for p, e in zip(places[1:], extents[1:], strict=True))]

        start = digits(self.offset)
        lowest, highest, moved = list(start), list(start), []
        for extent, stride in zip(self.shape, self.strides, strict=True):
            sign, step = (-1 if stride < 0 else 1), digits(0 if statically_equal(extent, 1) else abs(stride))
            reach = lowest if sign < 0 else highest
            reach[:] = [at + sign * digit * (extent - 1) for at, digit in zip(reach, step, strict=True)]
            moved.append(sign * sum(map(mul, step, strides)))
        if any(digit < 0 for digit in lowest) or any(map(ge, highest, extents)):
            return None
        return home.strided(self.shape, moved, sum(map(mul, start, strides)))


def merge_axes(shape: Shape, all_strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes, but at least one, that make the same walks."""
    extents: list[int] = []
    kept: list[int] = []
    for axis, extent in enumerate(shape):
        if statically_equal(extent, 1):
            continue
        if kept and all(statically_equal(strides[kept[-1]], strides[axis] * extent) for strides in all_strides):
            extents[-1] *= extent
            kept[-1] = axis
        else:
            extents.append(extent)
            kept.append(axis)
    if not kept:
        return (1,), [(0,)] * len(all_strides)
    return tuple(extents), [tuple([strides[axis] for axis in kept]) for strides in all_strides]


def whole(spec: Spec) -> View:
    """A tensor in its own shape. A complex one has a last axis for its two parts."""
    shape, dtype = ((*spec.shape, 2), np.dtype(np.float32)) if spec.dtype == np.complex64 else (spec.shape, spec.dtype)
    return View(spec, dtype, 0, shape, dense_strides(shape))


def temporary(shape: Sequence[int], dtype: DTypeLike, *, is_variable: bool = False) -> View:
    """Each element must be written once, before it is read, unless it is a variable."""
    return whole(Spec(shape, dtype, is_variable=is_variable))


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> View:
    array = np.asarray(values).astype(dtype, copy=False) if dtype else np.asarray(values)
    return whole(Spec(array.shape, array.dtype, value=array))


class LazyConstant(Spec):
    """A large constant that is only ever made in its final place, by `write`."""

    write: Callable[[Array], None]
    key: Any  # in the weight store, if it belongs there

    def __init__(self, size: int, dtype: DTypeLike, write: Callable[[Array], None], key: Hashable) -> None:
        super().__init__([size], dtype, value=np.empty(0))
        vars(self).update(write=write, key=key)
