"""Kernels that carry something along a row: CUMSUM's running sum, and TOPK_V2's heap of the largest elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef, Size
    from flatlite.jit.values import Value


def running_sum(k: Builder, x: MemRef, out: MemRef, *, exclusive: bool) -> None:
    """A prefix sum along the second axis of x[c, step], with vectors along c.

    If it is `exclusive`, each sum leaves out its own element.
    """
    for columns in k.lanes(x.shape[0]):
        total = k.variable(k.constant(0, x.dtype, columns.width))
        with k.loop(x.shape[1]) as step:
            before = total.value
            total.value += x[columns, step]
            out[columns, step] = before if exclusive else total.value


def sort_key(k: Builder, x: Value) -> Value:
    """An int32 that sorts as `x` does, where both zeros are equal and a NaN is least."""
    if x.dtype.kind != "f":
        return x
    magnitude = abs(x).view("int32")  # the bits of floats that are not negative are in the same order as the floats
    is_nan = x != x
    signed = k.select(x.view("int32") < 0, -magnitude, magnitude)
    return k.select(is_nan, -(2**31), signed)


def place_of(k: Builder, entry: Value) -> Value:
    """The position in its row of one of the entries that `largest` gives."""
    return ~entry.astype("int32")


def largest(k: Builder, keys: MemRef, heap: MemRef) -> None:
    """Top-k selection: fill `heap` with the entries of the largest of a row of int32 `keys`, largest first.

    An entry is an int64 with the key in its high half and the complement of its position in the low half, so that of
    equal keys the earlier is the larger. A binary min-heap holds the best so far, and its root is the entry to beat.
    Once it is full of good entries, one comparison rejects most vectors of keys. A heapsort then puts it in order.
    """
    size = heap.shape[0]
    with k.loop(size) as slot:
        heap[slot] = -(2**63)

    for columns in k.lanes(keys.shape[0]):
        least_key = (heap[0] >> 32).astype("int32")
        has_candidate = k.any(keys[columns] >= least_key)
        with k.when(has_candidate), k.loop(columns.start, columns.start + columns.count) as place:
            entry = (keys[place].astype("int64") << 32) | (k.number(place) ^ 0xFFFFFFFF)
            with k.when(entry > heap[0]):
                _replace_root(k, heap, size, entry)

    with k.loop(1, size) as sorted_count:
        last = k.number(size) - k.number(sorted_count)
        entry = heap[last]
        heap[last] = heap[0]
        _replace_root(k, heap, last, entry)


def _replace_root(k: Builder, heap: MemRef, size: Size, entry: Value) -> None:
    """Put `entry` in place of the least of a min-heap of `size` entries, and sift it down."""
    with k.scope():
        hole = k.variable(k.constant(0, "int64"))
        last = k.number(size) - 1
        with k.repeat() as again:
            # A missing child counts as the last entry, so the loads need no branch.
            left = k.minimum(hole.value * 2 + 1, last)
            right = k.minimum(hole.value * 2 + 2, last)
            child = k.select(heap[right] < heap[left], right, left)
            has_child = hole.value * 2 < last
            again.value = has_child & (heap[child] < entry)
            heap[hole.value] = k.select(again.value, heap[child], entry)
            hole.value = child
