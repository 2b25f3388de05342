"""The numbers of a user's kernel: run-time scalars and vectors, and loop indices.

Their operators follow NumPy. What Python or NumPy cannot do with a run-time value gets an error that names the call
that can. They also know where they were made, so that one which is used after its loop or branch is refused.
"""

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

MAX_MULTIPLIED_POWER = 8

# From a ufunc's name to its name in `operator`. NumPy's scalars apply their operators through these.
_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "power": "pow", "negative": "neg", "absolute": "abs", "invert": "invert",
    "bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "left_shift": "lshift", "right_shift": "rshift",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne",
}  # fmt: skip
_ELEMENTWISE = "sqrt", "exp", "log", "tanh", "sin", "cos", "floor", "ceil"
_ANY_FUNCTION = f"{', '.join(f'k.{name}' for name in _ELEMENTWISE)}, abs() or **"
# What to advise in place of a NumPy function.
_IN_PLACE_OF_NUMPY = {name: f"k.{name}" for name in (*_ELEMENTWISE, "maximum", "minimum", "sum", "max", "min")} | {
    "where": "k.select", "clip": "k.minimum and k.maximum", "mean": "k.sum", "dot": "k.sum", "square": "** 2",
    "logical_and": "&", "logical_or": "|", "logical_not": "~",
}  # fmt: skip


def _refuse(what: str, instead: str) -> NoReturn:
    """Raise the error for giving a kernel's value to `what`, with the advice to use `instead`."""
    raise TypeError(f"{what} cannot take a kernel's value, which is known only when the kernel runs: use {instead}")


def _refusal(what: str, instead: str) -> Callable[..., NoReturn]:
    """A method that refuses whatever it is given."""
    return lambda *_, **__: _refuse(what, instead)


def _refuse_numpy(name: str) -> NoReturn:
    _refuse(f"np.{name}", _IN_PLACE_OF_NUMPY.get(name, _ANY_FUNCTION))


class VectorLifetime:
    """Marks the values that depend on the lanes of one loop's body, and says whether that body has ended.

    After the loop, such a value would only be the last vector's, so using it is an error.
    """

    is_over = False


def lifetimes(*operands: object) -> frozenset[VectorLifetime]:
    """The lifetimes that a result of these operands inherits: all of theirs."""
    return frozenset(each for x in operands if isinstance(x, KernelValue) for each in x.lifetimes)


def count_of(*operands: object) -> int:
    """How many lanes are in use in a result of these operands: the fewest of any vector, or 0 if all are scalars."""
    return min((x.count for x in operands if isinstance(x, KernelValue) and x.count), default=0)


def applied(function: Callable[..., Value], *operands: KernelNumber) -> "KernelValue":
    """Call a function of the JIT's own values on a user's operands, and wrap its result."""
    return KernelValue(function(*map(unwrapped, operands)), count_of(*operands), lifetimes(*operands))


def unwrapped(x: Any) -> Any:
    """The JIT's value for a kernel's value, or the Python number for a number. Anything else is refused.

    So is a value that is used outside the loop or the branch that made it.
    """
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
    """Refuse a value whose definition does not dominate this place: it is in a branch or loop that may not run."""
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
    if dtype.kind == "b":
        low, high = 0, 1
    else:
        limits = np.iinfo(dtype.name)
        low, high = limits.min, limits.max
    for x in operands:
        if not isinstance(x, KernelValue) and not low <= unwrapped(x) <= high:
            raise TypeError(f"{x} is outside the range of {dtype}: use astype")


def position_of(x: KernelNumber) -> Position | Lanes:
    """One subscript of a tensor, or a loop's bound, in the JIT's terms."""
    if isinstance(x, KernelIndex):
        _check_available(x)
        return x.k.span(x.index, x.count) if x.count else x.index
    if isinstance(x, KernelValue) and x.count:
        raise TypeError("the only vector that can be a subscript is that of k.lanes, plus or minus an integer")
    if not isinstance(x, KernelValue | int | np.integer | float):
        raise TypeError(f"a subscript is an integer or the lanes of k.lanes, not {type(x).__name__}")
    return unwrapped(x)  # type: ignore[no-any-return]


def float32(x: Value) -> Value:
    """Return `x`, after checking that it is a float32."""
    if x.dtype != "float32":
        raise TypeError(f"expected float32, not {x.dtype}: use astype")
    return x


