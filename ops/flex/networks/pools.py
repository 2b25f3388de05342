"""Pools and their gradients, and the other ops that slide a window without multiplying."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.networks.sliding import ImageAxes, Slide
from flatlite.ops.flex.renamed import FLOATS, REALS
from flatlite.ops.flex.tracing import ArrayOrTracer, Tracer, require_shape
from flatlite.ops.geometry.indexing import check_indices, integers, require_integers, require_same_type, sizes
from flatlite.ops.geometry.window import Window
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

TIE = 1e-5  # MaxPool3DGrad gives the whole gradient to every cell that is this near the maximum


def _slide(shape: Shape, rank: int, options: Mapping[str, Any]) -> Slide:
    slide = Slide.of(shape, rank, None, options)
    sides = zip(slide.window.before, slide.window.after, slide.window.kernel, strict=True)
    require(all(max(before, after) < size for before, after, size in sides), "its padding is as wide as its window")
    return slide


def _with_inputs(options: Mapping[str, Any], window: tuple[Spec, ...]) -> Mapping[str, Any]:
    """An op's V2 takes two of its attributes as inputs."""
    return {**options, **{name: integers(x, name) for name, x in zip(("ksize", "strides"), window, strict=False)}}


def _pool(rank: int, is_max: bool, x: Spec, *given: Spec, context: Context, all_options: Mapping[str, Any]) -> Prepared:
    options = _with_inputs(all_options, given)
    axes, ksize = ImageAxes.of(x.shape, [rank], options), options.get("ksize", ())
    if is_max and len(ksize) == rank and axes.last(ksize)[-1] != 1:
        return _across_channels(x, axes, ksize, options.get("strides", ()))
    slide = _slide(x.shape, rank, options)
    window, out = slide.window, slide.result(x)

    def run(x: Array, *_: Array) -> Array:
        pooled = window.pool(np.maximum if is_max else np.add, axes.read(x))
        return np.asarray(axes.write(pooled if is_max else pooled / window.cells_covered()))

    if x.dtype != np.float32 or not out.size:
        return Prepared(Formula(run), [out], work=slide.cells)
    sketch = DecompositionBuilder(context, x, *given)
    image, padding = slide.padded(axes.read(Tracer(sketch, x)), -np.inf)

    def pooled(x: Tracer, kernel: Shape, strides: Shape) -> Tracer:
        names = "filter_height", "filter_width", "stride_h", "stride_w"
        numbers = dict(zip(names, (*kernel, *strides), strict=True))
        return x.op("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", x, padding=padding, **numbers)

    image = pooled(image.reshape(-1, *image.shape[-3:]), window.kernel[-2:], window.strides[-2:])
    if rank == 5:  # each frame is pooled, and now the frames
        frames = image.reshape(slide.batch, -1, prod(window.output[1:]), slide.channels)
        image = pooled(frames, (window.kernel[0], 1), (window.strides[0], 1)).reshape(*axes.last(out.shape))
    return sketch.finish(axes.write(image).spec)


foreign_op("FlexMaxPool", "FlexMaxPoolV2", types=REALS)(partial(_pool, 4, True))
foreign_op("FlexMaxPool3D", types=FLOATS)(partial(_pool, 5, True))
foreign_op("FlexAvgPool", types=FLOATS)(partial(_pool, 4, False))
foreign_op("FlexAvgPool3D", types=FLOATS)(partial(_pool, 5, False))


def _across_channels(x: Spec, axes: ImageAxes, ksize: Shape, strides: Shape) -> Prepared:
    (*pixels, channels), run = axes.last(x.shape), axes.last(ksize)[-1]
    require(
        run == prod(map(abs, ksize)) > 0 and ksize == strides and channels % run == 0,
        f"its ksize is {list(ksize)} and its strides {list(strides)}, but a window across the {channels} channels "
        "must cover one pixel, equal the strides and divide the channels",
    )
    shape = *pixels, channels // run
    op = Formula(lambda x, *_: axes.write(axes.read(x).reshape(*shape, run).max(-1)))
    return Prepared(op, [x.shaped(axes.stored(shape))])


def _lowest(dtype: np.dtype[Any]) -> ArrayOrTracer:
    return (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).min


