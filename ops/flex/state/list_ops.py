"""The ops on tensor lists. Those that a recurrent layer needs can also take a list that is one dense tensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.flex.lists import ItemShape, TensorList, handle_of, is_dense, is_known, item_shape, list_in, merged
from flatlite.ops.geometry.indexing import require_integers, require_single
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

HANDLE = Spec((), object)
ITEM_WORK = 2**12  # of setting or reading one item in Python


@foreign_op("FlexTensorListReserve")
def reserve(shape: Spec, count: Spec, *, context: Context) -> Prepared:
    return _makes(lambda shape, count: TensorList(context.limits, item_shape(shape), number(count)))


@foreign_op("FlexEmptyTensorList")
def empty(shape: Spec, capacity: Spec, *, context: Context) -> Prepared:
    return _makes(lambda shape, capacity: TensorList(context.limits, item_shape(shape), 0, number(capacity)))


@foreign_op("FlexTensorListFromTensor")
def from_tensor(x: Spec, shape: Spec, *, context: Context) -> Prepared:
    require(x.ndim, "a scalar has no rows to make a list of")

    def run(x: Array, shape: Array) -> TensorList:
        merged(item_shape(shape), x.shape[1:])
        return TensorList(context.limits, item_shape(shape), len(x)).updated(enumerate(rows(x)))

    return _makes(run, x.shape[0])


@foreign_op("FlexTensorListScatter", "FlexTensorListScatterV2")
def scatter(x: Spec, indices: Spec, shape: Spec, count: Spec | None = None, *, context: Context) -> Prepared:
    def run(x: Array, indices: Array, shape: Array, count: Array | None = None) -> TensorList:
        length = -1 if count is None else number(count)
        require(length == -1 or _reach(indices) <= length, f"an index is outside a list of {length} items")
        return _scattered(TensorList(context.limits, item_shape(shape), max(length, 0)), x, indices)

    return _makes(run, indices.size)


@foreign_op("FlexTensorListScatterIntoExistingList")
def scatter_into(handle: Spec, x: Spec, indices: Spec, *, context: Context) -> Prepared:
    return _makes(_on(context, _scattered), indices.size)


@foreign_op("FlexTensorListSplit")
def split(x: Spec, shape: Spec, lengths: Spec, *, context: Context) -> Prepared:
    def run(x: Array, shape: Array, lengths: Array) -> TensorList:
        items = TensorList(context.limits, None, lengths.size).updated(enumerate(pieces(x, lengths)))
        if known := item_shape(shape):  # TensorFlow lets a piece's length differ from the declared one
            merged((-1, *known[1:]), x.shape)
        return replace(items, item_shape=known)

    return _makes(run, lengths.size)


@foreign_op("FlexTensorListSetItem")
def set_item(
    handle: Spec, index: Spec, item: Spec, *, context: Context, resize_if_index_out_of_bounds: bool = False
) -> Prepared:
    if is_dense(handle):
        require(item.shape == handle.shape[1:] and not resize_if_index_out_of_bounds, "the list changes its shape")
        s = DecompositionBuilder(context, handle, index, item)
        # DYNAMIC_UPDATE_SLICE would clamp a bad index. Looking its corner up in a table makes that an error.
        corner = _row(s, np.outer(np.arange(handle.shape[0]), np.arange(handle.ndim) == 0), index)
        return s.finish(s.op("DYNAMIC_UPDATE_SLICE", handle, s.op("EXPAND_DIMS", item, np.int32(0)), corner))

    def run(items: TensorList, index: Array, item: Array) -> TensorList:
        if resize_if_index_out_of_bounds and number(index) >= len(items):
            items = items.resized(number(index) + 1)
        return items.replaced(number(index), item)

    return _makes(_on(context, run))


@foreign_op("FlexTensorListPushBack")
def push_back(handle: Spec, item: Spec, *, context: Context) -> Prepared:
    return _makes(_on(context, TensorList.appended))


@foreign_op("FlexTensorListResize")
def resize(handle: Spec, count: Spec, *, context: Context) -> Prepared:
    return _makes(_on(context, lambda items, count: items.resized(number(count))))


@foreign_op("FlexTensorListPushBackBatch")
def push_back_batch(handles: Spec, x: Spec, *, context: Context) -> Prepared:
    require(handles.ndim == 1 and x.shape[:1] == handles.shape, f"{x} must have a row for each list of {handles}")

    def run(handles: Array, x: Array) -> Array:
        pairs = zip(rows(handles), rows(x), strict=True)
        return _handles([list_in(handle, context.limits).appended(row) for handle, row in pairs])

    return Prepared(Formula(run), [handles], work=handles.size * ITEM_WORK)


@foreign_op("FlexTensorListConcatLists")
def concat_lists(a: Spec, b: Spec, *, context: Context) -> Prepared:
    require(a.shape == b.shape, f"the lists {a} and {b} must pair up")

    def joined(*pair: Array) -> TensorList:
        first, second = (list_in(handle, context.limits) for handle in pair)
        merged(first.item_shape, second.item_shape)
        return first.resized(len(first) + len(second)).updated((len(first) + i, x) for i, x in second.entries())

    def run(a: Array, b: Array) -> Array:
        return _handles(list(map(joined, rows(a.ravel()), rows(b.ravel())))).reshape(a.shape)

    return Prepared(Formula(run), [a], work=a.size * ITEM_WORK)


@foreign_op("FlexTensorListLength")
def length(handle: Spec, *, context: Context) -> Prepared:
    if is_dense(handle):
        return Prepared(None, [Spec((), np.int32, value=np.array(handle.shape[0], np.int32))])
    return Prepared(Formula(_on(context, len)), [Spec((), np.int32)])


@foreign_op("FlexTensorListElementShape")
def element_shape(handle: Spec, *, out: Spec, context: Context) -> Prepared:
    def run(items: TensorList) -> Array:
        return np.array(-1 if items.item_shape is None else items.item_shape, out.dtype)

    return Prepared(Formula(_on(context, run)), [out], dynamic=True)


@foreign_op("FlexTensorListGetItem")
def get_item(handle: Spec, index: Spec, shape: Spec, *, out: Spec, context: Context) -> Prepared:
    if is_dense(handle):
        s = DecompositionBuilder(context, handle, index, shape)
        return s.finish(_row(s, handle, index))
    return _reads(_on(context, lambda items, i, shape: items.read(number(i), item_shape(shape), out.dtype)), out, shape)


@foreign_op("FlexTensorListPopBack")
def pop_back(handle: Spec, shape: Spec, *, outputs: Sequence[Spec], context: Context) -> Prepared:
    def run(items: TensorList, shape: Array) -> tuple[Array, Array]:
        require(items, "the list is empty")
        last = len(items) - 1
        return handle_of(items.resized(last)), items.read(last, item_shape(shape), outputs[-1].dtype)

    prepared = _reads(_on(context, run), outputs[-1], shape)
    return prepared._replace(outputs=[HANDLE, *prepared.outputs])


@foreign_op("FlexTensorListStack")
def stack(handle: Spec, shape: Spec, *, out: Spec, context: Context, num_elements: int = -1) -> Prepared:
    def check(count: int) -> None:
        require(num_elements in (-1, count), f"the list has {count} items, expected {num_elements}")

    if is_dense(handle):
        check(handle.shape[0])
        merged(handle.shape[1:], _hint(shape))
        return DecompositionBuilder(context, handle, shape).finish(handle)

    def run(items: TensorList, shape: Array) -> Array:
        check(len(items))
        return items.stacked(item_shape(shape), out.dtype)

    return _reads(_on(context, run), out, shape, num_elements)


@foreign_op("FlexTensorListGather")
def gather(handle: Spec, indices: Spec, shape: Spec, *, out: Spec, context: Context) -> Prepared:
    require_integers(indices, "indices", (indices.size,))
    if is_dense(handle):
        merged(handle.shape[1:], _hint(shape))
        s = DecompositionBuilder(context, handle, indices, shape)
        return s.finish(s.op("GATHER", handle, indices))

    def run(items: TensorList, indices: Array, shape: Array) -> Array:
        return items.stacked(item_shape(shape), out.dtype, indices.tolist())

    return _reads(_on(context, run), out, shape, indices.size)._replace(work=indices.size * ITEM_WORK)


@foreign_op("FlexTensorListConcat", "FlexTensorListConcatV2")
def concat(handle: Spec, *_: Spec, outputs: Sequence[Spec], context: Context, element_shape: Any = None) -> Prepared:
    def run(items: TensorList, shape: Array | None = None, lengths: Array | None = None) -> tuple[Array, Array]:
        hint = element_shape if shape is None else item_shape(shape)
        return concatenated(items, hint, outputs[0].dtype, () if lengths is None else numbers(lengths))

    return Prepared(Formula(_on(context, run)), outputs, dynamic=True)


def concatenated(
    items: TensorList, hint: ItemShape, dtype: np.dtype[Any], lengths: Sequence[int] = ()
) -> tuple[Array, Array]:
    """The items along their first axis, and each one's length. `lengths` has those of the items that are not set."""
    shape = merged(items.item_shape, hint)
    found = {item.shape for _, item in items.entries()}
    require(() not in (shape, *found), "scalars cannot be concatenated")
    firsts = {first for first, *_ in found}
    usual = shape[0] if shape and shape[0] >= 0 else firsts.pop() if len(firsts) == 1 else -1
    rest = None if shape is None else shape[1:]
    for each in found:
        rest = merged(rest, each[1:])
    sizes = np.full(len(items), usual, np.int64)
    sizes[: len(lengths)] = lengths[: len(items)]
    for index, item in items.entries():
        sizes[index] = len(item)
    require(is_known(rest) and (sizes >= 0).all(), "the shape of an item that is not set is unknown")
    result, ends = items.zeros((sum(sizes.tolist()), *(rest or ())), dtype), sizes.cumsum()
    for index, item in items.entries():
        result[ends[index] - len(item) : ends[index]] = items.read(index, None, dtype)
    return result, sizes


