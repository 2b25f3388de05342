"""Integers that are worked out in 32 bits and kept in 8: saturating, interleaving and looking up vectors of bytes."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.integers import round_up
from flatlite.jit.values import I32, Emitter, Numeric, Value

BYTE = np.dtype(np.uint8)
X86_PREFIXES = {32: "llvm.x86.avx2.{}", 64: "llvm.x86.avx512.{}.512"}  # by the bytes of a vector
BLOCK = 16  # x86 packs and shuffles bytes within blocks of this size


class Small(Value):
    """A 32-bit vector that knows a short way to its low bytes. LLVM drops whichever form is not used."""

    __slots__ = ("_bytes",)

    def __init__(self, wide: Value, low_bytes: Callable[[], Value]) -> None:
        super().__init__(wide.k, wide.code, wide.dtype, wide.lanes)
        self._bytes = low_bytes

    def astype(self, dtype: DTypeLike) -> Value:
        return self._bytes().view(dtype) if np.dtype(dtype) in (np.int8, BYTE) else super().astype(dtype)

    def __add__(self, other: Numeric) -> Value:
        total = super().__add__(other)
        return Small(total, lambda: self.astype(BYTE) + other % 256) if isinstance(other, int) else total


def widened(x: Value) -> Value:
    return Small(x.astype(I32), lambda: x) if x.dtype.itemsize == 1 and x.lanes else x.astype(I32)


def clipped(x: Value, low: int, high: int, wide: Value) -> Value:
    """`wide` is `x` held between the bounds."""
    dtype = np.dtype(np.int8 if high < 128 else BYTE)
    least, most, k = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), x.k
    if not (x.dtype == I32 and x.lanes and least <= low <= high <= most):
        return wide

    def low_bytes() -> Value:
        packed, sign = _saturated(x, dtype), "s" if least else "u"
        packed = packed if low == least else k.standard(f"{sign}max", packed, low)
        return packed if high == most else k.standard(f"{sign}min", packed, high)

    return Small(wide, low_bytes)


def _saturated(x: Value, dtype: np.dtype[Any]) -> Value:
    k, lanes = x.k, x.k.target.lanes
    count = x.lanes // lanes
    if k.target.machine != "x86_64" or x.lanes not in (2 * lanes, 4 * lanes):  # LLVM knows this pattern
        return k.standard("smin", k.standard("smax", x, np.iinfo(dtype).min), np.iinfo(dtype).max).astype(dtype)
    parts = x.split(lanes)
    words = [_x86(k, "packssdw", np.int16, a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    packed = _x86(k, "packsswb" if dtype.kind == "i" else "packuswb", dtype, words[0], words[-1])
    order = [4 * block + part for part in range(count) for block in range(lanes // 4)]
    return packed.view(I32).pick(order).view(dtype)


def _x86(k: Emitter, name: str, dtype: DTypeLike, *operands: Value) -> Value:
    result = k.constant(0, dtype, k.target.vector_bytes // np.dtype(dtype).itemsize)
    return result.like(k.call(X86_PREFIXES[k.target.vector_bytes].format(name), result.type, *operands))


def summed_pairs(unsigned: Value, signed: Value) -> Value:
    """Products of bytes as int16. On x86 each two neighbours are added, which must not saturate."""
    if unsigned.k.target.machine == "x86_64":
        return _x86(unsigned.k, "pmadd.ub.sw" if unsigned.lanes == 32 else "pmaddubs.w", np.int16, unsigned, signed)
    return unsigned.view(np.int8).astype(np.int16) * signed.astype(np.int16)


def _repeated(x: Value) -> Value:
    """Over a whole vector, which a load can do at no cost."""
    return x.pick([lane % x.lanes for lane in range(x.k.target.vector_bytes)])


def interleaved(rows: Sequence[Value]) -> Value:
    """On x86-64: up to four bytes for each lane, one from each of `rows`. Any bytes beyond those mean nothing."""
    k, count = rows[0].k, rows[0].lanes // 4
    words = k.joined([row.view(I32) for row in rows])
    blocks = words.pick([min(row, len(rows) - 1) * count + word for word in range(count) for row in range(4)])
    order = k.numbers([place % 4 * 4 + place % BLOCK // 4 for place in range(BLOCK * count)], BYTE)
    return _x86(k, "pshuf.b", BYTE, blocks.view(BYTE), k.opaque(order))


def looked_up(table: Callable[[int], Value], codes: Value) -> Value:
    """The entries of 256 bytes at `codes`. `table(n)` gives the nth block of them."""
    k, size = codes.k, codes.k.target.vector_bytes
    blocks = [table(number) for number in range(256 // BLOCK)]

    def on_x86(index: Value) -> Value:
        within = index & (BLOCK - 1)
        flags = [(index.view(np.int16) << shift).view(np.int8) < 0 for shift in range(4)]

        def among(blocks: Sequence[Value], depth: int) -> Value:
            if len(blocks) == 1:
                return _x86(k, "pshuf.b", BYTE, _repeated(blocks[0]), within)
            half = len(blocks) // 2
            return k.select(flags[depth], among(blocks[half:], depth + 1), among(blocks[:half], depth + 1))

        return among(blocks, 0)

    def on_arm(index: Value) -> Value:
        def further(found: Value, first: int) -> Value:  # an index past these four blocks changes nothing
            four, rest = blocks[first : first + 4], index - first * BLOCK
            return found.like(k.call("llvm.aarch64.neon.tbx4.v16i8", found.type, found, *four, rest))

        return reduce(further, range(0, len(blocks), 4), index)

    filled = codes.pick([lane % codes.lanes for lane in range(round_up(codes.lanes, size))])
    found = map(on_x86 if k.target.machine == "x86_64" else on_arm, filled.split(size))
    return k.joined(list(found)).pick(range(codes.lanes))
