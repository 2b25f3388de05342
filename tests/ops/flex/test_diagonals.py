import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

X, PADDING = noise(2, 3, 4), np.float32(9)


@pytest.mark.parametrize(
    ("k", "packed", "version", "options"),
    [
        (1, (3,), "V2", {}),
        ([-2, 2], (5, 3), "V2", {}),
        ([-2, 2], (5, 3), "V3", {}),
        ([-2, -1], (2, 2), "V3", {"align": "LEFT_RIGHT"}),
        ([-1, 3], (5, 3), "V3", {"align": "RIGHT_RIGHT"}),
    ],
)
def test_bands(k, packed, version, options):
    k, diagonals = np.int32(k), noise(2, *packed)
    assert_matches_tensorflow(f"MatrixDiagPart{version}", X, k, PADDING, **options)
    assert_matches_tensorflow(f"MatrixSetDiag{version}", X, diagonals, k, **options)
    for sides in np.int32([[-1, -1], [-1, 4]]):
        assert_matches_tensorflow(f"MatrixDiag{version}", diagonals, k, *sides, PADDING, **options)


def test_main_diagonals():
    assert_matches_tensorflow("MatrixDiag", noise(2, 3, low=0, dtype=bool))
    assert_matches_tensorflow("MatrixDiagPart", X)
    assert_matches_tensorflow("MatrixSetDiag", X, noise(2, 3))
    assert_matches_tensorflow("Diag", noise(2, 3, dtype=np.int64))
    assert_matches_tensorflow("DiagPart", noise(2, 3, 2, 3))


def test_refusals():
    assert not assert_matches_tensorflow("MatrixDiagPartV3", X, np.int32(4), PADDING)
    assert not assert_matches_tensorflow("MatrixDiagV3", X, *np.int32([0, 5, 5]), PADDING)
