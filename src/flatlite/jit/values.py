"""Numbers in a kernel: typed scalars and vectors whose operators emit code."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, Union

import numpy as np
from numpy.typing import DTypeLike

from flatlite.jit import half
from flatlite.jit.targets import Target
from flatlite.jit.text import FunctionText

Numeric = Union["Value", int, float]
BOOL, I32, I64, HALF = map(np.dtype, (bool, np.int32, np.int64, np.float16))

# For each operator, the instruction on floats, on signed integers, and on unsigned ones and booleans.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", None, None),
    "quotient": (None, "sdiv", "udiv"),
    "&": (None, "and", "and"),
    "|": (None, "or", "or"),
    "^": (None, "xor", "xor"),
    "<<": (None, "shl", "shl"),
    ">>": (None, "ashr", "lshr"),
}
_INSTRUCTION_COLUMNS = {"f": 0, "i": 1, "u": 2, "b": 2}  # by the kind of a NumPy dtype

# As in C, a comparison with a NaN is false ("ordered"), except for != ("unordered").
_FLOAT_TESTS = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une"}
_INTEGER_TESTS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}  # after s for signed, or u


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int = 0) -> str:
    """LLVM's name for a scalar or vector type. A float16 is held as its bits, in an i16."""
    if lanes:
        return f"<{lanes} x {llvm_type(dtype)}>"
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"a kernel has no values of {dtype}")
    if dtype.kind == "f":
        return {2: "i16", 4: "float", 8: "double"}[dtype.itemsize]
    if dtype.kind == "b":
        return "i1"
    return f"i{8 * dtype.itemsize}"


@cache
def llvm_list(dtype: np.dtype[Any], numbers: tuple[int, ...]) -> str:
    """A constant vector of integers in LLVM's syntax, as in `<i32 0, i32 1>`."""
    element = llvm_type(dtype)
    items = ", ".join(f"{element} {number}" for number in numbers)
    return f"<{items}>"


