"""Linear algebra on the last two axes."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.deadline import check_time
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.renamed import COMPLEX, FLOATS, REALS
from flatlite.ops.geometry.indexing import require_same_type
from flatlite.ops.numerics.elementwise import broadcast_shape
from flatlite.ops.registry import foreign_op

MATRIX_TYPES = f"{FLOATS} {COMPLEX}"


def _sides(x: Spec) -> tuple[int, int]:
    require(x.ndim >= 2, f"its input is {x}, expected matrices")
    return x.shape[-2], x.shape[-1]


def _side(x: Spec) -> int:
    rows, columns = _sides(x)
    require(rows == columns, f"its input is {x}, expected square matrices")
    return rows


def _of_matrices(run: Callable[..., Any], x: Spec, *shapes: Shape, batch: Shape | None = None) -> Prepared:
    """There is an output for each of `shapes`, which follow the batch's axes."""
    batch = x.shape[:-2] if batch is None else batch
    outputs = [x.shaped(batch + shape) for shape in shapes]
    work = min(_sides(x)) * max(prod(batch) * prod(_sides(x)), *(out.size for out in outputs))
    if not any(out.size for out in outputs):
        return Prepared(None, [out.shaped(out.shape, np.empty(out.shape, out.dtype)) for out in outputs])
    return Prepared(Formula(run), outputs, work=work)


def _adjoint(x: Array, is_wanted: bool = True) -> Array:
    return x.swapaxes(-1, -2).conj() if is_wanted else x


def _solved(a: Array, b: Array) -> Array:
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        raise OpError("a matrix is not invertible") from None


def _where_finite(decompose: Callable[[Array], Any], x: Array) -> list[Array]:
    """LAPACK's iterations may never end for a matrix that is not finite, so its results are NaN."""
    is_finite = np.asarray(np.isfinite(x).all(axis=(-2, -1)))
    parts = [part.astype(x.dtype) for part in decompose(np.where(is_finite[..., None, None], x, 0))]
    for part in parts:
        part[~is_finite] = np.nan
    return parts


def _system(a: Spec, b: Spec) -> tuple[int, int]:
    """The shape of each solution."""
    require_same_type(a, b)
    require(_sides(a)[0] == _sides(b)[0], f"the matrices {a} and right-hand sides {b} must have as many rows")
    return a.shape[-1], b.shape[-1]


def _require_same_batch(a: Spec, b: Spec) -> None:
    require(a.shape[:-2] == b.shape[:-2], f"the matrices {a} and right-hand sides {b} must have the same batch")


@foreign_op("FlexCholesky", types=MATRIX_TYPES)
def cholesky(x: Spec) -> Prepared:
    """A matrix that is not positive definite gives a triangle of NaN."""

    def run(x: Array) -> Array:
        check_time()
        try:
            return np.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return np.stack(list(map(run, x))) if x.ndim > 2 else np.tril(np.full_like(x, np.nan))

    return _of_matrices(run, x, (_side(x),) * 2)


@foreign_op("FlexMatrixInverse", types=MATRIX_TYPES)
def inverse(x: Spec, *, adjoint: bool = False) -> Prepared:
    def run(x: Array) -> Array:
        return _solved(_adjoint(x, adjoint), np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape))

    return _of_matrices(run, x, (_side(x),) * 2)


@foreign_op("FlexMatrixDeterminant", types=MATRIX_TYPES)
def determinant(x: Spec) -> Prepared:
    _side(x)
    return _of_matrices(np.linalg.det, x, ())


@foreign_op("FlexLogMatrixDeterminant", types=MATRIX_TYPES)
def log_determinant(x: Spec) -> Prepared:
    _side(x)
    return _of_matrices(lambda x: [part.astype(x.dtype) for part in np.linalg.slogdet(x)], x, (), ())


@foreign_op("FlexMatrixSolve", types=MATRIX_TYPES)
def solve(a: Spec, b: Spec, *, adjoint: bool = False) -> Prepared:
    _side(a)
    _require_same_batch(a, b)
    return _of_matrices(lambda a, b: _solved(_adjoint(a, adjoint), b), a, _system(a, b))


