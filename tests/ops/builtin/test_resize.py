import numpy as np
import pytest
from hypothesis import given

from tests.support.operands import CODES, RNGS, Constant, assert_gives, assert_refused, check
from tests.support.oracle import random_array

NAMES = ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]


@pytest.mark.parametrize("dtype", ["float32", *CODES])
@pytest.mark.parametrize("name", NAMES)
@given(RNGS)
def test_resize(name, dtype, rng):
    x = random_array(rng, (rng.integers(1, 3), *rng.integers(1, 20, 2), rng.integers(1, 5)), dtype)
    size = rng.integers(1, 40, 2, dtype="int32")
    corners = rng.random() < 0.4
    centres = rng.random() < 0.5 and not (corners and name == "RESIZE_BILINEAR")
    operands = [x, Constant(size) if rng.random() < 0.7 else size]
    check(name, operands, align_corners=corners, half_pixel_centers=centres, tolerance=1e-6)


def test_a_rounded_step_stays_inside_the_image():
    x = np.full((1, 1, 3, 1), 7, "int8")
    assert_gives(np.full((1, 1, 2000, 1), 7, "int8"), "RESIZE_BILINEAR", [x, Constant(np.int32([1, 2000]))])


@pytest.mark.parametrize("name", NAMES)
def test_empty_batch(name):
    check(name, [np.ones((0, 2, 2, 1), "float32"), Constant(np.int32([3, 4]))])


def test_refusals():
    x, size = np.ones((1, 2, 2, 1), "float32"), Constant(np.int32([3, 3]))
    assert_refused("cannot both", "RESIZE_BILINEAR", [x, size], align_corners=True, half_pixel_centers=True)
    for name in NAMES:
        assert_refused("four dimensions", name, [x[0], size])
        assert_refused("negative", name, [x, Constant(np.int32([3, -1]))])
        assert_refused(r"expected int32\[2\]", name, [x, Constant(np.int32([3]))])
        assert_refused("no pixels", name, [x[:, :0], size])
