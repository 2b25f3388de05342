"""Ops that repeat a tensor, or read it backwards."""

from itertools import chain, zip_longest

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
    require(value.ndim == 0, f"the value must be a scalar, not {value}")
    require_same_coding(value, out)
    shape = sizes(dims, "shape")
    return rearrange(value, Walk.dense(()).broadcast(shape), source=1)


@built_in("TILE", version=3, types=ALL_TYPES)
def tile(x: Spec, multiples: Spec) -> Prepared:
    pairs = list(zip(sizes(multiples, "multiples", x.ndim), x.shape, strict=True))
    once = [n for length in x.shape for n in (1, length)]
    shape = tuple(times * length for times, length in pairs)
    return rearrange(x, Walk.dense(once).broadcast(tuple(chain(*pairs))), shape=shape)


@built_in("BROADCAST_TO", version=4, types=ALL_TYPES)
def broadcast_to(x: Spec, dims: Spec) -> Prepared:
    shape = sizes(dims, "shape")
    fits = all(length in (1, wanted) for length, wanted in zip(x.shape[::-1], shape[::-1], strict=False))
    require(fits and x.ndim <= len(shape), f"{x} cannot be broadcast to {list(shape)}")
    return rearrange(x, Walk.dense(x.shape).broadcast(shape))


@built_in("BROADCAST_ARGS", version=1, types="int32 int64")
def broadcast_args(first: Spec, second: Spec) -> Prepared:
    require_same_type(first, second)
    require(first.ndim == second.ndim == 1, f"the shapes {first} and {second} must be vectors")

    def run(a: Array, b: Array) -> Array:
        pairs = list(zip_longest(a.tolist()[::-1], b.tolist()[::-1], fillvalue=1))
        require(all(m == n or 1 in (m, n) for m, n in pairs), f"the shapes {a} and {b} cannot be broadcast together")
        return np.array([n if m == 1 else m for m, n in reversed(pairs)], a.dtype)

    return Prepared(Formula(run), [first.shaped([max(first.size, second.size)])])


@built_in("REVERSE_V2", version=4, types=ALL_TYPES)
def reverse(x: Spec, axes: Spec) -> Prepared:
    chosen = [axis_of(axis, x.ndim) for axis in integers(axes, "axes")]
    require(len(set(chosen)) == len(chosen), f"the axes {chosen} repeat")
    steps = [slice(None, None, -1 if axis in chosen else 1) for axis in range(x.ndim)]
    return rearrange(x, Walk.dense(x.shape).at(*steps))


@built_in("REVERSE_SEQUENCE", version=1, types=ALL_TYPES)
def reverse_sequence(x: Spec, lengths: Spec, *, seq_dim: int, batch_dim: int) -> Prepared:
    axes = axis_of(batch_dim, x.ndim), axis_of(seq_dim, x.ndim)
    require(axes[0] != axes[1], f"seq_dim and batch_dim are both {seq_dim}")
    batches, steps = (x.shape[axis] for axis in axes)
    require_integers(lengths, "lengths", (batches,))

    def run(x: Array, lengths: Array) -> Array:
        check_indices(lengths, steps + 1, "length")
        if x.size == 0:
            return x
        step, ends = np.arange(steps), lengths[:, None]
        source = np.where(step < ends, ends - 1 - step, step)
        return np.moveaxis(np.moveaxis(x, axes, (0, 1))[np.arange(batches)[:, None], source], (0, 1), axes)

    return Prepared(Formula(run), [x])