@foreign_op("FlexMatrixTriangularSolve", types=MATRIX_TYPES)
def triangular_solve(a: Spec, b: Spec, *, lower: bool = True, adjoint: bool = False) -> Prepared:
    """By substitution, which never reads the other triangle. An upper one is a lower one, backwards."""
    side, shape, order = _side(a), _system(a, b), slice(None, None, 1 if lower != adjoint else -1)
    batch = broadcast_shape(Spec(a.shape[:-2]), Spec(b.shape[:-2]))

    def run(a: Array, b: Array) -> Array:
        a, x = _adjoint(a, adjoint)[..., order, order], np.broadcast_to(b, batch + shape)[..., order, :].copy()
        for row in range(side):
            check_time()
            x[..., row, :] -= (a[..., None, row, :row] @ x[..., :row, :])[..., 0, :]
            x[..., row, :] /= a[..., row, row, None]
        return x[..., order, :]

    return _of_matrices(run, a, shape, batch=batch)


@foreign_op("FlexMatrixSolveLs", types=MATRIX_TYPES)
def least_squares(a: Spec, b: Spec, ridge: Spec, *, fast: bool = True) -> Prepared:
    """The fast way solves the normal equations. The other ignores `ridge`, and gives the solution of least norm."""
    shape = _system(a, b)
    _require_same_batch(a, b)
    require(ridge.size == 1 and ridge.is_float, f"its regulariser is {ridge}, expected one float")

    def run(a: Array, b: Array, ridge: Array) -> Array:
        (rows, columns), h = a.shape[-2:], _adjoint(a)
        if not fast:
            cutoff = np.finfo(a.dtype).eps * min(rows, columns)
            return np.asarray(_where_finite(lambda a: [np.linalg.pinv(a, cutoff)], a)[0] @ b)
        damping = ridge.item() * np.eye(min(rows, columns))
        return _solved(h @ a + damping, h @ b) if rows >= columns else h @ _solved(a @ h + damping, b)

    return _of_matrices(run, a, shape)


@foreign_op("FlexQr", types=MATRIX_TYPES)
def qr(x: Spec, *, full_matrices: bool = False) -> Prepared:
    rows, columns = _sides(x)
    inner = rows if full_matrices else min(rows, columns)
    return _of_matrices(
        lambda x: np.linalg.qr(x, "complete" if full_matrices else "reduced"), x, (rows, inner), (inner, columns)
    )


@foreign_op("FlexSvd", types=MATRIX_TYPES)
def svd(x: Spec, *, compute_uv: bool = True, full_matrices: bool = False) -> Prepared:
    sides = _sides(x)
    if not compute_uv:
        return _values_only(lambda x: np.linalg.svd(x, compute_uv=False), x, unused=2)

    def decompose(x: Array) -> list[Array]:
        u, values, vh = np.linalg.svd(x, full_matrices)
        return [values, u, _adjoint(vh)]

    bases = [(side, side if full_matrices else min(sides)) for side in sides]
    return _of_matrices(lambda x: _where_finite(decompose, x), x, (min(sides),), *bases)


@foreign_op("FlexSelfAdjointEigV2", types=MATRIX_TYPES)
def self_adjoint_eig(x: Spec, *, compute_v: bool = True) -> Prepared:
    side = _side(x)
    if not compute_v:
        return _values_only(np.linalg.eigvalsh, x, unused=1)
    return _of_matrices(lambda x: _where_finite(np.linalg.eigh, x), x, (side,), (side, side))


def _values_only(values: Callable[[Array], Array], x: Spec, unused: int) -> Prepared:
    """TensorFlow leaves a scalar in each output that it does not compute."""

    def run(x: Array) -> list[Array]:
        return [*_where_finite(lambda x: [values(x)], x), *[np.zeros((), x.dtype)] * unused]

    outputs = [x.shaped((*x.shape[:-2], min(_sides(x)))), *(x.shaped(()) for _ in range(unused))]
    return Prepared(Formula(run), outputs, work=x.size * min(_sides(x)))


@foreign_op("FlexCross", types=REALS)
def cross(a: Spec, b: Spec) -> Prepared:
    require_same_type(a, b)
    require(a.shape == b.shape and a.shape[-1:] == (3,), f"its inputs are {a} and {b}, expected one shape, [..., 3]")
    return Prepared(Formula(np.cross), [a.shaped(a.shape)])
