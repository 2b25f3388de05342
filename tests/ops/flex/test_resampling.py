import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

CONVENTIONS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
IMAGE = noise(2, 5, 7, 2)


@pytest.mark.parametrize("name", ["ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"])
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_resize(name, convention):
    assert assert_matches_tensorflow(name, IMAGE, np.int32([9, 3]), **convention) == ["native"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("ResizeNearestNeighbor", "int64"), ("ResizeBilinear", "uint8"), ("ResizeBicubic", "int8"), ("ResizeArea", "f8")],
)
def test_other_types_and_one_row(name, dtype):
    assert_matches_tensorflow(name, noise(1, 3, 4, 1, low=0, high=9, dtype=dtype), np.int32([1, 6]))


@pytest.mark.parametrize("align_corners", [False, True])
def test_area(align_corners):
    assert_matches_tensorflow("ResizeArea", IMAGE, np.int32([8, 3]), align_corners=align_corners)


@pytest.mark.parametrize(
    "kernel", ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
)
def test_scale_and_translate(kernel):
    geometry = np.int32([9, 6]), np.float32([2, 0.4]), np.float32([1.5, -0.25])
    options = {"kernel_type": kernel, "antialias": kernel != "lanczos5"}
    assert_matches_tensorflow("ScaleAndTranslate", noise(1, 4, 17, 1), *geometry, **options)


def test_refusals():
    assert not assert_matches_tensorflow("ResizeBicubic", IMAGE, np.int32([0, 3]))
    assert not assert_matches_tensorflow("ScaleAndTranslate", IMAGE, np.int32([2, 3]), *np.float32([[1, -1], [0, 0]]))
