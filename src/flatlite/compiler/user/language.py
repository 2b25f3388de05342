"""What a user's `kernel` method is given: `k`, which is a `Language`, its tensors, and the variables that it makes."""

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
    position_of,
    unwrapped,
)
from flatlite.jit import functions
from flatlite.jit.language import Builder
from flatlite.jit.memref import Lanes, MemRef
from flatlite.jit.values import Value

KERNEL_FRAME = 2  # how far up the stack the user's kernel is from a context manager's generator


class KernelTensor:
    """An input, output, scratch or state of an op, as its kernel sees it: a dense array to load from and store to.

    A subscript with the lanes of `k.lanes` gives a vector, and any other a scalar. Subscripts are not checked when the
    kernel runs.
    """

    def __init__(self, array: MemRef, name: str, parallel: ParallelLoop) -> None:
        self._array = array
        self._name = name  # for messages, and for the parallel loop to know it by
        self._parallel = parallel
        self.shape = array.shape
        self.dtype = array.dtype
        self.size = prod(array.shape)

    @property
    def flat(self) -> "KernelTensor":
        """The same elements along one axis."""
        array = self._array
        flat = MemRef(array.k, array.base, array.dtype, (self.size,), (1,), array.offset)
        return KernelTensor(flat, self._name, self._parallel)

    def __getitem__(self, subscript: Any) -> KernelValue:
        parts = subscript if isinstance(subscript, tuple) else (subscript,)
        return KernelValue(self._array[self._positions(parts)], count_of(*parts), lifetimes(*parts))

    def __setitem__(self, subscript: Any, value: KernelNumber) -> None:
        parts = subscript if isinstance(subscript, tuple) else (subscript,)
        stored = unwrapped(value) if count_of(*parts) else _scalar(value, "one element", "k.sum, k.max or k.min")
        self._array[self._positions(parts, writes=True)] = stored

    def __iter__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("Python and NumPy cannot read a kernel's tensor: use x[i, columns], k.sum(x) or k.max(x)")

    __array__ = __iter__

    def _positions(self, parts: Sequence[KernelNumber], *, writes: bool = False) -> tuple[Any, ...]:
        """The JIT's subscript for the parts of a user's. It also reports the access to the parallel loop."""
        positions = tuple(map(position_of, parts))
        if sum(isinstance(position, Lanes) for position in positions) > 1:
            raise TypeError("only one subscript can be the lanes of k.lanes: use k.loop for the others")
        self._parallel.touch(self._name, self.shape, parts, writes=writes)
        return positions


class KernelVariable:
    """What `k.variable` makes: a `value` that loops and branches may change.

    It keeps the type of its first value, and stays a scalar or a vector as that was.
    """

    def __init__(self, first: KernelValue, parallel: ParallelLoop) -> None:
        self._local = first.k.variable(unwrapped(first))
        self._first = first
        self._parallel = parallel
        self._made_under = parallel.indices  # None unless it was made inside the parallel loop

    @property
    def value(self) -> KernelValue:
        return KernelValue(self._local.value, self._first.count, self._first.lifetimes)

    @value.setter
    def value(self, new: KernelNumber) -> None:
        if self._parallel.indices is not self._made_under:
            raise TypeError(
                "a variable cannot pass from one iteration of a parallel loop to the next: make it in the loop"
            )
        if not self._first.k.is_in_scope(self._local):
            raise TypeError("a variable cannot change after the loop or k.when that made it: make it before that")
        instead = "k.sum, k.max or k.min, or make it with k.variable(0.0) inside the loop over lanes"
        self._local.value = unwrapped(new) if self._first.count else _scalar(new, "a scalar variable", instead)