def _operator_methods(
    function: Callable[..., Value], *, wraps: bool = False
) -> tuple[Callable[..., "KernelValue"], Callable[..., "KernelValue"]]:
    """The two methods for a binary operator, such as `__add__` and `__radd__`, from a function of the JIT's values.

    A Python integer must fit the other operand's type, unless the operator `wraps`: then wrapping it first gives the
    same result.
    """

    def method(a: KernelNumber, b: KernelNumber) -> "KernelValue":
        has_bool = any(isinstance(x, KernelValue) and x.dtype == bool for x in (a, b))
        if has_bool or not wraps:
            check_fits(a, b)
        k = a.k if isinstance(a, KernelValue) else b.k  # type: ignore[union-attr]
        return applied(lambda *pair: function(*k.unify(*pair)), a, b)

    def reflected(self: KernelNumber, other: KernelNumber) -> "KernelValue":
        return method(other, self)

    return method, reflected


def _not_bool(x: Value) -> Value:
    """Return `x`, after checking that it is not a boolean."""
    if x.dtype == bool:
        raise TypeError("expected numbers, not bool: use astype")
    return x


def _arithmetic(function: Callable[[Builder, Value, Value], Value], a: Any, b: Value) -> Value:
    """Call one of the JIT's functions that take only float32 or integers. `a` and `b` have one type."""
    checked = float32(a) if a.dtype.kind == "f" else _not_bool(a)
    return function(a.k, checked, b)


def _add(a: Value, b: Value) -> Value:
    """a + b, which for booleans is their `or`, as in NumPy."""
    return a | b if a.dtype == bool else a + b


def _subtract(a: Value, b: Value) -> Value:
    return _not_bool(a) - b


def _shift(function: Callable[[Value, Value], Value], a: Value, count: Value) -> Value:
    """`a` shifted by `count`, where `function` is `operator.lshift` or `operator.rshift`.

    As in NumPy, a count that is negative or too large shifts every bit out. LLVM leaves that undefined.
    """
    shifted = function(_not_bool(a), count)
    bits = 8 * a.dtype.itemsize
    keeps_sign = function is operator.rshift and a.dtype.kind == "i"
    emptied = a >> (bits - 1) if keeps_sign else 0
    is_in_range = count.view(f"u{a.dtype.itemsize}") < bits  # as unsigned, a negative count is too large
    return a.k.select(is_in_range, shifted, emptied)


def _modulo(k: Builder, a: Value, b: Value) -> Value:
    """a % b, with the divisor's sign, as in NumPy."""
    rest = functions.modulo(k, a, b)
    return k.standard("copysign", rest, b) if a.dtype.kind == "f" else rest  # a zero, too, has the divisor's sign


def _power(k: Builder, base: KernelNumber, exponent: KernelNumber) -> "KernelValue":
    """base ** exponent, of which at least one is a kernel's value.

    Small whole powers are products. As in NumPy, a float's power of 0.5 is its square root, and of −1 its reciprocal.
    """
    typed = base if isinstance(base, KernelValue) else exponent
    is_float = typed.dtype.kind == "f"  # type: ignore[union-attr]
    if not isinstance(exponent, KernelValue):
        exponent = unwrapped(exponent)
        if exponent < 0 and not is_float:
            raise TypeError("an integer has no negative powers: use astype")
        if is_float and exponent == 0.5:
            return applied(k.sqrt, base)
        if is_float and exponent == -1:
            return applied(lambda x: 1 / x, base)
        if exponent in range(1, MAX_MULTIPLIED_POWER + 1):
            return applied(lambda x: reduce(operator.mul, [x] * int(exponent)), base)
    check_fits(base, exponent)
    return applied(lambda *pair: _arithmetic(functions.power, *k.unify(*pair)), base, exponent)