def _winners(x: Array, window: Window) -> Array:
    """For each window, the place in all of `x` of its first largest element."""
    shape = len(x), *window.output, x.shape[-1]
    best, winners, places = np.zeros(shape, x.dtype), np.full(shape, -1), np.arange(x.size).reshape(x.shape)
    for _, outputs, cells in window.taps():
        wins = (x[cells] > best[outputs]) | (winners[outputs] < 0)
        best[outputs] = np.where(wins, x[cells], best[outputs])
        winners[outputs] = np.where(wins, places[cells], winners[outputs])
    return winners


def _sent_to(places: Array, gradient: Array, shape: Shape) -> Array:
    result = np.zeros(prod(shape), gradient.dtype)
    np.add.at(result, places.ravel(), gradient.ravel())
    return result.reshape(shape)


def _image_starts(shape: Shape) -> Array:
    return np.arange(shape[0]).reshape(-1, 1, 1, 1) * prod(shape[1:])


@foreign_op("FlexMaxPoolWithArgmax", types=REALS)
def max_pool_with_argmax(
    x: Spec, *, all_options: Mapping[str, Any], Targmax: str = "INT64", include_batch_in_index: bool = False
) -> Prepared:
    slide = _slide(x.shape, 4, all_options)
    out = slide.result(x)

    def run(x: Array) -> tuple[Array, Array]:
        winners = _winners(x, slide.window)
        return x.take(winners), winners if include_batch_in_index else winners - _image_starts(x.shape)

    return Prepared(Formula(run), [out, Spec(out.shape, "int32" if Targmax == "INT32" else "int64")], work=slide.cells)


@foreign_op("FlexMaxPoolGradWithArgmax", types=REALS)
def max_pool_gradient_with_argmax(
    x: Spec, gradient: Spec, argmax: Spec, *, include_batch_in_index: bool = False
) -> Prepared:
    require(x.ndim == gradient.ndim == 4 and x.shape[0] == gradient.shape[0], f"its input {x} does not fit {gradient}")
    require_integers(argmax, "argmax", gradient.shape)

    def run(x: Array, gradient: Array, argmax: Array) -> Array:
        check_indices(argmax, x.size if include_batch_in_index else prod(x.shape[1:]))
        return _sent_to(argmax if include_batch_in_index else argmax + _image_starts(x.shape), gradient, x.shape)

    return Prepared(Formula(run), [gradient.shaped(x.shape)])


def _backward_slide(shape: Shape, rank: int, gradient: Spec, options: Mapping[str, Any]) -> Slide:
    slide = _slide(shape, rank, options)
    require_shape(gradient, slide.result(gradient).shape, "gradient")
    return slide


@foreign_op("FlexMaxPoolGrad", "FlexMaxPoolGradV2", types=REALS)
def max_pool_gradient(x: Spec, y: Spec, gradient: Spec, *given: Spec, all_options: Mapping[str, Any]) -> Prepared:
    slide = _backward_slide(x.shape, 4, gradient, _with_inputs(all_options, given))
    axes = slide.axes

    def run(x: Array, _y: Array, gradient: Array, *_: Array) -> ArrayOrTracer:
        return axes.write(_sent_to(_winners(axes.read(x), slide.window), axes.read(gradient), axes.last(x.shape)))

    return Prepared(Formula(run), [gradient.shaped(x.shape)], work=slide.cells)


@foreign_op("FlexMaxPoolGradGrad", "FlexMaxPoolGradGradV2", types=REALS)
def max_pool_second_gradient(x: Spec, y: Spec, change: Spec, *given: Spec, all_options: Mapping[str, Any]) -> Prepared:
    slide = _backward_slide(x.shape, 4, y, _with_inputs(all_options, given))
    require_shape(change, x.shape, "gradient")
    axes = slide.axes

    def run(x: Array, _y: Array, change: Array, *_: Array) -> ArrayOrTracer:
        return axes.write(axes.read(change).take(_winners(axes.read(x), slide.window)))

    return Prepared(Formula(run), [change.shaped(y.shape)], work=slide.cells)


