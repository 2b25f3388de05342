import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flatlite import ArgumentError
from flatlite.jit.guard import guarded_bytes
from flatlite.ops import simd

LENGTHS = [0, 1, 7, 8, 9, 31, 32, 33, 64, 127, 128, 129, 3072]


def uniform(rng, *shape):
    """Against a guard page, so at any alignment."""
    array = guarded_bytes(4 * int(np.prod(shape)), "1").view(np.float32).reshape(shape)
    array[...] = rng.uniform(-100, 100, shape)
    return array


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("batch", [0, 1, 64])
def test_rows_are_added_in_their_order(length, batch):
    rng = np.random.default_rng(length)
    got, *rows = (uniform(rng, length) for _ in range(1 + batch))
    simd.plain_batch_add_to(want := got.copy(), rows)
    simd.batch_add_to(got, iter(rows))
    assert_array_equal(got, want)


@pytest.mark.parametrize(
    "choose",
    [
        lambda data: (data[:50], data[50:]),
        lambda data: (data, data),
        lambda data: (data[1:], data[:-1]),
        lambda data: (data, data[::-1]),
        lambda data: (data[:50], uniform(np.random.default_rng(0), 100)[::2]),
        lambda data: (data[::2], np.ones(50, np.float32)),
        lambda data: (data.reshape(10, 10), np.arange(100, dtype=np.float32).reshape(10, 10).T),
        lambda data: (data[:1].reshape(()), np.ones((), np.float32)),
    ],
)
def test_add_to_takes_views_and_overlaps(choose):
    got, want = (np.arange(100, dtype=np.float32) for _ in range(2))
    simd.add_to(*choose(got))
    simd.plain_add_to(*choose(want))
    assert_array_equal(got, want)


@pytest.mark.parametrize("shape", [(3072, 64), (1, 5), *((3, length) for length in LENGTHS)])
def test_col_max(shape):
    data = uniform(np.random.default_rng(0), *shape)
    data[0, 1::5], data[-1, 2::5], data[:, 3::5] = np.nan, np.nan, -np.inf
    for view in data, data[::-1, ::2]:
        assert_array_equal(simd.col_max(view), simd.plain_col_max(view), strict=True)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("strength", [0.23, -0.5, 0])
def test_decay_l1(length, strength):
    rng = np.random.default_rng(length)
    values, rates = uniform(rng, length), uniform(rng, length)
    values[1::9], values[2::9], values[3::9] = np.nan, 0, np.inf
    for lr in None, rates:
        assert_array_equal(simd.decay_l1(values, strength, lr), simd.plain_decay_l1(values, strength, lr), strict=True)


def test_worked_numbers():
    assert simd.col_max(np.float32([[1, 5], [7, 2], [3, 4]])).tolist() == [7, 5]
    values = np.float32([1, -1, 0.1, -0.23])
    assert_allclose(simd.decay_l1(values, 0.23), [0.77, -0.77, 0, 0], rtol=1e-6)
    assert_allclose(simd.decay_l1(values, 0.23, np.float32([2, 0.5, 1, 0])), [0.54, -0.885, 0, -0.23], rtol=1e-6)
    assert_allclose(simd.decay_l1(np.float32([0.1]), -0.5), [0.6], rtol=1e-6)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "problem"),
    [
        (simd.add_to, (zeros(3), zeros(2)), r"shape \[2\], expected \[3\]"),
        (simd.add_to, (np.zeros(3), zeros(3)), "float64, expected a float32 array"),
        (simd.add_to, (zeros(3), zeros(3).astype(">f4")), "expected a float32 array"),
        (simd.add_to, (np.broadcast_to(zeros(1), 3), zeros(3)), "read-only"),
        (simd.batch_add_to, (zeros(1), [[1.0]]), "list"),
        (simd.col_max, (zeros(0, 3),), "at least one sample"),
        (simd.col_max, (zeros(3),), "samples, dim"),
        (simd.decay_l1, (zeros(3), 1, zeros(2)), "lr has shape"),
        (simd.decay_l1, (zeros(3), None), "lambda_"),
        (simd.decay_l1, (zeros(3), "much"), "lambda_"),
    ],
)
def test_bad_arguments_are_refused(function, arguments, problem):
    with pytest.raises(ArgumentError, match=problem):
        function(*arguments)
