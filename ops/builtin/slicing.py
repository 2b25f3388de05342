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
    """Take a box of `size` from `begin`. A size of -1 reaches to the end of its axis."""
    require_integers(begin, "start", (x.ndim,))
    asked = integers(size, "size", x.ndim)
    if begin.value is None and -1 not in asked:
        _checked_box(x.shape, [0] * x.ndim, asked)  # a box that does not fit here fits nowhere
        return Prepared(DynamicSlice(asked), [x.shaped(asked)])
    starts = integers(begin, "start")
    lengths = []
    for whole, start, length in zip(x.shape, starts, asked, strict=True):
        lengths.append(whole - start if length == -1 else length)
    box = _checked_box(x.shape, starts, lengths)
    return rearrange(x, Walk.dense(x.shape).at(*box))


class DynamicSlice(NamedTuple):
    """A SLICE whose start is known only at run time. It is an error if the slice then leaves the input."""

    size: Shape

    def run(self, x: Array, begin: Array, _size: Array) -> Array:
        return view_at(x, *_checked_box(x.shape, begin.tolist(), self.size))


def _box(starts: Sequence[int], lengths: Sequence[int]) -> list[slice]:
    """The slices that select a box, given its start and its length along each axis."""
    return [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]


def _checked_box(shape: Shape, starts: Sequence[int], lengths: Sequence[int]) -> list[slice]:
    """As `_box`, for one that must lie inside `shape`."""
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
    """NumPy's basic indexing, x[begin:end:strides], with masks for the other kinds of entry.

    Bit i of each mask is about the entry in place i of the index:

        begin_mask, end_mask   its start or its stop is left out, as in x[:3]
        ellipsis_mask          it is `...`
        new_axis_mask          it is None, which inserts an axis
        shrink_axis_mask       it is the single position begin[i], which removes its axis

    With `offset`, each end is counted from its start.
    """
    count = begin.size
    require(count < 32, f"it has {count} indices, expected at most 31")
    require_integers(begin, "start", (count,))
    require_integers(end, "end", (count,))
    steps = integers(strides, "strides", count)
    used_mask = (1 << count) - 1
    require((ellipsis_mask & used_mask).bit_count() <= 1, "it has more than one ellipsis")
    axis_mask = used_mask & ~ellipsis_mask & ~new_axis_mask  # the entries that index one axis of the input
    ellipsis_axes = max(x.ndim - axis_mask.bit_count(), 0)

    def index_of(starts: Sequence[int], stops: Sequence[int]) -> list[slice | int | None]:
        """The NumPy index for these values of `begin` and `end`, with any ellipsis written out."""
        index: list[slice | int | None] = []
        lengths = list(x.shape)  # of the axes that have no entry yet
        for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
            bit = 1 << place
            if ellipsis_mask & bit:
                index += [slice(None)] * ellipsis_axes
                del lengths[:ellipsis_axes]
            elif new_axis_mask & bit:
                index.append(None)
            elif lengths:  # entries past the last axis are ignored
                part = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
                shrinks = bool(shrink_axis_mask & bit)
                index.append(_entry(part, lengths.pop(0), shrinks=shrinks, is_relative=offset))
        return index

    # An index like [i, :], with no range that has a bound, gives the same shape wherever it starts.
    bounded_range_mask = axis_mask & ~shrink_axis_mask & ~(begin_mask & end_mask)
    has_one_shape = bool(x.size) and not bounded_range_mask
    if has_one_shape and (begin.value is None or end.value is None):
        at_origin = Walk.dense(x.shape).at(*index_of([0] * count, [0] * count))
        place_of_axis = []
        for place in range(count):
            if _has_bit(ellipsis_mask, place):
                place_of_axis += [place] * ellipsis_axes
            elif _has_bit(axis_mask, place):
                place_of_axis.append(place)
        position_mask = axis_mask & shrink_axis_mask & ~begin_mask  # the entries that read a position from `begin`
        axes = {place: axis for axis, place in enumerate(place_of_axis[: x.ndim]) if _has_bit(position_mask, place)}
        return Prepared(DynamicIndex(index_of, at_origin, axes, steps), [x.shaped(at_origin.shape)])

    index = index_of(integers(begin, "start"), integers(end, "end"))
    return rearrange(x, Walk.dense(x.shape).at(*index))


class DynamicIndex(NamedTuple):
    """A STRIDED_SLICE like x[i, :], whose single positions are known only at run time."""

    index_of: Callable[[Sequence[int], Sequence[int]], Sequence[slice | int | None]]
    first: Walk  # the part of the input that is read if those positions are all 0
    axes: dict[int, int]  # from each position's place in the index to the input's axis
    steps: Sequence[int]  # the stride in each place of the index

    def run(self, x: Array, begin: Array, end: Array, _strides: Array) -> Array:
        return view_at(x, *self.index_of(begin.tolist(), end.tolist()))


