import numpy as np

from flatlite.ops.numerics.hybrid import quantize_asymmetric, quantize_symmetric


def test_symmetric_ties_go_away_from_zero():
    codes, scales = quantize_symmetric(np.float32([[127, 0.5, 2.5, -2.5], [0, 0, 0, 0]]))
    assert (codes.dtype, scales.dtype) == (np.int8, np.float32)
    assert (codes.tolist(), scales.tolist()) == ([[127, 1, 3, -3], [0, 0, 0, 0]], [[1], [1]])


def test_the_asymmetric_range_holds_zero():
    codes, scales, zero_points = quantize_asymmetric(np.float32([[10, 510], [-55, 200], [-255, -1], [0, 0]]))
    assert (codes.dtype, scales.dtype, zero_points.dtype) == (np.int8, np.float32, np.int32)
    assert codes.tolist() == [[-123, 127], [-128, 127], [-128, 126], [0, 0]]
    assert (scales.tolist(), zero_points.tolist()) == ([[2], [1], [1], [1]], [[-128], [-73], [127], [0]])
