"""Reading and writing rows whose positions are only known at run time."""

from __future__ import annotations

from typing import TYPE_CHECKING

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


def scatter(k: Builder, x: MemRef, indices: MemRef, out: MemRef) -> None:
    """out[c, *indices] = x[c]. All arrays start with the axis [c]."""
    row = _checked(k, indices.at(0), out.shape[1:])
    for columns in k.lanes(x.shape[0], 2 * k.target.lanes):
        out[columns, *row] = x[columns]


def _checked(k: Builder, indices: MemRef, extents: tuple[Size, ...]) -> list[Value]:
    row = [indices[axis].astype("int64") for axis in range(len(extents))]
    for index, extent in zip(row, extents, strict=True):
        k.require(index.view("uint64") < k.number(extent).view("uint64"), index)
    return row
