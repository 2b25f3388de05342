import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

BOXES = np.float32([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.1, 0.7, 1.4]])
TRANSFORMS = np.float32([[1.9, -2.3, 0.7, 2.2, 2.6, -9.3, 0, 0], [1, 0.25, -0.5, 0, 1, 0.5, -0.25, 0]])


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize(("size", "dtype"), [([4, 5], "float32"), ([1, 3], "uint8")])
def test_crop_and_resize(method, size, dtype):
    images = noise(2, 5, 7, 2, low=0, high=9, dtype=dtype)
    options = {"method": method, "extrapolation_value": 0.5}
    assert_matches_tensorflow("CropAndResize", images, BOXES, np.int32([1, 0, 1]), np.int32(size), **options)


def test_no_boxes():
    assert_matches_tensorflow("CropAndResize", noise(1, 3, 3, 2), BOXES[:0], np.int32([]), np.int32([2, 2]))


@pytest.mark.parametrize("interpolation", ["BILINEAR", "NEAREST"])
@pytest.mark.parametrize("mode", ["CONSTANT", "REFLECT", "WRAP", "NEAREST"])
def test_projective_transform(interpolation, mode):
    inputs = noise(2, 4, 5, 1), TRANSFORMS, np.int32([7, 6]), np.float32(3)
    assert_matches_tensorflow("ImageProjectiveTransformV3", *inputs, interpolation=interpolation, fill_mode=mode)


def test_one_transform_for_all_integer_images():
    images, shift = noise(2, 4, 5, 3, low=0, high=256, dtype=np.uint8), np.float32([[1, 0, 0.5, 0, 1, -0.25, 0, 0]])
    assert_matches_tensorflow("ImageProjectiveTransformV2", images, shift, np.int32([4, 5]), interpolation="BILINEAR")
