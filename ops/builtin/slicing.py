"""Ops that take parts of a tensor, or replace one."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    ALL_TYPES,
    axis_of,
    integer,
    integers,
    require_integers,
    require_same_coding,
    require_same_type,
    view_at,
)
from flatlite.ops.geometry.rearrange import Walk, clamped, rearrange
from flatlite.ops.registry import built_in


@built_in("SLICE", version=8, types=ALL_TYPES)
def slice_of(x: Spec, begin: Spec, size: Spec) -> Prepared:
    require_integers(begin, "start", (x.ndim,))
    asked = integers(size, "size", x.ndim)
    if begin.value is None and -1 not in asked:
        _checked_box(x.shape, [0] * x.ndim, asked)
        return Prepared(DynamicSlice(asked), [x.shaped(asked)])
    starts = integers(begin, "start")
    lengths = [whole - start if n == -1 else n for whole, start, n in zip(x.shape, starts, asked, strict=True)]
    box = _checked_box(x.shape, starts, lengths)
    return rearrange(x, Walk.dense(x.shape).at(*box))


class DynamicSlice(NamedTuple):
    """A SLICE whose start is known only at run time. It is an error if the slice then leaves the input."""

    size: Shape

    def run(self, x: Array, begin: Array, _size: Array) -> Array:
        return view_at(x, *_checked_box(x.shape, begin.tolist(), self.size))


def _box(starts: Sequence[int], lengths: Sequence[int]) -> list[slice]:
    return [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]


def _checked_box(shape: Shape, starts: Sequence[int], lengths: Sequence[int]) -> list[slice]:
    box = _box(starts, lengths)
    if not all(0 <= part.start <= part.stop <= whole for part, whole in zip(box, shape, strict=True)):
        raise OpError(f"a slice of size {list(lengths)} from {list(starts)} does not fit in shape {list(shape)}")
    return box


@built_in("STRIDED_SLICE", version=8, types=ALL_TYPES)
def strided_slice(
    x: Spec,
    begin: Spec,
    end: Spec,
    strides: Spec,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Prepared:
    """NumPy's basic indexing. Bit i of each mask says what kind of entry the index has in place i."""
    count = begin.size
    require(count < 32, f"it has {count} indices, expected at most 31")
    require_integers(begin, "start", (count,))
    require_integers(end, "end", (count,))
    steps = integers(strides, "strides", count)
    used = (1 << count) - 1
    require((ellipsis_mask & used).bit_count() <= 1, "it has more than one ellipsis")
    named = used & ~ellipsis_mask & ~new_axis_mask
    unnamed = max(x.ndim - named.bit_count(), 0)

    def index_of(starts: Sequence[int], stops: Sequence[int]) -> list[slice | int | None]:
        index: list[slice | int | None] = []
        lengths = list(x.shape)  # of the axes that have no entry yet
        for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
            bit = 1 << place
            if ellipsis_mask & bit:
                index += [slice(None)] * unnamed
                del lengths[:unnamed]
            elif new_axis_mask & bit:
                index.append(None)
            elif lengths:  # entries past the last axis are ignored
                part = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
                index.append(_entry(part, lengths.pop(0), shrinks=bool(shrink_axis_mask & bit), is_relative=offset))
        return index

    # An index like [i, :] gives the same shape wherever it starts.
    has_one_shape = x.size and not named & ~shrink_axis_mask & ~(begin_mask & end_mask)
    if has_one_shape and (begin.value is None or end.value is None):
        first = Walk.dense(x.shape).at(*index_of([0] * count, [0] * count))
        places = [p for p in range(count) for _ in range(unnamed if ellipsis_mask >> p & 1 else named >> p & 1)]
        read = named & shrink_axis_mask & ~begin_mask
        axes = {place: axis for axis, place in enumerate(places[: x.ndim]) if read >> place & 1}
        return Prepared(DynamicIndex(index_of, first, axes, steps), [x.shaped(first.shape)])
    return rearrange(x, Walk.dense(x.shape).at(*index_of(integers(begin, "start"), integers(end, "end"))))


