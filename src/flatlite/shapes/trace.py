"""Tracing SymInts, so that what was planned for one set of sizes can be replayed for others.

A traced SymInt is a *symbol*, and a `Trace` lists each operation on its symbols. A comparison gives a plain bool, and
stays in the trace as a *guard*. For other sizes at which every guard comes out the same, planning would take the same
path, and only its numbers would change. A symbol is no `int`, so nothing can learn its value unrecorded: an attempt
raises `GraphBreak`.

Planning often needs to know that two expressions are the same, as `n * 4` and `2 * n * 2` are. The trace does no
algebra for that. It works each expression out at some large random sizes too, the *probes*, and takes those that agree
at all of them for one symbol. A replay checks each such merger like a guard, so a coincidence could only cost a trace.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import count, repeat
from typing import Any, NoReturn

from flatlite.shapes.symint import SymInt

PROBE_COUNT = 16
PROBE_RANGE = 2**40

# The places in a symbol's `values`. Those at the probes follow.
ACTUAL = 0
HINT = 1  # the value if every traced size were at least 2, so that tuning never depends on a size of 1

Operation = Callable[..., Any]


class GraphBreak(BaseException):
    """Something needs a symbol's value, so the trace ends and the graph is specialised to each shape.

    It is no `Exception`, which an op or NumPy might catch and go on.
    """


def _recorded(operation: Operation, *, reflected: bool = False) -> Any:
    """A method of `Symbol` that applies an operation through the trace."""

    def method(self: "Symbol", *other: Any) -> Any:
        if reflected:
            return self.trace.apply(operation, *other, self)
        return self.trace.apply(operation, self, *other)

    return method


def _both_ways(operation: Operation) -> tuple[Any, Any]:
    """The methods for `symbol + other` and for `other + symbol`."""
    return _recorded(operation), _recorded(operation, reflected=True)


def _break_trace(*_: object, **__: object) -> NoReturn:
    raise GraphBreak


class Symbol(SymInt):
    """A traced SymInt: a number that depends on the traced sizes, and whose arithmetic its trace records.

    It hashes by identity, so a set or a dict never adds a guard: unless "no" is always a safe answer, ask `distinct`
    whether sizes are equal. It prints as a name such as `s3`, so text that outlasts planning must be a `deferred_call`.
    """

    __slots__ = ("slot", "trace", "values")
    slot: int
    __array_ufunc__ = None  # NumPy's scalars then leave the operation to the symbol

    def __init__(self, trace: "Trace", slot: int, values: tuple[Any, ...]) -> None:
        self.trace = trace
        self.slot = slot
        self.values = values

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __lshift__ = _recorded(operator.lshift)
    __neg__ = _recorded(operator.neg)
    __abs__ = _recorded(abs)

    # Each of these adds a guard.
    __lt__ = _recorded(operator.lt)
    __le__ = _recorded(operator.le)
    __gt__ = _recorded(operator.gt)
    __ge__ = _recorded(operator.ge)
    __bool__ = _recorded(operator.truth)

    # All else that an int can do reads the value.
    __index__ = __int__ = __float__ = __round__ = __pow__ = __rpow__ = _break_trace
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __invert__ = _break_trace
    __rlshift__ = __rshift__ = __rrshift__ = bit_length = bit_count = to_bytes = _break_trace

    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        if self is other:
            return True
        is_number = hasattr(other, "__float__")
        return is_number and self.trace.apply(operator.eq, self, other)

    def __pos__(self) -> "Symbol":
        return self

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __repr__(self) -> str:
        return f"s{self.slot}"

    def __format__(self, specification: str) -> str:
        if specification:  # such as a thousands separator
            raise GraphBreak
        return repr(self)

    def __rdivmod__(self, dividend: int) -> tuple[int, int]:
        return dividend // self, dividend % self

    @property
    def hint(self) -> Any:
        return self.values[HINT]

    def like(self, number: int) -> Any:
        return self.trace.apply(if_less, self, 0, number, number)  # which is a new symbol, whatever its branches are

    def apply(self, function: Callable[..., int], *constants: int) -> Any:
        return self.trace.apply(function, self, *constants)

    def upper_bound(self) -> Any:
        """The largest value that it takes at the traced size and at the probes."""
        bound = max(self.values)
        self.trace.apply(operator.gt, self, bound)
        return bound


def if_less(a: int, b: int, then: int, otherwise: int) -> int:
    """`then if a < b else otherwise`, as one operation that adds no guard."""
    for operand in a, b:
        if isinstance(operand, Symbol):
            return operand.trace.apply(if_less, a, b, then, otherwise)
    return then if a < b else otherwise


class Trace:
    """A record of the operations on some symbolic sizes, as a straight-line program over numbered slots.

    A step whose slot already has a value is a guard: in a replay, its result must equal that value. Comparisons are
    such steps, and so are results that turned out to be a constant or an earlier symbol.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self._draws = count()
        self._known: list[Any] = []  # by slot; None where it depends on the sizes
        self._steps: list[tuple[Operation, tuple[int, ...], int]] = []  # an operation, its operands and its result
        self._results: dict[tuple[Any, ...], Any] = {}  # by operation and operands, so that each is recorded once
        self._symbols: dict[tuple[Any, ...], Symbol] = {}  # by their values
        self._constants: dict[tuple[type, Any], int] = {}  # their slots
        # Equal sizes are one symbol, as the model may need them to be equal.
        symbols = {size: self._input_symbol(size) for size in set(sizes)}
        self.sizes = [symbols[size] for size in sizes]
        self._inputs = [symbol.slot for symbol in self.sizes]

    def apply(self, operation: Operation, *operands: Any) -> Any:
        """Record an operation. Its result is a plain value if it is a bool or the same everywhere, else a symbol."""
        slots = tuple([x.slot if type(x) is Symbol else self._constant_slot(x) for x in operands])
        result = self._results.get((operation, slots))
        if result is not None:
            return result
        columns = [x.values if type(x) is Symbol else repeat(_plain_number(x)) for x in operands]
        try:
            values = tuple(map(operation, *columns))
        except ZeroDivisionError:  # at a probe, a quotient of two sizes may well be 0
            raise GraphBreak from None
        if operation is if_less:  # that it always went one way at the large probes means little
            values = (values[ACTUAL], values[HINT], *self._noise())
        if type(values[ACTUAL]) is bool or len(set(values)) == 1:
            result = values[ACTUAL]
            slot = self._constant_slot(result)
        else:
            result = self._symbol(values)
            slot = result.slot
        self._results[operation, slots] = result
        self._steps.append((operation, slots, slot))
        return result

    def replay(self, sizes: Sequence[int]) -> list[Any] | None:
        """The value in each slot for other sizes, or None if a guard fails."""
        values = self._known.copy()
        for slot, size in zip(self._inputs, sizes, strict=True):
            values[slot] = size
        if [values[slot] for slot in self._inputs] != list(sizes):  # sizes that were one symbol now differ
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

    def _input_symbol(self, size: int) -> Any:
        probes = [size + offset for offset in self._noise()]
        return self._symbol((size, max(size, 2), *probes))

    def _noise(self) -> list[int]:
        """A new pseudo-random number for each probe, the same in every process."""
        return [hash((next(self._draws), PROBE_COUNT)) % PROBE_RANGE for _ in range(PROBE_COUNT)]

    def _symbol(self, values: tuple[Any, ...]) -> Any:
        """The one symbol that has these values."""
        key = type(values[ACTUAL]), *values
        if key not in self._symbols:
            self._symbols[key] = Symbol(self, len(self._known), values)
            self._known.append(None)
        return self._symbols[key]

    def _constant_slot(self, given: Any) -> int:
        number = given if type(given) is int else _plain_number(given)
        slot = self._constants.setdefault((type(number), number), len(self._known))
        if slot == len(self._known):
            self._known.append(number)
        return slot


def _plain_number(given: Any) -> Any:
    """An operand as one of Python's numbers. A NumPy float breaks the trace, as a replay would lose its precision."""
    if type(given) in (int, float, bool):
        return given
    if getattr(given, "shape", ()) == () and hasattr(given, "__index__"):
        return operator.index(given)
    raise GraphBreak
