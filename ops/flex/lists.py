"""What a tensor list is. Its tensor, a *handle*, is an array of objects with no axes, which holds a `TensorList`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.base.limits import Limits
from flatlite.ops.contract import Spec, require
from flatlite.shapes.sizes import is_symbolic
from flatlite.shapes.trace import GraphBreak

ItemShape = Shape | None  # None for any rank, and -1 for any extent
Trie = dict[int, Any]  # by each byte of an index in turn

_SHIFTS = 24, 16, 8, 0
_SLOT_BYTES = 256  # about what Python spends on an item besides its elements


@dataclass(frozen=True, eq=False, repr=False)
class TensorList:
    """A sequence of read-only arrays, with None where none was set. It never changes: a new list shares its items."""

    limits: Limits
    item_shape: ItemShape = None
    length: int = 0
    capacity: int = -1  # the most that may be appended, or -1
    _trie: Trie = field(default_factory=dict)
    _item_bytes: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.length < 2**31, f"a list cannot have {self.length} items")
        self.limits.check("tensor_bytes", self.nbytes, "the list")

    def __repr__(self) -> str:
        return f"<list of {self.length} tensors>"

    @property
    def nbytes(self) -> int:
        return self._item_bytes + self.length * _SLOT_BYTES

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Array | None]:
        return map(self.__getitem__, range(self.length))

    def __getitem__(self, index: int) -> Array | None:
        require(0 <= index < self.length, f"index {index} is outside a list of {self.length} items")
        node = self._trie
        for shift in _SHIFTS[:-1]:
            node = node.get(int(index) >> shift & 255, {})
        return node.get(int(index) & 255)

    def entries(self) -> Iterator[tuple[int, Array]]:
        """The items that are set, with their indices, in no particular order."""
        return _entries(self._trie, _SHIFTS, 0)

    def replaced(self, index: int, item: Array | None) -> "TensorList":
        """With a copy of `item` at `index`."""
        if item is not None:
            merged(self.item_shape, (item := np.array(item)).shape)
            item.flags.writeable = False
        total = self._item_bytes - _bytes_of(self[index]) + _bytes_of(item)
        trie = _with(self._trie, _SHIFTS, int(index), item)
        return TensorList(self.limits, self.item_shape, self.length, self.capacity, trie, total)

    def appended(self, item: Array | None) -> "TensorList":
        require(not 0 <= self.capacity <= self.length, f"the list is full, at {self.capacity} items")
        return self.resized(self.length + 1).replaced(self.length, item)

    def resized(self, length: int) -> "TensorList":
        dropped = range(max(int(length), 0), self.length)
        return replace(self.updated((index, None) for index in dropped), length=int(length))

    def updated(self, entries: Iterable[tuple[int, Array | None]]) -> "TensorList":
        return reduce(lambda items, entry: items.replaced(*entry), entries, self)

    def blank(self) -> "TensorList":
        return replace(self, _trie={}, _item_bytes=0)

    def full_shape(self, hint: ItemShape, items: Iterable[Array | None] = ()) -> Shape:
        """The shape of an item, for those that are not set. The first that is set fills in what is unknown."""
        shape = merged(self.item_shape, hint)
        if not is_known(shape):
            found = (item.shape for item in chain(items, (item for _, item in self.entries())) if item is not None)
            shape = merged(shape, next(found, None))
        if shape is None or not is_known(shape):
            raise OpError("no item of the list is set, and their shape is unknown; give it an element_shape")
        return shape

    def read(self, index: int, hint: ItemShape, dtype: np.dtype[Any]) -> Array:
        """An item that is not set is zeros."""
        item = self[index]
        return self.zeros(self.full_shape(hint), dtype) if item is None else _typed(item, dtype)

    def stacked(self, hint: ItemShape, dtype: np.dtype[Any], indices: Sequence[int] | None = None) -> Array:
        items = [] if indices is None else [self[index] for index in indices]
        shape = self.full_shape(hint, items)
        result = self.zeros((self.length if indices is None else len(items), *shape), dtype)
        for row, item in self.entries() if indices is None else enumerate(items):
            if item is not None:
                merged(shape, item.shape)
                result[row, ...] = _typed(item, dtype)
        return result

    def zeros(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        self.limits.check("tensor_bytes", Spec(shape, dtype).nbytes, "its result")
        return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)


def handle_of(content: object) -> Array:
    handle = np.empty((), object)
    handle[()] = content
    return handle


def list_in(handle: Array, limits: Limits = Limits()) -> TensorList:
    """A user's op may have put a Python list or tuple there."""
    content = handle.item() if handle.size == 1 else None
    if isinstance(content, list | tuple):
        return TensorList(limits, length=len(content)).updated(enumerate(content))
    if not isinstance(content, TensorList):
        raise OpError(f"it expected an array that holds one tensor list, but got {Spec(handle.shape, handle.dtype)}")
    return content