class Value:
    """A scalar or a vector in the kernel that is being built: an SSA value, whose operators emit instructions.

    `code` is its text in the IR, a result's name or a literal, and `type` is its LLVM type. `lanes` is 0 for a scalar.
    Python numbers and scalars are broadcast to fit a vector, but dtypes never mix without `astype`.
    """

    __slots__ = ("code", "dtype", "k", "lanes", "type")

    def __init__(self, k: "Emitter", code: str, dtype: DTypeLike, lanes: int = 0) -> None:
        self.k = k
        self.code = code
        self.dtype = np.dtype(dtype)
        self.lanes = lanes
        self.type = llvm_type(self.dtype, lanes)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's values are not known while it is built: use k.select or k.when")

    @property
    def is_constant(self) -> bool:
        """Whether it is a literal, and not the result of an instruction."""
        return not self.code.startswith("%")

    @property
    def typed(self) -> str:
        """Its text as an instruction's operand, as in `i32 %7`."""
        return f"{self.type} {self.code}"

    def like(self, code: str, dtype: DTypeLike | None = None) -> "Value":
        """The value that `code` names, which has as many lanes as this one and, by default, its dtype."""
        return Value(self.k, code, self.dtype if dtype is None else dtype, self.lanes)

    def astype(self, dtype: DTypeLike) -> "Value":
        """Convert to another dtype as C does. A float must lie within an integer type's range."""
        old = self.dtype
        new = np.dtype(dtype)
        if new == old:
            return self
        if old == HALF:
            widened: Value = half.widened(self)
            return widened.astype(new)
        if new == HALF:
            narrowed: Value = half.narrowed(self.astype(np.float32))
            return narrowed
        if new == BOOL:
            return self != 0
        if (old.kind == "f") != (new.kind == "f"):
            integer = old if new.kind == "f" else new
            if integer.itemsize < 4:
                return self.astype(I32).astype(new)
        return self._converted(_conversion(old, new), new, self.lanes)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as another type, as in NumPy."""
        dtype = np.dtype(dtype)
        return self._converted("bitcast", dtype, self.lanes * self.dtype.itemsize // dtype.itemsize)

    def _converted(self, instruction: str, dtype: np.dtype[Any], lanes: int) -> "Value":
        """The result of a cast. LLVM's integers have no sign, so a change of sign alone emits nothing."""
        new_type = llvm_type(dtype, lanes)
        if new_type == self.type:
            return Value(self.k, self.code, dtype, lanes)
        return Value(self.k, self.k.emit.value(f"{instruction} {self.typed} to {new_type}"), dtype, lanes)

    def spread(self, lanes: int) -> "Value":
        """Broadcast a scalar to a vector of `lanes`. A value that has so many lanes already stays as it is."""
        if self.lanes == lanes:
            return self
        if self.lanes:
            raise TypeError(f"a vector of {self.lanes} lanes does not fit one of {lanes}")
        if self.is_constant:
            return Value(self.k, f"splat ({self.typed})", self.dtype, lanes)
        emit = self.k.emit
        vector = llvm_type(self.dtype, lanes)
        first = emit.value(f"insertelement {vector} poison, {self.typed}, i32 0")
        code = emit.value(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
        return Value(self.k, code, self.dtype, lanes)

    def pick(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """A shuffle: the vector of the given lanes. Those of `other`, zeros by default, are numbered after these."""
        if other is None and list(lanes) == list(range(self.lanes)):
            return self
        second = self.k.constant(0, self.dtype, self.lanes) if other is None else other
        order = f"{llvm_type(I32, len(lanes))} {llvm_list(I32, tuple(lanes))}"
        code = self.k.emit.value(f"shufflevector {self.typed}, {second.typed}, {order}")
        return Value(self.k, code, self.dtype, len(lanes))

    def split(self, lanes: int) -> list["Value"]:
        """This vector cut into consecutive ones of `lanes` each."""
        return [self.pick(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def __getitem__(self, lane: int) -> "Value":
        return Value(self.k, self.k.emit.value(f"extractelement {self.typed}, i32 {lane}"), self.dtype)

    def _arithmetic(self, operator: str, a: Numeric, b: Numeric) -> "Value":
        """Emit `a operator b`, for one of the operators in `_INSTRUCTIONS`."""
        left, right = self.k.unify(a, b)
        _refuse_half(left)
        instruction = _INSTRUCTIONS[operator][_INSTRUCTION_COLUMNS[left.dtype.kind]]
        if instruction is None:
            raise TypeError(f"{operator} is not defined for {left.dtype}")
        return left.like(self.k.emit.value(f"{instruction} {left.typed}, {right.code}"))

    def _compare(self, operator: str, other: Numeric) -> "Value":
        """Emit `self operator other`, which gives a bool for each lane."""
        left, right = self.k.unify(self, other)
        _refuse_half(left)
        if left.dtype.kind == "f":
            test = f"fcmp {_FLOAT_TESTS[operator]}"
        elif operator in _INTEGER_TESTS:
            sign = "s" if left.dtype.kind == "i" else "u"
            test = f"icmp {sign}{_INTEGER_TESTS[operator]}"
        else:
            test = "icmp eq" if operator == "==" else "icmp ne"
        return left.like(self.k.emit.value(f"{test} {left.typed}, {right.code}"), BOOL)

    def __add__(self, other: Numeric) -> "Value":
        return self._arithmetic("+", self, other)

    def __sub__(self, other: Numeric) -> "Value":
        return self._arithmetic("-", self, other)

    def __rsub__(self, other: Numeric) -> "Value":
        return self._arithmetic("-", other, self)

    def __mul__(self, other: Numeric) -> "Value":
        return self._arithmetic("*", self, other)

    def __truediv__(self, other: Numeric) -> "Value":
        return self._arithmetic("/", self, other)

    def __rtruediv__(self, other: Numeric) -> "Value":
        return self._arithmetic("/", other, self)

    def quotient(self, other: Numeric) -> "Value":
        """Integer division, rounded towards zero."""
        return self._arithmetic("quotient", self, other)

    def __and__(self, other: Numeric) -> "Value":
        return self._arithmetic("&", self, other)

    def __or__(self, other: Numeric) -> "Value":
        return self._arithmetic("|", self, other)

    def __xor__(self, other: Numeric) -> "Value":
        return self._arithmetic("^", self, other)

    def __lshift__(self, other: Numeric) -> "Value":
        return self._arithmetic("<<", self, other)

    def __rshift__(self, other: Numeric) -> "Value":
        return self._arithmetic(">>", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        _refuse_half(self)
        if self.dtype.kind == "f":
            return self.like(self.k.emit.value(f"fneg {self.typed}"))
        return 0 - self

    def __invert__(self) -> "Value":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> "Value":
        if self.dtype.kind == "f":
            return self.k.standard("fabs", self)
        if self.dtype.kind == "i":
            return self.k.standard("smax", self, -self)
        return self

    def __lt__(self, other: Numeric) -> "Value":
        return self._compare("<", other)

    def __le__(self, other: Numeric) -> "Value":
        return self._compare("<=", other)

    def __gt__(self, other: Numeric) -> "Value":
        return self._compare(">", other)

    def __ge__(self, other: Numeric) -> "Value":
        return self._compare(">=", other)

    def __eq__(self, other: Numeric) -> "Value":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Numeric) -> "Value":  # type: ignore[override]
        return self._compare("!=", other)


def _conversion(old: np.dtype[Any], new: np.dtype[Any]) -> str:
    """The name of LLVM's cast between two dtypes. `new` is not bool, and neither is float16."""
    if old.kind == "f" and new.kind == "f":
        return "fpext" if new.itemsize > old.itemsize else "fptrunc"
    if old.kind == "f":
        return "fptosi" if new.kind == "i" else "fptoui"
    if new.kind == "f":
        return "sitofp" if old.kind == "i" else "uitofp"
    if new.itemsize > old.itemsize or old == BOOL:
        return "sext" if old.kind == "i" else "zext"
    return "trunc" if new.itemsize < old.itemsize else "bitcast"


def _literal(number: float, dtype: np.dtype[Any]) -> str:
    """A scalar constant in LLVM's syntax."""
    if dtype == HALF:
        return str(np.float16(number).view(np.int16))
    if dtype.kind == "f":
        # Whatever its type, LLVM wants a float as the bits of a double.
        as_double = struct.pack(">d", np.array(number, dtype))
        return f"0x{as_double.hex()}"
    if number != int(number):
        raise TypeError(f"{number} is not a value of {dtype}")
    if dtype == BOOL:
        return "1" if number else "0"
    return str(int(number))


def _refuse_half(value: Value) -> None:
    if value.dtype == HALF:
        raise TypeError('float16 is only stored: compute with .astype("float32")')


class Emitter:
    """The lowest layer of the kernel builder, which makes constants and vectors and calls intrinsics.

    It is all that a `Value` needs of the builder that made it. `Operations`, `Addressing` and `Builder` extend it in
    that order.
    """

    def __init__(self, emit: FunctionText, target: Target) -> None:
        self.emit = emit
        self.target = target
        self._constants: dict[tuple[str, np.dtype[Any], int], Value] = {}

    def constant(self, number: float, dtype: DTypeLike, lanes: int = 0) -> Value:
        """A literal scalar, or a vector that has it in every lane."""
        dtype = np.dtype(dtype)
        key = repr(number), dtype, lanes  # as numbers, 0.0 would equal −0.0, and a NaN nothing
        if key not in self._constants:
            self._constants[key] = Value(self, _literal(number, dtype), dtype).spread(lanes)
        return self._constants[key]

    def iota(self, lanes: int) -> Value:
        """The int32 vector 0, 1, 2 and so on."""
        return self.numbers(range(lanes), I32)

    def numbers(self, lanes: Sequence[int], dtype: DTypeLike) -> Value:
        """A literal vector, with the given integer in each lane."""
        return Value(self, llvm_list(np.dtype(dtype), tuple(map(int, lanes))), dtype, len(lanes))

    def opaque(self, constant: Value) -> Value:
        """A constant vector, hidden from LLVM behind an empty piece of inline assembly, and so kept in a register.

        It serves as a shuffle's mask: LLVM is slow to study shuffles that it can see, and seldom improves them.
        """
        register = "w" if self.target.machine == "aarch64" else "v"
        return constant.like(self.emit.at_start(f'call {constant.type} asm "", "={register},0"({constant.typed})'))

    def joined(self, parts: Sequence[Value]) -> Value:
        """The concatenation of vectors that all have one width."""
        if len(parts) == 1:
            return parts[0]
        # A shuffle takes two vectors of equal width. So the first gets the largest power of two that leaves some parts
        # over, and the second is filled up with repeats, which the shuffle drops.
        count = 1 << ((len(parts) - 1).bit_length() - 1)
        first = self.joined(parts[:count])
        second = self.joined([*parts[count:], *parts][:count])
        return first.pick(range(len(parts) * parts[0].lanes), second)

    def select(self, condition: Value, if_true: Numeric, if_false: Numeric) -> Value:
        """Choose lane by lane, as `np.where` does. At least one of the two choices must be a `Value`."""
        if condition.dtype != BOOL:
            raise TypeError(f"a condition is a bool, not {condition.dtype}: compare it, as in x != 0")
        a, b = self.unify(if_true, if_false)
        lanes = max(a.lanes, condition.lanes)
        a = a.spread(lanes)
        b = b.spread(lanes)
        return a.like(self.emit.value(f"select {condition.typed}, {a.typed}, {b.typed}"))

    def vector(self, scalars: Sequence[Value], lanes: int) -> Value:
        """A vector with the scalars in its first lanes, and zeros after them."""
        vector = self.constant(0, scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = vector.like(self.emit.value(f"insertelement {vector.typed}, {scalar.typed}, i32 {lane}"))
        return vector

    def unify(self, *operands: Numeric) -> list[Value]:
        """Broadcast the operands to one width, giving Python numbers the dtype that all the `Value`s must share."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype = values[0].dtype
        lanes = 0
        for value in values:
            if value.dtype != dtype:
                raise TypeError(f"cannot mix {' and '.join(str(value.dtype) for value in values)}: use astype")
            lanes = max(lanes, value.lanes)
        return [x.spread(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes) for x in operands]

    def call(self, name: str, result: str, *arguments: "Value | tuple[str, str]") -> str:
        """Call an intrinsic whose LLVM return type is `result`, and return the code of what it gives.

        An argument that is no `Value`, such as a pointer, is given as its LLVM type and its code.
        """
        pairs = [(argument.type, argument.code) if isinstance(argument, Value) else argument for argument in arguments]
        return self.emit.call(name, result, pairs)

    def standard(self, name: str, *operands: Numeric) -> Value:
        """Call one of LLVM's portable elementwise intrinsics, such as "sqrt" or "floor"."""
        values = self.unify(*operands)
        _refuse_half(values[0])
        return values[0].like(self.call(f"llvm.{name}.{type_suffix(values[0])}", values[0].type, *values))


def type_suffix(value: Value) -> str:
    """A value's type as it is spelled in the name of an overloaded intrinsic, such as `v8f32` or `i64`."""
    name = llvm_type(value.dtype)
    element = {"float": "f32", "double": "f64"}.get(name, name)
    return f"v{value.lanes}{element}" if value.lanes else element
