"""The numbers of a user's kernel. They follow NumPy, and answer what Python cannot do with the call that can."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from typing import Any, NoReturn, Union

import numpy as np
from numpy.typing import DTypeLike

from flatlite.jit import functions
from flatlite.jit.language import Builder
from flatlite.jit.memref import Index, Lanes, Position
from flatlite.jit.values import I64, Value

KernelNumber = Union["KernelValue", int, float]

# NumPy's scalars apply their operators through these.
_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "power": "pow", "negative": "neg", "absolute": "abs", "invert": "invert",
    "bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "left_shift": "lshift", "right_shift": "rshift",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne",
}  # fmt: skip
_ELEMENTWISE = "sqrt", "exp", "log", "tanh", "sin", "cos", "floor", "ceil"
_ANY_FUNCTION = f"{', '.join(f'k.{name}' for name in _ELEMENTWISE)}, abs() or **"
_IN_PLACE_OF_NUMPY = {name: f"k.{name}" for name in (*_ELEMENTWISE, "maximum", "minimum", "sum", "max", "min")} | {
    "where": "k.select", "clip": "k.minimum and k.maximum", "mean": "k.sum", "dot": "k.sum", "square": "** 2",
    "logical_and": "&", "logical_or": "|", "logical_not": "~",
}  # fmt: skip


def _refuse(what: str, instead: str) -> NoReturn:
    raise TypeError(f"{what} cannot take a kernel's value, which is known only when the kernel runs: use {instead}")


def _refusal(what: str, instead: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: _refuse(what, instead)


def _refuse_numpy(name: str) -> NoReturn:
    _refuse(f"np.{name}", _IN_PLACE_OF_NUMPY.get(name, _ANY_FUNCTION))


class VectorLifetime:
    """Of one vector's turn in a loop over lanes. After it, a value from there would only be the last vector's."""

    is_over = False


def lifetimes(*operands: object) -> frozenset[VectorLifetime]:
    return frozenset(each for x in operands if isinstance(x, KernelValue) for each in x.lifetimes)


def count_of(*operands: object) -> int:
    """How many lanes hold a number in all the vectors among them; 0 if there is none."""
    return min((x.count for x in operands if isinstance(x, KernelValue) and x.count), default=0)


def applied(function: Callable[..., Value], *operands: KernelNumber) -> "KernelValue":
    """`function` takes the JIT's own values."""
    return KernelValue(function(*map(plain, operands)), count_of(*operands), lifetimes(*operands))


def plain(x: Any) -> Any:
    if any(each.is_over for each in lifetimes(x)):
        raise TypeError(
            "a value cannot leave the loop over lanes that made it: start with total = k.variable(0.0), "
            "and in the loop write total.value += k.sum(vector)"
        )
    if isinstance(x, KernelValue):
        _check_available(x)
        return x.emitted()
    if isinstance(x, np.ndarray | np.generic) and x.size == 1:
        return x.item()
    if not isinstance(x, Real):
        raise TypeError(
            f"expected a number or a kernel's value, not {type(x).__name__}: "
            "read a tensor as x[i, columns] and a variable as its .value, and make an array an input of the op"
        )
    return x


def _check_available(x: "KernelValue") -> None:
    if not all(map(x.k.emit.is_available, x.codes())):
        raise TypeError(
            "a value cannot leave the k.when or the loop that made it, which may not run: "
            "make a k.variable before that, and set its .value inside"
        )


def check_fits(*operands: KernelNumber) -> None:
    """Refuse a Python integer outside the range of the value beside it, where wrapping it would change the result."""
    dtype = next((x.dtype for x in operands if isinstance(x, KernelValue)), None)
    if dtype is None or dtype.kind == "f":
        return
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
    for x in operands:
        if not isinstance(x, KernelValue) and not low <= plain(x) <= high:
            raise TypeError(f"{x} is outside the range of {dtype}: use astype")


def position_of(x: KernelNumber) -> Position | Lanes:
    if isinstance(x, KernelIndex):
        _check_available(x)
        return x.k.span(x.index, x.count) if x.count else x.index
    if isinstance(x, KernelValue) and x.count:
        raise TypeError("the only vector that can be a subscript is that of k.lanes, plus or minus an integer")
    if not isinstance(x, KernelValue | int | np.integer | float):
        raise TypeError(f"a subscript is an integer or the lanes of k.lanes, not {type(x).__name__}")
    return plain(x)  # type: ignore[no-any-return]


