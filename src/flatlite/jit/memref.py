"""Memory in a kernel: arrays that know their strides, and the indices that address them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Union

import numpy as np
from numpy.typing import DTypeLike

from flatlite.jit.operations import Operations
from flatlite.jit.targets import Target
from flatlite.jit.text import FunctionText
from flatlite.jit.values import BOOL, I32, I64, Numeric, Value, llvm_type

Position = Union["Index", Value, int]
Size = int | Value  # an extent or a stride, which may be known only at run time
BYTE = np.dtype(np.uint8)
MAX_SHUFFLED_STRIDE = 4  # up to here, a strided load reads the elements in between too, and shuffles them out


class Index:
    """An affine expression: a sum of run-time integers, each with a constant factor, plus a constant.

    It stays a sum until it is used, so addresses that differ by a constant share all of their arithmetic. `terms` holds
    each int64 value with its factor, under the value's code.
    """

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[str, tuple[Value, int]], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    @classmethod
    def of(cls, position: Position) -> "Index":
        """Any position as an index."""
        if isinstance(position, Value):
            wide = position.astype(I64)
            return cls({wide.code: (wide, 1)})
        return position if isinstance(position, Index) else cls({}, int(position))

    def __add__(self, other: Position) -> "Index":
        """The sum, with like terms combined and those that cancel dropped. It emits no addition."""
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        other = Index.of(other)
        terms = dict(self.terms)
        for code, (value, factor) in other.terms.items():
            _, own_factor = terms.pop(code, (value, 0))
            total = own_factor + factor
            if total:
                terms[code] = value, total
        return Index(terms, self.constant + other.constant)

    def __mul__(self, scale: int) -> "Index":
        terms = {code: (value, factor * scale) for code, (value, factor) in self.terms.items() if scale}
        return Index(terms, self.constant * scale)

    def __sub__(self, other: Position) -> "Index":
        return self + Index.of(other) * -1

    __radd__ = __add__
    __rmul__ = __mul__


class Lanes(NamedTuple):
    """A subscript that selects a vector: `count` neighbouring positions from `start`, held in `width` lanes.

    Where the count is less than the width, a store leaves out the spare lanes.
    """

    start: Index
    count: Size  # type: ignore[assignment]
    width: int

    def part(self, first: int, width: int) -> "Lanes":
        """The `width` lanes from lane `first` on. A run-time count may come out less than 0 or more than the width."""
        rest = self.count - first if first else self.count
        count = min(width, rest) if isinstance(rest, int) else rest
        return Lanes(self.start + first, count, width)


Subscript = Position | Lanes | tuple[Position | Lanes, ...]


class Addressing(Operations):
    """The layer of the kernel builder that computes addresses and masks, which is what a `MemRef` needs of it.

    LLVM's optimiser is not run, so this class eliminates common subexpressions itself: an address is worked out once
    for all the blocks inside its own.
    """

    def __init__(self, emit: FunctionText, target: Target) -> None:
        super().__init__(emit, target)
        self._known: dict[Any, Any] = {}  # what was computed in the blocks that enclose this one

    def number(self, position: Position) -> Value:
        """Emit the sum that a position stands for, as an int64."""
        index = Index.of(position)
        parts = [value if factor == 1 else value * factor for value, factor in index.terms.values()]
        if index.constant or not parts:
            parts.append(self.constant(index.constant, I64))
        return sum(parts[1:], parts[0])

    def times(self, position: Position, size: Size) -> Index:
        """A position times a size. With a run-time size, each term's product is emitted once and then reused."""
        index = Index.of(position)
        if isinstance(size, int):
            return index * size
        product = Index.of(size) * index.constant
        for code, (value, factor) in index.terms.items():
            term = self.remembered((code, "*", size.code), partial(value.__mul__, size))
            product += Index.of(term) * factor
        return product

    def mask(self, *spans: Lanes) -> Value:
        """A vector of bools for the spans, end to end, that is true in each lane that holds a position."""
        if all(isinstance(span.count, int) for span in spans):
            flags: list[Any] = [lane < span.count for span in spans for lane in range(span.width)]
            return self.numbers(flags, BOOL)
        return self.joined([self._run_time_mask(span.count, span.width) for span in spans])

    def _run_time_mask(self, count: Any, width: int) -> Value:
        """A vector of `width` bools whose first `count` are true, where the count is a `Value`."""
        return self.remembered((count.code, "mask", width), lambda: self.iota(width) < count.astype(I32))

    def address(self, base: str, offset: Index) -> str:
        """The pointer `offset` bytes after `base`.

        The terms are added one at a time and the constant last, so offsets that start alike share those additions.
        """
        steps: list[tuple[Any, Position]] = []
        for code, (value, factor) in offset.terms.items():
            steps.append(((code, factor), Index({code: (value, factor)})))
        if offset.constant:
            steps.append((offset.constant, offset.constant))

        pointer = base
        for key, step in steps:
            if (pointer, key) not in self._known:
                distance = self.number(step)
                self._known[pointer, key] = self.emit.value(f"getelementptr i8, ptr {pointer}, {distance.typed}")
            pointer = self._known[pointer, key]
        return pointer

    def remembered(self, key: object, make: Callable[[], Value]) -> Value:
        """What `make` emits, unless it already did so in a block that encloses this one."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]  # type: ignore[no-any-return]


def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that holds a value in memory. A bool has one bit in LLVM, and a byte in NumPy."""
    return BYTE if dtype == BOOL else dtype


