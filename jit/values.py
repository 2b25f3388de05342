"""Numbers in a kernel: typed scalars and vectors whose operators emit code."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Union

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from flatlite.jit.targets import Target

Numeric = Union["Value", int, float]
BOOL, I32, I64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)

# For each operator, the instruction on floats, on signed integers, and on unsigned ones and booleans.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", None, None),
    "&": (None, "and_", "and_"),
    "|": (None, "or_", "or_"),
    "^": (None, "xor", "xor"),
    "<<": (None, "shl", "shl"),
    ">>": (None, "ashr", "lshr"),
}


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int = 0) -> ir.Type:
    if lanes:
        return ir.VectorType(llvm_type(dtype), lanes)
    if dtype.kind == "f":
        return {4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


@cache
def llvm_list(dtype: np.dtype[Any], numbers: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(llvm_type(dtype, len(numbers)), list(numbers))


class Value:
    """A scalar (`lanes` is 0) or a vector. Python numbers and scalars spread to fit a vector; types never mix."""

    __slots__ = ("code", "dtype", "k", "lanes")

    def __init__(self, k: "Emitter", code: ir.Value, dtype: DTypeLike, lanes: int = 0) -> None:
        self.k, self.code, self.dtype, self.lanes = k, code, np.dtype(dtype), lanes

    def __bool__(self) -> bool:
        raise TypeError("a kernel's values are not known while it is built: use k.select or k.when")

    def like(self, code: ir.Value, dtype: DTypeLike | None = None) -> "Value":
        return Value(self.k, code, self.dtype if dtype is None else dtype, self.lanes)

    def astype(self, dtype: DTypeLike) -> "Value":
        """Convert as C does. A float must lie within an integer type's range."""
        old, new, emit = self.dtype, np.dtype(dtype), self.k.emit
        if new == old:
            return self
        if new == BOOL:
            return self != 0
        if old.kind == "f" and new.kind == "f":
            convert = emit.fpext if new.itemsize > old.itemsize else emit.fptrunc
        elif "f" in (old.kind, new.kind):
            whole = old if new.kind == "f" else new
            if whole.itemsize < 4:
                return self.astype(I32).astype(new)
            signed = whole.kind == "i"
            from_float, to_float = (emit.fptosi, emit.sitofp) if signed else (emit.fptoui, emit.uitofp)
            convert = to_float if new.kind == "f" else from_float
        elif new.itemsize > old.itemsize or old == BOOL:
            convert = emit.sext if old.kind == "i" else emit.zext
        else:
            convert = emit.trunc if new.itemsize < old.itemsize else emit.bitcast
        return self.like(convert(self.code, llvm_type(new, self.lanes)), new)

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as another type, as in NumPy."""
        dtype = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(self.k, self.k.emit.bitcast(self.code, llvm_type(dtype, lanes)), dtype, lanes)

    def spread(self, lanes: int) -> "Value":
        """A scalar repeated in each lane."""
        if self.lanes == lanes:
            return self
        if self.lanes:
            raise TypeError(f"a vector of {self.lanes} lanes does not fit one of {lanes}")
        return self.k.vector([self], lanes).pick([0] * lanes)

    def pick(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """A vector of the given lanes; those of `other` are numbered after this one's."""
        if other is None and list(lanes) == list(range(self.lanes)):
            return self
        second = self.k.constant(0, self.dtype, self.lanes) if other is None else other
        code = self.k.emit.shuffle_vector(self.code, second.code, llvm_list(I32, tuple(lanes)))
        return Value(self.k, code, self.dtype, len(lanes))

    def __getitem__(self, lane: int) -> "Value":
        return Value(self.k, self.k.emit.extract_element(self.code, self.k.constant(lane, I32).code), self.dtype)

    def _arithmetic(self, operator: str, a: Numeric, b: Numeric) -> "Value":
        left, right = self.k.unify(a, b)
        instruction = _INSTRUCTIONS[operator][{"f": 0, "i": 1}.get(left.dtype.kind, 2)]
        if instruction is None:
            raise TypeError(f"{operator} is not defined for {left.dtype}")
        return left.like(getattr(self.k.emit, instruction)(left.code, right.code))

    def _compare(self, operator: str, other: Numeric) -> "Value":
        left, right = self.k.unify(self, other)
        emit = self.k.emit
        if left.dtype.kind == "f":
            compare = emit.fcmp_unordered if operator == "!=" else emit.fcmp_ordered
        else:
            compare = emit.icmp_signed if left.dtype.kind == "i" else emit.icmp_unsigned
        return left.like(compare(operator, left.code, right.code), BOOL)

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
        return self.like(self.k.emit.fneg(self.code)) if self.dtype.kind == "f" else 0 - self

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


class Emitter:
    """What a value needs of the builder that made it."""

    def __init__(self, emit: ir.IRBuilder, target: Target) -> None:
        self.emit = emit
        self.target = target
        self._constants: dict[tuple[str, np.dtype[Any], int], Value] = {}

    def constant(self, number: float, dtype: DTypeLike, lanes: int = 0) -> Value:
        dtype = np.dtype(dtype)
        key = repr(number), dtype, lanes
        if key not in self._constants:
            if dtype.kind != "f" and number != int(number):
                raise TypeError(f"{number} is not a value of {dtype}")
            code = ir.Constant(llvm_type(dtype), float(np.array(number, dtype)) if dtype.kind == "f" else int(number))
            if lanes:
                code = ir.FormattedConstant(code.type, f"splat ({code})")  # far shorter than llvmlite's own list
                code.type = llvm_type(dtype, lanes)
            self._constants[key] = Value(self, code, dtype, lanes)
        return self._constants[key]

    def iota(self, lanes: int) -> Value:
        return Value(self, llvm_list(I32, tuple(range(lanes))), I32, lanes)

    def vector(self, scalars: Sequence[Value], lanes: int) -> Value:
        """The scalars in the first lanes, and zeros after them."""
        vector = self.constant(0, scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = vector.like(self.emit.insert_element(vector.code, scalar.code, self.constant(lane, I32).code))
        return vector

    def unify(self, *operands: Numeric) -> list[Value]:
        """The operands at one width, with Python numbers given the others' type."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = values[0].dtype, max(value.lanes for value in values)
        if any(value.dtype != dtype for value in values):
            raise TypeError(f"cannot mix {' and '.join(str(value.dtype) for value in values)}: use astype")
        return [x.spread(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes) for x in operands]

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        module = self.emit.module
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.emit.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    def standard(self, name: str, *operands: Numeric) -> Value:
        """One of LLVM's portable elementwise functions, such as "sqrt" or "floor"."""
        values = self.unify(*operands)
        codes = [value.code for value in values]
        return values[0].like(self.call(f"llvm.{name}.{type_suffix(values[0])}", codes[0].type, *codes))


def type_suffix(value: Value) -> str:
    element = f"f{8 * value.dtype.itemsize}" if value.dtype.kind == "f" else str(llvm_type(value.dtype))
    return f"v{value.lanes}{element}" if value.lanes else element
