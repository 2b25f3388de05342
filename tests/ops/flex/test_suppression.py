import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

BOXES, SCORES = noise(40, 4), noise(40, low=0, high=8, dtype=int).astype(np.float32) / 8  # with ties
BOXES[:3] = [[0, 0, 0, 0], [5, 5, 7, 6], [5, 5, 6, 6]]  # no area, and an overlap that equals the threshold
SCORES[:3] = 1
MOST, LIMIT, LEAST = np.int32(38), np.float32(0.5), np.float32(0.125)


def test_early_versions():
    assert_matches_tensorflow("NonMaxSuppression", BOXES, SCORES, MOST, iou_threshold=0.1)
    assert_matches_tensorflow("NonMaxSuppressionV2", BOXES, SCORES, np.int32(5), LIMIT)
    assert_matches_tensorflow("NonMaxSuppressionV3", BOXES, SCORES, MOST, LIMIT, LEAST)
    assert_matches_tensorflow("NonMaxSuppressionV3", BOXES.astype("f2"), SCORES.astype("f2"), MOST, LIMIT, LEAST)
    assert_matches_tensorflow("NonMaxSuppressionV3", BOXES[:0], SCORES[:0], MOST, LIMIT, LEAST)
    assert not assert_matches_tensorflow("NonMaxSuppressionV3", BOXES, SCORES, MOST, np.float32(2), LEAST)


@pytest.mark.parametrize("pad", [False, True])
def test_counted_and_soft(pad):
    inputs = BOXES, SCORES, MOST, np.float32(0.2), LEAST
    assert_matches_tensorflow("NonMaxSuppressionV4", *inputs, pad_to_max_output_size=pad)
    for sigma in 0, 0.1:
        assert_matches_tensorflow("NonMaxSuppressionV5", *inputs, np.float32(sigma), pad_to_max_output_size=pad)


def test_with_overlaps():
    assert_matches_tensorflow(
        "NonMaxSuppressionWithOverlaps", noise(40, 40, low=-4, high=1), SCORES, MOST, LIMIT, LEAST
    )


@pytest.mark.parametrize(("kinds", "total", "flag"), [(1, 7, False), (3, 20, True), (3, 20, False)])
def test_combined(kinds, total, flag):
    scores = np.float32(np.arange(72) * 29 % 72 / 72).reshape(2, 12, 3)
    inputs = noise(2, 12, kinds, 4), scores, np.int32(4), np.int32(total), np.float32(0.1), np.float32(0.4)
    assert_matches_tensorflow("CombinedNonMaxSuppression", *inputs, pad_per_class=flag, clip_boxes=not flag)
