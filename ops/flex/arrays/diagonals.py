"""Diagonals of matrices. Number 0 is the main one, and those above it are positive."""

from functools import partial
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import PLAIN_TYPES, integer, require_integers, require_same_type, require_single
from flatlite.ops.registry import foreign_op

DIAGONAL_TYPES = f"{PLAIN_TYPES} bfloat16"
ALIGNMENTS = "LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"


class DiagonalBand(NamedTuple):
    """Packed, each diagonal is a row, from the highest down. `align` says where short ones lie: above, then below."""

    low: int
    high: int
    rows: int
    columns: int
    align: str

    @property
    def longest(self) -> int:
        return min(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    @property
    def packed_shape(self) -> Shape:
        return (self.longest,) if self.low == self.high else (self.high - self.low + 1, self.longest)

    def cells(self) -> tuple[Array, Array, Array]:
        """Which packed cells lie in the matrix, and the rows and columns of those."""
        k, (above, below) = np.arange(self.high, self.low - 1, -1)[:, None], self.align.split("_")
        lengths = np.minimum(self.rows + np.minimum(k, 0), self.columns - np.maximum(k, 0))
        is_left = (k >= 0) & (above == "LEFT") | (k <= 0) & (below == "LEFT")
        steps = np.arange(self.longest) - np.where(is_left, 0, self.longest - lengths)
        inside = (steps >= 0) & (steps < lengths)
        return inside.reshape(self.packed_shape), (steps - np.minimum(k, 0))[inside], (steps + np.maximum(k, 0))[inside]

    def written(self, matrices: Array, packed: Array) -> Array:
        if packed.size:
            inside, rows, columns = self.cells()
            matrices[..., rows, columns] = packed[..., inside]
        return matrices


def _range(k: Spec | None) -> tuple[int, int]:
    if k is None:
        return 0, 0
    require_integers(k, "diagonals")
    require(k.ndim <= 1 and k.size in (1, 2), f"its diagonals are {k}, expected one number or two")
    low, high = k.constant().ravel()[[0, -1]].tolist()
    require(low <= high, f"its diagonals run from {low} down to {high}, expected upwards")
    return low, high


def _band(x: Spec, k: Spec | None, align: str) -> DiagonalBand:
    require(x.ndim >= 2, f"its input is {x}, expected matrices")
    (low, high), (rows, columns) = _range(k), x.shape[-2:]
    require(all(n == 0 or -rows < n < columns for n in (low, high)), f"{x} has no diagonals {low} to {high}")
    return DiagonalBand(low, high, rows, columns, _alignment(align))


def _alignment(align: str) -> str:
    require(align in ALIGNMENTS, f"its alignment is {align!r}, expected one of {', '.join(ALIGNMENTS)}")
    return align


def _require_padding(x: Spec, padding: Spec | None) -> None:
    if padding:
        require_same_type(x, padding)
        require_single(padding, "padding")


@foreign_op("FlexMatrixDiag", "FlexMatrixDiagV3", types=DIAGONAL_TYPES)
def matrix_diag(
    packed: Spec,
    k: Spec | None = None,
    height: Spec | None = None,
    width: Spec | None = None,
    padding: Spec | None = None,
    *,
    align: str = "RIGHT_LEFT",
) -> Prepared:
    """A side of -1 is the least that fits. If both are, the matrix is square."""
    _require_padding(packed, padding)
    low, high = _range(k)
    rank = 1 if low == high else 2
    require(packed.ndim >= rank, f"its diagonals are {packed}, expected at least {rank} axes")
    least = packed.shape[-1] - min(high, 0), packed.shape[-1] + max(low, 0)
    given = [integer(side, "side") if side else -1 for side in (height, width)]
    fitting = [max(least)] * 2 if given == [-1, -1] else least
    sides = [fit if side == -1 else side for side, fit in zip(given, fitting, strict=True)]
    band = DiagonalBand(low, high, sides[0], sides[1], _alignment(align))
    require(band.packed_shape == packed.shape[-rank:], f"{packed} is not diagonals {low} to {high} of {sides}")
    shape = (*packed.shape[:-rank], *sides)

    def run(packed: Array, *others: Array) -> Array:
        return band.written(np.full(shape, others[3] if padding else 0, packed.dtype), packed)

    return Prepared(Formula(run), [packed.shaped(shape)])


@foreign_op("FlexMatrixDiagPart", "FlexMatrixDiagPartV3", types=DIAGONAL_TYPES)
def matrix_diag_part(
    x: Spec, k: Spec | None = None, padding: Spec | None = None, *, align: str = "RIGHT_LEFT"
) -> Prepared:
    _require_padding(x, padding)
    band = _band(x, k, align)
    shape = x.shape[:-2] + band.packed_shape

    def run(x: Array, *others: Array) -> Array:
        packed = np.full(shape, others[1] if padding else 0, x.dtype)
        if packed.size:
            inside, rows, columns = band.cells()
            packed[..., inside] = x[..., rows, columns]
        return packed

    return Prepared(Formula(run), [x.shaped(shape)])


@foreign_op("FlexMatrixSetDiag", "FlexMatrixSetDiagV3", types=DIAGONAL_TYPES)
def matrix_set_diag(x: Spec, packed: Spec, k: Spec | None = None, *, align: str = "RIGHT_LEFT") -> Prepared:
    require_same_type(x, packed)
    band = _band(x, k, align)
    fits = packed.shape == x.shape[:-2] + band.packed_shape
    require(fits, f"{packed} is not diagonals {band.low} to {band.high} of {x}")
    return Prepared(Formula(lambda x, packed, *_: band.written(x.copy(), packed)), [x.shaped(x.shape)])


foreign_op("FlexMatrixDiagV2", types=DIAGONAL_TYPES)(partial(matrix_diag, align="LEFT_LEFT"))
foreign_op("FlexMatrixDiagPartV2", types=DIAGONAL_TYPES)(partial(matrix_diag_part, align="LEFT_LEFT"))
foreign_op("FlexMatrixSetDiagV2", types=DIAGONAL_TYPES)(partial(matrix_set_diag, align="LEFT_LEFT"))


@foreign_op("FlexDiag", types=DIAGONAL_TYPES)
def diag(x: Spec) -> Prepared:
    require(x.ndim, "its input must not be a scalar")
    return Prepared(Formula(lambda x: np.diagflat(x).reshape(x.shape * 2)), [x.shaped(x.shape * 2)])


@foreign_op("FlexDiagPart", types=DIAGONAL_TYPES)
def diag_part(x: Spec) -> Prepared:
    half = x.shaped(x.shape[: x.ndim // 2])
    require(x.ndim and x.shape == half.shape * 2, f"its input is {x}, expected the same axes twice")
    return Prepared(Formula(lambda x: x.reshape(half.size, half.size).diagonal().reshape(half.shape)), [half])
