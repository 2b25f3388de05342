"""The gradients of ops that move or resample elements, and the arithmetic on shapes that goes with them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.builtin.padding import mirror_pad
from flatlite.ops.builtin.resize import Sampling
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.arrays.movement import slice_writer
from flatlite.ops.flex.renamed import FLOATS, NUMBERS, REALS
from flatlite.ops.geometry.indexing import PLAIN_TYPES, margins, sizes, spliced
from flatlite.ops.registry import foreign_op


def _vector(like: Spec, numbers: Any) -> Spec:
    return like.shaped([len(numbers)], np.array(numbers, like.dtype))


@foreign_op("FlexBroadcastGradientArgs", types="int32 int64")
def broadcast_gradient_args(first: Spec, second: Spec) -> Prepared:
    """The axes to sum each operand's gradient over."""
    shapes = sizes(first, "shape"), sizes(second, "shape")
    rank = max(map(len, shapes))
    a, b = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    fits = all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))
    require(fits, f"the shapes {list(shapes[0])} and {list(shapes[1])} do not broadcast")
    axes = range(0 if shapes[0] == shapes[1] else rank)
    return Prepared(None, [_vector(first, [axis for axis in axes if shape[axis] == 1]) for shape in (a, b)])


@foreign_op("FlexStridedSliceGrad", types=PLAIN_TYPES, typed=4)
def strided_slice_gradient(
    shape: Spec, begin: Spec, end: Spec, strides: Spec, gradient: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    out, write = gradient.shaped(sizes(shape, "input's shape")), slice_writer(begin, end, strides, all_options)
    return Prepared(Formula(lambda _shape, *inputs: write(np.zeros(out.shape, out.dtype), *inputs)), [out])


def _summed_at(x: Array, axis: int, indices: Array, length: int) -> Array:
    """The gradient of `take`, for indices that never fall."""
    targets, starts = np.unique(indices, return_index=True)
    result = np.zeros(spliced(x.shape, axis, length), x.dtype)
    result.swapaxes(0, axis)[targets] = np.add.reduceat(x, starts, axis).swapaxes(0, axis)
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


@foreign_op("FlexResizeNearestNeighborGrad", types=REALS)
def resize_nearest_gradient(gradient: Spec, size: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    out = gradient.shaped((*gradient.shape[:1], *sizes(size, "size", 2), *gradient.shape[3:]))
    return _resize_gradient(gradient, out, all_options, lambda g, axis, s: _summed_at(g, axis, s.nearest(), s.source))


@foreign_op("FlexResizeBilinearGrad", types=f"{FLOATS} float16 bfloat16", typed=1)
def resize_bilinear_gradient(gradient: Spec, image: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    def along(g: Array, axis: int, sampling: Sampling) -> Array:
        lower, upper, weight = sampling.taps()
        share = g * weight.reshape(-1, *[1] * (3 - axis))
        return _summed_at(g - share, axis, lower, sampling.source) + _summed_at(share, axis, upper, sampling.source)

    return _resize_gradient(gradient, image, all_options, along)


@foreign_op("FlexMirrorPadGrad", types=NUMBERS)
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
