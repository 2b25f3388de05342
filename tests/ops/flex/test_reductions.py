import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise

X = noise(2, 3, 2, dtype=np.float64)


@pytest.mark.parametrize("name", ["Sum", "Prod", "Mean", "Max", "Min", "EuclideanNorm"])
def test_reduction(name):
    backends = assert_matches_tensorflow(name, np.float32(X), np.int64([0, -1]), keep_dims=True)
    assert backends == ["native"] or name == "EuclideanNorm"
    assert_matches_tensorflow(name, X, np.int32(1))
    assert_matches_tensorflow(name, X, np.int32([]))
    assert_matches_tensorflow(name, X[:0], np.int32([0]))
    assert_matches_tensorflow(name, np.float64([[1, np.nan], [np.inf, 2]]), np.int32([1]))
    assert_matches_tensorflow(name, np.int16([[-7, 2, 1], [100, 90, 80]]), np.int32([1]))


@pytest.mark.parametrize("name", ["Cumsum", "Cumprod", "CumulativeLogsumexp"])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(name, exclusive, reverse):
    assert_matches_tensorflow(name, X, np.int64(-2), exclusive=exclusive, reverse=reverse)


@for_each_op(
    [
        *(
            (name, [np.array([[True, False], [True, True], [False, False]]), np.int32([1])], {})
            for name in ("Any", "All")
        ),
        *(
            (name, [noise(2, 3, dtype=np.complex64), np.int32([1])], {})
            for name in ("Sum", "Mean", "Prod", "EuclideanNorm")
        ),
        ("Mean", [np.int64([-7, 2]), np.int32(0)], {}),
        ("Mean", [np.uint8([200, 255, 255]), np.int32(0)], {}),
        ("Sum", [np.int8([100, 100]), np.int32(0)], {}),
        ("Max", [noise(0, dtype=np.int32), np.int32(0)], {}),
        ("ArgMax", [np.float64([[1, 3, 3], [2, 2, 0]]), np.int64(-1)], {}),
        ("ArgMax", [np.array([False, True, True]), np.int32(0)], {"output_type": np.int16}),
        ("ArgMin", [np.uint16([[4, 1], [1, 1]]), np.int32(0)], {"output_type": np.int32}),
        ("Cumsum", [np.uint8([200, 100]), np.int32(0)], {}),
        ("Cumprod", [noise(0, 2), np.int32(0)], {"exclusive": True}),
        ("CumulativeLogsumexp", [np.float32([-np.inf, -np.inf, 500, 500]), np.int32(0)], {}),
    ]
)
def test_other_forms(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


@for_each_op(
    [
        ("Sum", [X, np.int32([3])], {}),
        ("ArgMax", [X[:0], np.int32(0)], {}),
        ("Cumprod", [X, np.int32(3)], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is None
