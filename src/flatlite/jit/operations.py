"""The functions of the kernel language. They name LLVM's intrinsics, so that kernels need not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from flatlite.jit.dots import instruction_dot, paired_dot, plain_dot
from flatlite.jit.narrow import by_registers, clipped
from flatlite.jit.targets import BFLOAT16, Dot
from flatlite.jit.values import BOOL, I32, I64, Emitter, Numeric, Value, type_suffix

_X86_CURRENT_ROUNDING = 4  # tells an AVX-512 conversion to round as the control register says
_ARM_FULL_SYSTEM = 15  # the option of `isb`


class Operations(Emitter):
    """The layer of the kernel builder that has arithmetic beyond Python's operators, and special instructions."""

    def masked(self, access: str, data: Value, *arguments: Value | tuple[str, str]) -> Value:
        """Emit a "load", "store", "gather" or "scatter" of some lanes only. `data` gives the vector's type.

        The `arguments` are those of LLVM's intrinsic, without the alignment. To read, they are the address, the mask
        and the value of the other lanes. To write, they are the value, the address and the mask, and the result is
        void.
        """
        writes = access in ("store", "scatter")
        pointer_type = f"v{data.lanes}p0" if access in ("gather", "scatter") else "p0"
        name = f"llvm.masked.{access}.{type_suffix(data)}.{pointer_type}"
        after_address = 2 if writes else 1
        alignment = ("i32", "1")
        operands = [*arguments[:after_address], alignment, *arguments[after_address:]]
        return data.like(self.call(name, "void" if writes else data.type, *operands))

    def fma(self, a: Numeric, b: Numeric, c: Numeric) -> Value:
        """The fused multiply-add a × b + c, with one rounding where the CPU can."""
        a, b, c = self.unify(a, b, c)
        return self.standard("fmuladd", a, b, c) if a.dtype.kind == "f" else a * b + c

    def sqrt(self, x: Value) -> Value:
        return self.standard("sqrt", x)

    def maximum(self, a: Numeric, b: Numeric) -> Value:
        """The larger one, or NaN if either is."""
        return self._extreme("max", a, b)

    def minimum(self, a: Numeric, b: Numeric) -> Value:
        """The smaller one, or NaN if either is."""
        return self._extreme("min", a, b)

    def _extreme(self, which: str, first: Numeric, second: Numeric) -> Value:
        """The "max" or the "min" of two numbers. For floats it is cheaper if `first` is a Python number."""
        a, b = self.unify(first, second)
        if a.dtype.kind != "f":
            sign = "s" if a.dtype.kind == "i" else "u"
            return self.standard(sign + which, a, b)
        first_wins = a > b if which == "max" else a < b
        chosen = self.select(first_wins, a, b)  # b, if either is NaN
        if not isinstance(first, Value) and not np.isnan(first):
            return chosen
        # A NaN in `a` would be lost, so set every bit there: all ones is a NaN.
        bits = np.dtype(f"i{a.dtype.itemsize}")
        chosen_bits = chosen.view(bits)
        ones_where_nan = -(a != a).astype(bits)
        return (chosen_bits | ones_where_nan).view(a.dtype)

    def clip(self, x: Value, low: float, high: float) -> Value:
        """`x` held between two numbers. A NaN stays one."""
        held = x
        if low != -np.inf:
            held = self.maximum(low, held)
        if high != np.inf:
            held = self.minimum(high, held)
        if x.dtype == I32 and np.isfinite(high - low):
            return clipped(x, int(low), int(high), held)
        return held

    def round_to_int32(self, x: Value) -> Value:
        """Convert a float32 vector to int32 in the current rounding mode, which `float_mode` sets. Only for x86-64.

        LLVM's own conversion always truncates, so this calls `cvtps2dq`, once for each register that `x` fills.
        """
        name = {32: "llvm.x86.avx.cvt.ps2dq.256", 64: "llvm.x86.avx512.mask.cvtps2dq.512"}[self.target.vector_bytes]
        zero = self.constant(0, I32, self.target.lanes)  # one register of the result's type
        avx512_operands = []
        if self.target.has_masks:  # this form also takes the value of masked-off lanes, a mask and a rounding mode
            every_lane = self.constant(-1, np.int16)
            avx512_operands = [zero, every_lane, self.constant(_X86_CURRENT_ROUNDING, I32)]
        parts = []
        for register in x.split(zero.lanes):
            converted = self.call(name, zero.type, register, *avx512_operands)
            parts.append(zero.like(converted))
        return self.joined(parts)

    @contextmanager
    def float_mode(self, bits: int) -> Iterator[None]:
        """Set some bits of x86's control register, MXCSR, for the block. Other CPUs have no use for it."""
        if self.target.machine != "x86_64" or not bits:
            yield
            return
        old = self.emit.stack_slot(4, 4)
        new = self.emit.stack_slot(4, 4)
        self.call("llvm.x86.sse.stmxcsr", "void", ("ptr", old))
        mode = Value(self, self.emit.value(f"load i32, ptr {old}"), I32) | bits
        self.emit.do(f"store {mode.typed}, ptr {new}")
        self.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", new))
        yield
        self.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", old))

    def fold(self, combine: Callable[[Value, Value], Value], vector: Value) -> Value:
        """A horizontal reduction: all lanes of a vector, whose width is a power of two, combined into a scalar."""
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
        """One multiply-add step: each lane of `total` gains the products of `dot.group` lanes of `x` and `w`.

        For a matrix dot, `x` has a group from each of two rows, and `total` has 2 × 2 sums for each two channels.
        """
        return self.dots(dot, total, [x], [w])

    def dots(self, dot: Dot, total: Value, inputs: Sequence[Value], weights: Sequence[Value]) -> Value:
        """Up to `dot.steps` multiply-add steps, which a paired dot does more cheaply together than one by one."""
        if dot.steps > 1:
            return paired_dot(dot, total, inputs, weights)
        [x] = inputs
        [w] = weights
        return instruction_dot(dot, total, x, w) if dot.intrinsic else plain_dot(dot, total, x, w)

    def bfloat16_bits(self, x: Value) -> Value:
        """The bits of the bfloat16 nearest to a float32, with ties to even. It needs a target from `in_bfloat16`."""
        bits = self.constant(0, BFLOAT16, self.target.lanes)
        vector = f"<{bits.lanes} x bfloat>"

        def rounded(register: Value) -> Value:
            narrow = self.emit.value(f"fptrunc {register.typed} to {vector}")
            return bits.like(self.emit.value(f"bitcast {vector} {narrow} to {bits.type}"))

        return by_registers(rounded, x)  # for any other width, LLVM may call a library

    def shift_to_nearest(self, x: Value, shift: Value) -> Value:
        """x × 2^shift for int32, rounded to the nearest with ties up. It needs a target that `has_rounding_shift`.

        A result that is too large is saturated.
        """
        return by_registers(partial(_arm, "sqrshl"), *self.unify(x, shift))

    def multiply_high(self, a: Numeric, b: Numeric, shift: int) -> Value:
        """The fixed-point product (a × b + 2^30) >> shift of 32-bit integers, where `shift` is 31 or 32.

        With 31 it is the rounding, doubling high multiply of requantisation.
        """
        a, b = self.unify(a, b)
        if self.target.machine == "aarch64" and a.lanes and a.lanes % 4 == 0:
            return self._multiply_high_on_arm(a, b, shift)
        if self.target.machine == "x86_64" and a.lanes and a.lanes % self.target.lanes == 0:
            return _multiply_high_on_x86(a, b, shift)
        product = a.astype(I64) * b.astype(I64)
        return ((product + 2**30) >> shift).astype(I32)

    def _multiply_high_on_arm(self, a: Value, b: Value, shift: int) -> Value:
        """`multiply_high` by `sqrdmulh`, which does it for a shift of 31, four lanes at a time."""
        high = by_registers(partial(_arm, "sqrdmulh"), a, b)
        return high if shift == 31 else high >> 1

    def leading_zeros(self, x: Value) -> Value:
        """How many zero bits lie above the highest one. For 0, that is the type's width."""
        return x.like(self.call(f"llvm.ctlz.{type_suffix(x)}", x.type, x, self.constant(0, BOOL)))

    def prefetch(self, pointer: str) -> None:
        """Start to bring memory into the cache. Any address is safe."""
        for_reading = self.constant(0, I32)
        highest_locality = self.constant(3, I32)
        data_cache = self.constant(1, I32)
        self.call("llvm.prefetch.p0", "void", ("ptr", pointer), for_reading, highest_locality, data_cache)

    def assembly(self, instruction: str, registers: str, *operands: Value) -> list[Value]:
        """Emit one instruction as inline assembly, and return its 32-bit outputs.

        `registers` is in the syntax of LLVM's constraints, where "=" marks an output.
        """
        count = registers.count("=")
        result_type = "{" + ", ".join(["i32"] * count) + "}"
        inputs = ", ".join(value.typed for value in operands)
        result = self.emit.value(f'call {result_type} asm sideeffect "{instruction}", "{registers}"({inputs})')
        codes = [self.emit.value(f"extractvalue {result_type} {result}, {index}") for index in range(count)]
        return [Value(self, code, I32) for code in codes]

    def pause(self) -> None:
        """Tell the CPU that this is a spin loop."""
        if self.target.machine == "x86_64":
            self.call("llvm.x86.sse2.pause", "void")
        elif self.target.machine == "aarch64":
            self.call("llvm.aarch64.isb", "void", self.constant(_ARM_FULL_SYSTEM, I32))