class MemRef:
    """A strided array in a kernel's memory. Reading a subscript emits a load, and assigning to one emits a store.

    Subscripts give a scalar, or a vector if one of them is `Lanes`; `at` and `part` give a smaller array. Extents and
    strides are `Size`s, and no subscript is checked against its extent. A bool is stored as a byte.
    """

    def __init__(
        self,
        k: Addressing,
        base: str,
        dtype: DTypeLike,
        shape: tuple[Any, ...],
        strides: tuple[Size, ...],
        offset: Position = 0,
    ) -> None:
        self.k = k
        self.base = base  # the code of a pointer
        self.dtype = np.dtype(dtype)
        self.shape = shape
        self.strides = strides  # in elements
        self.offset = Index.of(offset)  # in bytes

    def at(self, *positions: Position) -> "MemRef":
        """The rest of the array, once its leading axes are fixed."""
        count = len(positions)
        return MemRef(self.k, self.base, self.dtype, self.shape[count:], self.strides[count:], self._offset(positions))

    def part(self, corner: Sequence[Position], shape: tuple[Size, ...]) -> "MemRef":
        """The window of the given shape that starts at `corner`."""
        return MemRef(self.k, self.base, self.dtype, shape, self.strides, self._offset(corner))

    def strided(self, strides: Sequence[Size]) -> "MemRef":
        """An array with the same start and other strides. Its extents are given as 0, for unknown."""
        return MemRef(self.k, self.base, self.dtype, (0,) * len(strides), tuple(strides), self.offset)

    def _offset(self, positions: Sequence[Position]) -> Index:
        """The byte offset from `base` at the given positions along the leading axes."""
        offset = self.offset
        for position, stride in zip(positions, self.strides, strict=False):
            if not isinstance(stride, int):
                offset += self.k.times(position, stride) * self.dtype.itemsize
            elif stride:
                scale = stride * self.dtype.itemsize
                offset += position * scale if isinstance(position, int) else Index.of(position) * scale
        return offset

    def locate(self, subscript: Subscript) -> tuple[Index, Lanes | None, Size]:
        """A subscript's first element as a byte offset, its lanes if it has any, and the stride between them."""
        parts = subscript if type(subscript) is tuple else (subscript,)  # not isinstance, since `Lanes` is a tuple too
        if len(parts) != len(self.shape):
            raise IndexError(f"an array of shape {self.shape} needs {len(self.shape)} subscripts, not {len(parts)}")
        offset = self._offset([part.start if isinstance(part, Lanes) else part for part in parts])  # type: ignore[misc]
        for part, stride in zip(parts, self.strides, strict=True):
            if isinstance(part, Lanes):
                return offset, part, stride
        return offset, None, 0

    def pointer(self, *positions: Position) -> str:
        """The code of a pointer to the element at the given positions along the leading axes."""
        return self.k.address(self.base, self._offset(positions))

    def __getitem__(self, subscript: Subscript) -> Value:
        return self.load(subscript)

    def load(self, subscript: Subscript, dtype: DTypeLike | None = None, *, once: bool = False) -> Value:
        """Load a scalar or a vector.

        `dtype` reads the bytes as another type. With `once`, an earlier load of the same place is reused.
        """
        offset, lanes, stride = self.locate(subscript)
        loaded_type = np.dtype(self.dtype if dtype is None else dtype)
        load = partial(self._load, offset, lanes, stride, loaded_type)
        if not once:
            return load()
        sizes = (stride,) if lanes is None else (stride, lanes.count, lanes.width)
        size_keys = [size.code if isinstance(size, Value) else size for size in sizes]
        address = self.k.address(self.base, offset)
        return self.k.remembered((address, *size_keys, loaded_type), load)

    def hidden_alias(self) -> "MemRef":
        """This array at an address that LLVM cannot see is the same, so that it merges no loads of the two."""
        base = self.k.emit.value(f'call ptr asm sideeffect "", "=r,0"(ptr {self.pointer()})')
        return MemRef(self.k, base, self.dtype, self.shape, self.strides)

    def _load(self, offset: Index, lanes: Lanes | None, stride: Size, dtype: np.dtype[Any]) -> Value:
        """Emit the form of load that suits the count and the stride. None reads beyond the first and last elements."""
        k = self.k
        stored = _stored_dtype(dtype)

        def read(distance: Position, count: int = 0) -> Value:
            pointer = k.address(self.base, offset + Index.of(distance) * dtype.itemsize)
            return Value(k, k.emit.value(f"load {llvm_type(stored, count)}, ptr {pointer}, align 1"), stored, count)

        if lanes is None:
            return read(0).astype(dtype)
        _, count, width = lanes
        step = stride if isinstance(stride, int) else None
        if step == 0:
            value = read(0).spread(width)
        elif not isinstance(count, int) or (step == 1 and count < width and k.target.has_masks):
            zero = k.constant(0, stored, width)
            place = self._place(offset, lanes, stride)
            value = k.masked("load" if step == 1 else "gather", zero, place, k.mask(lanes), zero)
        elif step and abs(step) <= MAX_SHUFFLED_STRIDE and (step == 1 or count > 2):
            # One load of the whole stretch, then a shuffle. The lane just past the stretch is a zero, for spare lanes.
            lowest = min(0, step * (count - 1))
            stretch = abs(step) * (count - 1) + 1
            order = [lane * step - lowest if lane < count else stretch for lane in range(width)]
            value = read(lowest, stretch).pick(order)
        else:
            scalars = [read(k.times(lane, stride)) for lane in range(count)]
            value = k.vector(scalars, width)
        return value.astype(dtype)

    def _place(self, offset: Index, lanes: Lanes, stride: Size) -> tuple[str, str]:
        """The address operand of a masked access: one pointer if the elements are neighbours, or else one for each."""
        start = self.k.address(self.base, offset)
        if isinstance(stride, int) and stride == 1:
            return "ptr", start
        return self._pointers(start, self.k.iota(lanes.width).astype(I64) * stride)

    def _pointers(self, start: str, indices: Value) -> tuple[str, str]:
        """The type and code of a vector of pointers, to the elements at `indices` from `start`."""
        element = llvm_type(_stored_dtype(self.dtype))
        code = self.k.emit.value(f"getelementptr {element}, ptr {start}, {indices.typed}")
        return f"<{indices.lanes} x ptr>", code

    def __setitem__(self, subscript: Subscript, operand: Numeric) -> None:
        k = self.k
        offset, lanes, stride = self.locate(subscript)
        value = operand if isinstance(operand, Value) else k.constant(operand, self.dtype)
        if value.dtype != self.dtype:
            raise TypeError(f"a {value.dtype} value cannot be stored in a {self.dtype} array without astype")
        value = value.astype(_stored_dtype(self.dtype))
        self._store(offset, lanes, stride, value.spread(lanes.width if lanes else 0))

    def _store(self, offset: Index, lanes: Lanes | None, stride: Size, value: Value) -> None:
        """Emit the form of store that suits the count and the stride. None writes the spare lanes."""
        k = self.k

        def write(part: Value, distance: Position = 0) -> None:
            pointer = k.address(self.base, offset + Index.of(distance) * self.dtype.itemsize)
            k.emit.do(f"store {part.typed}, ptr {pointer}, align 1")

        if lanes is None:
            write(value)
            return
        _, count, width = lanes
        is_dense = isinstance(stride, int) and stride == 1
        if not isinstance(count, int):
            access = "store" if is_dense else "scatter"
            k.masked(access, value, value, self._place(offset, lanes, stride), k.mask(lanes))
        elif not is_dense or count == 1:  # LLVM makes a masked, narrowing store of one lane write four bytes
            for lane in range(count):
                write(value[lane], k.times(lane, stride))
        elif count < width and k.target.has_masks and (count < 4 or count.bit_count() > 1):
            k.masked("store", value, value, self._place(offset, lanes, stride), k.mask(lanes))
        else:  # a whole vector, a power of two from four lanes up, or a target without cheap masks
            write(value.pick(range(count)))

    def take(self, indices: Value, mask: Value) -> Value:
        """A gather: the elements at `indices` where the mask is true. Other indices need not be in range."""
        if not self.k.target.has_gather and mask.is_constant:  # LLVM would work the addresses out as a vector first
            in_range = self.k.select(mask, indices.astype(I32), 0)
            row = self.strided([1])
            return self.k.vector([row[in_range[lane]] for lane in range(indices.lanes)], indices.lanes)
        zero = self.k.constant(0, _stored_dtype(self.dtype), indices.lanes)
        pointers = self._pointers(self.pointer(), indices.astype(I32))
        return self.k.masked("gather", zero, pointers, mask, zero).astype(self.dtype)
