import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

EDGES = np.float32([[0, 0, 0], [1, 1, 1], [1, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
COLOURS = np.concatenate([noise(3, 6, 3, low=0, high=1), noise(1, 6, 3), [EDGES]])


@pytest.mark.parametrize("name", ["RGBToHSV", "HSVToRGB"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_spaces(name, dtype):
    assert_matches_tensorflow(name, COLOURS.astype(dtype))


@pytest.mark.parametrize("name", ["AdjustHue", "AdjustSaturation", "AdjustContrastv2"])
@pytest.mark.parametrize("amount", [-0.3, 0.6, 1.7])
def test_adjustments(name, amount):
    assert_matches_tensorflow(name, COLOURS, np.float32(amount))


def test_contrast_is_native_and_for_each_image():
    assert assert_matches_tensorflow("AdjustContrastv2", noise(2, 3, 4, 2), np.float32(2)) == ["native"]
