"""The part of the kernel language that a user's op is offered."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any

from flatlite.compiler.kernels.reduce import reduced
from flatlite.jit import functions
from flatlite.jit.language import Builder, Local
from flatlite.jit.memref import Index, Lanes, MemRef, Position, Subscript
from flatlite.jit.values import Numeric, Value
from flatlite.schema.model import Shape


class KernelTensor:
    """A dense array of an op. Subscripts are not checked when the kernel runs."""

    def __init__(self, array: MemRef) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.size = prod(array.shape)

    @property
    def flat(self) -> "KernelTensor":
        array = self._array
        return KernelTensor(MemRef(array.k, array.base, array.dtype, (self.size,), (1,), array.offset))

    def __getitem__(self, subscript: Subscript) -> Value:
        return self._array[subscript]

    def __setitem__(self, subscript: Subscript, value: Numeric) -> None:
        self._array[subscript] = value


class Language:
    def __init__(self, k: Builder) -> None:
        self._k = k

    def lanes(self, extent: int) -> Iterator[Lanes]:
        return self._k.lanes(int(extent))

    def grid(self, shape: Shape) -> Iterator[tuple[Index, ...]]:
        return self._k.grid(tuple(shape))

    def loop(self, start: Position, stop: Position | None = None) -> AbstractContextManager[Index]:
        return self._k.loop(start, stop)

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self._k.when(_scalar(condition))

    def require(self, condition: Value, culprit: Value | None = None) -> None:
        self._k.require(_scalar(condition), culprit)

    def variable(self, value: Value) -> Local:
        return self._k.variable(value)

    def constant(self, number: float, dtype: Any) -> Value:
        return self._k.constant(number, dtype)

    def select(self, condition: Value, if_true: Numeric, if_false: Numeric) -> Value:
        return self._k.select(condition, if_true, if_false)

    def maximum(self, a: Numeric, b: Numeric) -> Value:
        return self._k.maximum(a, b)

    def minimum(self, a: Numeric, b: Numeric) -> Value:
        return self._k.minimum(a, b)

    def sqrt(self, x: Value) -> Value:
        return self._k.sqrt(_float32(x))

    def exp(self, x: Value) -> Value:
        return functions.exp(self._k, _float32(x))

    def log(self, x: Value) -> Value:
        return functions.log(self._k, _float32(x))

    def tanh(self, x: Value) -> Value:
        return functions.tanh(self._k, _float32(x))

    def sum(self, x: KernelTensor, position: Sequence[Position] = ()) -> Value:
        """Of `x[*position]`, whose remaining axes are all added up."""
        return reduced(self._k, x._array.at(*position), "sum", x.dtype)

    def max(self, x: KernelTensor, position: Sequence[Position] = ()) -> Value:
        return reduced(self._k, x._array.at(*position), "max", x.dtype)


def _scalar(condition: Value) -> Value:
    if condition.lanes or condition.dtype != bool:
        raise TypeError("a branch needs one boolean; for vectors, use k.select")
    return condition


def _float32(x: Value) -> Value:
    if x.dtype != "float32":
        raise TypeError(f"expected float32, not {x.dtype}: use astype")
    return x
