"""Reading and writing rows whose positions are only known at run time."""

from __future__ import annotations

from contextlib import nullcontext
from math import prod
from typing import TYPE_CHECKING

from flatlite.compiler.kernels.reduce import combiner

if TYPE_CHECKING:
    from flatlite.compiler.kernels.epilogue import Epilogue
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef, Size
    from flatlite.jit.values import Value


def gather(k: Builder, x: MemRef, indices: MemRef, finish: Epilogue) -> None:
    """Read rows of `x` by index: result j at [c] is x[c, *indices[j]].

    Both arrays start with the axis [c], along which vectors run. Several results let an epilogue blend rows, as
    bilinear resizing does. Every index is checked, once for its whole row.
    """
    rows = [checked_indices(k, indices.at(0, j), x.shape[1:]) for j in range(indices.shape[1])]
    for columns in k.lanes(finish.shape[0], 2 * k.target.lanes):
        results = [x[columns, *row] for row in rows]
        finish((columns,), *results)


def scatter(k: Builder, x: MemRef, indices: MemRef, out: MemRef, *, how: str, skips_negative: bool) -> None:
    """Write rows by index: for each n in order, x[c, n] goes to out[c, *indices[n]].

    All arrays start with the axis [c], along which vectors run. `how` is "set", or the name of a `combiner` that joins
    the new row to the old. With `skips_negative`, a row whose first index is negative is dropped, and is no fault.
    """
    with k.loop(x.shape[1]) as n:
        if_kept = k.when(indices[0, n, 0] >= 0) if skips_negative else nullcontext()
        with if_kept:
            row = checked_indices(k, indices.at(0, n), out.shape[1:])
            for columns in k.lanes(x.shape[0], 2 * k.target.lanes):
                value = x[columns, n]
                if how != "set":
                    value = combiner(k, how)(out[columns, *row], value)
                out[columns, *row] = value


def update(k: Builder, x: MemRef, patch: MemRef, start: MemRef, out: MemRef) -> None:
    """DYNAMIC_UPDATE_SLICE: `out` is `x` with `patch` written as near to `start` as it fits.

    `x` and `out` are dense. If they are the same memory, as a KV cache's can be, only the patch is copied.
    """
    with k.when(~k.is_same_place(x, out)):
        for elements in k.lanes(prod(x.shape), 4 * k.target.lanes):
            out.strided([1])[elements] = x.strided([1])[elements]
    max_starts = [k.number(whole) - k.number(part) for whole, part in zip(x.shape, patch.shape, strict=True)]
    corner = []
    for axis, max_start in enumerate(max_starts):
        wanted = start[axis].astype("int64")
        corner.append(k.maximum(k.minimum(wanted, max_start), 0))
    box = out.part(corner, patch.shape)
    for position in k.grid(patch.shape[:-1]):
        for columns in k.lanes(patch.shape[-1]):
            box[*position, columns] = patch[*position, columns]


def checked_indices(k: Builder, indices: MemRef, extents: tuple[Size, ...]) -> list[Value]:
    """Load an index for each extent. The kernel fails on one that is out of range, with that as its culprit."""
    row = [indices[axis].astype("int64") for axis in range(len(extents))]
    for index, extent in zip(row, extents, strict=True):
        k.require(index.view("uint64") < k.number(extent).view("uint64"), index)  # a negative one wraps around
    return row
