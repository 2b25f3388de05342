import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_losses(dtype):
    logits, labels = noise(3, 4, low=-9, high=9, dtype=dtype), noise(3, 4, low=0, high=1, dtype=dtype)
    backends = assert_matches_tensorflow("SoftmaxCrossEntropyWithLogits", logits, labels)
    assert dtype != np.float32 or backends == ["native"]
    assert_matches_tensorflow("SoftmaxCrossEntropyWithLogits", logits[:, :1], labels[0])
    assert_matches_tensorflow("SparseSoftmaxCrossEntropyWithLogits", logits, np.int64([3, 0, 1]))
    assert_matches_tensorflow("SparseSoftmaxCrossEntropyWithLogits", logits, np.int32([3, -1, 1]))
    assert_matches_tensorflow("L2Loss", logits)
    assert_matches_tensorflow("L2Loss", logits[:0])


def test_logits_that_exp_cannot_hold():
    logits = np.float32([[1000, 0, -1000], [-500, -500, -500]])
    assert_matches_tensorflow("SoftmaxCrossEntropyWithLogits", logits, np.float32([[0, 1, 0], [0.5, 0.5, 0]]))
    assert_matches_tensorflow("SparseSoftmaxCrossEntropyWithLogits", logits, np.int32([2, 0]))
    assert_matches_tensorflow("SparseSoftmaxCrossEntropyWithLogits", np.float32([[0, -np.inf]]), np.int32([0]))


def test_an_empty_batch():
    assert_matches_tensorflow("SoftmaxCrossEntropyWithLogits", noise(0, 3), noise(0, 3))
    assert_matches_tensorflow("SparseSoftmaxCrossEntropyWithLogits", noise(0, 3), np.int32([]))


@for_each_op(
    [
        ("SoftmaxCrossEntropyWithLogits", [noise(2, 3), noise(2, 2)], {}),
        ("SoftmaxCrossEntropyWithLogits", [noise(3), noise(3)], {}),
        ("SparseSoftmaxCrossEntropyWithLogits", [noise(2, 3), np.int32([0])], {}),
        ("SparseSoftmaxCrossEntropyWithLogits", [noise(1, 3), np.int32([3])], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, **attributes) is None