def is_dense(spec: Spec) -> bool:
    """Whether it is a list that a compiled loop holds as one tensor, of the stacked items."""
    return spec.stored_type == "VARIANT" and spec.dtype != object


def is_known(shape: ItemShape) -> bool:
    return shape is not None and -1 not in shape


def item_shape(extents: Array) -> ItemShape:
    """TensorFlow gives an unknown rank as the scalar -1."""
    if is_symbolic(extents):  # a list holds NumPy's arrays, whose sizes are plain
        raise GraphBreak
    is_shape = extents.dtype.kind == "i" and (extents.ndim == 1 or extents.tolist() == -1) and extents.size < 64
    require(is_shape and (extents >= -1).all(), "an element shape is a list of sizes, or -1")
    return tuple(extents.tolist()) if extents.ndim else None


def merged(a: ItemShape, b: ItemShape) -> ItemShape:
    """All that the two shapes say."""
    if a is None or b is None or a == b:
        return b if a is None else a
    if len(a) != len(b) or any(m != n and -1 not in (m, n) for m, n in zip(a, b, strict=True)):
        raise OpError(f"the shape {list(b)} does not fit a list whose items are {list(a)}")
    return tuple(map(max, a, b))


def zeros_like(handle: Array) -> Array:
    """ZerosLike of a list."""
    items = list_in(handle)
    zeros = ((i, zeros_like(x) if _is_handle(x) else items.zeros(x.shape, x.dtype)) for i, x in items.entries())
    return handle_of(items.updated(zeros))


def add_n(*handles: Array) -> Array:
    """AddN of lists. An item that is not set counts as zeros."""
    return handle_of(reduce(_sum, map(list_in, handles)))


def _sum(a: TensorList, b: TensorList) -> TensorList:
    require(len(a) == len(b), f"lists of {len(a)} and {len(b)} items cannot be added")
    a, b = (a, b) if a.nbytes >= b.nbytes else (b, a)  # a loop's gradient adds one item at a time
    a = replace(a, item_shape=merged(a.item_shape, b.item_shape))
    return a.updated((index, plus(a[index], item)) for index, item in b.entries())


def plus(a: Array | None, b: Array) -> Array:
    if a is None:
        return b
    merged(a.shape, _typed(b, a.dtype).shape)
    return add_n(a, b) if _is_handle(a) else a + b


def _is_handle(item: Array) -> bool:
    return item.dtype == object and item.ndim == 0 and isinstance(item.item(), TensorList)


def _typed(item: Array, dtype: np.dtype[Any]) -> Array:
    if item.dtype != dtype:
        raise OpError(f"the list holds {item.dtype}, not {dtype}")
    return item


def _bytes_of(item: Array | None) -> int:
    return 0 if item is None else item.item().nbytes if _is_handle(item) else item.nbytes


def _with(node: Trie, shifts: Sequence[int], index: int, item: Array | None) -> Trie:
    """Only the nodes on the way to the item are copied."""
    key = index >> shifts[0] & 255
    return node | {key: _with(node.get(key, {}), shifts[1:], index, item) if shifts[0] else item}


def _entries(node: Trie, shifts: Sequence[int], start: int) -> Iterator[tuple[int, Array]]:
    for key, child in node.items():
        if shifts[0]:
            yield from _entries(child, shifts[1:], start | key << shifts[0])
        elif child is not None:
            yield start | key, child
