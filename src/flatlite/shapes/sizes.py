"""Working with sizes that may be SymInts (`symint.py`). Each helper takes a plain int too.

Code that is to work under a trace follows three rules. Arithmetic is free. Each comparison adds a guard, which narrows
the sizes that the template serves, so use `statically_equal`, `size_hint`, `sym_min` and `sym_max` where they will do.
`int(size)`, `range(size)` and NumPy need the value, and so break the trace.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.shapes.symint import SymInt
from flatlite.shapes.trace import Symbol, if_less

T = TypeVar("T")
Number = TypeVar("Number", int, float)

MAX_SMALL_MARGIN = 4  # see `probably_varying`


# Asking what a size is


def varies(number: object) -> bool:
    """Whether a number is a SymInt."""
    return isinstance(number, SymInt)


def is_symbolic(value: Any) -> bool:
    """Whether a value is a traced SymInt, or an array of numbers that holds some."""
    if type(value) is np.ndarray and value.dtype == object:
        return Symbol in map(type, value.flat)
    return type(value) is Symbol


def is_specialised(number: object) -> bool:
    """Whether a number is a SymInt that is not traced."""
    return isinstance(number, SymInt) and number.slot is None


# Comparing without adding a guard


def size_hint(size: Any) -> int:
    """A typical value of a size, as a plain number. Use it only for a choice that is correct either way."""
    return size.hint if isinstance(size, SymInt) else size


def statically_equal(a: object, b: object) -> bool:
    """Whether two sizes are known to be equal for every shape. Use it for a short cut that is never needed."""
    if type(a) is Symbol or type(b) is Symbol:
        return a is b
    return a == b


def sym_min(a: int, b: int) -> int:
    return if_less(a, b, a, b)


def sym_max(a: int, b: int) -> int:
    return if_less(a, b, b, a)


# Comparing, with a guard


def guard_at_most(size: Number, bound: Number) -> Number:
    """Add the guard that a size is within a bound, and give the bound. It must hold for the present size."""
    if size > bound:
        raise ValueError(f"{size} is over {bound}")
    return bound


def upper_bound(size: int) -> int:
    """A bound on a size with a small range, which holds for every size that a template serves."""
    return size.upper_bound() if isinstance(size, SymInt) else size


def distinct(values: Iterable[T]) -> list[T]:
    """Sizes or shapes without their repeats. Unlike a set, this compares symbols by value, and so adds guards."""
    found: list[T] = []
    for value in values:
        if value not in found:
            found.append(value)
    return found


# Turning SymInts into plain ints, and back

# A specialised SymInt as a plain int, whose arithmetic is quicker. Use it for a number that no kernel is built around.
plain_unless_traced: Callable[[int], int] = operator.pos


def varying_like(number: int, model: int) -> int:
    """`number`, as a SymInt if `model` is one."""
    if isinstance(model, SymInt) and not varies(number):
        return model.like(number)
    return number


def probably_varying(number: int, extent: int) -> int:
    """A number from a tensor's values, such as a margin, as a SymInt if the extent that it goes into is specialised.

    Outside a trace, a tensor's values are plain, and this number may be why the extent varies. Small ones stay as they
    are, since they can only cost a few kernels.
    """
    if is_specialised(extent) and number > MAX_SMALL_MARGIN:
        return SymInt.of(number)
    return number


def varying_where_different(shape: Shape, other: Shape) -> Shape:
    """`shape`, with a SymInt for each extent where `other` has another size or a SymInt, if their ranks are equal."""
    if len(other) != len(shape):
        return shape
    extents = []
    for extent, known in zip(shape, other, strict=True):
        stays = varies(extent) or (extent == known and not varies(known))
        extents.append(extent if stays else SymInt.of(extent))
    return tuple(extents)


# Computing with a size's value, without breaking a trace


def derived(function: Callable[..., int], size: int, *constants: int) -> int:
    """`function(size, *constants)`, as a SymInt if `size` is one. The function sees only plain numbers."""
    if isinstance(size, SymInt):
        return size.apply(function, *constants)
    return function(int(size), *constants)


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
