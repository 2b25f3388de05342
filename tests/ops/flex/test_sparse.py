import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise, strings

POINTS, VALUES, SHAPE = np.int64([[0, 1], [0, 3], [2, 0], [2, 3]]), np.float32([1, -2, 3, 0.5]), np.int64([3, 4])
WORDS, MIXED = strings("a", "", b"\xff", "d"), [3, 0, 2, 1]
SPARSE, EMPTY, SHUFFLED = (POINTS, VALUES, SHAPE), (POINTS[:0], VALUES[:0], SHAPE), (POINTS[MIXED], VALUES, SHAPE)


@pytest.mark.parametrize("validates", [True, False])
@pytest.mark.parametrize(
    ("points", "shape", "values"),
    [
        (POINTS, SHAPE, WORDS),
        (POINTS[MIXED], SHAPE, VALUES),
        (POINTS[[0, 0, 1, 2]], SHAPE, VALUES),
        (POINTS, SHAPE - 1, VALUES),
        (POINTS[:0], SHAPE, VALUES[:0]),
        (np.int32([0, 2]), np.int32([4]), np.array(True)),
        (np.int32(2), np.int32([4]), np.int8(3)),
    ],
)
def test_to_dense(points, shape, values, validates):
    default = np.array(b"?" if values.dtype == object else 0, values.dtype)
    assert_matches_tensorflow("SparseToDense", points, shape, values, default, validate_indices=validates)


@pytest.mark.parametrize(
    "sparse", [SPARSE, EMPTY, SHUFFLED, (POINTS[MIXED], WORDS, SHAPE), (POINTS, VALUES[1:], SHAPE)]
)
def test_moving_values(sparse):
    assert_matches_tensorflow("SparseReorder", *sparse)
    assert_matches_tensorflow(
        "SparseFillEmptyRows", *sparse, np.array(b"?" if sparse[1] is WORDS else 9, sparse[1].dtype)
    )
    for start, size in np.int64([[[0, 1], [3, 9]], [[2, 0], [1, 3]], [[5, 0], [1, 1]]]):
        assert_matches_tensorflow("SparseSlice", *sparse, start, size)


@pytest.mark.parametrize("shape", [[2, -1, 3], [12], [3, 4], [5, -1], [-1, -1], [13], [0, -1]])
def test_reshaping(shape):
    assert_matches_tensorflow("SparseReshape", POINTS, SHAPE, np.int64(shape))
    assert_matches_tensorflow("SparseReshape", POINTS[:0], np.int64([0, 4]), np.int64(shape))


@pytest.mark.parametrize("threshold", [0, 0.6])
@pytest.mark.parametrize(
    "other", [(np.int64([[0, 1], [1, 1], [2, 3]]), np.float32([-1, 0.1, 1]), SHAPE), EMPTY, (POINTS, VALUES, SHAPE + 1)]
)
def test_adding(other, threshold):
    assert_matches_tensorflow("SparseAdd", *SPARSE, *other, np.float32(threshold))
    assert_matches_tensorflow("SparseAdd", *EMPTY, *other, np.float32(threshold))
    assert_matches_tensorflow("SparseTensorDenseAdd", *other, noise(3, 4))


@pytest.mark.parametrize("axes", [0, [-1], [0, 1], [], [2]])
@pytest.mark.parametrize("sparse", [SHUFFLED, EMPTY, (POINTS, np.int32(VALUES), SHAPE)])
def test_sums(sparse, axes):
    for keeps in False, True:
        assert_matches_tensorflow("SparseReduceSum", *sparse, np.int32(axes), keep_dims=keeps)


@pytest.mark.parametrize("adjoint_b", [False, True])
@pytest.mark.parametrize("adjoint_a", [False, True])
@pytest.mark.parametrize(
    "sparse", [SHUFFLED, EMPTY, (POINTS, noise(4, dtype=np.complex64), SHAPE), (POINTS + 1, VALUES, SHAPE)]
)
def test_products(sparse, adjoint_a, adjoint_b):
    b = noise(3 if adjoint_a else 4, 2, dtype=sparse[1].dtype)
    options = {"adjoint_a": adjoint_a, "adjoint_b": adjoint_b}
    assert_matches_tensorflow("SparseTensorDenseMatMul", *sparse, b.T if adjoint_b else b, **options)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "SqrtN"])
@pytest.mark.parametrize(
    ("x", "rows", "ids"),
    [
        (noise(4, 2, 3), [3, 0, 0, 1], [1, 1, 1, 3]),
        (noise(4, dtype=np.float16), [3, 0], [0, 0]),
        (noise(4, 2), [], []),
        (noise(4, 2), [4], [0]),
        (noise(4, 2), [0, 1], [1, 0]),
        (noise(4, 2), [0], [-1]),
        (noise(4, 2), [0], [5]),
    ],
)
def test_segments(kind, x, rows, ids):
    assert_matches_tensorflow(f"SparseSegment{kind}", x, np.int64(rows), np.int32(ids))
    assert_matches_tensorflow(f"SparseSegment{kind}WithNumSegments", x, np.int32(rows), np.int64(ids), np.int32(5))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("weights", [VALUES, np.int32([])])
@pytest.mark.parametrize(("points", "shape"), [(POINTS, SHAPE), (np.int64([[0], [1], [2], [5]]), np.int64([6]))])
def test_counting(points, shape, weights, binary):
    inputs = points, np.int64([2, 2, 7, 0]), shape, np.int64(3), weights
    assert_matches_tensorflow("SparseBincount", *inputs, binary_output=binary)
