"""Sizes as symbols, so that what was planned for one set of sizes can be replayed for others.

A trace lists each operation on its symbols, comparisons included. For other sizes with which all the comparisons come
out the same, the planning would take the same path, and only its numbers change. A symbol is no `int`, so nothing can
learn its value unrecorded: an attempt raises `GraphBreak`.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import count, repeat
from typing import Any, NoReturn

PROBES = 16  # other sizes at which every symbol is worked out too
MARK = "\uf8ff"  # on both sides of a symbol's slot, in text

Operation = Callable[..., Any]


class GraphBreak(BaseException):
    """Something needs a symbol's value. It is no `Exception`, which an op or NumPy might catch and go on."""


def _recorded(operation: Operation, *, reflected: bool = False) -> Any:
    def method(self: "Symbol", *other: Any) -> Any:
        return self.trace.apply(operation, *other, self) if reflected else self.trace.apply(operation, self, *other)

    return method


def _both_ways(operation: Operation) -> tuple[Any, Any]:
    return _recorded(operation), _recorded(operation, reflected=True)


def _escape(*_: object) -> NoReturn:
    raise GraphBreak


class Symbol:
    """`values` are its actual value, a like one for sizes over 1, and then those at the probes."""

    __slots__ = ("slot", "trace", "values")
    __array_ufunc__ = None

    def __init__(self, trace: "Trace", slot: int, values: tuple[Any, ...]) -> None:
        self.trace, self.slot, self.values = trace, slot, values

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __lshift__, __neg__, __abs__ = _recorded(operator.lshift), _recorded(operator.neg), _recorded(abs)
    __lt__, __le__, __gt__, __ge__ = map(_recorded, (operator.lt, operator.le, operator.gt, operator.ge))
    __bool__ = _recorded(operator.truth)
    __index__ = __int__ = __float__ = _escape
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return self is other or (hasattr(other, "__float__") and self.trace.apply(operator.eq, self, other))

    def __pos__(self) -> "Symbol":
        return self

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __repr__(self) -> str:
        return f"{MARK}{self.slot}{MARK}"


def if_less(a: int, b: int, then: int, otherwise: int) -> int:
    """A choice that leaves no comparison in a trace."""
    for operand in a, b:
        if isinstance(operand, Symbol):
            return operand.trace.apply(if_less, a, b, then, otherwise)
    return then if a < b else otherwise


class Trace:
    """Results that agree at every probe share a slot, as one symbol or a plain number. A replay checks that."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._draws = count()
        self._known: list[Any] = []  # by slot; None where it depends on the sizes
        self._steps: list[tuple[Operation, tuple[int, ...], int]] = []
        self._results: dict[tuple[Any, ...], Any] = {}
        self._symbols: dict[tuple[Any, ...], Symbol] = {}
        self._constants: dict[tuple[type, Any], int] = {}
        # Equal sizes are one symbol, as the model may need them to be equal.
        symbols = {size: self._symbol((size, max(size, 2), *(size + n for n in self._noise()))) for size in {*sizes}}
        self.sizes = [symbols[size] for size in sizes]
        self._inputs = [symbol.slot for symbol in self.sizes]

    def apply(self, operation: Operation, *operands: Any) -> Any:
        slots = tuple([x.slot if type(x) is Symbol else self._constant(x) for x in operands])
        if (result := self._results.get((operation, slots))) is None:
            values = tuple(map(operation, *[x.values if type(x) is Symbol else repeat(_number(x)) for x in operands]))
            if operation is if_less:  # that it always went one way at the probes means little
                values = (*values[:2], *self._noise())
            is_plain = type(values[0]) is bool or len(set(values)) == 1
            result = self._results[operation, slots] = values[0] if is_plain else self._symbol(values)
            self._steps.append((operation, slots, self._constant(result) if is_plain else result.slot))
        return result

    def replay(self, sizes: Sequence[int]) -> list[Any] | None:
        """The value in each slot, or None if the planning would go another way for these sizes."""
        values = self._known.copy()
        for slot, size in zip(self._inputs, sizes, strict=True):
            values[slot] = size
        if [values[slot] for slot in self._inputs] != list(sizes):
            return None
        value_in = values.__getitem__
        for operation, operands, slot in self._steps:
            result = operation(*map(value_in, operands))
            if values[slot] is None:
                values[slot] = result
            elif values[slot] != result:
                return None
        return values

    def end(self) -> None:
        """Keep only what a replay needs."""
        del self._results, self._symbols, self._constants, self.sizes

    def _noise(self) -> list[int]:
        return [hash((next(self._draws), PROBES)) % 2**40 for _ in range(PROBES)]

    def _symbol(self, values: tuple[Any, ...]) -> Any:
        key = type(values[0]), *values
        if key not in self._symbols:
            self._symbols[key] = Symbol(self, len(self._known), values)
            self._known.append(None)
        return self._symbols[key]

    def _constant(self, given: Any) -> int:
        number = given if type(given) is int else _number(given)
        slot = self._constants.setdefault((type(number), number), len(self._known))
        if slot == len(self._known):
            self._known.append(number)
        return slot


def _number(given: Any) -> Any:
    """A NumPy integer as Python's. Its floats have their own precision, which a replay would not keep."""
    if type(given) in (int, float, bool):
        return given
    return operator.index(given) if getattr(given, "shape", ()) == () and hasattr(given, "__index__") else _escape()
