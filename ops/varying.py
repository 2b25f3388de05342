"""Sizes that are known to change from one allocation to the next.

The mark follows a size through arithmetic, and the compiler leaves what bears it out of its kernels. It is only a hint:
a size that loses it costs a compile, and one that gains it a little speed, but no result depends on it.
"""

from collections.abc import Callable
from typing import Any

from flatlite.schema.model import Shape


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

    def __neg__(self) -> int:
        return Varying(-int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy would take a subclass of int for an int64, and widen the other operand to suit."""
        return getattr(ufunc, method)(*(int(x) if varies(x) else x for x in inputs), **keywords)


def varies(number: object) -> bool:
    return type(number) is Varying


def like(number: int, model: int) -> int:
    """`number`, which varies if `model` does."""
    return Varying(number) if type(model) is Varying else number


def where_different(shape: Shape, other: Shape) -> Shape:
    """With a mark on each extent that is not the other's, if their ranks are equal."""
    if len(other) != len(shape):
        return shape
    return tuple(n if varies(n) or n == known else Varying(n) for n, known in zip(shape, other, strict=True))
