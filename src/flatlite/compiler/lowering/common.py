"""What many rules share."""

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
from flatlite.shapes.sizes import array_of, guard_at_most, varies
from flatlite.shapes.symbols import Symbol

Margins = Sequence[tuple[int, int]]


def inputs(node: Node, count: int) -> list[Spec]:
    """The first inputs of a node. Those that may be absent are None, whatever the type says."""
    return cast(list[Spec], [*node.inputs, *[None] * count][:count])


def literal(number: Any, dtype: Any) -> Step:
    if varies(number):
        return step(Spec((), dtype, value=array_of(number, dtype)))  # so that the kernel serves any
    return apply(formulas.number, value=np.asarray(number).item(), dtype=type_name(dtype))


def positions(view: View, axis: int, dtype: Any = np.int32) -> View:
    """Each element's own place along an axis."""
    return constant(np.arange(view.shape[axis]).reshape(-1, *[1] * (len(view.shape) - axis - 1)), dtype)


def operate(name: str, *operands: Expression) -> Step:
    return apply(formulas.operate, *operands, name=name)


def converted(value: Expression, dtype: Any, offset: int = 0) -> Step:
    return apply(formulas.convert, value, dtype=type_name(dtype), offset=offset)


def bounded(value: Expression, bounds: Bounds | None, dtype: Any = np.float32) -> Step:
    """`value`, which is already within the range of `dtype`, held within a fused activation's bounds."""
    if bounds is None or bounds == Bounds.of("NONE", Spec((), dtype)):
        return step(value)
    return apply(formulas.clip, value, low=bounds.low, high=bounds.high)


def pad_into(out: View, value: Expression, fill: Expression, margins: Margins) -> Iterator[Task]:
    """Write `value` inside the margins of `out`, and `fill` around it."""
    for axis, (before, after) in enumerate(margins):
        inside = out.shape[axis] - before - after
        for start, count in (0, before), (before + inside, after):
            if count:
                yield assign(out.cut(axis, start, count), fill)
        out = out.cut(axis, before, inside)
    yield assign(out, value)


def with_margins(
    shape: Shape, dtype: Any, value: Expression, fill: Expression, margins: Margins, slack: int = 0
) -> tuple[View, list[Task]]:
    """A temporary that holds `value` with `fill` around it, and the tasks that write it.

    `slack` more elements after its end may be read, but mean nothing.
    """
    room = [(_room_for(before), _room_for(after)) for before, after in margins]
    image = _padded(shape, dtype, room, slack)
    tasks = list(pad_into(image, value, fill, room))
    for axis, (extent, (before, after)) in enumerate(zip(shape, margins, strict=True)):
        image = image.cut(axis, room[axis][0] - before, before + extent + after)
    return image, tasks


def _room_for(margin: int) -> int:
    """One plan should serve whichever margins the remainders of a size give."""
    return guard_at_most(margin, max(margin.values)) if isinstance(margin, Symbol) else margin


def _padded(shape: Shape, dtype: Any, margins: Margins, slack: int) -> View:
    shape = padded_shape(shape, margins)
    # Pixels that lie a multiple of 1 KB apart would all compete for a few sets of the cache.
    is_aliased = any(map(any, margins)) and shape[-1] * np.dtype(dtype).itemsize % 1024 == 0 and len(shape) == 4
    spaced = (*shape[:-1], shape[-1] + 64 // np.dtype(dtype).itemsize) if is_aliased else shape
    return whole(Spec([prod(spaced) + slack], dtype)).strided(shape, dense_strides(spaced))


def image_margins(window: Window) -> Margins:
    return [(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]


def windows(image: View, window: Window) -> View:
    """A padded [batch, *axes, channels] as [batch, *output, *kernel, channels]."""
    batch, *steps, channel = image.strides
    return image.strided(
        (image.shape[0], *window.output, *window.kernel, image.shape[-1]),
        (batch, *map(mul, steps, window.strides), *map(mul, steps, window.dilations), channel),
    )


def is_mostly_padding(window: Window) -> bool:
    """A huge kernel or dilation over a small image would cost far more as a padded copy than it does on NumPy."""
    cells = prod(map(sum, zip(window.before, window.image, window.after, strict=True)))
    return bool(cells > 64 * prod(window.image) + 4096)


def factor(multiplier: Multiplier) -> quantized.Factor:
    return quantized.Factor(int(multiplier.mantissa), int(multiplier.shift))


def encoding(encoder: Encoder) -> quantized.Encoding:
    need(encoder.dtype.itemsize <= 2, "its codes are too wide")
    return quantized.Encoding(factor(encoder.multiplier), encoder.zero_point, *encoder.bounds)
