"""The part of the kernel language that a user's op is offered."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any, NoReturn

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.compiler.kernels.reduce import combiner, identity, reduced
from flatlite.compiler.user.early_exits import check_no_early_exit
from flatlite.compiler.user.parallel_loop import ParallelLoop
from flatlite.compiler.user.values import (
    KernelIndex,
    KernelNumber,
    KernelValue,
    VectorLifetime,
    applied,
    check_fits,
    count_of,
    float32,
    lifetimes,
    plain,
    position_of,
)
from flatlite.jit import functions
from flatlite.jit.language import Builder
from flatlite.jit.memref import Lanes, MemRef
from flatlite.jit.values import Value

KERNEL_FRAME = 2  # how far up the stack the user's kernel is from a context manager's generator


class KernelTensor:
    """A dense array of an op. Subscripts are not checked when the kernel runs."""

    def __init__(self, array: MemRef, name: str, turns: ParallelLoop) -> None:
        self._array, self._name, self._turns = array, name, turns
        self.shape, self.dtype, self.size = array.shape, array.dtype, prod(array.shape)

    @property
    def flat(self) -> "KernelTensor":
        array = self._array
        flat = MemRef(array.k, array.base, array.dtype, (self.size,), (1,), array.offset)
        return KernelTensor(flat, self._name, self._turns)

    def __getitem__(self, subscript: Any) -> KernelValue:
        parts = subscript if isinstance(subscript, tuple) else (subscript,)
        return KernelValue(self._array[self._positions(parts)], count_of(*parts), lifetimes(*parts))

    def __setitem__(self, subscript: Any, value: KernelNumber) -> None:
        parts = subscript if isinstance(subscript, tuple) else (subscript,)
        stored = plain(value) if count_of(*parts) else _scalar(value, "one element", "k.sum, k.max or k.min")
        self._array[self._positions(parts, writes=True)] = stored

    def __iter__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("Python and NumPy cannot read a kernel's tensor: use x[i, columns], k.sum(x) or k.max(x)")

    __array__ = __iter__

    def _positions(self, parts: Sequence[KernelNumber], *, writes: bool = False) -> tuple[Any, ...]:
        positions = tuple(map(position_of, parts))
        if sum(isinstance(position, Lanes) for position in positions) > 1:
            raise TypeError("only one subscript can be the lanes of k.lanes: use k.loop for the others")
        self._turns.touch(self._name, self.shape, parts, writes=writes)
        return positions


class KernelVariable:
    """A value that loops and branches may change."""

    def __init__(self, first: KernelValue, turns: ParallelLoop) -> None:
        self._local, self._first = first.k.variable(plain(first)), first
        self._turns, self._turn = turns, turns.own

    @property
    def value(self) -> KernelValue:
        return KernelValue(self._local.value, self._first.count, self._first.lifetimes)

    @value.setter
    def value(self, new: KernelNumber) -> None:
        if self._turns.own is not self._turn:
            raise TypeError("a variable cannot pass from one turn of a parallel loop to the next: make it in the loop")
        if not self._first.k.is_in_scope(self._local):
            raise TypeError("a variable cannot change after the loop or k.when that made it: make it before that")
        instead = "k.sum, k.max or k.min, or make it with k.variable(0.0) inside the loop over lanes"
        self._local.value = plain(new) if self._first.count else _scalar(new, "a scalar variable", instead)


class Language:
    def __init__(self, k: Builder, turns: ParallelLoop) -> None:
        self._k, self._turns = k, turns
        self._open: list[KernelIndex | None] = []  # for each loop or branch around this place, its lanes if any

    def lanes(self, extent: int) -> Iterator[KernelIndex]:
        for start, count in self._k.tiles(_extent(extent), self._k.target.lanes):
            yield from self._one_vector(KernelIndex(self._k, start, count), extent)

    def grid(self, shape: Shape) -> Iterator[tuple[KernelIndex, ...]]:
        for position in self._k.grid([*map(_bound, shape)]):
            with self._inside():
                yield tuple(KernelIndex(self._k, index) for index in position)

    def parallel_lanes(self, extent: int) -> Iterator[KernelIndex]:
        for columns in self._outermost(self._turns.lanes(_extent(extent))):
            yield from self._one_vector(columns, extent)

    def parallel_grid(self, shape: Shape) -> Iterator[tuple[KernelIndex, ...]]:
        for position in self._outermost(self._turns.grid(tuple(map(_extent, shape)))):
            with self._inside():
                yield position

    @contextmanager
    def loop(self, start: KernelNumber, stop: KernelNumber | None = None) -> Iterator[KernelIndex]:
        check_no_early_exit(sys._getframe(KERNEL_FRAME))
        with self._k.loop(_bound(start), None if stop is None else _bound(stop)) as index, self._inside():
            yield KernelIndex(self._k, index)

    @contextmanager
    def when(self, condition: KernelValue) -> Iterator[None]:
        check_no_early_exit(sys._getframe(KERNEL_FRAME))
        with self._k.when(_condition(condition, "k.select")), self._inside():
            yield

    def require(self, condition: KernelValue, culprit: KernelValue | None = None) -> None:
        number = None if culprit is None else _scalar(self._value(culprit), "a culprit", "k.max or k.min")
        self._turns.require(_condition(condition, "k.min(condition)"), number)

    def variable(self, value: KernelNumber) -> KernelVariable:
        """A Python number starts a vector inside a loop over lanes, and elsewhere a scalar."""
        first = self._value(value)
        if first is not value and (around := [columns for columns in self._open if columns is not None]):
            first = KernelValue(first.emitted().spread(self._k.target.lanes), around[-1].count, around[-1].lifetimes)
        return KernelVariable(first, self._turns)

    def constant(self, number: float, dtype: Any) -> KernelValue:
        return KernelValue(self._k.constant(number, dtype))

    def select(self, condition: KernelValue, if_true: KernelNumber, if_false: KernelNumber) -> KernelValue:
        return applied(self._k.select, self._value(condition), self._value(if_true, if_false), if_false)

    def maximum(self, a: KernelNumber, b: KernelNumber) -> KernelValue:
        check_fits(a, b)
        return applied(self._k.maximum, self._value(a, b), b)

    def minimum(self, a: KernelNumber, b: KernelNumber) -> KernelValue:
        check_fits(a, b)
        return applied(self._k.minimum, self._value(a, b), b)

    def sqrt(self, x: KernelValue) -> KernelValue:
        return self._of_float(Builder.sqrt, x)

    def exp(self, x: KernelValue) -> KernelValue:
        return self._of_float(functions.exp, x)

    def log(self, x: KernelValue) -> KernelValue:
        return self._of_float(functions.log, x)

    def tanh(self, x: KernelValue) -> KernelValue:
        return self._of_float(functions.tanh, x)

    def sin(self, x: KernelValue) -> KernelValue:
        return self._of_float(partial(functions.sine, quarter_turns=0), x)

    def cos(self, x: KernelValue) -> KernelValue:
        return self._of_float(partial(functions.sine, quarter_turns=1), x)

    def floor(self, x: KernelValue) -> KernelValue:
        return self._of_float(lambda k, value: k.standard("floor", value), x)

    def ceil(self, x: KernelValue) -> KernelValue:
        return self._of_float(lambda k, value: k.standard("ceil", value), x)

    def sum(self, x: KernelTensor | KernelValue, position: Sequence[KernelNumber] = ()) -> KernelValue:
        """Of a vector's lanes, or of `x[*position]`, whose remaining axes are all added up."""
        if isinstance(x, KernelValue) and x.dtype == bool:
            x = x.astype("int32")
        return self._reduced("sum", x, position)

    def max(self, x: KernelTensor | KernelValue, position: Sequence[KernelNumber] = ()) -> KernelValue:
        return self._reduced("max", x, position)

    def min(self, x: KernelTensor | KernelValue, position: Sequence[KernelNumber] = ()) -> KernelValue:
        return self._reduced("min", x, position)

    def _reduced(self, how: str, x: KernelTensor | KernelValue, position: Sequence[KernelNumber]) -> KernelValue:
        k = self._k
        if isinstance(x, KernelTensor) and isinstance(position, Sequence) and not count_of(*position):
            rest = x._array.at(*x._positions(position))
            dtype = np.dtype(np.int32) if how == "sum" and x.dtype == bool else x.dtype
            return KernelValue(reduced(k, rest, how, dtype) if rest.shape else rest[()].astype(dtype))
        if not isinstance(x, KernelValue) or not isinstance(position, Sequence) or position:
            raise TypeError(
                f"k.{how} takes one vector, or a tensor and a tuple of its first indices; "
                "for two values, use +, k.maximum or k.minimum"
            )
        if not x.count:
            return x
        vector = plain(x)
        if x.count < vector.lanes:
            vector = k.select(k.mask(k.span(0, x.count)), vector, identity(how, x.dtype))
        return KernelValue(k.fold(combiner(k, how), vector), 0, x.lifetimes)

    def _of_float(self, function: Callable[[Builder, Value], Value], x: KernelNumber) -> KernelValue:
        return applied(lambda value: function(self._k, float32(value)), self._value(x, 0.0))

    def _value(self, x: Any, beside: KernelNumber = False) -> Any:
        """A Python number is a float32, an int32 or a bool, unless there is a value `beside` it to give it a type."""
        if isinstance(x, KernelValue) or isinstance(beside, KernelValue):
            return x
        kind = np.result_type(plain(x), plain(beside)).kind
        return self.constant(plain(x), {"f": "float32", "b": "bool"}.get(kind, "int32"))

    def _one_vector(self, columns: KernelIndex, extent: int) -> Iterator[KernelIndex]:
        columns.lifetimes = frozenset([lifetime := VectorLifetime()])
        with self._inside(columns):
            yield columns
        lifetime.is_over = columns.count < extent

    @contextmanager
    def _inside(self, columns: KernelIndex | None = None) -> Iterator[None]:
        """A loop that Python leaves early is never closed, which `_check_closed` reports."""
        self._open.append(columns)
        yield
        self._open.pop()

    def _check_closed(self) -> None:
        if self._open:
            raise TypeError("a kernel cannot leave a loop with break or return: put the rest of its body in k.when")

    def _outermost(self, loop: Iterator[Any]) -> Iterator[Any]:
        if self._open:
            raise TypeError("a parallel loop cannot be inside another loop or k.when")
        return loop


def _scalar(x: KernelNumber, what: str, instead: str) -> Any:
    if count_of(x):
        raise TypeError(f"{what} cannot take a vector: use {instead}")
    return plain(x)


def _extent(size: int) -> int:
    """As for `range`, a negative one gives no turns."""
    return max(int(size), 0)


def _bound(x: KernelNumber) -> Any:
    if isinstance(position := position_of(x), Lanes):
        raise TypeError("a loop's bounds are scalars, not lanes")
    return position


def _condition(condition: KernelValue, instead: str) -> Value:
    if not isinstance(condition, KernelValue) or condition.count or condition.dtype != bool:
        raise TypeError(f"a condition is one boolean of the kernel's: use {instead} for a vector, and `if` for a bool")
    return plain(condition)  # type: ignore[no-any-return]
