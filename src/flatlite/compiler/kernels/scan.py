"""Kernels that carry something along a row: a running sum, or the largest elements so far."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef, Size
    from flatlite.jit.values import Value


def running_sum(k: Builder, x: MemRef, out: MemRef, *, exclusive: bool) -> None:
    """Both arrays are [c, step]."""
    for columns in k.lanes(x.shape[0]):
        total = k.variable(k.constant(0, x.dtype, columns.width))
        with k.loop(x.shape[1]) as step:
            before = total.value
            total.value += x[columns, step]
            out[columns, step] = before if exclusive else total.value


def sort_key(k: Builder, x: Value) -> Value:
    """An int32 in the order of `x`, where both zeros are equal and a NaN is least."""
    if x.dtype.kind != "f":
        return x
    magnitude = abs(x).view("int32")
    return k.select(x != x, -(2**31), k.select(x.view("int32") < 0, -magnitude, magnitude))


def place_of(k: Builder, entry: Value) -> Value:
    return ~entry.astype("int32")


def largest(k: Builder, keys: MemRef, heap: MemRef) -> None:
    """Fill `heap` with entries, largest first. Each has a key above the complement of its place, which settles ties."""
    size = heap.shape[0]
    with k.loop(size) as slot:
        heap[slot] = -(2**63)
    for columns in k.lanes(keys.shape[0]):
        bar = (heap[0] >> 32).astype("int32")
        with k.when(k.any(keys[columns] >= bar)), k.loop(columns.start, columns.start + columns.count) as place:
            entry = (keys[place].astype("int64") << 32) | (k.number(place) ^ 0xFFFFFFFF)
            with k.when(entry > heap[0]):
                _replace_least(k, heap, size, entry)
    with k.loop(1, size) as taken:
        last = k.number(size) - k.number(taken)
        entry, heap[last] = heap[last], heap[0]
        _replace_least(k, heap, last, entry)


def _replace_least(k: Builder, heap: MemRef, size: Size, entry: Value) -> None:
    with k.scope():
        hole, last = k.variable(k.constant(0, "int64")), k.number(size) - 1
        with k.repeat() as again:
            left, right = (k.minimum(hole.value * 2 + side, last) for side in (1, 2))
            child = k.select(heap[right] < heap[left], right, left)
            again.value = (hole.value * 2 < last) & (heap[child] < entry)
            heap[hole.value] = k.select(again.value, heap[child], entry)
            hole.value = child