@foreign_op("FlexMaxPool3DGrad", types=FLOATS)
def max_pool_3d_gradient(x: Spec, y: Spec, gradient: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    slide = _backward_slide(x.shape, 5, gradient, all_options)
    require_shape(y, gradient.shape, "pooled input")

    def run(*inputs: Array) -> ArrayOrTracer:
        x, y, gradient = map(slide.axes.read, inputs)
        result = np.zeros(x.shape, gradient.dtype)
        for _, outputs, cells in slide.window.taps():
            result[cells] += gradient[outputs] * (abs(x[cells] - y[outputs]) < TIE)
        return slide.axes.write(result)

    return Prepared(Formula(run), [gradient.shaped(x.shape)], work=slide.cells)


def _average_pool_gradient(rank: int, shape: Spec, gradient: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    image = sizes(shape, "input's shape")
    slide = _backward_slide(image, rank, gradient, all_options)

    def run(_shape: Array, gradient: Array) -> ArrayOrTracer:
        shares = slide.axes.read(gradient) / slide.window.cells_covered().astype(gradient.dtype)
        result = np.zeros(slide.axes.last(image), gradient.dtype)
        for _, outputs, cells in slide.window.taps():
            result[cells] += shares[outputs]
        return slide.axes.write(result)

    return Prepared(Formula(run), [gradient.shaped(image)], work=slide.cells)


foreign_op("FlexAvgPoolGrad", types=FLOATS, typed=1)(partial(_average_pool_gradient, 4))
foreign_op("FlexAvgPool3DGrad", types=FLOATS, typed=1)(partial(_average_pool_gradient, 5))


def _dilation_slide(x: Spec, weights: Spec, options: Mapping[str, Any]) -> Slide:
    require_same_type(x, weights)
    require(weights.ndim == 3 and weights.shape[2:] == x.shape[3:], f"its input {x} does not fit its filter {weights}")
    return Slide.of(x.shape, 4, weights.shape[:2], options)


@foreign_op("FlexDilation2D", types=REALS)
def dilation_2d(x: Spec, weights: Spec, *, all_options: Mapping[str, Any]) -> Prepared:
    """Grey-scale morphology: a depthwise convolution that adds, and takes the maximum."""
    slide = _dilation_slide(x, weights, all_options)
    return Prepared(Formula(partial(_dilated, slide.window)), [slide.result(x)], work=slide.cells)


def _dilated(window: Window, x: Array, weights: Array) -> Array:
    result = np.full((len(x), *window.output, x.shape[-1]), _lowest(x.dtype), x.dtype)
    for tap, outputs, cells in window.taps():
        np.fmax(result[outputs], x[cells] + weights[tap], out=result[outputs])
    return result


def _dilation_gradient(
    is_to_filter: bool, x: Spec, weights: Spec, gradient: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    slide = _dilation_slide(x, weights, all_options)
    require_same_type(x, gradient)
    require_shape(gradient, slide.result(x).shape, "gradient")

    def run(x: Array, weights: Array, gradient: Array) -> Array:
        best, unsent = _dilated(slide.window, x, weights), gradient.copy()
        to_input, to_filter = np.zeros_like(x), np.zeros_like(weights)
        for tap, outputs, cells in slide.window.taps():
            share = np.where(x[cells] + weights[tap] == best[outputs], unsent[outputs], 0)
            unsent[outputs] -= share  # the first of equal taps takes it all
            to_input[cells] += share
            to_filter[tap] = share.sum((0, 1, 2))
        return to_filter if is_to_filter else to_input

    return Prepared(Formula(run), [weights if is_to_filter else x], work=2 * slide.cells)


foreign_op("FlexDilation2DBackpropInput", types=REALS)(partial(_dilation_gradient, False))
foreign_op("FlexDilation2DBackpropFilter", types=REALS)(partial(_dilation_gradient, True))


def _patches(rank: int, x: Spec, *, context: Context, all_options: Mapping[str, Any]) -> Prepared:
    slide = Slide.of(x.shape, rank, None, all_options)
    window, out = slide.window, slide.result(x, prod(slide.window.kernel) * slide.channels)
    context.check_size(out, "its result")
    if not out.size:
        return Prepared(Formula(lambda x: np.zeros(out.shape, x.dtype)), [out])
    s = DecompositionBuilder(context, x)
    cells = s.op("PAD", x, slide.margins)
    for axis in reversed(range(rank - 2)):  # each becomes two: the window's place, and the tap
        starts, taps = np.arange(window.output[axis]), np.arange(window.kernel[axis])
        indices = np.add.outer(starts * window.strides[axis], taps * window.dilations[axis])
        cells = s.op("GATHER", cells, indices, axis=axis + 1)
    last = cells.ndim - 1
    cells = s.op("TRANSPOSE", cells, np.array([0, *range(1, last, 2), *range(2, last, 2), last], np.int32))
    return s.finish(s.op("RESHAPE", cells, np.array(out.shape, np.int32)))


foreign_op("FlexExtractImagePatches")(partial(_patches, 4))
foreign_op("FlexExtractVolumePatches")(partial(_patches, 5))
