"""Placing buffers in one arena, from their sizes and lifetimes alone.

Buffers are taken one at a time, and each goes in the lowest gap left by those already placed that are alive with it.
No one order is best for every graph, so a few are tried until one reaches the lower bound: the most bytes that are
ever alive at once. Each order is also tried from both ends: a buffer that cannot start at 0 ends at that bound if it
can, which lets a chain of layers swap sides.

That takes time in proportion to the pairs of buffers that are alive together. Where those are too many, as with
thousands of inputs, buffers with like lifetimes are first laid end to end as one block, and the blocks are placed.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from flatlite.base.integers import round_up
from flatlite.jit.memory import ALIGNMENT

GOOD_ENOUGH = 1.02  # times the lower bound
MAX_PAIRS_PER_BUFFER = 128
MAX_UNJOINED_BUFFERS = 32  # so many buffers join no block, as they have most to lose by a longer lifetime
PRECISIONS = 64, 5, 3, 1  # in turn, the leading bits of a lifetime's length that count when blocks are formed


class Lifetime(NamedTuple):
    """A buffer as the planner sees it: its bytes, and the time steps during which it is alive."""

    size: int
    first: int
    last: int  # inclusive


class Plan(NamedTuple):
    """Where each buffer lies in the arena, and how large the arena is."""

    lifetimes: Sequence[Lifetime]  # with sizes rounded up to the alignment
    offsets: Sequence[int]
    size: int
    peak: int  # the most bytes alive at once


def plan(lifetimes: Sequence[Lifetime]) -> Plan:
    """Give each buffer an aligned offset, so that no two that are alive together overlap."""
    buffers = aligned(lifetimes)
    alive = _bytes_alive(buffers)
    blocks = buffers
    places = [(index, 0) for index in range(len(buffers))]
    for precision in PRECISIONS:
        if _count_pairs(blocks) <= MAX_PAIRS_PER_BUFFER * len(buffers):
            break
        blocks, places = _joined(buffers, precision)
    starts, size = _best_offsets(blocks, alive if blocks is buffers else _bytes_alive(blocks))
    return Plan(buffers, [starts[block] + offset for block, offset in places], size, max(alive))


def aligned(lifetimes: Sequence[Lifetime]) -> list[Lifetime]:
    """The buffers with their sizes rounded up to the alignment."""
    return [Lifetime(round_up(size, ALIGNMENT), first, last) for size, first, last in lifetimes]


def _bytes_alive(buffers: Sequence[Lifetime]) -> list[int]:
    """The bytes in use at each time step."""
    changes = [0] * (max((buffer.last for buffer in buffers), default=0) + 2)
    for size, first, last in buffers:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes))


def _count_pairs(buffers: Sequence[Lifetime]) -> int:
    """How many pairs are alive together. In order of birth, each meets those after it that are born before its end."""
    births = sorted(buffer.first for buffer in buffers)
    return sum(bisect_right(births, buffer.last) for buffer in buffers) - len(buffers) * (len(buffers) + 1) // 2


def _joined(buffers: Sequence[Lifetime], precision: int) -> tuple[list[Lifetime], list[tuple[int, int]]]:
    """Blocks of buffers with like lifetimes, and each buffer's block and offset in it.

    Lifetimes are alike if they start and end in the same units of time, where a unit is a power of two that grows with
    their length. So few blocks of each length are ever alive at once, and a buffer lives only a little too long.
    """
    largest = set(sorted(range(len(buffers)), key=lambda index: -buffers[index].size)[:MAX_UNJOINED_BUFFERS])
    numbers: dict[object, int] = {}
    blocks: list[Lifetime] = []
    places = []
    for index, (size, first, last) in enumerate(buffers):
        shift = max((last - first).bit_length() - precision, 0)
        key = index if index in largest else (shift, first >> shift, last >> shift)
        number = numbers.setdefault(key, len(blocks))
        if number == len(blocks):
            blocks.append(Lifetime(0, first, last))
        block = blocks[number]
        places.append((number, block.size))
        blocks[number] = Lifetime(block.size + size, min(block.first, first), max(block.last, last))
    return blocks, places


def _rivals(buffers: Sequence[Lifetime]) -> list[list[int]]:
    """For each buffer, the others that are alive with it."""
    rivals: list[list[int]] = [[] for _ in buffers]
    by_birth = sorted(range(len(buffers)), key=lambda index: buffers[index].first)
    births = [buffers[index].first for index in by_birth]
    for rank, index in enumerate(by_birth):
        younger = by_birth[rank + 1 : bisect_right(births, buffers[index].last)]
        rivals[index] += younger
        for other in younger:
            rivals[other].append(index)
    return rivals


def _orders(buffers: Sequence[Lifetime], rivals: Sequence[list[int]], alive: Sequence[int]) -> Iterator[list[Any]]:
    """For each order that is worth trying, the buffers' sort keys."""
    yield [(-b.size, b.first) for b in buffers]
    # The busiest time step of a buffer's life is its own birth or a rival's.
    busiest = [
        max(alive[max(buffers[other].first, b.first)] for other in (index, *rivals[index]))
        for index, b in enumerate(buffers)
    ]
    yield [(-busy, b.first - b.last, -b.size) for b, busy in zip(buffers, busiest, strict=True)]
    yield [(-busy, b.first) for b, busy in zip(buffers, busiest, strict=True)]
    yield [(-b.size * (b.last - b.first + 1), b.first) for b in buffers]
    yield [(b.first, -b.last) for b in buffers]
    yield [(-b.last, b.first) for b in buffers]


def _best_offsets(buffers: Sequence[Lifetime], alive: Sequence[int]) -> tuple[list[int], int]:
    """Try the orders until one is good enough. Gives the best offsets, and the size of the arena."""
    peak = max(alive)
    rivals = _rivals(buffers)
    tried = []
    for keys in _orders(buffers, rivals, alive):
        order = sorted(range(len(buffers)), key=keys.__getitem__)
        for is_two_ended in False, True:
            offsets, size = _place(buffers, rivals, order, peak, is_two_ended)
            if size <= peak * GOOD_ENOUGH:
                return offsets, size
            tried.append((offsets, size))
    return min(tried, key=lambda candidate: candidate[1])


def _place(
    buffers: Sequence[Lifetime], rivals: Sequence[list[int]], order: Sequence[int], peak: int, is_two_ended: bool
) -> tuple[list[int], int]:
    """First-fit placement in one order. Gives the offsets, and the size of the arena."""
    spans: list[Any] = [None] * len(buffers)  # the start and end of each that has been placed
    for index in order:
        size = buffers[index].size
        offset = 0
        taken = sorted(filter(None, map(spans.__getitem__, rivals[index])))
        for start, end in taken:
            if start - offset >= size:
                break
            offset = end if end > offset else offset  # twice as quick as `max`
        if is_two_ended and offset and max(end for _, end in taken) <= peak - size:
            offset = peak - size
        spans[index] = offset, offset + size
    return [start for start, _ in spans], max((end for _, end in spans), default=0)
