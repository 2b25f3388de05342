"""The gradients of ops that move or resample elements, and the arithmetic on shapes that goes with them."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from flatlite.ops.builtin.padding import mirror_pad
from flatlite.ops.builtin.resize import Sampling
from flatlite.ops.builtin.slicing import strided_slice
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.tracing import FLOATS, REALS, require_shape
from flatlite.ops.geometry.indexing import PLAIN_TYPES, axis_of, integer, margins, sizes, spliced
from flatlite.ops.geometry.rearrange import Walk
from flatlite.ops.resolver import guest
from flatlite.schema.model import Array, Shape

MASKS = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"


def _vector(like: Spec, numbers: Any) -> Spec:
    return like.shaped([len(numbers)], np.array(numbers, like.dtype))


@guest("FlexBroadcastGradientArgs", types="int32 int64")
def broadcast_gradient_args(first: Spec, second: Spec) -> Prepared:
    """The axes to sum each operand's gradient over."""
    shapes = sizes(first, "shape"), sizes(second, "shape")
    rank = max(map(len, shapes))
    a, b = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    fits = all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))
    require(fits, f"the shapes {list(shapes[0])} and {list(shapes[1])} do not broadcast")
    axes = range(0 if shapes[0] == shapes[1] else rank)
    return Prepared(None, [_vector(first, [axis for axis in axes if shape[axis] == 1]) for shape in (a, b)])


@guest("FlexConcatOffset", types="int32 int64", typed=1)
def concat_offset(axis: Spec, first: Spec, *others: Spec) -> Prepared:
    shapes = [sizes(shape, "shape", first.size) for shape in (first, *others)]
    along = axis_of(integer(axis, "axis"), first.size)
    fits = all(spliced(shape, along) == spliced(shapes[0], along) for shape in shapes)
    require(fits, f"its shapes must differ only along axis {along}")
    starts = accumulate((shape[along] for shape in shapes[:-1]), initial=0)
    return Prepared(None, [_vector(first, spliced((0,) * first.size, along, start)) for start in starts])


def sliced(shape: Shape, begin: Spec, end: Spec, strides: Spec, options: Mapping[str, Any]) -> Walk:
    begin.constant(), end.constant()  # or it would not be one walk
    masks: dict[str, Any] = {name: options.get(name, 0) for name in MASKS}
    op: Any = strided_slice(Spec(shape), begin, end, strides, offset=False, **masks).op
    return Walk(*op.walks[0])


def with_slice(x: Array, walk: Walk, value: Array) -> Array:
    """Overwrites part of a dense array."""
    steps = [stride * x.itemsize if extent > 1 else 0 for extent, stride in zip(walk.shape, walk.strides, strict=True)]
    np.ndarray(walk.shape, x.dtype, x.data, walk.offset * x.itemsize, steps)[...] = value
    return x


@guest("FlexStridedSliceGrad", types=PLAIN_TYPES, typed=4)
def strided_slice_gradient(
    shape: Spec, begin: Spec, end: Spec, strides: Spec, gradient: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    out = gradient.shaped(sizes(shape, "input's shape"))
    walk = sliced(out.shape, begin, end, strides, all_options)
    require_shape(gradient, walk.shape, "gradient")
    return Prepared(Formula(lambda *inputs: with_slice(np.zeros(out.shape, out.dtype), walk, inputs[4])), [out])


def _summed_at(x: Array, axis: int, indices: Array, length: int) -> Array:
    """The gradient of `take`, for indices that never fall."""
    targets, starts = np.unique(indices, return_index=True)
    result = np.zeros(spliced(x.shape, axis, length), x.dtype)
    result[*[slice(None)] * axis, targets] = np.add.reduceat(x, starts, axis)
    return result


def _resize_gradient(
    gradient: Spec, out: Spec, options: Mapping[str, Any], along: Callable[[Array, int, Sampling], Array]
) -> Prepared:
    fits = gradient.ndim == out.ndim == 4 and gradient.shape[::3] == out.shape[::3] and all(out.shape[1:3])
    require(fits, f"its gradient {gradient} does not fit the image {out}")
    corners, centers = options.get("align_corners", False), options.get("half_pixel_centers", False)
    require(not (corners and centers), "it cannot have both align_corners and half_pixel_centers")

    def run(g: Array, _: Array) -> Array:
        if not g.size:
            return np.zeros(out.shape, out.dtype)
        for axis in sorted((1, 2), key=lambda axis: out.shape[axis] / g.shape[axis]):  # shrink before growing
            g = along(g, axis, Sampling(out.shape[axis], g.shape[axis], corners, centers))
        return g.astype(out.dtype)

    return Prepared(Formula(run), [out])


@guest("FlexResizeNearestNeighborGrad", types=REALS)
def resize_nearest_gradient(gradient: Spec, size: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    out = gradient.shaped((*gradient.shape[:1], *sizes(size, "size", 2), *gradient.shape[3:]))
    return _resize_gradient(gradient, out, all_options, lambda g, axis, s: _summed_at(g, axis, s.nearest(), s.source))


@guest("FlexResizeBilinearGrad", types=f"{FLOATS} float16 bfloat16", typed=1)
def resize_bilinear_gradient(gradient: Spec, image: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    def along(g: Array, axis: int, sampling: Sampling) -> Array:
        lower, upper, weight = sampling.taps()
        share = g * weight.reshape(-1, *[1] * (3 - axis))
        return _summed_at(g - share, axis, lower, sampling.source) + _summed_at(share, axis, upper, sampling.source)

    return _resize_gradient(gradient, image, all_options, along)


@guest("FlexMirrorPadGrad", types=REALS)
def mirror_pad_gradient(gradient: Spec, paddings: Spec, *, mode: str) -> Prepared:
    amounts = margins(paddings, "paddings", gradient.ndim)
    out = gradient.shaped([length - sum(pair) for length, pair in zip(gradient.shape, amounts, strict=True)])
    mirror_pad(out, paddings, out=gradient, mode=mode)  # for its checks

    def run(g: Array, _paddings: Array) -> Array:
        for axis, (length, pair) in enumerate(zip(out.shape, amounts, strict=True)):
            sources = np.pad(np.arange(length), pair, "reflect" if mode == "REFLECT" else "symmetric")
            order = np.argsort(sources)
            g = _summed_at(g.take(order, axis), axis, sources[order], length)
        return g

    return Prepared(Formula(run), [out])
