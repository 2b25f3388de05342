"""The functions of the kernel language. They name LLVM's intrinsics, so that kernels need not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from flatlite.jit.narrow import clipped
from flatlite.jit.targets import Dot
from flatlite.jit.values import BOOL, I32, I64, Emitter, Numeric, Value, type_suffix


class Operations(Emitter):
    def masked(self, access: str, data: Value, *arguments: Value | tuple[str, str]) -> Value:
        """A load, store, gather or scatter of some lanes only."""
        writes, pointers = access in ("store", "scatter"), f"v{data.lanes}" * (access in ("gather", "scatter"))
        aligned = *arguments[: 1 + writes], ("i32", "1"), *arguments[1 + writes :]
        name = f"llvm.masked.{access}.{type_suffix(data)}.{pointers}p0"
        return data.like(self.call(name, "void" if writes else data.type, *aligned))

    def fma(self, a: Numeric, b: Numeric, c: Numeric) -> Value:
        """a × b + c, with one rounding where the CPU can."""
        a, b, c = self.unify(a, b, c)
        return self.standard("fmuladd", a, b, c) if a.dtype.kind == "f" else a * b + c

    def sqrt(self, x: Value) -> Value:
        return self.standard("sqrt", x)

    def maximum(self, a: Numeric, b: Numeric) -> Value:
        """The larger one, or NaN if either is."""
        return self._extreme("max", a, b)

    def minimum(self, a: Numeric, b: Numeric) -> Value:
        return self._extreme("min", a, b)

    def _extreme(self, which: str, first: Numeric, second: Numeric) -> Value:
        a, b = self.unify(first, second)
        if a.dtype.kind != "f":
            return self.standard(("s" if a.dtype.kind == "i" else "u") + which, a, b)
        chosen = self.select(a > b if which == "max" else a < b, a, b)  # b, if either is NaN
        if not isinstance(first, Value) and not np.isnan(first):
            return chosen
        bits = np.dtype(f"i{a.dtype.itemsize}")
        return (chosen.view(bits) | -(a != a).astype(bits)).view(a.dtype)  # all ones is a NaN

    def clip(self, x: Value, low: float, high: float) -> Value:
        """`x` held between two numbers. A NaN stays one."""
        held = x if low == -np.inf else self.maximum(low, x)
        held = held if high == np.inf else self.minimum(high, held)
        return clipped(x, int(low), int(high), held) if x.dtype == I32 and np.isfinite(high - low) else held

    def whole(self, x: Value) -> Value:
        """As a 32-bit integer, rounded as this kernel rounds. It is for x86-64."""
        name = {32: "llvm.x86.avx.cvt.ps2dq.256", 64: "llvm.x86.avx512.mask.cvtps2dq.512"}[self.target.vector_bytes]
        zero, in_current_mode = self.constant(0, I32, self.target.lanes), self.constant(4, I32)
        extra = (zero, self.constant(-1, np.int16), in_current_mode) if self.target.has_masks else ()
        return self.joined([zero.like(self.call(name, zero.type, part, *extra)) for part in x.split(zero.lanes)])

    @contextmanager
    def float_mode(self, bits: int) -> Iterator[None]:
        """Sets some bits of x86's control register for the while. Other CPUs have no use for it."""
        if self.target.machine != "x86_64" or not bits:
            yield
            return
        old, new = (self.emit.stack_slot(4, 4) for _ in range(2))
        self.call("llvm.x86.sse.stmxcsr", "void", ("ptr", old))
        mode = Value(self, self.emit.value(f"load i32, ptr {old}"), I32) | bits
        self.emit.do(f"store {mode.typed}, ptr {new}")
        self.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", new))
        yield
        self.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", old))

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
        return Value(self, self.call(f"llvm.vector.reduce.or.{type_suffix(flags)}", "i1", flags), BOOL)

    def dot(self, dot: Dot, total: Value, x: Value, w: Value) -> Value:
        """One multiply-add step. `x` and `w` have `dot.group` lanes for each lane of `total`."""
        if dot.intrinsic and dot.accumulates:
            return total.like(self.call(dot.intrinsic, total.type, total, *self._dot_operands(x, w)))
        if dot.intrinsic:
            return total + total.like(self.call(dot.intrinsic, total.type, x, w))
        if dot.group == 1:
            return self.fma(x.astype(dot.total), w.astype(dot.total), total)
        products = x.astype(dot.total) * w.astype(dot.total)
        return total + reduce(Value.__add__, (products.pick(range(i, x.lanes, dot.group)) for i in range(dot.group)))

    def _dot_operands(self, x: Value, w: Value) -> list[Value]:
        # LLVM's x86 signatures have changed between releases, and it still reads the oldest.
        return [value.view(I32) if self.target.machine == "x86_64" else value for value in (x, w)]

    def multiply_high(self, a: Numeric, b: Numeric, shift: int) -> Value:
        """(a × b + 2^30) >> shift for 32-bit integers, where `shift` is 31 or 32."""
        a, b = self.unify(a, b)
        lanes = a.lanes
        if self.target.machine == "aarch64" and lanes and lanes % 4 == 0:
            name, pairs = "llvm.aarch64.neon.sqrdmulh.v4i32", zip(a.split(4), b.split(4), strict=True)
            high = self.joined([x.like(self.call(name, x.type, x, y)) for x, y in pairs])
            return high if shift == 31 else high >> 1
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
        return x.like(self.call(f"llvm.ctlz.{type_suffix(x)}", x.type, x, self.constant(0, BOOL)))

    def prefetch(self, pointer: str) -> None:
        """Start to bring memory into the cache. Any address is safe."""
        read, keep, data = (self.constant(number, I32) for number in (0, 3, 1))
        self.call("llvm.prefetch.p0", "void", ("ptr", pointer), read, keep, data)

    def assembly(self, instruction: str, registers: str, *operands: Value) -> list[Value]:
        """One instruction on 32-bit registers, which are named as in LLVM's constraints."""
        count, given = registers.count("="), ", ".join(value.typed for value in operands)
        results = f"{{{', '.join(['i32'] * count)}}}"
        outcome = self.emit.value(f'call {results} asm sideeffect "{instruction}", "{registers}"({given})')
        return [Value(self, self.emit.value(f"extractvalue {results} {outcome}, {n}"), I32) for n in range(count)]

    def pause(self) -> None:
        """Tell the CPU that this is a spin loop."""
        if self.target.machine == "x86_64":
            self.call("llvm.x86.sse2.pause", "void")
        elif self.target.machine == "aarch64":
            self.call("llvm.aarch64.isb", "void", self.constant(15, I32))


def _low_half(pairs: Value) -> Value:
    return (pairs.view(I64) << 32) >> 32
