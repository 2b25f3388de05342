"""Vectors of bytes: saturating packs, interleaving, and table look-up by shuffles.

Quantised kernels compute in 32 bits and store 8. The functions here name the CPU's own instructions for bytes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.integers import round_up
from flatlite.jit.values import I32, Emitter, Numeric, Value, type_suffix

BYTE = np.dtype(np.uint8)
X86_PREFIXES = {32: "llvm.x86.avx2.{}", 64: "llvm.x86.avx512.{}.512"}  # by the bytes of a vector
BLOCK = 16  # x86 packs and shuffles bytes within blocks of this size
TBL_BLOCKS = 4  # Arm's widest table look-up reads so many blocks


class Narrowable(Value):
    """An int32 vector that also knows a cheaper way than truncation to compute its low bytes.

    `low_bytes` emits that way, and is called only by a conversion to int8 or uint8. LLVM drops the 32-bit form if
    nothing else uses it. Adding a constant, such as a zero point, keeps the shortcut, since it can be done modulo 256.
    """

    __slots__ = ("_low_bytes",)

    def __init__(self, wide: Value, low_bytes: Callable[[], Value]) -> None:
        super().__init__(wide.k, wide.code, wide.dtype, wide.lanes)
        self._low_bytes = low_bytes

    def astype(self, dtype: DTypeLike) -> Value:
        if np.dtype(dtype) in (np.int8, BYTE):
            return self._low_bytes().view(dtype)
        return super().astype(dtype)

    def __add__(self, other: Numeric) -> Value:
        total = super().__add__(other)
        if isinstance(other, int):
            return Narrowable(total, lambda: self.astype(BYTE) + other % 256)
        return total


class Short(Value):
    """An int32 vector whose lanes are known to fit int16, so that narrowing it to that needs no saturation."""

    __slots__ = ()


def known_short(x: Value) -> Value:
    """`x`, marked as `Short`."""
    return Short(x.k, x.code, x.dtype, x.lanes)


def widened(x: Value) -> Value:
    """`x` as int32. A vector of bytes remembers its narrow form, so narrowing it again costs nothing."""
    wide = x.astype(I32)
    if x.dtype.itemsize == 1 and x.lanes:
        return Narrowable(wide, lambda: x)
    return wide


def clipped(x: Value, low: int, high: int, wide: Value, offset: int = 0) -> Value:
    """Give `wide`, which is x + offset held between the bounds, a shortcut to bytes if the bounds fit int8 or uint8.

    The shortcut packs `x` with saturation, and then applies to the bytes any bound that is tighter than their range.
    The offset, which must be well within 16 bits, is added when the numbers are as narrow as they can be.
    """
    k = x.k
    dtype = _byte_type(low, high)
    if x.dtype != I32 or not x.lanes or dtype is None:
        return wide
    if offset and _byte_type(low - offset, high - offset) is not None:
        return Narrowable(wide, lambda: clipped(x, low - offset, high - offset, wide).astype(BYTE) + offset % 256)

    def low_bytes() -> Value:
        packed = _saturated(x, dtype, offset)
        sign = "s" if dtype.kind == "i" else "u"
        if low != np.iinfo(dtype).min:
            packed = k.standard(f"{sign}max", packed, low)
        if high != np.iinfo(dtype).max:
            packed = k.standard(f"{sign}min", packed, high)
        return packed

    return Narrowable(wide, low_bytes)


def _byte_type(low: int, high: int) -> np.dtype[Any] | None:
    """The type of byte that holds every number from `low` to `high`, if there is one."""
    if -128 <= low <= high <= 127:
        return np.dtype(np.int8)
    return BYTE if 0 <= low <= high <= 255 else None


def _saturated(x: Value, dtype: np.dtype[Any], offset: int) -> Value:
    """An int32 vector plus a small offset, narrowed to int8 or uint8 with saturation."""
    k = x.k
    lanes = k.target.lanes

    def with_offset(words: Value) -> Value:
        return k.standard("sadd.sat", words, offset) if offset else words

    if k.target.machine == "aarch64" and x.lanes % (2 * lanes) == 0:
        if isinstance(x, Short):  # one shuffle narrows two registers
            words = x.astype(np.int16)
        else:
            words = k.joined([_arm_narrowed("sqxtn", part, np.int16) for part in x.split(lanes)])
        narrow = "sqxtn" if dtype.kind == "i" else "sqxtun"
        return k.joined([_arm_narrowed(narrow, with_offset(part), dtype) for part in words.split(2 * lanes)])

    if k.target.machine == "x86_64" and x.lanes in (2 * lanes, 4 * lanes):
        parts = x.split(lanes)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        halves = [with_offset(_x86(k, "packssdw", np.int16, a, b)) for a, b in pairs]
        pack = "packsswb" if dtype.kind == "i" else "packuswb"
        packed = _x86(k, pack, dtype, halves[0], halves[-1])
        # Packing works block by block, so each block now has four bytes from each part. Bring each part's together.
        order = [4 * block + part for part in range(len(parts)) for block in range(lanes // 4)]
        return packed.view(I32).pick(order).view(dtype)

    limits = np.iinfo(dtype)
    held = k.standard("smin", k.standard("smax", x + offset if offset else x, limits.min), limits.max)
    return held.astype(dtype)  # LLVM knows this pattern


def _arm_narrowed(instruction: str, register: Value, dtype: DTypeLike) -> Value:
    """One register narrowed to `dtype`, which is half as wide, by one of Arm's saturating instructions."""
    result = register.k.constant(0, dtype, register.lanes)
    return result.like(register.k.call(f"llvm.aarch64.neon.{instruction}.{type_suffix(result)}", result.type, register))