def _arm(instruction: str, a: Value, b: Value) -> Value:
    """One of Arm's instructions, on two registers of int32."""
    return a.like(a.k.call(f"llvm.aarch64.neon.{instruction}.v4i32", a.type, a, b))


def _multiply_high_on_x86(a: Value, b: Value, shift: int) -> Value:
    """`multiply_high` by `vpmuldq`, which multiplies the even lanes only, so that the odd ones need a second one."""
    lanes = a.lanes
    odd_lanes = [lane | 1 for lane in range(lanes)]
    odd_a = a.pick(odd_lanes)
    odd_b = b.pick(odd_lanes)
    even = _even_lanes(a) * _even_lanes(b) + 2**30
    odd = _even_lanes(odd_a) * _even_lanes(odd_b) + 2**30

    # One shuffle interleaves the results. Each odd one is the high half of its product, and so already in its lane.
    if shift == 32:
        even_half = 1  # the high one
    else:
        even = even.view(np.uint64) >> shift
        odd = odd << (32 - shift)
        even_half = 0
    order = [lane + even_half if lane % 2 == 0 else lanes + lane for lane in range(lanes)]
    return even.view(I32).pick(order, odd.view(I32))


def _even_lanes(x: Value) -> Value:
    """The even lanes of an int32 vector, sign-extended to int64 where they lie."""
    return (x.view(I64) << 32) >> 32
