"""Ops that pass tensors on, tell their shapes, move their elements, or make plain ones."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from math import ceil, isfinite, prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.renamed import FLOATS, REALS
from flatlite.ops.geometry.indexing import (
    axis_of,
    integer,
    require_integers,
    require_same_type,
    require_single,
    sizes,
    spliced,
)
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.shapes.sizes import array_of

MASKS = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"


@foreign_op("FlexIdentity", "FlexIdentityN", "FlexStopGradient", "FlexPreventGradient", "FlexSnapshot", "FlexDeepCopy")
@foreign_op("FlexPlaceholderWithDefault", "FlexGuaranteeConst", "FlexDebugGradientIdentity")
def identity(*inputs: Spec, context: Context) -> Prepared:
    return DecompositionBuilder(context, *inputs).finish(*inputs)


@foreign_op("FlexPrint")
def silent_print(x: Spec, *data: Spec, context: Context) -> Prepared:
    """A model does not write to the terminal."""
    return DecompositionBuilder(context, x, *data).finish(x)


@foreign_op("FlexNoOp", "FlexPrintV2")
def nothing(*_: Spec) -> Prepared:
    return Prepared(None, [])


@foreign_op("FlexEnsureShape")
def ensure_shape(x: Spec, *, context: Context, shape: Sequence[int] | None = None) -> Prepared:
    if shape is not None:
        fits = len(shape) == x.ndim and all(n < 0 or n == found for n, found in zip(shape, x.shape, strict=True))
        require(fits, f"its input {x} must have shape {list(shape)}")
    return identity(x, context=context)


@foreign_op("FlexAssert", types="bool")
def assertion(condition: Spec, *data: Spec, summarize: int = 3) -> Prepared:
    require_single(condition, "condition")
    if condition.value is not None and condition.value.item():
        return Prepared(None, [])

    def run(condition: Array, *data: Array, state: object) -> None:
        if not condition.item():
            shown = (x.ravel()[: summarize if 0 <= summarize < 20 else 20].tolist() for x in data[:20])
            require(False, f"an assertion in the model failed: {' '.join(repr(values)[:200] for values in shown)}")

    return Prepared(Formula(run), [], state=[Spec((), bool)])  # so that it is not folded, in a branch that never runs


@foreign_op("FlexCheckNumerics", "FlexCheckNumericsV2", types=FLOATS)
def check_numerics(x: Spec, *, message: str = "") -> Prepared:
    def run(x: Array) -> Array:
        require(np.isfinite(x).all(), f"its input has NaN or infinite values: {message[:200]!r}")
        return x

    return Prepared(Formula(run), [x])


@foreign_op("FlexShapeN")
def shapes(*inputs: Spec, out: Spec, context: Context) -> Prepared:
    s = DecompositionBuilder(context, *inputs)
    return s.finish(*(s.op("SHAPE", x, dtype=out.dtype) for x in inputs))


@foreign_op("FlexSize")
def size(x: Spec, *, out: Spec) -> Prepared:
    require_integers(out, "output")
    require(x.size <= np.iinfo(out.dtype).max, f"{out.dtype} cannot hold the size of {x}")
    return Prepared(None, [out.shaped((), array_of(x.size, out.dtype))])


@foreign_op("FlexReshape")
def reshape(x: Spec, shape: Spec, *, context: Context) -> Prepared:
    require_integers(shape, "shape")
    asked = tuple(shape.constant().ravel().tolist())
    require(shape.dtype == np.int32 or all(abs(n) < 2**31 for n in asked), f"the shape {list(asked)} is too large")
    s = DecompositionBuilder(context, x, shape)
    return s.finish(s.op("RESHAPE", x, asked))


@foreign_op("FlexConcatV2")
def concat_v2(*inputs: Spec, context: Context) -> Prepared:
    s = DecompositionBuilder(context, *inputs)
    return s.finish(s.op("CONCATENATION", *inputs[:-1], axis=integer(inputs[-1], "axis")))


@foreign_op("FlexConcat")
def concat(axis: Spec, *parts: Spec, context: Context) -> Prepared:
    s = DecompositionBuilder(context, axis, *parts)
    return s.finish(s.op("CONCATENATION", *parts, axis=integer(axis, "axis")))


@foreign_op("FlexConcatOffset", types="int32 int64", typed=1)
def concat_offset(axis: Spec, first: Spec, *others: Spec) -> Prepared:
    shapes = [sizes(shape, "shape", first.size) for shape in (first, *others)]
    along = axis_of(integer(axis, "axis"), first.size)
    fits = all(spliced(shape, along) == spliced(shapes[0], along) for shape in shapes)
    require(fits, f"its shapes must differ only along axis {along}")
    starts = accumulate((shape[along] for shape in shapes[:-1]), initial=0)
    offsets = (array_of(spliced((0,) * first.size, along, start), first.dtype) for start in starts)
    return Prepared(None, [first.shaped(first.shape, offset) for offset in offsets])


@foreign_op("FlexSplit")
def split(axis: Spec, x: Spec, *, outputs: Sequence[Spec], context: Context) -> Prepared:
    s = DecompositionBuilder(context, axis, x)
    return s.finish(*s.ops("SPLIT", axis, x, dtypes=[x.dtype] * len(outputs), num_splits=len(outputs)))


@foreign_op("FlexGatherV2")
def gather(x: Spec, indices: Spec, axis: Spec, *, context: Context, batch_dims: int = 0) -> Prepared:
    s = DecompositionBuilder(context, x, indices, axis)
    return s.finish(s.op("GATHER", x, indices, axis=integer(axis, "axis"), batch_dims=batch_dims))


@foreign_op("FlexStridedSlice")
def strided_slice(x: Spec, *index: Spec, all_options: Mapping[str, Any], context: Context) -> Prepared:
    masks = {mask: all_options.get(mask, 0) for mask in MASKS}
    masks["begin_mask"] &= ~masks["shrink_axis_mask"]
    s = DecompositionBuilder(context, x, *index)
    return s.finish(s.op("STRIDED_SLICE", x, *index, **masks))


def slice_writer(
    begin: Spec, end: Spec, strides: Spec, options: Mapping[str, Any], *, broadcasts: bool = False
) -> Callable[[Array, Array, Array, Array, Array], Array]:
    """A function that takes an array, the values of these three and a part, and writes the part into the array."""
    for vector in begin, end, strides:
        require_integers(vector, "index", (min(begin.size, 31),))

    def entry(place: int, start: int, stop: int, step: int) -> Any:
        from_first, to_last, is_ellipsis, is_new, shrinks = (options.get(mask, 0) >> place & 1 for mask in MASKS)
        whole = slice(None if from_first else start, None if to_last else stop, step)
        return ... if is_ellipsis else None if is_new else start if shrinks else whole

    def write(x: Array, begin: Array, end: Array, strides: Array, part: Array) -> Array:
        index = list(map(entry, range(len(begin)), begin.tolist(), end.tolist(), strides.tolist()))
        _check_index(index, x.shape)
        target = x[(*index, *[...] * (... not in index))]
        if broadcasts:
            lengths = zip(reversed(part.shape), reversed(target.shape), strict=False)
            fits = part.ndim <= target.ndim and all(given in (1, wanted) for given, wanted in lengths)
        else:
            fits = part.shape == target.shape
        require(fits, f"its slice has the shape {list(target.shape)}, not {list(part.shape)}")
        target[...] = part
        return x

    return write


def _check_index(index: Sequence[Any], shape: Shape) -> None:
    """Refuse an index of integers, slices, new axes and an ellipsis that does not fit the shape."""
    entries = [entry for entry in index if entry is not None]
    ellipses = entries.count(...)
    require(ellipses <= 1, "its index has more than one ellipsis")
    skipped = len(shape) - (len(entries) - ellipses)
    require(skipped >= 0, f"its index has more entries than the shape {list(shape)} has axes")
    if ellipses:
        place = entries.index(...)
        entries[place : place + 1] = [slice(None)] * skipped
    for entry, length in zip(entries, shape, strict=False):
        if isinstance(entry, slice):
            require(entry.step != 0, "a stride is zero")
        else:
            require(-length <= entry < length, f"index {entry} is outside an axis of length {length}")


@foreign_op("FlexTensorStridedSliceUpdate")
def strided_slice_update(
    x: Spec, begin: Spec, end: Spec, strides: Spec, part: Spec, *, all_options: Mapping[str, Any]
) -> Prepared:
    require_same_type(x, part)
    write = slice_writer(begin, end, strides, all_options, broadcasts=True)
    return Prepared(Formula(lambda x, *others: write(x.copy(), *others)), [x])


@foreign_op("FlexPad")
def pad(x: Spec, paddings: Spec, *, context: Context) -> Prepared:
    s = DecompositionBuilder(context, x, paddings)
    return s.finish(*s.of_any_type("PADV2", x, paddings, _zero(x), dtypes=[None]))


def _zero(like: Spec) -> Array:
    return np.array(b"" if like.dtype == object else 0, like.dtype)


@foreign_op("FlexRoll")
def roll(x: Spec, shift: Spec, axis: Spec, *, context: Context) -> Prepared:
    require_integers(axis, "axis")
    require_integers(shift, "shift", axis.shape)
    require(axis.ndim <= 1, f"the axis must be a scalar or a vector, not {axis}")
    axes = [axis_of(n, x.ndim) for n in axis.constant().ravel().tolist()]

    def steps(shift: Array) -> dict[int, int]:
        pairs = list(zip(axes, shift.ravel().tolist(), strict=True))
        return {n: sum(step for m, step in pairs if m == n) % x.shape[n] for n in sorted({*axes}) if x.size}

    def run(x: Array, shift: Array, _axis: Array) -> Array:
        found = steps(shift)
        return np.roll(x, [*found.values()], [*found]) if found else x

    if shift.value is None:
        return Prepared(Formula(run), [x])
    s, rolled = DecompositionBuilder(context, x, shift, axis), x
    for along, step in steps(shift.value).items():
        if step:
            head, tail = s.ops("SPLIT_V", rolled, (x.shape[along] - step, step), (along,), dtypes=[None] * 2)
            rolled = s.op("CONCATENATION", tail, head, axis=along)
    return s.finish(rolled)


@foreign_op("FlexReverse")
def reverse(x: Spec, flags: Spec, *, context: Context) -> Prepared:
    require(flags.dtype == bool and flags.shape == (x.ndim,), f"it needs a bool for each axis of {x}, not {flags}")
    s = DecompositionBuilder(context, x, flags)
    return s.finish(s.op("REVERSE_V2", x, tuple(np.flatnonzero(flags.constant()).tolist())))


@foreign_op("FlexConjugateTranspose")
def conjugate_transpose(x: Spec, permutation: Spec, *, context: Context) -> Prepared:
    s = DecompositionBuilder(context, x, permutation)
    turned = s.finish(s.op("TRANSPOSE", x, permutation))
    if x.dtype.kind != "c":
        return turned
    return Prepared(Formula(lambda x, order: x.transpose(order).conj()), turned.outputs)


def _blocks(builtin: str, x: Spec, *, context: Context, block_size: int, data_format: str = "NHWC") -> Prepared:
    require(data_format in ("NHWC", "NCHW"), f"the format {data_format} is not supported, only NHWC, NCHW")
    s = DecompositionBuilder(context, x)
    if data_format == "NHWC":
        return s.finish(s.op(builtin, x, block_size=block_size))
    moved = s.op(builtin, s.op("TRANSPOSE", x, (0, 2, 3, 1)), block_size=block_size)
    return s.finish(s.op("TRANSPOSE", moved, (0, 3, 1, 2)))


foreign_op("FlexDepthToSpace")(partial(_blocks, "DEPTH_TO_SPACE"))
foreign_op("FlexSpaceToDepth")(partial(_blocks, "SPACE_TO_DEPTH"))


def _batches(builtin: str, x: Spec, block: Spec, margins: Spec, *, context: Context) -> Prepared:
    """The builtin has exactly one axis after those in blocks."""
    s, rest = DecompositionBuilder(context, x, block, margins), x.shape[1 + block.size :]
    flat = s.op("RESHAPE", x, (*x.shape[: 1 + block.size], prod(rest)))
    (moved,) = s.of_any_type(builtin, flat, block, margins, dtypes=[None])
    return s.finish(s.op("RESHAPE", moved, (*moved.shape[:-1], *rest)))


foreign_op("FlexSpaceToBatchND")(partial(_batches, "SPACE_TO_BATCH_ND"))
foreign_op("FlexBatchToSpaceND")(partial(_batches, "BATCH_TO_SPACE_ND"))


def _filled(s: DecompositionBuilder, shape: tuple[int, ...], value: Array) -> Prepared:
    return s.finish(s.op("FILL", shape, value, dtype=value.dtype))


@foreign_op("FlexZerosLike")
def zeros_like(x: Spec, *, context: Context) -> Prepared:
    if x.stored_type == "VARIANT":
        from flatlite.ops.flex import lists

        return Prepared(Formula(lists.zeros_like), [x])
    return _filled(DecompositionBuilder(context, x), x.shape, _zero(x))


@foreign_op("FlexOnesLike", types=f"{REALS} complex64 complex128 float16 bfloat16 bool")
def ones_like(x: Spec, *, context: Context) -> Prepared:
    return _filled(DecompositionBuilder(context, x), x.shape, np.ones((), x.dtype))


@foreign_op("FlexOneHot", types="int8 uint8 int32 int64")
def one_hot(indices: Spec, depth: Spec, on: Spec, off: Spec, *, context: Context, axis: int = -1) -> Prepared:
    s = DecompositionBuilder(context, indices, depth, on, off)
    wide = indices if indices.dtype.itemsize > 1 else s.op("CAST", indices, dtype=np.int32)
    return s.finish(*s.of_any_type("ONE_HOT", wide, depth, on, off, dtypes=[on.dtype], axis=axis))


@foreign_op("FlexEmpty", types="int32")
def empty(shape: Spec, *, out: Spec, context: Context) -> Prepared:
    return _filled(DecompositionBuilder(context, shape), sizes(shape, "shape"), _zero(out))


@foreign_op("FlexRange", types=REALS)
def range_of(start: Spec, limit: Spec, delta: Spec) -> Prepared:
    """Unlike the builtin's running sum, each term is rounded by itself."""
    require_same_type(start, limit, delta)
    require(start.size == limit.size == delta.size == 1, f"it takes three scalars, not {start}, {limit}, {delta}")
    first, last, step = (spec.constant().reshape(()) for spec in (start, limit, delta))
    require(first <= last if step > 0 else step < 0 and first >= last, f"steps of {step} never reach {last}")
    steps = (last - first) / step if start.is_float else -((first.item() - last.item()) // step.item())
    require(isfinite(steps), f"there is no finite range from {first} to {last} by {step}")
    count = ceil(steps)
    return Prepared(Formula(lambda *_: first + np.arange(count).astype(start.dtype) * step), [start.shaped([count])])


@foreign_op("FlexLinSpace", types=FLOATS)
def linear_space(start: Spec, stop: Spec, number: Spec) -> Prepared:
    count = integer(number, "number")
    require(count > 0 and start.shape == stop.shape == (), f"it cannot take {count} steps from {start} to {stop}")
    return Prepared(Formula(lambda start, stop, _: np.linspace(start, stop, count)), [start.shaped([count])])
