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


_FLOAT_TESTS = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une"}
_INTEGER_TESTS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}  # after s for signed, or u


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int = 0) -> str:
    if lanes:
        return f"<{lanes} x {llvm_type(dtype)}>"
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"a kernel has no values of {dtype}")
    if dtype.kind == "f":
        return {2: "i16", 4: "float", 8: "double"}[dtype.itemsize]
    return f"i{1 if dtype.kind == 'b' else 8 * dtype.itemsize}"


@cache
def llvm_list(dtype: np.dtype[Any], numbers: tuple[int, ...]) -> str:
    return f"<{', '.join(f'{llvm_type(dtype)} {number}' for number in numbers)}>"


class Value:
    """A scalar (`lanes` is 0) or a vector. Python numbers and scalars spread to fit a vector; types never mix."""

    __slots__ = ("code", "dtype", "k", "lanes", "type")

    def __init__(self, k: "Emitter", code: str, dtype: DTypeLike, lanes: int = 0) -> None:
        self.k, self.code, self.dtype, self.lanes = k, code, np.dtype(dtype), lanes
        self.type = llvm_type(self.dtype, lanes)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's values are not known while it is built: use k.select or k.when")

    @property
    def is_constant(self) -> bool:
        return not self.code.startswith("%")

    @property
    def typed(self) -> str:
        """As an operand of an instruction."""
        return f"{self.type} {self.code}"

    def like(self, code: str, dtype: DTypeLike | None = None) -> "Value":
        return Value(self.k, code, self.dtype if dtype is None else dtype, self.lanes)

    def astype(self, dtype: DTypeLike) -> "Value":
        """Convert as C does. A float must lie within an integer type's range."""
        old, new = self.dtype, np.dtype(dtype)
        if new == old:
            return self
        if HALF in (old, new):
            converted: Value = half.widened(self) if old == HALF else half.narrowed(self.astype(np.float32))
            return converted.astype(new)
        if new == BOOL:
            return self != 0
        if old.kind == "f" and new.kind == "f":
            convert = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif "f" in (old.kind, new.kind):
            whole = old if new.kind == "f" else new
            if whole.itemsize < 4:
                return self.astype(I32).astype(new)
            signed = whole.kind == "i"
            from_float, to_float = ("fptosi", "sitofp") if signed else ("fptoui", "uitofp")
            convert = to_float if new.kind == "f" else from_float
        elif new.itemsize > old.itemsize or old == BOOL:
            convert = "sext" if old.kind == "i" else "zext"
        else:
            convert = "trunc" if new.itemsize < old.itemsize else "bitcast"
        return self._converted(convert, new, self.lanes)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as another type, as in NumPy."""
        dtype = np.dtype(dtype)
        return self._converted("bitcast", dtype, self.lanes * self.dtype.itemsize // dtype.itemsize)

    def _converted(self, how: str, dtype: np.dtype[Any], lanes: int) -> "Value":
        new = llvm_type(dtype, lanes)
        code = self.code if new == self.type else self.k.emit.value(f"{how} {self.typed} to {new}")
        return Value(self.k, code, dtype, lanes)

    def spread(self, lanes: int) -> "Value":
        """A scalar repeated in each lane."""
        if self.lanes == lanes:
            return self
        if self.lanes:
            raise TypeError(f"a vector of {self.lanes} lanes does not fit one of {lanes}")
        vector, emit = llvm_type(self.dtype, lanes), self.k.emit
        if self.is_constant:
            return Value(self.k, f"splat ({self.typed})", self.dtype, lanes)
        first = emit.value(f"insertelement {vector} poison, {self.typed}, i32 0")
        code = emit.value(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
        return Value(self.k, code, self.dtype, lanes)

    def pick(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """A vector of the given lanes; those of `other` are numbered after this one's."""
        if other is None and list(lanes) == list(range(self.lanes)):
            return self
        second = self.k.constant(0, self.dtype, self.lanes) if other is None else other
        order = f"{llvm_type(I32, len(lanes))} {llvm_list(I32, tuple(lanes))}"
        code = self.k.emit.value(f"shufflevector {self.typed}, {second.typed}, {order}")
        return Value(self.k, code, self.dtype, len(lanes))

    def split(self, lanes: int) -> list["Value"]:
        return [self.pick(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def __getitem__(self, lane: int) -> "Value":
        return Value(self.k, self.k.emit.value(f"extractelement {self.typed}, i32 {lane}"), self.dtype)

    def _arithmetic(self, operator: str, a: Numeric, b: Numeric) -> "Value":
        left, right = self.k.unify(a, b)
        _refuse_half(left)
        instruction = _INSTRUCTIONS[operator][{"f": 0, "i": 1}.get(left.dtype.kind, 2)]
        if instruction is None:
            raise TypeError(f"{operator} is not defined for {left.dtype}")
        return left.like(self.k.emit.value(f"{instruction} {left.typed}, {right.code}"))

    def _compare(self, operator: str, other: Numeric) -> "Value":
        left, right = self.k.unify(self, other)
        _refuse_half(left)
        if left.dtype.kind == "f":
            test = f"fcmp {_FLOAT_TESTS[operator]}"
        elif operator in _INTEGER_TESTS:
            test = f"icmp {'s' if left.dtype.kind == 'i' else 'u'}{_INTEGER_TESTS[operator]}"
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
        """Of integers, rounded towards zero."""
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
        return self.like(self.k.emit.value(f"fneg {self.typed}")) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> "Value":
        if self.dtype.kind == "f":
            return self.k.standard("fabs", self)
        return self.k.standard("smax", self, -self) if self.dtype.kind == "i" else self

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


def _refuse_half(value: Value) -> None:
    if value.dtype == HALF:
        raise TypeError('float16 is only stored: compute with .astype("float32")')


class Emitter:
    """What a value needs of the builder that made it."""

    def __init__(self, emit: FunctionText, target: Target) -> None:
        self.emit = emit
        self.target = target
        self._constants: dict[tuple[str, np.dtype[Any], int], Value] = {}

    def constant(self, number: float, dtype: DTypeLike, lanes: int = 0) -> Value:
        dtype = np.dtype(dtype)
        key = repr(number), dtype, lanes
        if key not in self._constants:
            if dtype.kind != "f" and number != int(number):
                raise TypeError(f"{number} is not a value of {dtype}")
            number = bool(number) if dtype == BOOL else number
            # Whatever its type, LLVM wants a float as the bits of a double.
            code = f"0x{struct.pack('>d', np.array(number, dtype)).hex()}" if dtype.kind == "f" else str(int(number))
            code = str(np.float16(number).view(np.int16)) if dtype == HALF else code
            self._constants[key] = Value(self, code, dtype).spread(lanes)
        return self._constants[key]

    def iota(self, lanes: int) -> Value:
        return self.numbers(range(lanes), I32)

    def numbers(self, lanes: Sequence[int], dtype: DTypeLike) -> Value:
        return Value(self, llvm_list(np.dtype(dtype), tuple(map(int, lanes))), dtype, len(lanes))

    def opaque(self, constant: Value) -> Value:
        """A vector hidden from x86's code generator, which is slow to study shuffles and seldom improves them."""
        return constant.like(self.emit.at_start(f'call {constant.type} asm "", "=v,0"({constant.typed})'))

    def joined(self, parts: Sequence[Value]) -> Value:
        """Vectors of one width, end to end."""
        if len(parts) == 1:
            return parts[0]
        half = 1 << (len(parts) - 1).bit_length() - 1
        first, second = self.joined(parts[:half]), self.joined([*parts[half:], *parts][:half])
        return first.pick(range(len(parts) * parts[0].lanes), second)

    def select(self, condition: Value, if_true: Numeric, if_false: Numeric) -> Value:
        if condition.dtype != BOOL:
            raise TypeError(f"a condition is a bool, not {condition.dtype}: compare it, as in x != 0")
        a, b = (value.spread(max(value.lanes, condition.lanes)) for value in self.unify(if_true, if_false))
        return a.like(self.emit.value(f"select {condition.typed}, {a.typed}, {b.typed}"))

    def vector(self, scalars: Sequence[Value], lanes: int) -> Value:
        """The scalars in the first lanes, and zeros after them."""
        vector = self.constant(0, scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = vector.like(self.emit.value(f"insertelement {vector.typed}, {scalar.typed}, i32 {lane}"))
        return vector

    def unify(self, *operands: Numeric) -> list[Value]:
        """The operands at one width, with Python numbers given the others' type."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = values[0].dtype, 0
        for value in values:
            if value.dtype != dtype:
                raise TypeError(f"cannot mix {' and '.join(str(value.dtype) for value in values)}: use astype")
            lanes = max(lanes, value.lanes)
        return [x.spread(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes) for x in operands]

    def call(self, name: str, result: str, *arguments: "Value | tuple[str, str]") -> str:
        """An argument that is not a number is its type and its code."""
        return self.emit.call(name, result, [(a.type, a.code) if isinstance(a, Value) else a for a in arguments])

    def standard(self, name: str, *operands: Numeric) -> Value:
        """One of LLVM's portable elementwise functions, such as "sqrt" or "floor"."""
        values = self.unify(*operands)
        _refuse_half(values[0])
        return values[0].like(self.call(f"llvm.{name}.{type_suffix(values[0])}", values[0].type, *values))


def type_suffix(value: Value) -> str:
    element = {"float": "f32", "double": "f64"}.get(name := llvm_type(value.dtype), name)
    return f"v{value.lanes}{element}" if value.lanes else element
