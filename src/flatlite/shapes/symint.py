"""`SymInt`: the type of a size that varies from one allocation to the next, and so stays out of compiled kernels.

A SymInt does arithmetic like an int, and the result is a SymInt again. Code outside this package asks no more of it
than that, and the helpers in `sizes.py`. Behind the type there are two representations:

    traced        a symbol of a `Trace` (`trace.py`), which stands for every size that the trace's guards allow
    specialised   guarded to be one number, though kernels still take it at run time

Comparing a traced SymInt adds a guard. Reading its value specialises it, and the graph with it. A plan for one size has
no use for a trace, which would only slow it down, so that ends the trace with a `GraphBreak`. The graph is then planned
with specialised SymInts. These are real `int`s, as users' ops and delegates are promised.
"""

from collections.abc import Callable
from typing import Any


class SymInt:
    """A size that varies. Wherever a size is typed `int`, it may be one of these.

    No result may depend on whether a size is a SymInt. A plain int in its place costs a compile, and a SymInt in place
    of a plain int costs a little speed.
    """

    __slots__ = ()

    slot: int | None  # its place in a replay of its trace, or None if it is specialised

    @staticmethod
    def of(number: int) -> int:
        """A SymInt that is specialised to `number`."""
        return _Specialised(number)

    @property
    def hint(self) -> int:
        """A typical value, as a plain number. Asking for it adds no guard."""
        raise NotImplementedError

    def like(self, number: int) -> int:
        """A plain number as a SymInt, in this one's trace if it has one."""
        raise NotImplementedError

    def apply(self, function: Callable[..., int], *constants: int) -> int:
        """`function(value, *constants)` as a SymInt, without specialising this one. The function sees plain numbers."""
        raise NotImplementedError

    def upper_bound(self) -> int:
        """The most that a size with a small range, such as a remainder, is known to be. This adds that as a guard."""
        raise NotImplementedError


def _propagating(operation: Callable[..., Any]) -> Any:
    """A method of a specialised SymInt: an operation of `int` whose result is a SymInt too, unless it is 0."""

    def method(a: int, b: int) -> Any:
        number = operation(a, b)
        if number is NotImplemented or not number:
            return number
        return _Specialised(number)

    return method


class _Specialised(int, SymInt):
    """A SymInt whose value is known. Its sums, products and quotients are SymInts, and its remainders are plain."""

    __slots__ = ()

    slot = None

    __add__ = __radd__ = _propagating(int.__add__)
    __mul__ = __rmul__ = _propagating(int.__mul__)
    __sub__ = _propagating(int.__sub__)
    __rsub__ = _propagating(int.__rsub__)
    __floordiv__ = _propagating(int.__floordiv__)
    __rfloordiv__ = _propagating(int.__rfloordiv__)

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __neg__(self) -> int:
        return _Specialised(-int(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """Act as a plain int. NumPy would take a subclass for an int64, and widen the other operand to suit."""
        plain_inputs = [int(x) if isinstance(x, SymInt) else x for x in inputs]  # type: ignore[call-overload]
        return getattr(ufunc, method)(*plain_inputs, **keywords)

    @property
    def hint(self) -> int:
        return int(self)

    def like(self, number: int) -> int:
        return _Specialised(number)

    def apply(self, function: Callable[..., int], *constants: int) -> int:
        return _Specialised(function(int(self), *constants))

    def upper_bound(self) -> int:
        return self
