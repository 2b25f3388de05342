"""What the ops that move data have in common: axes, sizes, indices, and codes that are copied unchanged.

A `name` is what an error message calls the tensor. Reading an input's value raises `NotConstant` if only a run can tell
it, and the node is then prepared in the run.
"""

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
    """Refuse a tensor unless it holds signed integers, and has `shape` if that is given."""
    require(spec.dtype.kind == "i", f"the {name} must be of a signed integer type, not {spec.dtype}")
    require(shape in (None, spec.shape), f"the {name} must have shape {list(shape or ())}, not {list(spec.shape)}")


def require_same_type(first: Spec, *others: Spec) -> None:
    for other in others:
        require(other.dtype == first.dtype, f"the tensors {first} and {other} must have the same type")


def require_single(spec: Spec, name: str) -> None:
    require(spec.size == 1, f"the {name} must be one value, not {spec}")


def integer(spec: Spec, name: str) -> int:
    """The value of a one-element input that decides a shape."""
    require_integers(spec, name)
    require_single(spec, name)
    return cast(int, spec.constant().item())


def integers(spec: Spec, name: str, count: int | None = None) -> tuple[int, ...]:
    """The values of a vector that decides a shape. It must have `count` of them, if that is given."""
    length = spec.size if count is None else count
    require_integers(spec, name, (length,))
    return tuple(spec.constant().tolist())


def sizes(spec: Spec, name: str, count: int | None = None) -> Shape:
    """As `integers`, for values that must not be negative."""
    found = integers(spec, name, count)
    require(all(size >= 0 for size in found), f"the {name} {list(found)} must not be negative")
    return found


def margins(spec: Spec, name: str, rank: int) -> tuple[tuple[int, int], ...]:
    """The values of a paddings or crops tensor: the amounts before and after each of `rank` axes."""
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
    """Refuse an index outside 0..length − 1. NumPy would count a negative one from the end."""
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
    """The stored value that pads a tensor with zeros: its zero point, if it holds 8- or 16-bit codes."""
    if spec.dtype.itemsize > 2:
        return 0
    _, zero_point = coding(spec)
    if zero_point:
        codes = np.iinfo(spec.dtype)
        require(codes.min <= zero_point <= codes.max, f"{spec} cannot have zero point {zero_point}")
    return zero_point


def require_same_coding(first: Spec, *others: Spec) -> None:
    """Refuse tensors whose scales or zero points differ, for an op that copies codes."""
    for other in others:
        require(
            coding(other) == coding(first),
            f"it cannot rescale, but its tensors have the scales and zero points {coding(first)} and {coding(other)}",
        )
