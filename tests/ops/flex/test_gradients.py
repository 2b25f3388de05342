import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise


@pytest.mark.parametrize(
    "shapes",
    [([2, 1, 3], [4, 1]), ([1, 3], [1, 3]), ([1, 3], [3]), ([], [1, 2]), ([], []), ([0, 1], [1, 1]), ([2], [3])],
)
def test_broadcast_gradient_args(shapes):
    assert_matches_tensorflow("BroadcastGradientArgs", *map(np.int64, shapes))


@pytest.mark.parametrize(
    ("index", "masks", "shape"),
    [
        (([1, -1], [3, 0], [1, -2]), {}, (2, 2, 2)),
        (([-1, 0], [0, 0], [1, 1]), {"shrink_axis_mask": 1, "begin_mask": 2, "end_mask": 2}, (4, 2)),
        (([0, 0, 1], [0, 0, 2], [1, 1, 1]), {"new_axis_mask": 1, "ellipsis_mask": 2}, (1, 3, 4, 1)),
        (([2], [2], [1]), {}, (0, 4, 2)),
        (([0], [2], [1]), {}, (1, 4, 2)),
    ],
)
def test_strided_slice(index, masks, shape):
    assert_matches_tensorflow("StridedSliceGrad", np.int32([3, 4, 2]), *map(np.int32, index), noise(*shape), **masks)


@pytest.mark.parametrize("options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resize(options):
    gradient = noise(1, 7, 3, 2)
    assert_matches_tensorflow("ResizeBilinearGrad", gradient, noise(1, 3, 5, 2), **options)
    assert_matches_tensorflow("ResizeNearestNeighborGrad", gradient, np.int32([3, 5]), **options)


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
def test_mirror_pad(mode):
    assert_matches_tensorflow("MirrorPadGrad", noise(6, 4), np.int32([[2, 1], [0, 1]]), mode=mode)
    assert_matches_tensorflow("MirrorPadGrad", noise(4), np.int32([[2, 0]]), mode=mode)