class DynamicIndex(NamedTuple):
    """A STRIDED_SLICE like x[i, :], whose single positions are known only at run time."""

    index_of: Callable[[Sequence[int], Sequence[int]], Sequence[slice | int | None]]
    first: Walk  # where they are all 0
    axes: dict[int, int]  # the input's axis for each of their places in the index
    steps: Sequence[int]

    def run(self, x: Array, begin: Array, end: Array, _strides: Array) -> Array:
        return view_at(x, *self.index_of(begin.tolist(), end.tolist()))


def _entry(part: slice, length: int, *, shrinks: bool, is_relative: bool) -> slice | int:
    require(part.step != 0, "a stride is zero")
    first = clamped(part, length)[0]
    if shrinks:
        require(0 <= first < length, f"index {part.start} is outside an axis of length {length}")
        return first
    if is_relative and part.stop is not None:
        stop = first + part.stop
        return slice(part.start, stop if stop >= 0 else -length - 1, part.step)  # which lies before the first element
    return part


@built_in("SPLIT", version=5, types=ALL_TYPES, typed=1)
def split(axis: Spec, x: Spec, *, outputs: Sequence[Spec], num_splits: int) -> Prepared:
    require(num_splits == len(outputs) > 0, f"num_splits is {num_splits}, but it has {len(outputs)} outputs")
    along = axis_of(integer(axis, "axis"), x.ndim)
    require(x.shape[along] % num_splits == 0, f"axis {along} of {x} does not split evenly into {num_splits}")
    return _cut(x, along, [x.shape[along] // num_splits] * num_splits, source=1)


@built_in("SPLIT_V", version=3, types=ALL_TYPES)
def split_v(x: Spec, size_splits: Spec, axis: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    along = axis_of(integer(axis, "axis"), x.ndim)
    asked = integers(size_splits, "sizes", len(outputs))
    lengths = list(asked)
    if -1 in asked:
        lengths[asked.index(-1)] = x.shape[along] - sum(asked) - 1
    fits = min(lengths, default=0) >= 0 and sum(lengths) == x.shape[along]
    require(fits, f"the sizes {list(asked)} do not add up to axis {along} of {x}")
    return _cut(x, along, lengths, source=0)


def _cut(x: Spec, axis: int, lengths: Sequence[int], source: int) -> Prepared:
    before = [slice(None)] * axis
    edges = pairwise(accumulate(lengths, initial=0))
    return rearrange(x, *(Walk.dense(x.shape).at(*before, slice(*edge)) for edge in edges), source=source)


@built_in("UNPACK", version=6, types=ALL_TYPES)
def unpack(x: Spec, *, outputs: Sequence[Spec], axis: int) -> Prepared:
    axis = axis_of(axis, x.ndim)
    require(x.shape[axis] == len(outputs), f"axis {axis} of {x} does not make {len(outputs)} outputs")
    require_same_coding(x, *outputs)
    before = [slice(None)] * axis
    return rearrange(x, *(Walk.dense(x.shape).at(*before, index) for index in range(len(outputs))))


@built_in("DYNAMIC_UPDATE_SLICE", version=6, types=ALL_TYPES)
def dynamic_update_slice(x: Spec, update: Spec, start: Spec) -> Prepared:
    require_same_type(x, update)
    require_integers(start, "start", (x.ndim,))
    require(update.ndim == x.ndim, f"the update {update} must have the rank of {x}")
    last_start = tuple(whole - part for whole, part in zip(x.shape, update.shape, strict=True))
    require(min(last_start, default=0) >= 0, f"the update {update} does not fit in {x}")
    return Prepared(DynamicUpdateSlice(last_start), [x])


class DynamicUpdateSlice(NamedTuple):
    """The start is clamped to 0..last_start on each axis, so that the whole update fits."""

    last_start: tuple[int, ...]

    def run(self, x: Array, update: Array, start: Array) -> Array:
        result = x.copy()
        result[*_box(np.clip(start, 0, self.last_start).tolist(), update.shape)] = update
        return result
