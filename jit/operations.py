"""The functions of the kernel language. Only this module names LLVM's intrinsics, apart from the targets' dots."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from flatlite.jit.targets import Dot, Target
from flatlite.jit.values import BOOL, I32, I64, Operand, Value, llvm_list, llvm_type

if TYPE_CHECKING:
    from flatlite.jit.language import Builder


class Arithmetic:
    def __init__(self, emit: ir.IRBuilder, target: Target) -> None:
        self.emit = emit
        self.target = target
        self._constants: dict[tuple[str, np.dtype[Any], int], Value] = {}

    def _value(self, code: ir.Value, dtype: DTypeLike, lanes: int = 0) -> Value:
        return Value(cast("Builder", self), code, dtype, lanes)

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
            self._constants[key] = self._value(code, dtype, lanes)
        return self._constants[key]

    def iota(self, lanes: int) -> Value:
        return self._value(llvm_list(I32, tuple(range(lanes))), I32, lanes)

    def vector(self, scalars: Sequence[Value], lanes: int) -> Value:
        """The scalars in the first lanes, and zeros after them."""
        vector = self.constant(0, scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = vector.like(self.emit.insert_element(vector.code, scalar.code, self.constant(lane, I32).code))
        return vector

    def unify(self, *operands: Operand) -> list[Value]:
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

    def standard(self, name: str, *operands: Operand) -> Value:
        """One of LLVM's portable elementwise functions, such as "sqrt" or "floor"."""
        values = self.unify(*operands)
        codes = [value.code for value in values]
        return values[0].like(self.call(f"llvm.{name}.{_suffix(values[0])}", codes[0].type, *codes))

    def masked(self, access: str, data: Value, *arguments: Value | ir.Value) -> Value:
        """A load, store or gather of some lanes only."""
        name = f"llvm.masked.{access}.{_suffix(data)}.{f'v{data.lanes}' if access == 'gather' else ''}p0"
        codes = [argument.code if isinstance(argument, Value) else argument for argument in arguments]
        codes.insert(2 if access == "store" else 1, self.constant(1, I32).code)  # the alignment
        return data.like(self.call(name, ir.VoidType() if access == "store" else data.code.type, *codes))

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        a, b = (value.spread(max(value.lanes, condition.lanes)) for value in self.unify(if_true, if_false))
        return a.like(self.emit.select(condition.code, a.code, b.code))

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        """a × b + c, with one rounding where the CPU can."""
        a, b, c = self.unify(a, b, c)
        return self.standard("fmuladd", a, b, c) if a.dtype.kind == "f" else a * b + c

    def sqrt(self, x: Value) -> Value:
        return self.standard("sqrt", x)

    def maximum(self, a: Operand, b: Operand) -> Value:
        """The larger one, or NaN if either is."""
        return self._extreme("max", *self.unify(a, b))

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self._extreme("min", *self.unify(a, b))

    def _extreme(self, which: str, a: Value, b: Value) -> Value:
        if a.dtype.kind != "f":
            return self.standard(("s" if a.dtype.kind == "i" else "u") + which, a, b)
        chosen = self.select(a > b if which == "max" else a < b, a, b)  # b, if either is NaN
        if isinstance(a.code, ir.Constant):
            return chosen
        bits = np.dtype(f"i{a.dtype.itemsize}")
        return (chosen.view(bits) | -(a != a).astype(bits)).view(a.dtype)  # all ones is a NaN

    def clip(self, x: Value, low: float, high: float) -> Value:
        """`x` held between two numbers. A NaN stays one."""
        x = x if low == -np.inf else self.maximum(low, x)
        return x if high == np.inf else self.minimum(high, x)

    def fold(self, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
        """All lanes of a vector, whose width is a power of two, combined into a scalar."""
        while vector.lanes > 1:
            half = vector.lanes // 2
            vector = combine(vector.pick(range(half)), vector.pick(range(half, 2 * half)))
        return vector[0]

    def any(self, flags: Value) -> Value:
        """Whether any lane is true."""
        if not flags.lanes:
            return flags
        return self._value(self.call(f"llvm.vector.reduce.or.{_suffix(flags)}", llvm_type(BOOL), flags.code), BOOL)

    def dot(self, dot: Dot, total: Value, x: Value, w: Value) -> Value:
        """One multiply-add step. `x` and `w` have `dot.group` lanes for each lane of `total`."""
        if dot.intrinsic and dot.accumulates:
            return total.like(self.call(dot.intrinsic, total.code.type, total.code, *self._dot_operands(x, w)))
        if dot.intrinsic:
            return total + total.like(self.call(dot.intrinsic, total.code.type, x.code, w.code))
        if dot.group == 1:
            return self.fma(x.astype(dot.total), w.astype(dot.total), total)
        products = x.astype(dot.total) * w.astype(dot.total)
        return total + reduce(Value.__add__, (products.pick(range(i, x.lanes, dot.group)) for i in range(dot.group)))

    def _dot_operands(self, x: Value, w: Value) -> list[ir.Value]:
        # LLVM's x86 signatures have changed between releases, and it still reads the oldest.
        return [(value.view(I32) if self.target.machine == "x86_64" else value).code for value in (x, w)]

    def multiply_high(self, a: Operand, b: Operand, shift: int) -> Value:
        """(a × b + 2^30) >> shift for 32-bit integers, where `shift` is 31 or 32."""
        a, b = self.unify(a, b)
        lanes = a.lanes
        if self.target.machine != "x86_64" or not lanes or lanes % self.target.lanes:
            return ((a.astype(I64) * b.astype(I64) + 2**30) >> shift).astype(I32)
        # x86 multiplies the even lanes only, so the odd ones take a second turn.
        swapped = [lane | 1 for lane in range(lanes)]
        even, odd = ((_low_half(x) * _low_half(y) + 2**30) for x, y in ((a, b), (a.pick(swapped), b.pick(swapped))))
        if shift == 32:
            return even.view(I32).pick(
                [lane + 1 if lane % 2 == 0 else lanes + lane for lane in range(lanes)], odd.view(I32)
            )
        even, odd = even.view(np.uint64) >> shift, odd << (32 - shift)
        return even.view(I32).pick([lane + lanes * (lane % 2) for lane in range(lanes)], odd.view(I32))

    def leading_zeros(self, x: Value) -> Value:
        return x.like(self.call(f"llvm.ctlz.{_suffix(x)}", x.code.type, x.code, self.constant(0, BOOL).code))

    def prefetch(self, pointer: ir.Value) -> None:
        """Start to bring memory into the cache. Any address is safe."""
        read, keep, data = (self.constant(number, I32).code for number in (0, 3, 1))
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)

    def assembly(self, instruction: str, registers: str, *operands: Value) -> list[Value]:
        """One instruction on 32-bit registers, which are named as in LLVM's constraints."""
        word, results = llvm_type(I32), registers.count("=")
        signature = ir.FunctionType(ir.LiteralStructType([word] * results), [word] * len(operands))
        outcome = self.emit.asm(signature, instruction, registers, [value.code for value in operands], True)
        return [self._value(self.emit.extract_value(outcome, number), I32) for number in range(results)]

    def pause(self) -> None:
        """Tell the CPU that this is a spin loop."""
        if self.target.machine == "x86_64":
            self.call("llvm.x86.sse2.pause", ir.VoidType())
        elif self.target.machine == "aarch64":
            self.call("llvm.aarch64.isb", ir.VoidType(), self.constant(15, I32).code)


def _low_half(pairs: Value) -> Value:
    return (pairs.view(I64) << 32) >> 32


def _suffix(value: Value) -> str:
    element = f"f{8 * value.dtype.itemsize}" if value.dtype.kind == "f" else str(llvm_type(value.dtype))
    return f"v{value.lanes}{element}" if value.lanes else element