def float32(x: Value) -> Value:
    if x.dtype != "float32":
        raise TypeError(f"expected float32, not {x.dtype}: use astype")
    return x


def _both_ways(
    function: Callable[..., Value], *, wraps: bool = False
) -> tuple[Callable[..., "KernelValue"], Callable[..., "KernelValue"]]:
    """An operator, and its reflection. If it `wraps`, so may a Python number that is too large for the other's type."""

    def method(a: KernelNumber, b: KernelNumber) -> "KernelValue":
        if not wraps or any(isinstance(x, KernelValue) and x.dtype == bool for x in (a, b)):
            check_fits(a, b)
        k = a.k if isinstance(a, KernelValue) else b.k  # type: ignore[union-attr]
        return applied(lambda *pair: function(*k.unify(*pair)), a, b)

    return method, lambda self, other: method(other, self)


def _not_bool(x: Value) -> Value:
    if x.dtype == bool:
        raise TypeError("expected numbers, not bool: use astype")
    return x


def _arithmetic(function: Callable[[Builder, Value, Value], Value], a: Any, b: Value) -> Value:
    return function(a.k, float32(a) if a.dtype.kind == "f" else _not_bool(a), b)


def _add(a: Value, b: Value) -> Value:
    return a | b if a.dtype == bool else a + b


def _subtract(a: Value, b: Value) -> Value:
    return _not_bool(a) - b


def _shift(function: Callable[[Value, Value], Value], a: Value, count: Value) -> Value:
    """As in NumPy, a count that is negative or too large shifts every bit out. LLVM leaves that undefined."""
    shifted = function(_not_bool(a), count)
    bits = 8 * a.dtype.itemsize
    emptied = a >> (bits - 1) if function is operator.rshift and a.dtype.kind == "i" else 0
    return a.k.select(count.view(f"u{a.dtype.itemsize}") < bits, shifted, emptied)


def _modulo(k: Builder, a: Value, b: Value) -> Value:
    rest = functions.modulo(k, a, b)
    return k.standard("copysign", rest, b) if a.dtype.kind == "f" else rest  # a zero, too, has the divisor's sign


def _power(k: Builder, base: KernelNumber, exponent: KernelNumber) -> "KernelValue":
    """Small whole powers are products, and as in NumPy, 0.5 is a square root."""
    is_float = (base if isinstance(base, KernelValue) else exponent).dtype.kind == "f"  # type: ignore[union-attr]
    if not isinstance(exponent, KernelValue):
        exponent = plain(exponent)
        if exponent < 0 and not is_float:
            raise TypeError("an integer has no negative powers: use astype")
        if is_float and exponent in (0.5, -1):
            return applied(k.sqrt if exponent > 0 else lambda x: 1 / x, base)
        if exponent in range(1, 9):
            return applied(lambda x: reduce(operator.mul, [x] * int(exponent)), base)
    check_fits(base, exponent)
    return applied(lambda *pair: _arithmetic(functions.power, *k.unify(*pair)), base, exponent)


