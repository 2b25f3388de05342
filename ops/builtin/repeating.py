"""Ops that repeat a tensor, or read it backwards. Most are strided views, with strides that are 0 or negative."""

from itertools import zip_longest

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import (
    ALL_TYPES,
    axis_of,
    check_indices,
    integers,
    require_integers,
    require_same_coding,
    require_same_type,
    sizes,
)
from flatlite.ops.geometry.rearrange import Walk, rearrange
from flatlite.ops.registry import built_in


@built_in("FILL", version=5, types=ALL_TYPES, typed=1)
def fill(dims: Spec, value: Spec, *, out: Spec) -> Prepared:
    """A tensor of the given shape, with one value throughout."""
    require(value.ndim == 0, f"the value must be a scalar, not {value}")
    require_same_coding(value, out)
    shape = sizes(dims, "shape")
    return rearrange(value, Walk.dense(()).broadcast(shape), source=1)


@built_in("TILE", version=3, types=ALL_TYPES)
def tile(x: Spec, multiples: Spec) -> Prepared:
    """Repeat the whole input `multiples` times along each axis."""
    repeats = sizes(multiples, "multiples", x.ndim)
    # Each axis gets a new one of length 1 before it, which is broadcast to the repeats and then merged with it.
    once: list[int] = []
    repeated: list[int] = []
    shape = []
    for times, length in zip(repeats, x.shape, strict=True):
        once += [1, length]
        repeated += [times, length]
        shape.append(times * length)
    return rearrange(x, Walk.dense(once).broadcast(tuple(repeated)), shape=tuple(shape))


@built_in("BROADCAST_TO", version=4, types=ALL_TYPES)
def broadcast_to(x: Spec, dims: Spec) -> Prepared:
    """Broadcast the input to the given shape."""
    shape = sizes(dims, "shape")
    fits = all(length in (1, wanted) for length, wanted in zip(x.shape[::-1], shape[::-1], strict=False))
    require(fits and x.ndim <= len(shape), f"{x} cannot be broadcast to {list(shape)}")
    return rearrange(x, Walk.dense(x.shape).broadcast(shape))


@built_in("BROADCAST_ARGS", version=1, types="int32 int64")
def broadcast_args(first: Spec, second: Spec) -> Prepared:
    """The shape that two shapes broadcast to. All three are vectors."""
    require_same_type(first, second)
    require(first.ndim == second.ndim == 1, f"the shapes {first} and {second} must be vectors")

    def run(a: Array, b: Array) -> Array:
        pairs = list(zip_longest(a.tolist()[::-1], b.tolist()[::-1], fillvalue=1))  # from the last axis to the first
        fits = all(left == right or 1 in (left, right) for left, right in pairs)
        require(fits, f"the shapes {a} and {b} cannot be broadcast together")
        return np.array([right if left == 1 else left for left, right in reversed(pairs)], a.dtype)

    return Prepared(Formula(run), [first.shaped([max(first.size, second.size)])])


@built_in("REVERSE_V2", version=4, types=ALL_TYPES)
def reverse(x: Spec, axes: Spec) -> Prepared:
    """Reverse the order of the elements along some axes."""
    chosen = [axis_of(axis, x.ndim) for axis in integers(axes, "axes")]
    require(len(set(chosen)) == len(chosen), f"the axes {chosen} repeat")
    steps = [slice(None, None, -1 if axis in chosen else 1) for axis in range(x.ndim)]
    return rearrange(x, Walk.dense(x.shape).at(*steps))


@built_in("REVERSE_SEQUENCE", version=1, types=ALL_TYPES)
def reverse_sequence(x: Spec, lengths: Spec, *, seq_dim: int, batch_dim: int) -> Prepared:
    """Reverse the first `lengths[i]` steps of sequence i, and leave the rest of it in place."""
    axes = axis_of(batch_dim, x.ndim), axis_of(seq_dim, x.ndim)
    require(axes[0] != axes[1], f"seq_dim and batch_dim are both {seq_dim}")
    batches, steps = (x.shape[axis] for axis in axes)
    require_integers(lengths, "lengths", (batches,))

    def run(x: Array, lengths: Array) -> Array:
        check_indices(lengths, steps + 1, "length")
        if x.size == 0:
            return x
        step = np.arange(steps)
        ends = lengths[:, None]
        source_steps = np.where(step < ends, ends - 1 - step, step)  # [batch, step]
        sequences = np.moveaxis(x, axes, (0, 1))
        reordered = sequences[np.arange(batches)[:, None], source_steps]
        return np.moveaxis(reordered, (0, 1), axes)

    return Prepared(Formula(run), [x])
