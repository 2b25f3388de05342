"""Strided views of buffers, and the functions that make new buffers.

A buffer is a `Spec`: a tensor of the graph, a constant, or a temporary. Extents, strides and offsets may be symbolic
sizes, where a comparison adds a guard. That is why a mere short cut is tested with `statically_equal`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Spec
from flatlite.ops.geometry.rearrange import broadcast_strides, dense_strides
from flatlite.shapes.sizes import plain_unless_traced, size_hint, statically_equal, sym_min


class View(NamedTuple):
    """A buffer read as an array, like a NumPy view: element [i, j] is at offset + i × strides[0] + j × strides[1].

    A stride of 0 repeats an element, a negative one walks backwards, and axes may overlap, as a sliding window's do.
    Views are immutable, and `dtype` need not be the buffer's own.
    """

    buffer: Spec
    dtype: np.dtype[Any]
    offset: int  # in elements, like the strides
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    def strided(self, shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> "View":
        """A view of the same buffer with any axes, which starts `offset` elements after this one."""
        return View(self.buffer, self.dtype, self.offset + offset, tuple(shape), tuple(strides))

    def cut(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        """A slice of one axis: `count` positions from `start`, `step` apart."""
        if statically_equal(start, 0) and step == 1 and count is self.shape[axis]:
            return self
        shape = list(self.shape)
        strides = list(self.strides)
        shape[axis] = count
        strides[axis] = strides[axis] * step
        return self.strided(shape, strides, start * self.strides[axis])

    def at(self, axis: int, position: int) -> "View":
        """The view at one position of an axis, without that axis."""
        shape = list(self.shape)
        strides = list(self.strides)
        del shape[axis]
        stride = strides.pop(axis)
        return self.strided(shape, strides, stride * position)

    def transpose(self, axes: Sequence[int]) -> "View":
        return self.strided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def insert(self, axis: int, extent: int = 1) -> "View":
        """The view with a new axis of stride 0, along which it repeats."""
        shape = (*self.shape[:axis], extent, *self.shape[axis:])
        strides = (*self.strides[:axis], 0, *self.strides[axis:])
        return self.strided(shape, strides)

    def broadcast(self, shape: Shape) -> "View":
        """The view repeated to fill `shape`, by NumPy's rules."""
        if len(shape) == len(self.shape) and all(map(statically_equal, shape, self.shape)):
            return self
        return self.strided(shape, broadcast_strides(self.shape, self.strides, shape))

    def reshape(self, *shape: int) -> "View":
        """The same elements in another shape, which the strides must allow. One extent may be −1."""
        shape = tuple(self.size // -prod(shape) if extent < 0 else extent for extent in shape)
        if self.strides == dense_strides(self.shape):
            return View(self.buffer, self.dtype, self.offset, shape, dense_strides(shape))
        reshaped = View(self.buffer, self.dtype, 0, shape, dense_strides(shape)).composed_with(self)
        assert reshaped
        return reshaped

    def reinterpret(self, dtype: DTypeLike) -> "View":
        """The same bytes as another type. The offset and strides stay as they are, so it should be of the same size."""
        return self._replace(dtype=np.dtype(dtype))

    def array(self) -> Array:
        """The elements of a view of a constant, as a NumPy array."""
        flat = np.ascontiguousarray(self.buffer.constant()).reshape(-1).view(self.dtype)
        byte_strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, flat, self.offset * flat.itemsize, byte_strides)

    def bytes_touched(self) -> int:
        """About how many different bytes it covers. Axes that overlap make this too large, up to the buffer's size."""
        moving_extents = compress(self.shape, self.strides)  # those whose stride is not 0
        touched = prod(map(plain_unless_traced, moving_extents))
        return sym_min(touched * self.dtype.itemsize, self.buffer.nbytes)

    def bounds(self) -> tuple[int, int]:
        """The first element of the buffer that it touches, and the one after the last."""
        low = high = plain_unless_traced(self.offset)
        for extent, stride in zip(
            map(plain_unless_traced, self.shape), map(plain_unless_traced, self.strides), strict=True
        ):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high + 1

    def dense_order(self) -> list[int] | None:
        """The order of axes, outermost first, in which it walks its whole buffer from start to end, if any does."""
        if not statically_equal(self.offset, 0):
            return None
        if not statically_equal(self.size * self.dtype.itemsize, self.buffer.nbytes):
            return None
        order = sorted(range(len(self.shape)), key=lambda axis: -size_hint(self.strides[axis]))
        expected = 1
        for axis in reversed(order):
            if not (statically_equal(self.shape[axis], 1) or statically_equal(self.strides[axis], expected)):
                return None
            expected *= plain_unless_traced(self.shape[axis])
        return order

    def composed_with(self, home: "View") -> "View | None":
        """Compose two views: this one, if its buffer were a dense copy of `home`, as a view of `home`'s own buffer.

        That is how a reader of a copy can read the original. It is None if no strides can say it.

        A position in the dense copy is a mixed-radix number, whose digits are a subscript of `home`. This view's offset
        and strides are written in those digits. If no digit ever carries or borrows during its walk, then each step
        along an axis changes the subscript by the same digits, and so moves through `home` by a constant stride.
        """
        extents, (home_strides,) = merge_axes(home.shape, [home.strides])
        if len(extents) == 1:  # a single digit, which only has to stay in range
            low, high = self.bounds()
            scale = home_strides[0]
            scaled = self.strides if scale == 1 else [stride * scale for stride in self.strides]
            if low >= 0 and high <= extents[0]:
                return home.strided(self.shape, scaled, self.offset * scale)
            return None

        place_values = dense_strides(extents)

        def digits(number: int) -> list[int]:
            found = [number // place_values[0]]  # not wrapped, so that it shows a position past the end
            for place_value, extent in zip(place_values[1:], extents[1:], strict=True):
                found.append(number // place_value % extent)
            return found

        start = digits(self.offset)
        lowest = list(start)  # the range that each digit covers during the walk
        highest = list(start)
        strides = []
        for extent, stride in zip(self.shape, self.strides, strict=True):
            sign = -1 if stride < 0 else 1
            step = digits(0 if statically_equal(extent, 1) else abs(stride))
            end = lowest if sign < 0 else highest
            for place, digit in enumerate(step):
                end[place] += sign * digit * (extent - 1)
            strides.append(sign * sum(map(mul, step, home_strides)))
        if any(digit < 0 for digit in lowest):
            return None
        if any(digit >= extent for digit, extent in zip(highest, extents, strict=True)):
            return None
        return home.strided(self.shape, strides, sum(map(mul, start, home_strides)))


def merge_axes(shape: Shape, all_strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Collapse the axes of several views of one shape into the fewest, but at least one, that make the same walks.

    Axes of extent 1 go, and two neighbours merge if in every view the outer stride is the inner stride times the inner
    extent. It returns the new shape, and each view's new strides.
    """
    extents: list[int] = []
    kept: list[int] = []  # for each merged axis, the innermost of those in it, whose stride it has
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
    """A dense view of all of a buffer, in its own shape. A complex one is float32, with a last axis for its parts."""
    if spec.dtype == np.complex64:
        shape = (*spec.shape, 2)
        return View(spec, np.dtype(np.float32), 0, shape, dense_strides(shape))
    return View(spec, spec.dtype, 0, spec.shape, dense_strides(spec.shape))


def temporary(shape: Sequence[int], dtype: DTypeLike, *, is_variable: bool = False) -> View:
    """A dense view of a new buffer. Unless it is a variable, each element must be written once, before it is read."""
    return whole(Spec(shape, dtype, is_variable=is_variable))


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> View:
    """A dense view of a new constant buffer that holds `values`."""
    array = np.asarray(values).astype(dtype, copy=False) if dtype else np.asarray(values)
    return whole(Spec(array.shape, array.dtype, value=array))


class LazyConstant(Spec):
    """A large constant, such as packed weights, that is only ever made in its final place.

    `write(array)` fills that place with its `size` elements. Its `value` is a dummy, which only marks it as a constant.
    """

    write: Callable[[Array], None]
    key: Any  # in the weight store, if it belongs there

    def __init__(self, size: int, dtype: DTypeLike, write: Callable[[Array], None], key: Hashable) -> None:
        super().__init__([size], dtype, value=np.empty(0))
        vars(self).update(write=write, key=key)  # a `Spec` refuses assignment
