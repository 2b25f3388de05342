"""Reading and writing rows whose positions are only known at run time."""

from __future__ import annotations

from contextlib import nullcontext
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


def _checked(k: Builder, indices: MemRef, extents: tuple[Size, ...]) -> list[Value]:
    row = [indices[axis].astype("int64") for axis in range(len(extents))]
    for index, extent in zip(row, extents, strict=True):
        k.require(index.view("uint64") < k.number(extent).view("uint64"), index)
    return row
