"""Numbers in a kernel: typed scalars and vectors whose operators emit code."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from flatlite.jit.language import Builder

Operand = Union["Value", int, float]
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

    def __init__(self, k: "Builder", code: ir.Value, dtype: DTypeLike, lanes: int = 0) -> None:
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

    def _arithmetic(self, operator: str, a: Operand, b: Operand) -> "Value":
        left, right = self.k.unify(a, b)
        instruction = _INSTRUCTIONS[operator][{"f": 0, "i": 1}.get(left.dtype.kind, 2)]
        if instruction is None:
            raise TypeError(f"{operator} is not defined for {left.dtype}")
        return left.like(getattr(self.k.emit, instruction)(left.code, right.code))

    def _compare(self, operator: str, other: Operand) -> "Value":
        left, right = self.k.unify(self, other)
        emit = self.k.emit
        if left.dtype.kind == "f":
            compare = emit.fcmp_unordered if operator == "!=" else emit.fcmp_ordered
        else:
            compare = emit.icmp_signed if left.dtype.kind == "i" else emit.icmp_unsigned
        return left.like(compare(operator, left.code, right.code), BOOL)

    def __add__(self, other: Operand) -> "Value":
        return self._arithmetic("+", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return self._arithmetic("-", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return self._arithmetic("-", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self._arithmetic("*", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return self._arithmetic("/", self, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self._arithmetic("/", other, self)

    def __and__(self, other: Operand) -> "Value":
        return self._arithmetic("&", self, other)

    def __or__(self, other: Operand) -> "Value":
        return self._arithmetic("|", self, other)

    def __xor__(self, other: Operand) -> "Value":
        return self._arithmetic("^", self, other)

    def __lshift__(self, other: Operand) -> "Value":
        return self._arithmetic("<<", self, other)

    def __rshift__(self, other: Operand) -> "Value":
        return self._arithmetic(">>", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        return self.like(self.k.emit.fneg(self.code)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> "Value":
        return self.k.standard("fabs", self) if self.dtype.kind == "f" else self.k.maximum(self, -self)

    def __lt__(self, other: Operand) -> "Value":
        return self._compare("<", other)

    def __le__(self, other: Operand) -> "Value":
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> "Value":
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> "Value":
        return self._compare(">=", other)

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return self._compare("!=", other)
