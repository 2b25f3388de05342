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


class Index:
    """A sum of run-time integers, each with a constant factor, plus a constant.

    It stays a sum until it is used, so addresses that differ by a constant share all of their arithmetic.
    """

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[str, tuple[Value, int]], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    @classmethod
    def of(cls, position: Position) -> "Index":
        if isinstance(position, Value):
            wide = position.astype(I64)
            return cls({wide.code: (wide, 1)})
        return position if isinstance(position, Index) else cls({}, int(position))

    def __add__(self, other: Position) -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        other, terms = Index.of(other), dict(self.terms)
        for code, (value, factor) in other.terms.items():
            if total := factor + terms.pop(code, (value, 0))[1]:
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
    """`count` neighbouring positions, held in a vector of `width` lanes. A store leaves out the spare ones."""

    start: Index
    count: Size  # type: ignore[assignment]
    width: int

    def part(self, first: int, width: int) -> "Lanes":
        """A run-time count may be less than 0 or more than the width."""
        rest = self.count - first if first else self.count
        return Lanes(self.start + first, min(width, rest) if isinstance(rest, int) else rest, width)


Subscript = Position | Lanes | tuple[Position | Lanes, ...]


class Addressing(Operations):
    """What a `MemRef` needs of its builder. An address is worked out once for all the blocks inside its own."""

    def __init__(self, emit: FunctionText, target: Target) -> None:
        super().__init__(emit, target)
        self._known: dict[Any, Any] = {}  # what was computed in the blocks that enclose this one

    def number(self, position: Position) -> Value:
        """An index as a 64-bit value."""
        index = Index.of(position)
        parts = [value if factor == 1 else value * factor for value, factor in index.terms.values()]
        if index.constant or not parts:
            parts.append(self.constant(index.constant, I64))
        return sum(parts[1:], parts[0])

    def times(self, position: Position, size: Size) -> Index:
        """The product, whose terms each take one multiplication for all that share them."""
        index = Index.of(position)
        if isinstance(size, int):
            return index * size
        product = Index.of(size) * index.constant
        for code, (value, factor) in index.terms.items():
            product += Index.of(self.remembered((code, "*", size.code), partial(value.__mul__, size))) * factor
        return product

    def mask(self, *spans: Lanes) -> Value:
        """True in the lanes that hold a position."""
        counts: list[Any] = [(span.count, span.width) for span in spans]
        if all(isinstance(count, int) for count, _ in counts):
            return self.numbers([lane < count for count, width in counts for lane in range(width)], BOOL)
        return self.joined([self._mask(span.count, span.width) for span in spans])

    def _mask(self, count: Any, width: int) -> Value:
        return self.remembered((count.code, "mask", width), lambda: self.iota(width) < count.astype(I32))

    def address(self, base: str, offset: Index) -> str:
        steps: list[tuple[Any, Position]] = [
            ((code, term[1]), Index({code: term})) for code, term in offset.terms.items()
        ]
        for key, step in [*steps, (offset.constant, offset.constant)] if offset.constant else steps:
            if (base, key) not in self._known:
                self._known[base, key] = self.emit.value(f"getelementptr i8, ptr {base}, {self.number(step).typed}")
            base = self._known[base, key]
        return base

    def remembered(self, key: object, make: Callable[[], Value]) -> Value:
        """What `make` emits, unless it already did so in a block that encloses this one."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]  # type: ignore[no-any-return]


class MemRef:
    """Strided memory. Subscripts give a scalar, or a vector if one of them is `Lanes`; `at` gives a smaller array.

    Its extents and strides are `Size`s.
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
        self.k, self.base, self.dtype, self.shape, self.strides = k, base, np.dtype(dtype), shape, strides
        self.offset = Index.of(offset)  # in bytes; strides are in elements

    def at(self, *positions: Position) -> "MemRef":
        """The rest of the array, once its leading axes are fixed."""
        count = len(positions)
        return MemRef(self.k, self.base, self.dtype, self.shape[count:], self.strides[count:], self._offset(positions))

    def part(self, corner: Sequence[Position], shape: tuple[Size, ...]) -> "MemRef":
        return MemRef(self.k, self.base, self.dtype, shape, self.strides, self._offset(corner))

    def strided(self, strides: Sequence[Size]) -> "MemRef":
        """From the same start, with no extents."""
        return MemRef(self.k, self.base, self.dtype, (0,) * len(strides), tuple(strides), self.offset)

    def _offset(self, positions: Sequence[Position]) -> Index:
        offset = self.offset
        for position, stride in zip(positions, self.strides, strict=False):
            if not isinstance(stride, int):
                offset += self.k.times(position, stride) * self.dtype.itemsize
            elif stride:
                scale = stride * self.dtype.itemsize
                offset += position * scale if isinstance(position, int) else Index.of(position) * scale
        return offset

    def locate(self, subscript: Subscript) -> tuple[Index, Lanes | None, Size]:
        """The first element's byte offset, the lanes if there are any, and the stride between them."""
        parts = subscript if type(subscript) is tuple else (subscript,)
        if len(parts) != len(self.shape):
            raise IndexError(f"an array of shape {self.shape} needs {len(self.shape)} subscripts, not {len(parts)}")
        offset = self._offset([part.start if isinstance(part, Lanes) else part for part in parts])  # type: ignore[misc]
        for part, stride in zip(parts, self.strides, strict=True):
            if isinstance(part, Lanes):
                return offset, part, stride
        return offset, None, 0

    def pointer(self, *positions: Position) -> str:
        return self.k.address(self.base, self._offset(positions))

    def __getitem__(self, subscript: Subscript) -> Value:
        return self.load(subscript)

    def load(self, subscript: Subscript, dtype: DTypeLike | None = None, *, once: bool = False) -> Value:
        """`dtype` reads the bytes as another type. With `once`, an earlier load of the same place is reused."""
        offset, lanes, stride = self.locate(subscript)
        load = partial(self._load, offset, lanes, stride, np.dtype(self.dtype if dtype is None else dtype))
        if not once:
            return load()
        sizes = [size.code if isinstance(size, Value) else size for size in (stride, *(lanes or ())[1:])]
        return self.k.remembered((self.k.address(self.base, offset), *sizes, self.dtype), load)

    def _load(self, offset: Index, lanes: Lanes | None, stride: Size, dtype: np.dtype[Any]) -> Value:
        k, stored = self.k, BYTE if dtype == BOOL else dtype

        def read(step: Position, count: int = 0) -> Value:
            pointer = k.address(self.base, offset + Index.of(step) * dtype.itemsize)
            return Value(k, k.emit.value(f"load {llvm_type(stored, count)}, ptr {pointer}, align 1"), stored, count)

        if lanes is None:
            return read(0).astype(dtype)
        count, width, step = lanes.count, lanes.width, stride if isinstance(stride, int) else None
        if step == 0:
            value = read(0).spread(width)
        elif not isinstance(count, int) or (step == 1 and count < width and k.target.has_masks):
            zero, place = k.constant(0, stored, width), self._place(offset, lanes, stride)
            value = k.masked("load" if step == 1 else "gather", zero, place, k.mask(lanes), zero)
        elif step and abs(step) <= 4 and (step == 1 or count > 2):
            low, span = min(0, step * (count - 1)), abs(step) * (count - 1) + 1
            value = read(low, span).pick([i * step - low if i < count else span for i in range(width)])
        else:
            value = k.vector([read(k.times(i, stride)) for i in range(count)], width)
        return value.astype(dtype)

    def _place(self, offset: Index, lanes: Lanes, stride: Size) -> tuple[str, str]:
        """The address of neighbouring elements, or else that of each one."""
        start = self.k.address(self.base, offset)
        if isinstance(stride, int) and stride == 1:
            return "ptr", start
        return self._pointers(start, self.k.iota(lanes.width).astype(I64) * stride)

    def _pointers(self, start: str, indices: Value) -> tuple[str, str]:
        element = llvm_type(BYTE if self.dtype == BOOL else self.dtype)
        return f"<{indices.lanes} x ptr>", self.k.emit.value(f"getelementptr {element}, ptr {start}, {indices.typed}")

    def __setitem__(self, subscript: Subscript, operand: Numeric) -> None:
        k = self.k
        offset, lanes, stride = self.locate(subscript)
        value = operand if isinstance(operand, Value) else k.constant(operand, self.dtype)
        if value.dtype != self.dtype:
            raise TypeError(f"a {value.dtype} value cannot be stored in a {self.dtype} array without astype")
        value = value.astype(BYTE if self.dtype == BOOL else self.dtype).spread(lanes.width if lanes else 0)

        def write(part: Value, step: Position = 0) -> None:
            pointer = k.address(self.base, offset + Index.of(step) * self.dtype.itemsize)
            k.emit.do(f"store {part.typed}, ptr {pointer}, align 1")

        is_dense = isinstance(stride, int) and stride == 1
        if lanes is None:
            write(value)
        elif not isinstance(lanes.count, int):
            k.masked(
                "store" if is_dense else "scatter", value, value, self._place(offset, lanes, stride), k.mask(lanes)
            )
        elif not is_dense or lanes.count == 1:  # LLVM makes a masked, narrowing store of one lane write four bytes
            for lane in range(lanes.count):
                write(value[lane], k.times(lane, stride))
        elif lanes.count < lanes.width and k.target.has_masks and (lanes.count < 4 or lanes.count.bit_count() > 1):
            k.masked("store", value, value, self._place(offset, lanes, stride), k.mask(lanes))
        else:
            write(value.pick(range(lanes.count)))

    def take(self, indices: Value, mask: Value) -> Value:
        """`self[i]` where the mask is true. Other lanes need not be in range."""
        zero = self.k.constant(0, BYTE if self.dtype == BOOL else self.dtype, indices.lanes)
        found = self.k.masked("gather", zero, self._pointers(self.pointer(), indices.astype(I32)), mask, zero)
        return found.astype(self.dtype)