def _x86(k: Emitter, name: str, dtype: DTypeLike, *operands: Value) -> Value:
    """Call the AVX2 or AVX-512 form of an intrinsic, which gives one whole register of `dtype`."""
    size = k.target.vector_bytes
    result = k.constant(0, dtype, size // np.dtype(dtype).itemsize)
    intrinsic = X86_PREFIXES[size].format(name)
    return result.like(k.call(intrinsic, result.type, *operands))


def summed_pairs(unsigned: Value, signed: Value) -> Value:
    """The products of two vectors of bytes, as int16.

    On x86 (`vpmaddubsw`) each two neighbouring products are added, and the caller must see that no sum saturates.
    Elsewhere each product keeps its own lane, and `unsigned` is read as int8, so its values must be under 128.
    """
    k = unsigned.k
    if k.target.machine == "x86_64":
        name = "pmadd.ub.sw" if unsigned.lanes == 32 else "pmaddubs.w"  # LLVM's spellings for AVX2 and AVX-512
        return _x86(k, name, np.int16, unsigned, signed)
    return unsigned.view(np.int8).astype(np.int16) * signed.astype(np.int16)


def bit_field(x: Value, first: int, count: int) -> Value:
    """The `count` bits from bit `first` of each unsigned byte, moved to its lowest bits."""
    mask = (1 << count) - 1
    if x.k.target.machine == "aarch64":
        shifted = x >> first
        return shifted if first + count == 8 else shifted & mask
    # x86 has no shift of bytes. The mask drops what a 16-bit shift brings in from the next byte.
    return (x.view(np.uint16) >> first).view(BYTE) & mask


def _repeated(x: Value) -> Value:
    """Bytes repeated to fill a whole register, which a load can do at no cost."""
    return x.pick([lane % x.lanes for lane in range(x.k.target.vector_bytes)])


def interleaved(rows: Sequence[Value]) -> Value:
    """Up to four vectors of bytes, interleaved for a dot product: byte 4 × i + r is `rows[r][i]`.

    With fewer than four rows, the bytes of the missing ones mean nothing.
    """
    if rows[0].k.target.machine == "x86_64":
        return _interleaved_on_x86(rows)
    first, second, third, fourth = (rows[min(row, len(rows) - 1)] for row in range(4))
    upper = _zipped(first, second).view(np.int16)
    lower = _zipped(third, fourth).view(np.int16) if len(rows) > 2 else upper
    return _zipped(upper, lower).view(BYTE)


def _zipped(even: Value, odd: Value) -> Value:
    """The lanes of two vectors in turn."""
    return even.pick([lane // 2 + lane % 2 * even.lanes for lane in range(2 * even.lanes)], odd)


def _interleaved_on_x86(rows: Sequence[Value]) -> Value:
    """`interleaved`, for rows that together fill one register."""
    k = rows[0].k
    words_per_row = rows[0].lanes // 4
    words = k.joined([row.view(I32) for row in rows])

    # Bytes can be shuffled only within a block. So first give each block one 32-bit word of each row.
    sources = []
    for word in range(words_per_row):
        for row in range(4):
            sources.append(min(row, len(rows) - 1) * words_per_row + word)
    blocks = words.pick(sources)

    # Then transpose each block as a 4 × 4 matrix.
    transposed = [4 * row + column for column in range(4) for row in range(4)]
    order = k.numbers(transposed * words_per_row, BYTE)
    return _x86(k, "pshuf.b", BYTE, blocks.view(BYTE), k.opaque(order))


def looked_up(table: Callable[[int, int], Value], codes: Value) -> Value:
    """The entries at `codes` of a table of 256 bytes, found by shuffles in place of a gather.

    `table(first, count)` loads some of the table's bytes.
    """
    look_up, piece = _LOOK_UPS[codes.k.target.family]
    pieces = [table(first, piece) for first in range(0, 256, piece)]
    return by_registers(partial(look_up, pieces), codes)


def by_registers(function: Callable[..., Value], *operands: Value) -> Value:
    """Apply an elementwise function, which takes one whole register of each operand, to values of any width."""
    first = operands[0]
    k = first.k
    register_lanes = k.target.vector_bytes // first.dtype.itemsize
    if not first.lanes:
        return function(*(scalar.spread(register_lanes) for scalar in operands))[0]
    filled = [lane % first.lanes for lane in range(round_up(first.lanes, register_lanes))]
    registers = [operand.pick(filled).split(register_lanes) for operand in operands]
    results = [function(*parts) for parts in zip(*registers, strict=True)]
    return k.joined(results).pick(range(first.lanes))


def _look_up_on_avx512(quarters: Sequence[Value], codes: Value) -> Value:
    """Look up one register of codes by `vpermi2w`, which picks 16-bit words from two registers: half of the table.

    A word is a pair of entries. So a code's top bit chooses the half, its next six the pair, and its lowest the entry.
    The codes in the low bytes of words are looked up apart from those in the high bytes.
    """
    k = codes.k
    words = codes.view(np.uint16)
    tables = [quarter.view(np.uint16) for quarter in quarters]

    def pairs(first_bit: int) -> Value:
        indices = words >> (first_bit + 1)  # the instruction reads only six bits of each
        lower, upper = (
            words.like(k.call("llvm.x86.avx512.vpermi2var.hi.512", words.type, first, indices, second))
            for first, second in (tables[:2], tables[2:])
        )
        return k.select((words & (0x80 << first_bit)) != 0, upper, lower)

    for_low_bytes = pairs(0)
    for_high_bytes = pairs(8)
    even_entries = (for_low_bytes & 0x00FF) | (for_high_bytes << 8)
    odd_entries = (for_low_bytes >> 8) | (for_high_bytes & 0xFF00)
    return k.select((codes & 1) != 0, odd_entries.view(BYTE), even_entries.view(BYTE))


def _look_up_on_avx2(blocks: Sequence[Value], codes: Value) -> Value:
    """Look up one register of codes: the low four bits shuffle every block, and the high four choose among them."""
    k = codes.k
    within_block = codes & (BLOCK - 1)
    # From the top bit down. x86 cannot shift bytes, but a shift of words also brings each byte's bit to its sign.
    high_bits = [(codes.view(np.int16) << shift).view(np.int8) < 0 for shift in range(4)]

    def among(candidates: Sequence[Value], depth: int) -> Value:
        if len(candidates) == 1:
            return _x86(k, "pshuf.b", BYTE, _repeated(candidates[0]), within_block)
        middle = len(candidates) // 2
        upper = among(candidates[middle:], depth + 1)
        lower = among(candidates[:middle], depth + 1)
        return k.select(high_bits[depth], upper, lower)

    return among(blocks, 0)


def _look_up_on_arm(blocks: Sequence[Value], codes: Value) -> Value:
    """Look up one register of codes in each quarter of the table by `tbl`, which gives 0 for a code of another quarter.

    `tbx` would save merging the quarters, but it takes nearly twice as long, and each would wait for the one before.
    """
    k = codes.k
    quarter = k.opaque(k.constant(TBL_BLOCKS * BLOCK, BYTE, codes.lanes))  # or LLVM makes three constants of it
    quarters = []
    indices = codes
    for first in range(0, len(blocks), TBL_BLOCKS):
        if first:
            indices -= quarter
        table = blocks[first : first + TBL_BLOCKS]
        quarters.append(codes.like(k.call("llvm.aarch64.neon.tbl4.v16i8", codes.type, *table, indices)))
    return (quarters[0] | quarters[1]) | (quarters[2] | quarters[3])


# For each family of targets: its look-up, and the size of the pieces in which that takes the table.
_LOOK_UPS: dict[str, tuple[Callable[[Sequence[Value], Value], Value], int]] = {
    "avx512": (_look_up_on_avx512, 64),
    "avx2": (_look_up_on_avx2, BLOCK),
    "neon": (_look_up_on_arm, BLOCK),
}