class KernelValue:
    """A scalar, or a vector whose first `count` lanes hold numbers."""

    def __init__(self, value: Value, count: int = 0, lifetimes: frozenset[VectorLifetime] = frozenset()) -> None:
        self.k: Any = value.k
        self._value, self.dtype, self.count, self.lifetimes = value, value.dtype, count, lifetimes

    def emitted(self) -> Value:
        return self._value

    def codes(self) -> list[str]:
        """The names, in the IR, of what it is made of."""
        return [self._value.code]

    def astype(self, dtype: DTypeLike) -> "KernelValue":
        return applied(lambda x: x.astype(dtype), self)

    __add__, __radd__ = _both_ways(_add, wraps=True)
    __sub__, __rsub__ = _both_ways(_subtract, wraps=True)
    __mul__, __rmul__ = _both_ways(operator.mul, wraps=True)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(partial(_arithmetic, functions.floor_quotient))
    __mod__, __rmod__ = _both_ways(partial(_arithmetic, _modulo))
    __and__, __rand__ = _both_ways(operator.and_, wraps=True)
    __or__, __ror__ = _both_ways(operator.or_, wraps=True)
    __xor__, __rxor__ = _both_ways(operator.xor, wraps=True)
    __lshift__, __rlshift__ = _both_ways(partial(_shift, operator.lshift))
    __rshift__, __rrshift__ = _both_ways(partial(_shift, operator.rshift))
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__, __ne__ = _both_ways(operator.eq)[0], _both_ways(operator.ne)[0]  # type: ignore[assignment]

    def __pow__(self, exponent: KernelNumber) -> "KernelValue":
        return _power(self.k, self, exponent)

    def __rpow__(self, base: KernelNumber) -> "KernelValue":
        return _power(self.k, base, self)

    def __neg__(self) -> "KernelValue":
        return applied(lambda x: -_not_bool(x), self)

    def __invert__(self) -> "KernelValue":
        return applied(operator.invert, self)

    def __abs__(self) -> "KernelValue":
        return applied(abs, self)

    __bool__ = _refusal(
        "Python's if, while, and, or, not, max and min",
        "k.select(condition, a, b), `with k.when(condition)` on a scalar, & | ~, k.maximum(a, b) or k.minimum(a, b)",
    )
    __iter__ = __len__ = __getitem__ = _refusal("Python's sum, max, min, for and []", "k.sum, k.max or k.min")
    __float__ = _refusal("float() and the math module", f'.astype("float32"), {_ANY_FUNCTION}')
    __int__ = __trunc__ = _refusal("int()", '.astype("int32")')
    __index__ = _refusal("range() and a Python sequence", "k.loop, or a plain `for` over Python numbers")
    __floor__, __ceil__ = _refusal("math.floor", "k.floor"), _refusal("math.ceil", "k.ceil")
    __round__ = _refusal("round()", "k.floor(x + 0.5)")
    __array__ = _refusal("NumPy", ".astype(dtype) to convert, or an input of the op for a table")

    def __array_function__(self, function: Callable[..., Any], *_: object) -> NoReturn:
        _refuse_numpy(function.__name__)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: object) -> Any:
        if ufunc.__name__ not in _OPERATORS or method != "__call__":
            _refuse_numpy(ufunc.__name__)
        numbers = [x if isinstance(x, KernelValue) else plain(x) for x in operands]
        return getattr(operator, _OPERATORS[ufunc.__name__])(*numbers)


class KernelIndex(KernelValue):
    """A loop's index, or the lanes of one. It stays a sum for as long as it can, which makes addresses cheap."""

    def __init__(
        self, k: Builder, index: Index, count: int = 0, lifetimes: frozenset[VectorLifetime] = frozenset()
    ) -> None:
        self.k, self.index, self.dtype, self.count, self.lifetimes = k, index, I64, count, lifetimes

    def emitted(self) -> Value:
        first: Value = self.k.number(self.index)
        return first + self.k.iota(self.k.target.lanes).astype(I64) if self.count else first

    def codes(self) -> list[str]:
        return list(self.index.terms)

    def __add__(self, other: KernelNumber) -> KernelValue:
        if not _is_position(other) or (self.count and count_of(other)):
            return KernelValue.__add__(self, other)
        return KernelIndex(self.k, self.index + _start(other), count_of(self, other), lifetimes(self, other))

    def __sub__(self, other: KernelNumber) -> KernelValue:
        if not _is_position(other) or count_of(other):
            return KernelValue.__sub__(self, other)
        return KernelIndex(self.k, self.index - _start(other), self.count, lifetimes(self, other))

    def __rsub__(self, other: KernelNumber) -> KernelValue:
        return -self + other

    def __neg__(self) -> KernelValue:
        return self * -1

    def __mul__(self, other: KernelNumber) -> KernelValue:
        if self.count or not isinstance(other, int | np.integer):
            return KernelValue.__mul__(self, other)
        return KernelIndex(self.k, self.index * int(other), 0, self.lifetimes)

    __radd__, __rmul__ = __add__, __mul__


def _is_position(x: KernelNumber) -> bool:
    is_loaded = isinstance(x, KernelValue) and not x.count and x.dtype.kind in "iub"
    return is_loaded or isinstance(x, KernelIndex | int | np.integer)


def _start(x: KernelNumber) -> Index:
    return x.index if isinstance(x, KernelIndex) else Index.of(plain(x))
