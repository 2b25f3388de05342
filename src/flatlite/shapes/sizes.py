"""Sizes that are known to change from one allocation to the next. The compiler leaves them out of its kernels.

Such a size is a `Symbol` while a plan is traced. For a graph that cannot be traced it is a `Varying`, an `int` whose
mark follows it through arithmetic. That is only a hint: a size that loses it costs a compile, and one that gains it a
little speed, but no result depends on it.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.shapes.symbols import Symbol, if_less

T = TypeVar("T")
Number = TypeVar("Number", int, float)

MAX_UNSUSPECTED = 4


def _marking(operation: Callable[..., Any]) -> Any:
    def marked(a: int, b: int) -> Any:
        number = operation(a, b)
        return number if number is NotImplemented or not number else Varying(number)

    return marked


class Varying(int):
    __slots__ = ()

    __add__ = __radd__ = _marking(int.__add__)
    __mul__ = __rmul__ = _marking(int.__mul__)
    __sub__, __rsub__ = _marking(int.__sub__), _marking(int.__rsub__)
    __floordiv__, __rfloordiv__ = _marking(int.__floordiv__), _marking(int.__rfloordiv__)

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __neg__(self) -> int:
        return Varying(-int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy would take a subclass of int for an int64, and widen the other operand to suit."""
        return getattr(ufunc, method)(*(int(x) if varies(x) else x for x in inputs), **keywords)


def varies(number: object) -> bool:
    return type(number) in (Varying, Symbol)


def is_symbolic(value: Any) -> bool:
    """Whether it is a symbol, or an array of numbers that holds some."""
    is_boxed = type(value) is np.ndarray and value.dtype == object
    return Symbol in map(type, value.flat) if is_boxed else type(value) is Symbol


def array_of(numbers: Any, dtype: Any) -> Array:
    """Symbols stay what they are, as objects."""
    boxed = np.array(numbers, object)
    return boxed if is_symbolic(boxed) else boxed.astype(dtype)


def varying_like(number: int, model: int) -> int:
    """`number`, which varies if `model` does."""
    if not varies(model) or varies(number):
        return number
    return Varying(number) if type(model) is Varying else if_less(model, 0, number, number)


def suspected(number: int, extent: int) -> int:
    """A number from a tensor's values that goes into an extent, such as a margin. Values have no marks outside a trace.

    If the extent varies, the number may be why. Small ones stay as they are, since they can only cost a few kernels.
    """
    return Varying(number) if type(extent) is Varying and number > MAX_UNSUSPECTED else number


def derived(function: Callable[..., int], size: int, *constants: int) -> int:
    """`function(size, *constants)`, which varies if the size does. The function sees only plain numbers."""
    if isinstance(size, Symbol):
        return size.trace.apply(function, size, *constants)
    return varying_like(function(int(size), *constants), size)


unmarked: Callable[[int], int] = operator.pos  # a plain int is quicker than a `Varying`; a symbol stays one

# A comparison with a symbol narrows the sizes that a trace is good for. These do not.


def size_hint(size: Any) -> int:
    """For a choice that is right either way."""
    return size.values[1] if type(size) is Symbol else +size  # type: ignore[no-any-return]


def statically_equal(a: object, b: object) -> bool:
    """Whether they are equal at any size, for a short cut that is never needed."""
    return a is b if type(a) is Symbol or type(b) is Symbol else a == b


def sym_min(a: int, b: int) -> int:
    return if_less(a, b, a, b)


def sym_max(a: int, b: int) -> int:
    return if_less(a, b, b, a)


def guard_at_most(size: Number, bound: Number) -> Number:
    """The bound, which holds for this size. A trace is then good only for those within it."""
    if size > bound:
        raise ValueError(f"{size} is over {bound}")
    return bound


class _Later(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def deferred_call(function: Callable[..., T], *arguments: Any) -> T:
    """Its result, which for symbols exists only in each copy of a template."""
    types = set(map(type, arguments))
    is_traced = Symbol in types or (np.ndarray in types and any(map(is_symbolic, arguments)))
    return cast(T, _Later(function, arguments)) if is_traced else function(*arguments)


def where_different(shape: Shape, other: Shape) -> Shape:
    """With a mark on each extent where the other has a mark or another size, if their ranks are equal."""
    if len(other) != len(shape):
        return shape
    pairs = zip(shape, other, strict=True)
    return tuple(n if varies(n) or (n == known and not varies(known)) else Varying(n) for n, known in pairs)
