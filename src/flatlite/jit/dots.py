"""The code of each kind of `Dot`: a multiply-add step, in which a lane of the total gains a group of products."""

from collections.abc import Sequence

import numpy as np

from flatlite.jit.targets import BFLOAT16, Dot
from flatlite.jit.values import I32, Value


def plain_dot(dot: Dot, total: Value, x: Value, w: Value) -> Value:
    """A step in LLVM's portable vector arithmetic."""
    x = x.astype(dot.total)
    w = w.astype(dot.total)
    if total.dtype.kind == "f":
        return total.k.standard("fmuladd", x, w, total)
    return total + _group_sums(x * w, dot.group)


def instruction_dot(dot: Dot, total: Value, x: Value, w: Value) -> Value:
    """A step by the dot's own instruction."""
    k = total.k
    if dot.rows > 1:  # each register of the total is for two channels, whose weights fill one register too
        registers = zip(total.split(k.target.lanes), w.split(x.lanes), strict=True)
        return k.joined([_accumulated(dot, part, x, weights) for part, weights in registers])
    if not dot.accumulates:
        return total + total.like(k.call(dot.intrinsic, total.type, x, w))
    if k.target.multiplies_by_lane:
        return _accumulated(dot, total, w, x)  # only the last operand can be a lane
    return _accumulated(dot, total, x, w)


def _accumulated(dot: Dot, total: Value, first: Value, second: Value) -> Value:
    """Call the intrinsic of a dot that accumulates, with its factors in the types that LLVM wants."""
    k = total.k
    factors: Sequence[Value | tuple[str, str]] = [first, second]
    if dot.x == BFLOAT16:
        vector = f"<{first.lanes} x bfloat>"
        factors = [(vector, k.emit.value(f"bitcast {bits.typed} to {vector}")) for bits in (first, second)]
    elif k.target.machine == "x86_64":
        # LLVM's x86 signatures have changed between releases, and it still reads the oldest, which take int32.
        factors = [first.view(I32), second.view(I32)]
    return total.like(k.call(dot.intrinsic, total.type, total, *factors))


def paired_dot(dot: Dot, total: Value, inputs: Sequence[Value], weights: Sequence[Value]) -> Value:
    """One or two steps on signed bytes, whose products are added as int16 and then widened into the total.

    On Arm that is `smull`, `smlal` and `sadalp`: twice as many products for each multiplication as with 16-bit
    operands. A product lies within −16,256…16,384, so only two of −128 × −128 overflow. The caller must rule that out.
    """
    products = [x.astype(np.int16) * w.astype(np.int16) for x, w in zip(inputs, weights, strict=True)]
    return add_int16_sums(total, sum(products[1:], products[0]))


def add_int16_sums(total: Value, narrow: Value) -> Value:
    """Add to each int32 lane of `total` its own group of neighbouring int16 lanes of `narrow`."""
    k = total.k
    group = narrow.lanes // total.lanes
    word_dot = k.target.word_dot
    if word_dot.intrinsic and word_dot.group == group:  # a dot product with ones
        return instruction_dot(word_dot, total, narrow, k.constant(1, np.int16, narrow.lanes))
    if k.target.machine == "aarch64" and group == 2:
        return total + total.like(k.call("llvm.aarch64.neon.saddlp.v4i32.v8i16", total.type, narrow))
    return total + _group_sums(narrow.astype(I32), group)


def _group_sums(x: Value, group: int) -> Value:
    """The sum of each `group` of neighbouring lanes."""
    sums = x.pick(range(0, x.lanes, group))
    for member in range(1, group):
        sums += x.pick(range(member, x.lanes, group))
    return sums
