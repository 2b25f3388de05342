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
    """Result j at [c] is x[c, *indices[j]]. Both arrays start with the axis [c], and every index is checked."""
    rows = [_checked(k, indices.at(0, j), x.shape[1:]) for j in range(indices.shape[1])]
    for columns in k.lanes(finish.shape[0], 2 * k.target.lanes):
        finish((columns,), *(x[columns, *row] for row in rows))


def scatter(k: Builder, x: MemRef, indices: MemRef, out: MemRef, *, how: str, skips_negative: bool) -> None:
    """For each n in turn, x[c, n] is "set" or combined into out[c, *indices[n]]. All arrays start with the axis [c]."""
    with k.loop(x.shape[1]) as n, k.when(indices[0, n, 0] >= 0) if skips_negative else nullcontext():
        row = _checked(k, indices.at(0, n), out.shape[1:])
        for columns in k.lanes(x.shape[0], 2 * k.target.lanes):
            update = x[columns, n]
            out[columns, *row] = update if how == "set" else combiner(k, how)(out[columns, *row], update)


def update(k: Builder, x: MemRef, patch: MemRef, start: MemRef, out: MemRef) -> None:
    """`out` is `x` with `patch` as near to `start` as it fits. Both are dense, and they may be the same memory."""
    with k.when(~k.is_same_place(x, out)):
        for some in k.lanes(prod(x.shape), 4 * k.target.lanes):
            out.strided([1])[some] = x.strided([1])[some]
    room = [k.number(whole) - k.number(part) for whole, part in zip(x.shape, patch.shape, strict=True)]
    corner = [k.maximum(k.minimum(start[axis].astype("int64"), most), 0) for axis, most in enumerate(room)]
    box = out.part(corner, patch.shape)
    for position in k.grid(patch.shape[:-1]):
        for columns in k.lanes(patch.shape[-1]):
            box[*position, columns] = patch[*position, columns]


def _checked(k: Builder, indices: MemRef, extents: tuple[Size, ...]) -> list[Value]:
    row = [indices[axis].astype("int64") for axis in range(len(extents))]
    for index, extent in zip(row, extents, strict=True):
        k.require(index.view("uint64") < k.number(extent).view("uint64"), index)
    return row
