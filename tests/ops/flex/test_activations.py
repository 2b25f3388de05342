import numpy as np
import pytest

from tests.support.flex_layers import run_flex
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

ACTIVATIONS = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Softmax", "LogSoftmax"]
GRADIENTS = "Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Sigmoid Tanh Sqrt Rsqrt Reciprocal Inv"
EDGES = np.float32([-np.inf, -100, -20, -1e-4, 0, 1e-4, 6, 20, 100, np.inf])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    assert assert_matches_tensorflow(name, noise(3, 7, low=-8, high=8)) == ["native"]
    assert_matches_tensorflow(name, noise(2, 3, dtype=np.float64), tolerance=1e-7 if name == "LeakyRelu" else 1e-13)
    assert_matches_tensorflow(name, noise(2, 3, dtype=np.float16), tolerance=4e-3)
    assert_matches_tensorflow(name, noise(0, 3))


@pytest.mark.parametrize("name", ACTIVATIONS[:7])
def test_extremes(name):
    assert_matches_tensorflow(name, EDGES)


def test_softplus_keeps_the_digits_of_small_results():
    x = np.float32([-80, -30, -16, -10, -3])
    np.testing.assert_allclose(run_flex("Softplus", x), np.log1p(np.exp(x.astype(float))), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_integers(dtype):
    x = noise(12, low=-9, high=9, dtype=dtype)
    assert_matches_tensorflow("Relu", x)
    assert_matches_tensorflow("Relu6", x)
    assert_matches_tensorflow("Relu6Grad", x[::-1], x)


@pytest.mark.parametrize("name", GRADIENTS.split())
def test_gradient(name):
    second = np.float32([-1.5, -0.25, 0, 0.5, 6, 7])
    assert assert_matches_tensorflow(f"{name}Grad", noise(6), second) == ["native"]
    assert_matches_tensorflow(f"{name}Grad", noise(6, dtype=np.float64), second.astype(np.float64), tolerance=1e-7)


def test_a_leak_may_be_steep():
    assert_matches_tensorflow("LeakyRelu", noise(9), alpha=3.0)
    assert_matches_tensorflow("LeakyReluGrad", noise(9, seed=1), noise(9), alpha=-2.0)


def test_refusals():
    assert_matches_tensorflow("ReluGrad", noise(3), noise(1))
    assert_matches_tensorflow("Softmax", noise())
