"""Placing buffers in one arena, from their sizes and lifetimes alone.

Buffers are taken one at a time, and each goes in the lowest gap left by those already placed that are alive with it.
No one order is best for every graph, so a few are tried until one reaches the lower bound: the most bytes that are
ever alive at once. Each order is also tried from both ends: a buffer that cannot start at 0 ends at that bound if it
can, which lets a chain of layers swap sides.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from flatlite.jit.memory import ALIGNMENT

GOOD_ENOUGH = 1.02  # times the lower bound


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int  # inclusive


class Plan(NamedTuple):
    lifetimes: Sequence[Lifetime]  # with sizes rounded up to the alignment
    offsets: Sequence[int]
    size: int
    peak: int  # the most bytes alive at once


def plan(lifetimes: Sequence[Lifetime]) -> Plan:
    buffers = [Lifetime(-(-size // ALIGNMENT) * ALIGNMENT, first, last) for size, first, last in lifetimes]
    alive = _bytes_alive(buffers)
    peak = max(alive)
    orders: list[Callable[[Lifetime], tuple[int, ...]]] = [
        lambda b: (-b.size, b.first),
        lambda b: (-max(alive[b.first : b.last + 1]), b.first - b.last, -b.size),  # the busiest moments first
        lambda b: (-max(alive[b.first : b.last + 1]), b.first),
        lambda b: (-b.size * (b.last - b.first + 1), b.first),
        lambda b: (b.first, -b.last),
        lambda b: (-b.last, b.first),
    ]
    plans = []
    for key, is_two_ended in product(orders, (False, True)):
        order = sorted(range(len(buffers)), key=lambda i: key(buffers[i]))
        plans.append(_place(buffers, order, peak, is_two_ended))
        if plans[-1].size <= peak * GOOD_ENOUGH:
            break
    return min(plans, key=lambda candidate: candidate.size)


def _bytes_alive(buffers: Sequence[Lifetime]) -> list[int]:
    changes = [0] * (max((buffer.last for buffer in buffers), default=0) + 2)
    for size, first, last in buffers:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes))


def _place(buffers: Sequence[Lifetime], order: Sequence[int], peak: int, is_two_ended: bool) -> Plan:
    offsets = [0] * len(buffers)
    firsts, lasts = np.array([buffers[i][1:] for i in order], np.int64).reshape(-1, 2).T.copy()
    spans: list[tuple[int, int]] = []
    for count, index in enumerate(order):
        size, first, last = buffers[index]
        rivals = np.flatnonzero((firsts[:count] <= last) & (lasts[:count] >= first))
        offset = 0
        taken = sorted([spans[rival] for rival in rivals.tolist()])
        for start, end in taken:
            if start - offset >= size:
                break
            offset = end if end > offset else offset  # twice as quick as `max`
        if is_two_ended and offset and max(end for _, end in taken) <= peak - size:
            offset = peak - size
        offsets[index] = offset
        spans.append((offset, offset + size))
    return Plan(buffers, offsets, max((end for _, end in spans), default=0), peak)
