"""The record shared by every op that only reads its input in another order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.varying import like, varies
from flatlite.schema.model import Array, Shape


class Walk(NamedTuple):
    """A strided walk over a dense tensor, counted in elements."""

    offset: int
    shape: Shape
    strides: Shape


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


def rearrange(
    x: Spec, view: Callable[[Array], Array | Sequence[Array]], shape: Shape | None = None, *, source: int = 0
) -> Prepared:
    """Prepare an op from `view`, which takes an array shaped like `x` and returns one NumPy view of it per output.

    A last reshape that NumPy could only do by copying is given as `shape` instead.
    """
    probe = np.empty(x.shape, np.uint8)  # never touched, so it takes no memory
    found = view(probe)
    views = [found] if isinstance(found, np.ndarray) else list(found)
    assert all(v.size == 0 or np.may_share_memory(v, probe) for v in views), "`view` made a copy"
    walks = tuple(Walk(v.ctypes.data - probe.ctypes.data if v.size else 0, v.shape, v.strides) for v in views)
    walks = tuple(_marked(walk, x.shape) for walk in walks) if varies(x.size) else walks
    shapes = tuple(walk.shape if shape is None else tuple(shape) for walk in walks)
    return Prepared(Rearrange(source, walks, shapes), [x.shaped(shape) for shape in shapes])


def reshaped(x: Spec, shape: Shape) -> Prepared:
    """Prepare an op that keeps the order of the elements."""
    return Prepared(Rearrange(0, (Walk(0, shape, dense_strides(shape)),), (shape,)), [x.shaped(shape)])


def _marked(walk: Walk, source: Shape) -> Walk:
    """NumPy drops the marks of varying sizes. Each axis of the walk gets back those of the axis that it runs along."""
    axes = [(stride, extent) for stride, extent in zip(dense_strides(source), source, strict=True) if extent > 1]
    along = [next((axis for axis in axes if axis[0] <= abs(stride)), (0, 0)) for stride in walk.strides]
    shape = tuple(like(extent, model) for extent, (_, model) in zip(walk.shape, along, strict=True))
    return Walk(walk.offset, shape, tuple(like(n, model) for n, (model, _) in zip(walk.strides, along, strict=True)))


def dense_strides(shape: Sequence[int]) -> Shape:
    strides, stride = [], 1
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))
