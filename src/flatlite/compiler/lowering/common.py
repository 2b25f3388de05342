"""Helpers that many rules share: elementwise steps, padded copies, sliding windows and quantisation parameters."""

from collections.abc import Iterator, Sequence
from math import prod
from operator import mul
from typing import Any, cast

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.ir.kinds import assign
from flatlite.compiler.ir.task import Expression, Step, Task, apply, need, step
from flatlite.compiler.ir.view import View, constant, whole
from flatlite.compiler.kernels import formulas, quantized
from flatlite.ops.builtin.padding import padded_shape
from flatlite.ops.contract import Spec, type_name
from flatlite.ops.geometry.rearrange import dense_strides
from flatlite.ops.geometry.window import Window
from flatlite.ops.graph import Node
from flatlite.ops.numerics.elementwise import Encoder
from flatlite.ops.numerics.quantization import Bounds, Multiplier
from flatlite.shapes.sizes import array_of, upper_bound, varies

Margins = Sequence[tuple[int, int]]  # for each axis, the padding before it and after it

# Pixels that lie a multiple of this many bytes apart would all compete for a few sets of the cache.
ALIASING_STRIDE_BYTES = 1024
CACHE_LINE_BYTES = 64

# A padded image may have so many times the cells of the image, and so many more besides.
MAX_PADDING_FACTOR = 64
MAX_EXTRA_PADDING_CELLS = 4096


def inputs(node: Node, count: int) -> list[Spec]:
    """The first `count` inputs of a node. Optional inputs that are absent are None, whatever the type says."""
    padded = [*node.inputs, *[None] * count]
    return cast(list[Spec], padded[:count])


def literal(number: Any, dtype: Any) -> Step:
    """A step whose value is one number.

    The number is compiled into the kernel, unless it varies with the shapes: then it is loaded from a constant, so
    that one kernel serves every size.
    """
    if varies(number):
        return step(Spec((), dtype, value=array_of(number, dtype)))
    return apply(formulas.number, value=np.asarray(number).item(), dtype=type_name(dtype))


def positions(view: View, axis: int, dtype: Any = np.int32) -> View:
    """A constant that broadcasts against `view`, and gives each element's index along an axis (an iota)."""
    later_axes = len(view.shape) - axis - 1
    return constant(np.arange(view.shape[axis]).reshape(-1, *[1] * later_axes), dtype)


def operate(name: str, *operands: Expression) -> Step:
    """A step that applies an operator, named as in Python's `operator` module: "add", "lt", "and_" and so on."""
    return apply(formulas.operate, *operands, name=name)


def converted(value: Expression, dtype: Any, offset: int = 0) -> Step:
    """A step that converts `value + offset` to `dtype`, which must be able to hold it."""
    return apply(formulas.convert, value, dtype=type_name(dtype), offset=offset)


def bounded(value: Expression, bounds: Bounds | None, dtype: Any = np.float32) -> Step:
    """A step that clamps `value` to a fused activation's bounds.

    `value` must already be within the range of `dtype`, since no clamp is made for bounds that are just that range.
    """
    if bounds is None or bounds == Bounds.of("NONE", Spec((), dtype)):
        return step(value)
    return apply(formulas.clip, value, low=bounds.low, high=bounds.high)


def pad_into(out: View, value: Expression, fill: Expression, margins: Margins) -> Iterator[Task]:
    """The tasks that write `value` inside the margins of `out`, and `fill` around it.

    Each axis in turn has its two margins filled and cut off, so no element is written twice.
    """
    for axis, (before, after) in enumerate(margins):
        inside = out.shape[axis] - before - after
        for start, count in (0, before), (before + inside, after):
            if count:
                yield assign(out.cut(axis, start, count), fill)
        out = out.cut(axis, before, inside)
    yield assign(out, value)


def last_axis_margins(rank: int, before: int, after: int) -> Margins:
    """Margins that pad only the last of `rank` axes."""
    return [*[(0, 0)] * (rank - 1), (before, after)]


def padded_copy(
    shape: Shape, dtype: Any, value: Expression, fill: Expression, margins: Margins, slack: int = 0
) -> tuple[View, list[Task]]:
    """A temporary that holds `value`, of `shape`, with `fill` around it; and the tasks that write it.

    `slack` more elements after its end may be read, but mean nothing.
    """
    # A margin can depend on the remainder of a size by a stride, and one plan should serve every remainder.
    reserved = [(upper_bound(before), upper_bound(after)) for before, after in margins]
    image = _padded_temporary(shape, dtype, reserved, slack)
    tasks = list(pad_into(image, value, fill, reserved))
    for axis, (extent, (before, after)) in enumerate(zip(shape, margins, strict=True)):
        reserved_before, _ = reserved[axis]
        image = image.cut(axis, reserved_before - before, before + extent + after)
    return image, tasks


def _padded_temporary(shape: Shape, dtype: Any, margins: Margins, slack: int) -> View:
    """A temporary with room for `shape` and its margins. Its pixels are spaced out if they would alias in the cache."""
    shape = padded_shape(shape, margins)
    item_size = np.dtype(dtype).itemsize
    has_margins = any(map(any, margins))
    stored_shape = shape
    if has_margins and shape[-1] * item_size % ALIASING_STRIDE_BYTES == 0 and len(shape) == 4:
        stored_shape = (*shape[:-1], shape[-1] + CACHE_LINE_BYTES // item_size)
    buffer = Spec([prod(stored_shape) + slack], dtype)
    return whole(buffer).strided(shape, dense_strides(stored_shape))


def image_margins(window: Window) -> Margins:
    """A window's padding, as the margins of an image of shape [batch, *axes, channels]."""
    return [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]


def windows(image: View, window: Window) -> View:
    """The sliding windows of an image, as a view: im2col without the copy.

    `image` is [batch, *axes, channels] and already padded. The view is [batch, *output, *kernel, channels].
    """
    batch_stride, *pixel_strides, channel_stride = image.strides
    output_strides = map(mul, pixel_strides, window.strides)
    kernel_strides = map(mul, pixel_strides, window.dilations)
    return image.strided(
        (image.shape[0], *window.output, *window.kernel, image.shape[-1]),
        (batch_stride, *output_strides, *kernel_strides, channel_stride),
    )


def is_mostly_padding(window: Window) -> bool:
    """Whether a padded copy of the window's image would be too large to be worth making.

    A huge kernel or dilation over a small image would cost far more that way than it does on NumPy.
    """
    padded_extents = map(sum, zip(window.before, window.image, window.after, strict=True))
    return bool(prod(padded_extents) > MAX_PADDING_FACTOR * prod(window.image) + MAX_EXTRA_PADDING_CELLS)


def factor(multiplier: Multiplier) -> quantized.Factor:
    """An op's single fixed-point multiplier as plain integers, which can be a parameter of a kernel."""
    return quantized.Factor(int(multiplier.mantissa), int(multiplier.shift))


def encoding(encoder: Encoder) -> quantized.Encoding:
    """An op's output requantisation as a parameter of a kernel. Declines codes of more than 16 bits."""
    need(encoder.dtype.itemsize <= 2, "its codes are too wide")
    return quantized.Encoding(factor(encoder.multiplier), encoder.zero_point, *encoder.bounds)