class Language:
    """The `k` of a user's kernel: its loops, branches and functions. Each method emits code.

    It wraps the JIT's builder, and tracks which loops and branches are open around the code that is being written.
    """

    def __init__(self, k: Builder, parallel: ParallelLoop) -> None:
        self._k = k
        self._parallel = parallel
        self._open: list[KernelIndex | None] = []  # for each loop or branch around this place, its lanes if any

    def lanes(self, extent: int) -> Iterator[KernelIndex]:
        """A loop over `extent` positions, a vector at a time. The body is written again for a last, partial one."""
        for start, count in self._k.tiles(_extent(extent), self._k.target.lanes):
            yield from self._one_vector(KernelIndex(self._k, start, count), extent)

    def grid(self, shape: Shape) -> Iterator[tuple[KernelIndex, ...]]:
        """Nested loops over `shape`, which give a tuple of indices."""
        for position in self._k.grid([*map(_bound, shape)]):
            with self._inside():
                yield tuple(KernelIndex(self._k, index) for index in position)

    def parallel_lanes(self, extent: int) -> Iterator[KernelIndex]:
        """As `lanes`, with the iterations shared among threads."""
        for columns in self._outermost(self._parallel.lanes(_extent(extent))):
            yield from self._one_vector(columns, extent)

    def parallel_grid(self, shape: Shape) -> Iterator[tuple[KernelIndex, ...]]:
        """As `grid`, with the iterations shared among threads."""
        for position in self._outermost(self._parallel.grid(tuple(map(_extent, shape)))):
            with self._inside():
                yield position

    @contextmanager
    def loop(self, start: KernelNumber, stop: KernelNumber | None = None) -> Iterator[KernelIndex]:
        """A loop over `range(start, stop)`, or over `range(start)`. The bounds may be run-time values."""
        check_no_early_exit(sys._getframe(KERNEL_FRAME))
        first = _bound(start)
        end = None if stop is None else _bound(stop)
        with self._k.loop(first, end) as index, self._inside():
            yield KernelIndex(self._k, index)

    @contextmanager
    def when(self, condition: KernelValue) -> Iterator[None]:
        """A branch: the block runs only if the scalar `condition` holds."""
        check_no_early_exit(sys._getframe(KERNEL_FRAME))
        with self._k.when(_condition(condition, "k.select")), self._inside():
            yield

    def require(self, condition: KernelValue, culprit: KernelValue | None = None) -> None:
        """Stop the run with an `OpError`, which shows the integer `culprit`, unless the scalar `condition` holds."""
        number = None if culprit is None else _scalar(self._value(culprit), "a culprit", "k.max or k.min")
        self._parallel.require(_condition(condition, "k.min(condition)"), number)

    def variable(self, value: KernelNumber) -> KernelVariable:
        """Make a variable, which alone carries a value to the next iteration, or out of a loop or a branch.

        A Python number starts a vector inside a loop over lanes, and elsewhere a scalar.
        """
        first = self._value(value)
        lane_loops = [columns for columns in self._open if columns is not None]
        if lane_loops and not isinstance(value, KernelValue):
            innermost = lane_loops[-1]
            vector = first.emitted().spread(self._k.target.lanes)
            first = KernelValue(vector, innermost.count, innermost.lifetimes)
        return KernelVariable(first, self._parallel)

    def constant(self, number: float, dtype: Any) -> KernelValue:
        """A scalar of the given type."""
        return KernelValue(self._k.constant(number, dtype))

    def select(self, condition: KernelValue, if_true: KernelNumber, if_false: KernelNumber) -> KernelValue:
        """Choose lane by lane, as `np.where` does."""
        return applied(self._k.select, self._value(condition), self._value(if_true, beside=if_false), if_false)

    def maximum(self, a: KernelNumber, b: KernelNumber) -> KernelValue:
        """The larger, lane by lane, or NaN if either is."""
        check_fits(a, b)
        return applied(self._k.maximum, self._value(a, beside=b), b)

    def minimum(self, a: KernelNumber, b: KernelNumber) -> KernelValue:
        """The smaller, lane by lane, or NaN if either is."""
        check_fits(a, b)
        return applied(self._k.minimum, self._value(a, beside=b), b)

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
        """The sum of a vector's lanes, or of all of the tensor `x[*position]`. Of booleans, it is a count."""
        if isinstance(x, KernelValue) and x.dtype == bool:
            x = x.astype("int32")
        return self._reduced("sum", x, position)

    def max(self, x: KernelTensor | KernelValue, position: Sequence[KernelNumber] = ()) -> KernelValue:
        """The largest of a vector's lanes, or of all of the tensor `x[*position]`."""
        return self._reduced("max", x, position)

    def min(self, x: KernelTensor | KernelValue, position: Sequence[KernelNumber] = ()) -> KernelValue:
        """The smallest of a vector's lanes, or of all of the tensor `x[*position]`."""
        return self._reduced("min", x, position)

    def _reduced(self, how: str, x: KernelTensor | KernelValue, position: Sequence[KernelNumber]) -> KernelValue:
        """The scalar for `sum`, `max` or `min`, whichever `how` names. A vector's spare lanes are left out."""
        k = self._k
        if isinstance(x, KernelTensor) and isinstance(position, Sequence) and not count_of(*position):
            rest = x._array.at(*x._positions(position))
            dtype = np.dtype(np.int32) if how == "sum" and x.dtype == bool else x.dtype
            if not rest.shape:
                return KernelValue(rest[()].astype(dtype))
            return KernelValue(reduced(k, rest, how, dtype))
        if not isinstance(x, KernelValue) or not isinstance(position, Sequence) or position:
            raise TypeError(
                f"k.{how} takes one vector, or a tensor and a tuple of its first indices; "
                "for two values, use +, k.maximum or k.minimum"
            )
        if not x.count:
            return x
        vector = unwrapped(x)
        if x.count < vector.lanes:
            vector = k.select(k.mask(k.span(0, x.count)), vector, identity(how, x.dtype))
        return KernelValue(k.fold(combiner(k, how), vector), 0, x.lifetimes)

    def _of_float(self, function: Callable[[Builder, Value], Value], x: KernelNumber) -> KernelValue:
        """Apply one of the JIT's functions to `x`, which must be a float32 value or a Python number."""
        return applied(lambda value: function(self._k, float32(value)), self._value(x, beside=0.0))

    def _value(self, x: Any, beside: KernelNumber = False) -> Any:
        """`x` as a kernel's value, unless there is a value `beside` it from which it can take its type later.

        A Python number becomes a float32, an int32 or a bool, by NumPy's promotion with the number `beside` it.
        """
        if isinstance(x, KernelValue) or isinstance(beside, KernelValue):
            return x
        kind = np.result_type(unwrapped(x), unwrapped(beside)).kind
        return self.constant(unwrapped(x), {"f": "float32", "b": "bool"}.get(kind, "int32"))

    def _one_vector(self, columns: KernelIndex, extent: int) -> Iterator[KernelIndex]:
        """Yield the lanes for one copy of a loop's body, and afterwards expire the values that depend on them."""
        lifetime = VectorLifetime()
        columns.lifetimes = frozenset([lifetime])
        with self._inside(columns):
            yield columns
        lifetime.is_over = columns.count < extent  # a vector that covers the whole extent may be used afterwards

    @contextmanager
    def _inside(self, columns: KernelIndex | None = None) -> Iterator[None]:
        """Record that a loop or a branch is open while its body is written. `columns` are its lanes, if it has any.

        There is no `finally`: a loop that Python leaves early stays open, which `_check_closed` reports.
        """
        self._open.append(columns)
        yield
        self._open.pop()

    def _check_closed(self) -> None:
        """Refuse a finished kernel that left one of its `for` loops early."""
        if self._open:
            raise TypeError("a kernel cannot leave a loop with break or return: put the rest of its body in k.when")

    def _outermost(self, loop: Iterator[Any]) -> Iterator[Any]:
        """Return `loop`, after checking that no other loop or branch is open around it."""
        if self._open:
            raise TypeError("a parallel loop cannot be inside another loop or k.when")
        return loop


