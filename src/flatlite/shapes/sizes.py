"""Working with sizes that vary from one allocation to the next. The compiler leaves them out of its kernels.

Wherever a size is typed `int`, it may be one of three things:

    int         a fixed size, which kernels are built around
    Symbol      a size that varies, while a template is being traced (`trace.py`)
    Varying     a size that varies, in a graph that cannot be traced: an `int` whose mark follows it through arithmetic

The mark is only a hint. A size that loses it costs a compile, and one that gains it costs a little speed, but no result
depends on it.

Code that is to work under a trace follows three rules. Arithmetic is free. Each comparison adds a guard, which narrows
the sizes that the template serves, so use `statically_equal`, `size_hint`, `sym_min` and `sym_max` where they will do.
`int(size)`, `range(size)` and NumPy need the value, and so break the trace.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.shapes.trace import HINT, Symbol, if_less

T = TypeVar("T")
Number = TypeVar("Number", int, float)

MAX_UNSUSPECTED = 4  # see `suspected`


def _marking(operation: Callable[..., Any]) -> Any:
    """A method of `Varying`: an operation of `int` whose result keeps the mark, unless it is 0."""

    def marked(a: int, b: int) -> Any:
        number = operation(a, b)
        if number is NotImplemented or not number:
            return number
        return Varying(number)

    return marked


class Varying(int):
    """An int that is marked as a size that varies. Sums, products and quotients of it are marked too."""

    __slots__ = ()

    __add__ = __radd__ = _marking(int.__add__)
    __mul__ = __rmul__ = _marking(int.__mul__)
    __sub__ = _marking(int.__sub__)
    __rsub__ = _marking(int.__rsub__)
    __floordiv__ = _marking(int.__floordiv__)
    __rfloordiv__ = _marking(int.__rfloordiv__)

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __neg__(self) -> int:
        return Varying(-int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """Act as a plain int. NumPy would take a subclass for an int64, and widen the other operand to suit."""
        return getattr(ufunc, method)(*(int(x) if varies(x) else x for x in inputs), **keywords)


# Asking what a size is


def varies(number: object) -> bool:
    """Whether a number is a size that varies, of either kind."""
    return type(number) in (Varying, Symbol)


def is_symbolic(value: Any) -> bool:
    """Whether a value is a symbol, or an array of numbers that holds some."""
    if type(value) is np.ndarray and value.dtype == object:
        return Symbol in map(type, value.flat)
    return type(value) is Symbol


# Comparing without adding a guard


def size_hint(size: Any) -> int:
    """A typical value of a size, as a plain number. Use it only for a choice that is correct either way."""
    return size.values[HINT] if type(size) is Symbol else +size  # type: ignore[no-any-return]


def statically_equal(a: object, b: object) -> bool:
    """Whether two sizes are known to be equal for every shape. Use it for a short cut that is never needed."""
    if type(a) is Symbol or type(b) is Symbol:
        return a is b
    return a == b


def sym_min(a: int, b: int) -> int:
    return if_less(a, b, a, b)


def sym_max(a: int, b: int) -> int:
    return if_less(a, b, b, a)


def guard_at_most(size: Number, bound: Number) -> Number:
    """Add the guard that a size is within a bound, and give the bound. It must hold for the present size."""
    if size > bound:
        raise ValueError(f"{size} is over {bound}")
    return bound


# Giving and taking marks

# The size without the mark of a `Varying`, whose arithmetic is slow. A symbol stays what it is.
unmarked: Callable[[int], int] = operator.pos


def varying_like(number: int, model: int) -> int:
    """`number`, as a size that varies if `model` does."""
    if not varies(model) or varies(number):
        return number
    if type(model) is Varying:
        return Varying(number)
    return if_less(model, 0, number, number)  # which is a new symbol, whatever its branches are


def suspected(number: int, extent: int) -> int:
    """Mark a number that comes from a tensor's values, such as a margin, if the extent that it goes into varies.

    Outside a trace, values have no marks, and this number may be why the extent varies. Small ones stay as they are,
    since they can only cost a few kernels.
    """
    if type(extent) is Varying and number > MAX_UNSUSPECTED:
        return Varying(number)
    return number


def where_different(shape: Shape, other: Shape) -> Shape:
    """`shape`, with a mark on each extent for which `other` has another size or a mark, if their ranks are equal."""
    if len(other) != len(shape):
        return shape
    marked = []
    for extent, known in zip(shape, other, strict=True):
        stays = varies(extent) or (extent == known and not varies(known))
        marked.append(extent if stays else Varying(extent))
    return tuple(marked)


# Computing with a size's value, without breaking a trace


def derived(function: Callable[..., int], size: int, *constants: int) -> int:
    """`function(size, *constants)`, as a size that varies if `size` does. The function sees only plain numbers."""
    if isinstance(size, Symbol):
        return size.trace.apply(function, size, *constants)
    return varying_like(function(int(size), *constants), size)


def array_of(numbers: Any, dtype: Any) -> Array:
    """An array of sizes. If any is a symbol, it is an array of objects, whatever `dtype` is."""
    boxed = np.array(numbers, object)
    return boxed if is_symbolic(boxed) else boxed.astype(dtype)


class _DeferredCall(NamedTuple):
    """A call that unpickling makes. A template is a pickle, so each of its instances gets the call's result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def deferred_call(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, put off until a template is instantiated if any argument is symbolic.

    Until then the result is only a stand-in. It may be stored in the compiled graph, but nothing may look at it.
    """
    types = set(map(type, arguments))
    is_traced = Symbol in types or (np.ndarray in types and any(map(is_symbolic, arguments)))
    if is_traced:
        return cast(T, _DeferredCall(function, arguments))
    return function(*arguments)
