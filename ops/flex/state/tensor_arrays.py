"""TensorFlow 1's tensor arrays: a handle to a list that changes. The float "flow" only puts the ops in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.lists import ItemShape, TensorList, item_shape, merged, plus
from flatlite.ops.flex.state.list_ops import ITEM_WORK, concatenated, indexed_rows, number, numbers, pieces
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

FLOW = np.zeros((), np.float32)
HANDLE_AND_FLOW = Spec([2], object), Spec(())


@dataclass(eq=False)
class TensorArray:
    items: TensorList
    grows: bool = False
    is_read_once: bool = False
    has_one_shape: bool = False
    adds: bool = False  # a second write, which is otherwise an error
    cleared: set[int] = field(default_factory=set)
    gradients: dict[str, "TensorArray"] = field(default_factory=dict)

    def write(self, entries: Iterable[tuple[int, Array]]) -> Array:
        for index, item in entries:
            if self.grows and index >= len(self.items):
                self.items = self.items.resized(index + 1)
            if self.has_one_shape:
                self.items = replace(self.items, item_shape=merged(self.items.item_shape, item.shape))
            require(self.adds or self.items[index] is None, f"item {index} of the array is written twice")
            self.items = self.items.replaced(index, plus(self.items[index], item))
        return FLOW

    def taken(self, indices: Iterable[int]) -> TensorList:
        """The list, to read these items from."""
        for index in indices if self.is_read_once else ():
            require(index not in self.cleared, f"item {index} of the array is read twice, with clear_after_read set")
            self.cleared.add(index)
        return self.items


@foreign_op("FlexTensorArrayV3")
def create(
    size: Spec,
    *,
    context: Context,
    element_shape: ItemShape = None,
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
) -> Prepared:
    def run(size: Array) -> tuple[Array, Array]:
        items = TensorList(context.limits, element_shape, number(size))
        return np.full(2, TensorArray(items, dynamic_size, clear_after_read, identical_element_shapes)), FLOW

    return Prepared(Formula(run), HANDLE_AND_FLOW)


@foreign_op("FlexTensorArrayGradV3", "FlexTensorArrayGradWithShape")
def gradient(handle: Spec, flow: Spec, prefix: Spec | None = None, *, source: str) -> Prepared:
    def run(array: TensorArray, flow: Array, prefix: Array | None = None) -> tuple[Array, Array]:
        if source not in array.gradients:
            array.grows, items = False, array.items
            before = () if prefix is None else item_shape(prefix) or ()
            shape = None if items.item_shape is None else before + items.item_shape
            zeros = ((index, items.zeros(before + x.shape, x.dtype)) for index, x in items.entries())
            array.gradients[source] = TensorArray(replace(items.blank(), item_shape=shape).updated(zeros), adds=True)
        return np.full(2, array.gradients[source]), FLOW

    return _on(run, HANDLE_AND_FLOW)


@foreign_op("FlexTensorArrayWriteV3")
def write(handle: Spec, index: Spec, item: Spec, flow: Spec) -> Prepared:
    return _on(lambda array, index, item, _: array.write([(number(index), item)]), [Spec(())])


@foreign_op("FlexTensorArrayScatterV3")
def scatter(handle: Spec, indices: Spec, x: Spec, flow: Spec) -> Prepared:
    return _on(lambda array, indices, x, _: array.write(indexed_rows(x, indices)), [Spec(())], count=indices.size)


@foreign_op("FlexTensorArraySplitV3")
def split(handle: Spec, x: Spec, lengths: Spec, flow: Spec) -> Prepared:
    def run(array: TensorArray, x: Array, lengths: Array, flow: Array) -> Array:
        count = len(array.items)
        require(count == lengths.size or (array.grows and count < lengths.size), f"the array has {count} items")
        return array.write(enumerate(pieces(x, lengths)))

    return _on(run, [Spec(())], count=lengths.size)


@foreign_op("FlexTensorArrayReadV3")
def read(handle: Spec, index: Spec, flow: Spec, *, out: Spec) -> Prepared:
    return _on(lambda array, i, _: array.taken([number(i)]).read(number(i), None, out.dtype), [out], dynamic=True)


@foreign_op("FlexTensorArrayGatherV3")
def gather(handle: Spec, indices: Spec, flow: Spec, *, out: Spec, element_shape: ItemShape = None) -> Prepared:
    def run(array: TensorArray, indices: Array, flow: Array) -> Array:
        return array.taken(numbers(indices)).stacked(element_shape, out.dtype, numbers(indices))

    return _on(run, [out], dynamic=True, count=indices.size)


@foreign_op("FlexTensorArrayConcatV3")
def concat(handle: Spec, flow: Spec, *, outputs: Sequence[Spec], element_shape_except0: ItemShape = None) -> Prepared:
    def run(array: TensorArray, flow: Array) -> tuple[Array, Array]:
        hint = None if element_shape_except0 is None else (-1, *element_shape_except0)
        return concatenated(array.taken(range(len(array.items))), hint, outputs[0].dtype)

    return _on(run, outputs, dynamic=True)


@foreign_op("FlexTensorArraySizeV3")
def size(handle: Spec, flow: Spec) -> Prepared:
    return _on(lambda array, _: len(array.items), [Spec((), np.int32)])


@foreign_op("FlexTensorArrayCloseV3")
def close(handle: Spec) -> Prepared:
    return Prepared(None, [])


def _on(function: Callable[..., Any], outputs: Sequence[Spec], *, dynamic: bool = False, count: int = 0) -> Prepared:
    def run(handle: Array, *others: Array) -> Any:
        if not (handle.size and isinstance(array := handle.flat[0], TensorArray)):
            raise OpError("its first input is not a handle that FlexTensorArrayV3 made")
        return function(array, *others)

    return Prepared(Formula(run), outputs, dynamic=dynamic, work=count * ITEM_WORK)
