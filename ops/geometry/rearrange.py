"""The record shared by every op that only reads its input in another order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flatlite.ops.contract import Prepared, Spec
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
    shapes = tuple(v.shape if shape is None else tuple(shape) for v in views)
    return Prepared(Rearrange(source, walks, shapes), [x.shaped(shape) for shape in shapes])


def reshaped(x: Spec, shape: Shape) -> Prepared:
    """Prepare an op that keeps the order of the elements."""
    return rearrange(x, lambda a: a.reshape(shape))