def _has_bit(mask: int, place: int) -> bool:
    return bool(mask & (1 << place))


def _entry(part: slice, length: int, *, shrinks: bool, is_relative: bool) -> slice | int:
    """One entry of a STRIDED_SLICE's NumPy index, for an axis of this length.

    It is the single position where `part` starts if the axis `shrinks`, and otherwise a slice. With `is_relative`, the
    stop of `part` is counted from its start.
    """
    require(part.step != 0, "a stride is zero")
    first = clamped(part, length)[0]
    if shrinks:
        require(0 <= first < length, f"index {part.start} is outside an axis of length {length}")
        return first
    if is_relative and part.stop is not None:
        stop = first + part.stop
        if stop < 0:
            stop = -length - 1  # a negative stop counts from the end, and this one lies before the first element
        return slice(part.start, stop, part.step)
    return part


@built_in("SPLIT", version=5, types=ALL_TYPES, typed=1)
def split(axis: Spec, x: Spec, *, outputs: Sequence[Spec], num_splits: int) -> Prepared:
    """Cut the input into `num_splits` equal parts along an axis."""
    require(num_splits == len(outputs) > 0, f"num_splits is {num_splits}, but it has {len(outputs)} outputs")
    along = axis_of(integer(axis, "axis"), x.ndim)
    require(x.shape[along] % num_splits == 0, f"axis {along} of {x} does not split evenly into {num_splits}")
    return _cut(x, along, [x.shape[along] // num_splits] * num_splits, source=1)


@built_in("SPLIT_V", version=3, types=ALL_TYPES)
def split_v(x: Spec, size_splits: Spec, axis: Spec, *, outputs: Sequence[Spec]) -> Prepared:
    """Cut the input into parts of the given sizes along an axis. One size may be -1, for whatever is left."""
    along = axis_of(integer(axis, "axis"), x.ndim)
    asked = integers(size_splits, "sizes", len(outputs))
    lengths = list(asked)
    if -1 in asked:
        lengths[asked.index(-1)] = x.shape[along] - sum(asked) - 1  # the sum includes the -1
    fits = min(lengths, default=0) >= 0 and sum(lengths) == x.shape[along]
    require(fits, f"the sizes {list(asked)} do not add up to axis {along} of {x}")
    return _cut(x, along, lengths, source=0)


def _cut(x: Spec, axis: int, lengths: Sequence[int], source: int) -> Prepared:
    """Prepare an op whose outputs are consecutive parts of `x`, its input number `source`, along an axis."""
    leading_axes = [slice(None)] * axis
    edges = pairwise(accumulate(lengths, initial=0))
    walks = [Walk.dense(x.shape).at(*leading_axes, slice(start, stop)) for start, stop in edges]
    return rearrange(x, *walks, source=source)


@built_in("UNPACK", version=6, types=ALL_TYPES)
def unpack(x: Spec, *, outputs: Sequence[Spec], axis: int) -> Prepared:
    """Give each slice along an axis as an output of its own, without that axis."""
    axis = axis_of(axis, x.ndim)
    require(x.shape[axis] == len(outputs), f"axis {axis} of {x} does not make {len(outputs)} outputs")
    require_same_coding(x, *outputs)
    leading_axes = [slice(None)] * axis
    walks = [Walk.dense(x.shape).at(*leading_axes, index) for index in range(len(outputs))]
    return rearrange(x, *walks)


@built_in("DYNAMIC_UPDATE_SLICE", version=6, types=ALL_TYPES)
def dynamic_update_slice(x: Spec, update: Spec, start: Spec) -> Prepared:
    """The input with a box replaced by `update`, from `start` on. This is how a KV cache is written."""
    require_same_type(x, update)
    require_integers(start, "start", (x.ndim,))
    require(update.ndim == x.ndim, f"the update {update} must have the rank of {x}")
    last_start = tuple(whole - part for whole, part in zip(x.shape, update.shape, strict=True))
    require(min(last_start, default=0) >= 0, f"the update {update} does not fit in {x}")
    return Prepared(DynamicUpdateSlice(last_start), [x])


class DynamicUpdateSlice(NamedTuple):
    """A copy of the input with the update written into it.

    The start is clamped to 0..last_start on each axis, so that the whole update fits.
    """

    last_start: tuple[int, ...]

    def run(self, x: Array, update: Array, start: Array) -> Array:
        result = x.copy()
        starts = np.clip(start, 0, self.last_start).tolist()
        result[*_box(starts, update.shape)] = update
        return result
