"""What the ops that move data have in common: axes, sizes, indices, and codes that are copied unchanged."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec, require

REAL_TYPES = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
PLAIN_TYPES = f"{REAL_TYPES} bool complex64 complex128"
SHORT_FLOATS = "bfloat16 float8_e4m3fn float8_e5m2"
ALL_TYPES = f"{PLAIN_TYPES} {SHORT_FLOATS} string"


def require_integers(spec: Spec, name: str, shape: Shape | None = None) -> None:
    require(spec.dtype.kind == "i", f"the {name} must be of a signed integer type, not {spec.dtype}")
    require(shape in (None, spec.shape), f"the {name} must have shape {list(shape or ())}, not {list(spec.shape)}")


def require_same_type(first: Spec, *others: Spec) -> None:
    for other in others:
        require(other.dtype == first.dtype, f"the tensors {first} and {other} must have the same type")


def require_single(spec: Spec, name: str) -> None:
    require(spec.size == 1, f"the {name} must be one value, not {spec}")


def integer(spec: Spec, name: str) -> int:
    """The value of an input that decides a shape."""
    require_integers(spec, name)
    require_single(spec, name)
    return cast(int, spec.constant().item())


def integers(spec: Spec, name: str, count: int | None = None) -> tuple[int, ...]:
    """The values of a vector that decides a shape."""
    require_integers(spec, name, (spec.size if count is None else count,))
    return tuple(spec.constant().tolist())


def sizes(spec: Spec, name: str, count: int | None = None) -> Shape:
    found = integers(spec, name, count)
    require(all(size >= 0 for size in found), f"the {name} {list(found)} must not be negative")
    return found


def margins(spec: Spec, name: str, rank: int) -> tuple[tuple[int, int], ...]:
    """The amounts before and after each of `rank` axes."""
    require_integers(spec, name, (rank, 2))
    found = spec.constant().tolist()
    require(all(min(pair) >= 0 for pair in found), f"the {name} {found} must not be negative")
    return tuple(map(tuple, found))


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    require(-rank <= axis < rank, f"there is no axis {axis} at rank {rank}")
    return axis % rank


def spliced(shape: Shape, axis: int, *lengths: int) -> Shape:
    """`shape` with `lengths` in place of one axis."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def check_indices(indices: Array, length: int, name: str = "index") -> None:
    """NumPy would count a negative index from the end."""
    outside = (indices < 0) | (indices >= length)
    if outside.any():
        raise OpError(f"{name} {indices[outside][0]} is outside 0..{length - 1}")


def flat_indices(points: Array, shape: Sequence[int]) -> Array:
    """For each point along the last axis of `points`, its place in a dense array of `shape`, as one vector."""
    points = points.reshape(prod(points.shape[:-1]), len(shape))
    flat = np.zeros(len(points), np.int64)
    for coordinates, length in zip(points.T, shape, strict=True):
        check_indices(coordinates, length)
        flat = flat * length + coordinates
    return flat


def view_at(x: Array, *index: slice | int | Array | None) -> Array:
    """x[index], which stays an array even if it has no axes."""
    entries: tuple[Any, ...] = (*index, ...)
    return np.asarray(x[entries])


def as_rows(x: Array, leading: int) -> Array:
    """A matrix with one row for each index into the first `leading` axes."""
    return x.reshape(prod(x.shape[:leading]), prod(x.shape[leading:]))


def coding(spec: Spec) -> tuple[float, int]:
    """The scale and zero point of a tensor that is quantised as a whole, and zeros for any other."""
    found = spec.quantization
    if found is None or found.scales.size != 1 or spec.dtype.kind not in "iu":
        return 0.0, 0
    return found.scales.item(), found.zero_points.item()


def zero_code(spec: Spec) -> int:
    """The stored value that pads a tensor with zeros."""
    zero = coding(spec)[1] if spec.dtype.itemsize <= 2 else 0
    if zero:
        require(np.iinfo(spec.dtype).min <= zero <= np.iinfo(spec.dtype).max, f"{spec} cannot have zero point {zero}")
    return zero


def require_same_coding(first: Spec, *others: Spec) -> None:
    for other in others:
        require(
            coding(other) == coding(first),
            f"it cannot rescale, but its tensors have the scales and zero points {coding(first)} and {coding(other)}",
        )
