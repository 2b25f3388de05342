import numpy as np
import pytest

from tests.support.flex_models import flex_interpreter
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

each_type = pytest.mark.parametrize("dtype", ["float32", "complex128"])


def dominant(dtype):
    """Its lower triangle is that of a positive definite matrix, and its upper one is another's."""
    x = noise(2, 3, 3, dtype=dtype)
    x[:, range(3), range(3)] = 6, 8, 11
    return x


@each_type
def test_square_matrices(dtype):
    x = dominant(dtype)
    assert_matches_tensorflow("Cholesky", x)
    assert_matches_tensorflow("MatrixDeterminant", x)
    assert_matches_tensorflow("LogMatrixDeterminant", -x)
    assert_matches_tensorflow("SelfAdjointEigV2", x, compute_v=False, checked=[0])


@each_type
@pytest.mark.parametrize("adjoint", [False, True])
def test_solving(dtype, adjoint):
    a, b = dominant(dtype), noise(2, 3, 2, dtype=dtype)
    assert_matches_tensorflow("MatrixInverse", a, adjoint=adjoint)
    assert_matches_tensorflow("MatrixSolve", a, b, adjoint=adjoint)
    assert_matches_tensorflow("MatrixTriangularSolve", a, b[0], adjoint=adjoint)
    assert_matches_tensorflow("MatrixTriangularSolve", a[0], b, adjoint=adjoint, lower=False)


@pytest.mark.parametrize("shape", [(4, 2), (2, 4)])
@pytest.mark.parametrize("flag", [False, True])
def test_rectangles(shape, flag):
    x = noise(2, *shape)
    assert_matches_tensorflow("Qr", x, full_matrices=flag)
    assert_matches_tensorflow("Svd", x, compute_uv=flag, checked=[0])
    assert_matches_tensorflow("MatrixSolveLs", x, noise(2, shape[0], 3), np.float64(0.5), fast=flag)


def test_degenerate_matrices():
    assert not assert_matches_tensorflow("MatrixInverse", np.ones((2, 2), np.float32))
    assert_matches_tensorflow("LogMatrixDeterminant", np.ones((2, 2), np.float32))
    assert_matches_tensorflow("MatrixDeterminant", noise(2, 0, 0))
    assert_matches_tensorflow("MatrixInverse", noise(0, 3, 3))


@each_type
def test_vectors_of_either_sign_rebuild_the_matrix(dtype):
    x = noise(3, 2, dtype=dtype)
    for full in False, True:
        s, u, v = flex_interpreter("Svd", [x], [dtype] * 3, full_matrices=full).run(x).values()
        assert u.shape == (3, 2 + full)
        np.testing.assert_allclose(u[:, :2] * s @ v.T.conj(), x, atol=1e-5)
    x = x @ x.T.conj()
    e, v = flex_interpreter("SelfAdjointEigV2", [x], [dtype] * 2).run(x).values()
    np.testing.assert_allclose(v * e @ v.T.conj(), x, atol=1e-5)


def test_an_indefinite_matrix_spoils_only_its_own_factor():
    x = np.float32([[[1, 2], [2, 1]], [[4, 2], [2, 2]]])
    factors = flex_interpreter("Cholesky", [x], ["float32"]).run(x)["y0"]
    np.testing.assert_array_equal(factors, [[[np.nan, 0], [np.nan, np.nan]], [[2, 0], [1, 1]]])


def test_an_infinite_matrix_spoils_only_its_own_results():
    x = np.float32([np.eye(3), np.full((3, 3), np.inf)])
    s, *_ = flex_interpreter("Svd", [x], ["float32"] * 3).run(x).values()
    np.testing.assert_array_equal(s, [[1] * 3, [np.nan] * 3])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_cross(dtype):
    assert_matches_tensorflow("Cross", noise(4, 3, dtype=dtype), noise(4, 3, dtype=dtype, seed=1))