def _scalar(x: KernelNumber, what: str, instead: str) -> Any:
    """The JIT's value for `x`, which must not be a vector. `what` and `instead` complete the error's message."""
    if count_of(x):
        raise TypeError(f"{what} cannot take a vector: use {instead}")
    return unwrapped(x)


def _extent(size: int) -> int:
    """A loop's constant extent. As for `range`, a negative one gives no iterations."""
    return max(int(size), 0)


def _bound(x: KernelNumber) -> Any:
    """The JIT's position for a loop's bound, which may be a run-time scalar."""
    position = position_of(x)
    if isinstance(position, Lanes):
        raise TypeError("a loop's bounds are scalars, not lanes")
    return position


def _condition(condition: KernelValue, instead: str) -> Value:
    """Check the condition that a user gave to `k.when` or `k.require`, and unwrap it to the JIT's value.

    It must be a scalar boolean that the kernel computes. `instead` is what the error suggests for a vector.
    """
    is_scalar = isinstance(condition, KernelValue) and condition.count == 0  # a vector counts its lanes in use
    if not is_scalar or condition.dtype != bool:
        raise TypeError(f"a condition is one boolean of the kernel's: use {instead} for a vector, and `if` for a bool")
    return unwrapped(condition)  # type: ignore[no-any-return]