class KernelValue:
    """A number in a user's kernel, which is known only when the kernel runs. Its operators emit code.

    It is a scalar if `count` is 0, and otherwise a vector whose first `count` lanes are in use. `lifetimes` are those
    of the loops over lanes that it depends on.
    """

    def __init__(self, value: Value, count: int = 0, lifetimes: frozenset[VectorLifetime] = frozenset()) -> None:
        self.k: Any = value.k
        self._value = value
        self.dtype = value.dtype
        self.count = count
        self.lifetimes = lifetimes

    def emitted(self) -> Value:
        """The JIT's value, without the checks of `unwrapped`."""
        return self._value

    def codes(self) -> list[str]:
        """The names, in LLVM's IR, of the values that it is made of."""
        return [self._value.code]

    def astype(self, dtype: DTypeLike) -> "KernelValue":
        return applied(lambda x: x.astype(dtype), self)

    __add__, __radd__ = _operator_methods(_add, wraps=True)
    __sub__, __rsub__ = _operator_methods(_subtract, wraps=True)
    __mul__, __rmul__ = _operator_methods(operator.mul, wraps=True)
    __truediv__, __rtruediv__ = _operator_methods(operator.truediv)
    __floordiv__, __rfloordiv__ = _operator_methods(partial(_arithmetic, functions.floor_quotient))
    __mod__, __rmod__ = _operator_methods(partial(_arithmetic, _modulo))
    __and__, __rand__ = _operator_methods(operator.and_, wraps=True)
    __or__, __ror__ = _operator_methods(operator.or_, wraps=True)
    __xor__, __rxor__ = _operator_methods(operator.xor, wraps=True)
    __lshift__, __rlshift__ = _operator_methods(partial(_shift, operator.lshift))
    __rshift__, __rrshift__ = _operator_methods(partial(_shift, operator.rshift))
    __lt__, __gt__ = _operator_methods(operator.lt)
    __le__, __ge__ = _operator_methods(operator.le)
    __eq__ = _operator_methods(operator.eq)[0]  # type: ignore[assignment]
    __ne__ = _operator_methods(operator.ne)[0]  # type: ignore[assignment]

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

    # These would need the number while the kernel is written.
    __bool__ = _refusal(
        "Python's if, while, and, or, not, max and min",
        "k.select(condition, a, b), `with k.when(condition)` on a scalar, & | ~, k.maximum(a, b) or k.minimum(a, b)",
    )
    __iter__ = __len__ = __getitem__ = _refusal("Python's sum, max, min, for and []", "k.sum, k.max or k.min")
    __float__ = _refusal("float() and the math module", f'.astype("float32"), {_ANY_FUNCTION}')
    __int__ = __trunc__ = _refusal("int()", '.astype("int32")')
    __index__ = _refusal("range() and a Python sequence", "k.loop, or a plain `for` over Python numbers")
    __floor__ = _refusal("math.floor", "k.floor")
    __ceil__ = _refusal("math.ceil", "k.ceil")
    __round__ = _refusal("round()", "k.floor(x + 0.5)")
    __array__ = _refusal("NumPy", ".astype(dtype) to convert, or an input of the op for a table")

    def __array_function__(self, function: Callable[..., Any], *_: object) -> NoReturn:
        _refuse_numpy(function.__name__)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: object) -> Any:
        """Let a NumPy scalar be the left operand of an operator, and refuse every other ufunc."""
        if ufunc.__name__ not in _OPERATORS or method != "__call__":
            _refuse_numpy(ufunc.__name__)
        numbers = [x if isinstance(x, KernelValue) else unwrapped(x) for x in operands]
        return getattr(operator, _OPERATORS[ufunc.__name__])(*numbers)


class KernelIndex(KernelValue):
    """A loop's index, or with a `count`, the consecutive positions of a loop over lanes. It is an int64 value.

    Adding an integer to it, or scaling a scalar one by a constant, gives another `KernelIndex`. So it
    stays an affine sum for as long as it can, which makes addresses cheap and lets the parallel loop compare them.
    """

    def __init__(
        self, k: Builder, index: Index, count: int = 0, lifetimes: frozenset[VectorLifetime] = frozenset()
    ) -> None:
        self.k = k
        self.index = index
        self.dtype = I64
        self.count = count
        self.lifetimes = lifetimes

    def emitted(self) -> Value:
        first: Value = self.k.number(self.index)
        if not self.count:
            return first
        lane_numbers: Value = self.k.iota(self.k.target.lanes).astype(I64)
        return first + lane_numbers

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

    __radd__ = __add__
    __rmul__ = __mul__


def _is_position(x: KernelNumber) -> bool:
    """Whether `x` can be added to an index and leave it one: it is an index, or any integer or boolean scalar."""
    is_loaded = isinstance(x, KernelValue) and not x.count and x.dtype.kind in "iub"
    return is_loaded or isinstance(x, KernelIndex | int | np.integer)


def _start(x: KernelNumber) -> Index:
    """The affine sum for a position, or for the first of some lanes."""
    return x.index if isinstance(x, KernelIndex) else Index.of(unwrapped(x))