def number(x: Array) -> int:
    require(x.size == 1 and x.dtype.kind == "i", "an index or a count must be one integer")
    return int(x.item())


def numbers(x: Array) -> list[int]:
    require(x.ndim == 1 and x.dtype.kind == "i", "indices and lengths must be a vector of integers")
    return list(x.tolist())


def rows(x: Array) -> list[Array]:
    """Arrays, even where they have no axes."""
    return [x[row, ...] for row in range(len(x))]


def indexed_rows(x: Array, indices: Array) -> list[tuple[int, Array]]:
    require(x.shape[:1] == indices.shape, f"{indices.size} indices do not match the rows of {list(x.shape)}")
    return list(zip(numbers(indices), rows(x), strict=True))


def pieces(x: Array, lengths: Array) -> list[Array]:
    sizes = numbers(lengths)
    require(x.shape[:1] == (sum(sizes),) and min(sizes, default=0) >= 0, f"the lengths do not split {list(x.shape)}")
    return np.split(x, lengths.cumsum())[:-1]


def _scattered(items: TensorList, x: Array, indices: Array) -> TensorList:
    return items.resized(max(len(items), _reach(indices))).updated(indexed_rows(x, indices))


def _reach(indices: Array) -> int:
    return max(numbers(indices), default=-1) + 1


def _row(s: DecompositionBuilder, x: Spec | Array, index: Spec) -> Spec:
    require_single(index, "index")
    return s.op("GATHER", x, s.op("SQUEEZE", index) if index.ndim else index)


def _on(context: Context, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda handle, *others: function(list_in(handle, context.limits), *others)


def _makes(function: Callable[..., TensorList], count: int = 0) -> Prepared:
    return Prepared(Formula(lambda *inputs: handle_of(function(*inputs))), [HANDLE], work=count * ITEM_WORK)


def _reads(run: Callable[..., Any], out: Spec, shape: Spec, *count: int) -> Prepared:
    """Its result is an item, or `count` of them."""
    known = None if (hint := _hint(shape)) is None else (*count, *hint)
    if known is None or not is_known(known):
        return Prepared(Formula(run), [out], dynamic=True)
    return Prepared(Formula(run), [out.shaped(known)])


def _hint(shape: Spec) -> ItemShape:
    return None if shape.value is None else item_shape(shape.value)


def _handles(lists: Sequence[TensorList]) -> Array:
    return np.fromiter(lists, object, len(lists))
